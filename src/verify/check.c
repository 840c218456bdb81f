/* What an open waits for: a verdict on each file, its blocks under a seal, and its header. */
#include <stdlib.h>
#include <string.h>

#include "source/listing.h"
#include "source/remote/remote.h"
#include "util/checked.h"
#include "util/parallel.h"
#include "util/text.h"
#include "verify/file_state.h"
#include "verify/fingerprint.h"

/* A file that is found written to twice within this time is not worth looking up again. */
#define REWRITE_SECONDS 0.05

#define BEING_WRITTEN "%s: is still being written; try again once it is whole"

struct batch {
    check_work work;
    void *context;
    struct log *log;
    atomic_bool failed;
    struct error *error; /* the first */
};

static void run_one(void *context, size_t index, size_t worker)
{
    struct batch *batch = context;
    struct error error;

    (void)worker;
    if ((batch->failed && !batch->log) || batch->work(batch->context, index, &error) == 0)
        return;
    if (batch->log && error.code != EINVAL)
        log_line(batch->log, "%s", error.text);
    if (!atomic_exchange(&batch->failed, true))
        *batch->error = error;
}

int check_in_parallel(size_t count, check_work work, void *context, struct log *log,
                      struct error *error)
{
    struct batch batch = {.work = work, .context = context, .log = log, .error = error};

    parallel_for(count, count > 1 ? processor_count() : 1, run_one, &batch);
    return batch.failed ? -1 : 0;
}

static int judge_one(void *context, size_t index, struct error *error)
{
    const state_list *states = context;

    return state_judge(states->items[index], error);
}

static int larger_first(const void *a, const void *b)
{
    uint64_t x = (*(struct file_state *const *)a)->identity.size;
    uint64_t y = (*(struct file_state *const *)b)->identity.size;

    return (x < y) - (x > y);
}

int states_judge(state_list *states, struct log *log, struct error *error)
{
    VEC_SORT(states, larger_first);
    return check_in_parallel(states->count, judge_one, states, log, error);
}

/* The needs on one source, which follow each other. */
struct wanted {
    struct source *source;
    bool bytes;   /* some are to be served */
    bool tensors; /* as tensors */
    bool parsed;  /* its headers count */
    bool listing; /* nothing else is wanted of it */
    bool extent;  /* it must be as long as its header says */
    bool steers;  /* more than its own tensors rests on it */
    uint64_t end;
};

static bool next_wanted(const need_list *needs, size_t *at, struct wanted *wanted)
{
    if (*at >= needs->count)
        return false;
    *wanted = (struct wanted){.source = needs->items[*at].source, .listing = true};
    for (; *at < needs->count && needs->items[*at].source == wanted->source; ++*at) {
        const struct need *need = &needs->items[*at];

        wanted->listing &= need->kind == NEED_LISTING;
        wanted->bytes |= need->kind != NEED_INDEX && need->kind != NEED_LISTING;
        wanted->tensors |= need->kind == NEED_DATA || need->kind == NEED_PIECE;
        wanted->steers |= need->kind == NEED_INDEX || need->kind == NEED_FILE;
        wanted->parsed |= need->kind != NEED_FILE;
        wanted->extent |= need->kind == NEED_DATA;
        wanted->end = max_u64(wanted->end, need->offset + need->length);
    }
    return true;
}

static int require_digest(const struct wanted *wanted, const struct file_state *state,
                          struct error *error)
{
    const struct store_options *options = state->ledger->options.store;
    bool required = options->trusted_only || (options->verify == VERIFY_REQUIRE && wanted->bytes);

    if (!required || state->digest_claim || (state->exempt && wanted->bytes))
        return 0;
    return fail(error,
                options->trusted_only
                    ? "%s: the trusted manifest has no SHA-256 or stronger digest for it"
                    : "%s: has no digest, and verify=require; run \"weightfs seal\"",
                state->path);
}

/* Whether the file may have been no more than touched, and a digest would tell if not. */
static bool is_guarded_change(const struct source *source, const struct file_info *now)
{
    return source->state->hashed && identity_same_file(&now->identity, &source->found) &&
           now->identity.size == source->found.size;
}

static int note_change(struct source *source, const struct file_info *now, struct error *error)
{
    struct ledger *ledger = source->store->ledger;
    bool in_place = source->present && identity_same_file(&now->identity, &source->found);
    bool gone = now->type == FILE_ABSENT && ledger->options.fixed;
    double time = monotonic_seconds();

    lock_acquire(&ledger->lock);
    bool rewritten_again = in_place && source->entry && !is_guarded_change(source, now) &&
                           time < source->entry->refreshed_at + REWRITE_SECONDS &&
                           !source->store->stale;
    if (in_place && source->entry)
        source->entry->refreshed_at = time;
    source->state->gone = gone;
    lock_release(&ledger->lock);
    if (gone)
        return fail(error, "%s: is missing", source->path);
    volume_refresh(ledger->volume, source->path);
    ledger_touch(ledger, source->path);
    return rewritten_again ? fail(error, BEING_WRITTEN, source->path)
                           : fail_within(error, "%s", source->path);
}

/* stat can show that there is a new version. That it shows none proves nothing. */
static int look(struct source *source, bool final, struct error *error)
{
    struct file_info now;

    if (source->refusal || source->store->kind == STORE_TRUSTED ||
        path_unchanged(source->store->ledger->volume, source->path, &source->found, &now, error) ==
            0)
        return 0;
    if (final && is_guarded_change(source, &now))
        return 0;
    return error->code == ESTALE ? note_change(source, &now, error)
                                 : fail_within(error, "%s", source->path);
}

/* A manifest that has come since counts for every later open. */
static int look_at_claims(const struct source *source, struct error *error)
{
    struct ledger *ledger = source->store->ledger;
    struct claim_set set = {0};

    if (!ledger->options.live || !source->store->stale)
        return 0;
    lock_acquire(&ledger->lock);
    bool gathered = claims_gather(source, &set);
    lock_release(&ledger->lock);
    free(set.list.items);
    if (!gathered)
        return fail_memory(error);
    return set.stamp == source->state->stamp
               ? 0
               : fail_code(error, ESTALE, "%s: has other claims on it by now; try again",
                           source->path);
}

/* Whether the file holds what is needed of it. */
static int check_extent(const struct wanted *wanted, const struct file_state *state,
                        struct error *error)
{
    struct ledger *ledger = state->ledger;
    uint64_t size = state->identity.size, end = wanted->end;

    lock_acquire(&ledger->lock);
    bool pointer = state->pointer;
    if (wanted->extent && wanted->source->notes && ledger->options.store->verify != VERIFY_OFF)
        end = max_u64(end, wanted->source->notes->extent);
    lock_release(&ledger->lock);
    if (wanted->tensors && pointer)
        return fail(error, "%s: is a Git LFS pointer (%s bytes); run \"git lfs pull\"", state->path,
                    grouped(size).text);
    if (size < end)
        return fail(error,
                    "%s: is cut short: %s bytes, where its tensors need %s; download it again",
                    state->path, grouped(size).text, grouped(end).text);
    return 0;
}

/* A digest would tell a half-written file of the right size, but need not be asked of a short one.
 */
static int refuse_unfinished(const struct wanted *wanted, const struct file_state *state,
                             struct error *error)
{
    if (!wanted->tensors || !state->version || state->ledger->options.store->verify == VERIFY_OFF ||
        (state->hashed && check_extent(wanted, state, error) == 0) ||
        !version_is_being_written(state->version))
        return 0;
    return fail_code(error, EBUSY, BEING_WRITTEN, state->path);
}

static bool is_spared(const struct wanted *wanted)
{
    const struct file_state *state = wanted->source->state;

    return wanted->listing && state->hashed && !state->by_blocks && state->version &&
           version_remote(state->version) && state->ledger->options.store->verify != VERIFY_REQUIRE;
}

uint64_t source_room(const struct source *source)
{
    struct backend *backend = volume_backend(source->store->ledger->volume);

    return backend->local ? UINT64_MAX : remote_room(backend);
}

static bool may_be_deferred(const struct wanted *wanted)
{
    const struct store_options *options = wanted->source->store->ledger->options.store;
    uint64_t size = wanted->source->found.size;

    if (!wanted->tensors || wanted->steers || options->verify != VERIFY_OPEN ||
        options->trusted_only || options->recheck || source_room(wanted->source) == UINT64_MAX ||
        (size > source_room(wanted->source) && !options->scratch))
        return false;
    const struct file_state *state = source_state(wanted->source);
    return state && state->hashed && !state->by_blocks && !state->shards;
}

/* To check them all now would push the first out of the cache before it is read. */
static bool overflows_cache(const need_list *needs)
{
    uint64_t total = 0;
    struct wanted wanted;

    for (size_t at = 0; next_wanted(needs, &at, &wanted);) {
        uint64_t size = may_be_deferred(&wanted) ? wanted.source->found.size : 0;

        if (size > 0 && total > 0 && total + size > source_room(wanted.source))
            return true;
        total += size;
    }
    return false;
}

/* Verdicts that stand are looked at first, so that an open which must fail hashes nothing. */
static int admit(const struct wanted *wanted, bool final, state_list *unjudged, struct error *error)
{
    struct file_state *state = source_state(wanted->source);

    if (!state)
        return fail_memory(error);
    if (look(wanted->source, final, error) < 0 || look_at_claims(wanted->source, error) < 0 ||
        require_digest(wanted, state, error) < 0)
        return -1;
    state_judge_if_plainly_bad(state);
    lock_acquire(&state->ledger->lock);
    bool judged = state->judged, streamed = state->state == STATE_STREAMED;
    int result = judged ? state_usable(state, error) : 0;
    lock_release(&state->ledger->lock);
    if (result < 0 || refuse_unfinished(wanted, state, error) < 0)
        return -1;
    if (streamed)
        return state_follow_stream(state, error);
    if (!judged && !state->hashed)
        return state_judge(state, error);
    return judged || is_spared(wanted) || VEC_PUSH(unjudged, state) ? 0 : fail_memory(error);
}

/* 1 if the range still holds what was parsed, 0 if not. */
static int compare_header(struct source *source, struct store_io *io, const struct header *header,
                          uint8_t *bytes, struct error *error)
{
    uint8_t print[SHA256_BYTES] = {0};
    struct need need = {source, NEED_DATA, header->offset, header->length};
    /* A seal's table checks a block as it is read. A signature's shard must be hashed first. */
    int result = source->state->shards ? shards_check(&(need_list){&need, 1, 1}, NULL, error) : 0;

    for (uint64_t at = 0; at < header->length && result == 0; at += BLOCK_BYTES) {
        size_t length = (size_t)min_u64(BLOCK_BYTES, header->length - at);

        result = source_read(source, io, header->offset + at, length, bytes, error);
        fingerprint_add(print, bytes, result == 0 ? length : 0);
    }
    return result < 0 ? -1 : memcmp(print, header->digest, SHA256_BYTES) == 0;
}

/* Called and returns with the ledger's lock held. */
static int compare_headers(struct source *source, struct notes *notes, struct error *error)
{
    struct ledger *ledger = source->store->ledger;
    struct store_io *io = store_io_new();
    uint8_t *bytes = malloc(BLOCK_BYTES);
    int same = io && bytes ? 1 : fail_memory(error);

    if (io) /* or its reads would start a deferred check, which waits for this */
        store_io_allow_unchecked(io, true);
    notes->comparing = true;
    while (same > 0 && notes->compared < notes->headers.count) {
        struct header header = notes->headers.items[notes->compared];

        lock_release(&ledger->lock);
        same = compare_header(source, io, &header, bytes, error);
        lock_acquire(&ledger->lock);
        notes->compared += same > 0;
    }
    notes->comparing = false;
    notes->changed = same == 0;
    pthread_cond_broadcast(&ledger->changed);
    free(bytes);
    store_io_free(io);
    return same < 0 ? -1 : 0;
}

static int check_headers(struct source *source, struct error *error)
{
    static const char changed[] = "its header is not the one that was read from it; mount it again";
    struct ledger *ledger = source->store->ledger;
    struct file_state *state = source->state;
    int result = 0;

    lock_acquire(&ledger->lock);
    struct notes *notes = source->notes;
    while (notes && notes->comparing)
        lock_wait(&ledger->lock, &ledger->changed);
    if (notes && !notes->changed && notes->compared < notes->headers.count)
        result = compare_headers(source, notes, error);
    if (notes && notes->changed) {
        state->header_changed = true;
        state_mark_failed(state, state->state, changed);
        result = fail(error, "%s: %s", source->path, changed);
    }
    lock_release(&ledger->lock);
    return result;
}

static int compare_needs(const void *a, const void *b)
{
    const struct need *x = a, *y = b;

    if (x->source != y->source) {
        int order = strcmp(x->source->path, y->source->path);

        return order ? order : (uintptr_t)x->source < (uintptr_t)y->source ? -1 : 1;
    }
    if (x->kind != y->kind)
        return x->kind < y->kind ? -1 : 1;
    return (x->offset > y->offset) - (x->offset < y->offset);
}

/* Sorts and merges in place: the list never grows, so adding cannot fail. */
static void tidy(need_list *needs)
{
    size_t count = needs->count;
    struct error unused;

    VEC_SORT(needs, compare_needs);
    needs->count = 0;
    for (size_t i = 0; i < count; i++) {
        struct need need = needs->items[i];

        need_add(needs, need.source, need.kind, need.offset, need.length, &unused);
    }
}

static int check_tidy(const need_list *needs, bool final, struct error *error)
{
    bool defers = overflows_cache(needs);
    state_list unjudged = {0};
    struct wanted wanted;
    int result = 0;

    for (size_t at = 0; result == 0 && next_wanted(needs, &at, &wanted);) {
        size_t before = unjudged.count;

        result = admit(&wanted, final, &unjudged, error);
        if (defers && may_be_deferred(&wanted)) {
            wanted.source->deferred = true;
            unjudged.count = before;
        }
    }
    if (result == 0)
        result = states_judge(&unjudged, NULL, error);
    free(unjudged.items);
    for (size_t at = 0; result == 0 && next_wanted(needs, &at, &wanted);) {
        result = check_extent(&wanted, wanted.source->state, error);
        if (result == 0 && wanted.parsed && !is_spared(&wanted) &&
            !(defers && may_be_deferred(&wanted)))
            result = check_headers(wanted.source, error);
    }
    return result < 0 ? -1 : shards_check(needs, NULL, error);
}

static int check(need_list *needs, bool final, struct error *error)
{
    struct wanted wanted;
    struct error change;

    tidy(needs);
    if (check_tidy(needs, final, error) == 0)
        return 0;
    /* A file that was replaced during its check has failed for nobody who asks now. */
    for (size_t at = 0; error->code != ECANCELED && next_wanted(needs, &at, &wanted);) {
        if (wanted.source->state && !wanted.source->store->stale &&
            look(wanted.source, false, &change) < 0 && change.code == ESTALE)
            *error = change;
    }
    return -1;
}

int needs_check(need_list *needs, struct error *error)
{
    return check(needs, false, error);
}

int needs_check_finally(need_list *needs, struct error *error)
{
    return check(needs, true, error);
}

static void unpin_before(const need_list *needs, const struct source *end)
{
    struct wanted wanted;

    for (size_t at = 0; next_wanted(needs, &at, &wanted) && wanted.source != end;) {
        if (wanted.bytes)
            version_unpin(wanted.source->state->version);
    }
}

int needs_pin(const need_list *needs, struct error *error)
{
    struct wanted wanted;

    for (size_t at = 0; next_wanted(needs, &at, &wanted);) {
        const struct file_state *state = wanted.source->state;

        if (!wanted.bytes || version_pin(state->version, !state->hashed, error) == 0)
            continue;
        unpin_before(needs, wanted.source);
        return look(wanted.source, false, error) < 0 ? -1 : fail_within(error, "%s", state->path);
    }
    return 0;
}

void needs_unpin(const need_list *needs)
{
    unpin_before(needs, NULL);
}

void source_check_early(struct source *source)
{
    struct file_state *state = source_state(source);
    struct error unused;

    if (state && state->digest_claim && !state->by_blocks)
        state_judge(state, &unused);
}

/* What an open waits for: a verdict on each file, its blocks under a seal, and its header. */
#include <stdlib.h>
#include <string.h>

#include "util/checked.h"
#include "util/parallel.h"
#include "util/text.h"
#include "verify/internal.h"

struct judging {
    source_list sources;
    bool to_the_end;
    atomic_bool failed;
    struct error error; /* the first */
};

static void judge_one(void *context, size_t index, size_t worker)
{
    struct judging *job = context;
    struct source *source = job->sources.items[index];
    struct error error;

    (void)worker;
    if ((job->failed && !job->to_the_end) || source_judge(source, true, &error) == 0)
        return;
    if (job->to_the_end && error.code != EINVAL)
        store_log(source->store, "%s", error.text);
    if (!atomic_exchange(&job->failed, true))
        job->error = error;
}

static int larger_first(const void *a, const void *b)
{
    uint64_t x = (*(struct source *const *)a)->found.size;
    uint64_t y = (*(struct source *const *)b)->found.size;

    return (x < y) - (x > y);
}

static void judge_together(struct judging *job)
{
    VEC_SORT(&job->sources, larger_first);
    parallel_for(job->sources.count, processor_count(), judge_one, job);
}

static int require_digest(const struct need *need, struct error *error)
{
    const struct store_options *options = &need->source->store->options;
    const struct file_state *record = need->source->record;
    bool required =
        options->trusted_only || (options->verify == VERIFY_REQUIRE && need->kind != NEED_INDEX);

    if (!required || (record && record->digest_claim))
        return 0;
    return fail(error,
                options->trusted_only
                    ? "%s: the trusted manifest has no SHA-256 or stronger digest for it"
                    : "%s: has no digest, and verify=require; run \"weightfs seal\"",
                need->source->path);
}

/* Verdicts that stand are looked at first, so that an open which must fail hashes nothing. */
static int judge_needs(const need_list *needs, bool may_wait, struct error *error)
{
    struct judging job = {0};
    int result = 0;

    for (size_t i = 0; i < needs->count && result == 0; i++) {
        struct source *source = needs->items[i].source;

        result = require_digest(&needs->items[i], error);
        if (result < 0 || (i > 0 && needs->items[i - 1].source == source))
            continue;
        result = source_judge(source, false, error);
        if (result < 0 && error->code == EAGAIN && may_wait)
            result = VEC_PUSH(&job.sources, source) ? 0 : fail_memory(error);
    }
    if (result == 0 && job.sources.count > 0)
        judge_together(&job);
    free(job.sources.items);
    if (job.failed)
        *error = job.error;
    return job.failed ? -1 : result;
}

/* Whether the file, as it was judged, holds what is needed of it. Under the store's lock. */
static int check_extent(const struct need *need, struct error *error)
{
    const struct source *source = need->source;
    const struct file_state *record = source->record;
    const struct store_options *options = &source->store->options;
    uint64_t size = record->identity.size, wanted = need->offset + need->length;

    if (source_usable(source, error) < 0)
        return -1;
    if (need->kind == NEED_FILE && !record->hashed && !record->size_claim &&
        size != source->found.size)
        return fail(error, "%s: has gone from %s to %s bytes since the mount; mount it again",
                    source->path, grouped(source->found.size).text, grouped(size).text);
    if (need->kind != NEED_DATA && need->kind != NEED_PIECE)
        return 0;
    if (record->pointer)
        return fail(error, "%s: is a Git LFS pointer (%s bytes); run \"git lfs pull\"",
                    source->path, grouped(size).text);
    if (options->verify != VERIFY_OFF && need->kind == NEED_DATA)
        wanted = max_u64(wanted, record->extent);
    if (size < wanted)
        return fail(error,
                    "%s: is cut short: %s bytes, where its tensors need %s; download it again",
                    source->path, grouped(size).text, grouped(wanted).text);
    return 0;
}

/* 1 if the range still holds what was peeked at, 0 if not. */
static int compare_peek(struct source *source, struct store_io *io, const struct peek *peek,
                        uint8_t *bytes, struct error *error)
{
    struct hasher *hasher = hasher_new(DIGEST_SHA256, peek->length);
    struct digest digest;
    int result = 0;

    for (uint64_t at = 0; at < peek->length && result == 0; at += BLOCK_BYTES) {
        size_t length = (size_t)min_u64(BLOCK_BYTES, peek->length - at);

        result = source_read(source, io, peek->offset + at, length, bytes, error);
        hasher_add(hasher, bytes, result == 0 ? length : 0);
    }
    if (!hasher_finish(hasher, &digest) && result == 0)
        result = fail_memory(error);
    return result < 0 ? -1 : memcmp(digest.bytes, peek->digest, SHA256_BYTES) == 0;
}

static int compare_peeks(struct source *source, uint64_t size, struct error *error)
{
    const struct file_state *record = source->record;

    /* A parser goes by the size too. Only a file that was known to be cut short may have grown. */
    if (size < source->found.size ||
        (size > source->found.size && record->extent <= source->found.size))
        return 0;
    struct store_io *io = store_io_new();
    uint8_t *bytes = malloc(BLOCK_BYTES);
    int same = io && bytes ? 1 : fail_memory(error);
    for (size_t i = 0; i < record->peeks.count && same > 0; i++)
        same = compare_peek(source, io, &record->peeks.items[i], bytes, error);
    free(bytes);
    store_io_free(io);
    return same;
}

/* Called and returns with the store's lock held. */
static int check_header(struct source *source, bool may_wait, struct error *error)
{
    static const char changed[] =
        "its header is not the one that was read when it was mounted; mount it again";
    struct store *store = source->store;
    struct file_state *record = source->record;

    while (record->peeks.count > 0 && record->header != HEADER_SAME) {
        if (record->header == HEADER_CHANGED)
            return fail(error, "%s: %s", source->path, changed);
        if (!may_wait)
            return fail_code(error, EAGAIN, "%s: has yet to be checked", source->path);
        if (record->comparing) {
            pthread_cond_wait(&store->changed, &store->lock);
            continue;
        }
        struct identity identity = record->identity;
        record->comparing = true;
        pthread_mutex_unlock(&store->lock);
        int same = compare_peeks(source, identity.size, error);
        pthread_mutex_lock(&store->lock);
        record->comparing = false;
        pthread_cond_broadcast(&store->changed);
        if (same < 0)
            return -1;
        if (!identity_equal(&identity, &record->identity))
            continue;
        record->header = same ? HEADER_SAME : HEADER_CHANGED;
        if (!same)
            source_mark_failed(source, record->state, changed);
    }
    return 0;
}

static int compare_needs(const void *a, const void *b)
{
    const struct need *x = a, *y = b;

    if (x->source != y->source)
        return strcmp(x->source->path, y->source->path);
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

int store_check(struct store *store, need_list *needs, bool may_wait, struct error *error)
{
    tidy(needs);
    int result = judge_needs(needs, may_wait, error);

    pthread_mutex_lock(&store->lock);
    for (size_t i = 0; i < needs->count && result == 0; i++) {
        const struct need *need = &needs->items[i];

        result = check_extent(need, error);
        if (result == 0 && need->kind != NEED_FILE)
            result = check_header(need->source, may_wait, error);
    }
    pthread_mutex_unlock(&store->lock);
    return result < 0 ? -1 : sealed_check(store, needs, may_wait, false, error);
}

void source_check_early(struct source *source)
{
    const struct file_state *record = source->record;
    struct error unused;

    if (record && record->digest_claim && !record->by_blocks)
        source_judge(source, true, &unused);
}

int store_check_all(struct store *store, struct error *error)
{
    struct judging job = {.to_the_end = true};
    need_list needs = {0};
    int result = 0;

    for (size_t i = 0; i < store->shown.count && result == 0; i++) {
        struct source *source = store->shown.items[i];
        const struct file_state *record = source->record;

        if (!record || record->claims.count == 0)
            continue;
        if (record->hashed && !record->judged && (record->leader == record || record->by_blocks))
            store->bytes_due += source->found.size;
        result = VEC_PUSH(&job.sources, source) ? need_add(&needs, source, NEED_FILE, 0, 0, error)
                                                : fail_memory(error);
    }
    if (result == 0) {
        judge_together(&job);
        if (sealed_check(store, &needs, true, true, error) < 0 && error->code == ENOMEM)
            result = -1;
    }
    free(job.sources.items);
    free(needs.items);
    return result;
}

int needs_unchanged(const need_list *needs, uint64_t epoch, struct error *error)
{
    for (size_t i = 0; i < needs->count; i++) {
        const struct source *source = needs->items[i].source;
        const struct file_state *record = source->record;

        if (source->store->epoch == epoch)
            break;
        if (needs->items[i].kind != NEED_INDEX && record->changed_at > epoch)
            return fail(error, "%s: has changed since it was opened; open it again", source->path);
    }
    return 0;
}

bool needs_cacheable(const need_list *needs)
{
    for (size_t i = 0; i < needs->count; i++) {
        const struct file_state *record = needs->items[i].source->record;

        if (needs->items[i].kind != NEED_INDEX && record->unsteady)
            return false;
    }
    return true;
}

/* The verdict on one version of a file: reached once, however many ask. */
#include <stdlib.h>
#include <string.h>

#include "source/lfs.h"
#include "source/listing.h"
#include "source/remote/remote.h"
#include "util/checked.h"
#include "util/text.h"
#include "verify/file_state.h"

struct verdict {
    bool pointer;
    bool streamed;
    bool was_streamed;
    struct proof *proof; /* NULL for a file without a digest */
    const char *method;
    unsigned passes;
};

void state_mark_failed(struct file_state *state, enum source_state verdict, const char *reason)
{
    lock_assert_held(&state->ledger->lock);
    state->ledger->failures += state->state != verdict;
    state->state = verdict;
    if (state->reason && strcmp(state->reason, reason) == 0)
        return;
    state->ledger->text_bytes -= state->reason ? strlen(state->reason) : 0;
    free(state->reason);
    state->reason = strdup(reason);
    state->ledger->text_bytes += state->reason ? strlen(reason) : 0;
    if (state->shown)
        log_line(state->ledger->options.log, "%s: %s", state->path, reason);
}

int state_usable(const struct file_state *state, struct error *error)
{
    lock_assert_held(&state->ledger->lock);
    if (state->judged && (state->proof || state->state == STATE_STREAMED ||
                          (!state->hashed && state->state == STATE_UNHASHED)))
        return 0;
    return fail(error, "%.300s: %s", state->path,
                state->reason ? state->reason : "has not passed its check");
}

bool state_refetch(const struct file_state *state, uint64_t offset, uint64_t length)
{
    struct backend *remote = version_remote(state->version);
    struct error unused;
    struct descriptor *descriptor = remote ? descriptor_get(state->version, &unused) : NULL;

    if (!descriptor)
        return false;
    bool worth = remote_forget(remote, descriptor_file(descriptor), offset, length);
    descriptor_put(descriptor);
    return worth;
}

static bool block_differs(struct file_state *state, const struct proof *proof, uint64_t block)
{
    uint8_t *bytes = malloc(BLOCK_BYTES);
    struct tagger tagger = {0};
    struct error unused;
    bool differs = bytes &&
                   version_read(state->version, block * BLOCK_BYTES,
                                proof_block_length(proof, block), bytes, &unused) == 0 &&
                   proof_matches(proof, &tagger, block, bytes) == 0;

    tagger_free(&tagger);
    free(bytes);
    return differs;
}

/* The write has made a new version. That one need not be hashed to be known as bad. */
static void fail_successor(const struct file_state *old, const struct proof *proof, uint64_t block,
                           const char *reason)
{
    struct ledger *ledger = old->ledger;
    struct store *store = ledger->options.live && !version_remote(old->version)
                              ? store_new(ledger, STORE_PASSING)
                              : NULL;
    struct error unused;

    if (store)
        volume_refresh(ledger->volume, old->path);
    struct source *source = store ? store_source(store, old->path) : NULL;
    struct file_state *state =
        source && source->present && !identity_equal(&source->found, &old->identity)
            ? source_state(source)
            : NULL;
    if (state && state->stamp == old->stamp && state->by_blocks) {
        if (state_judge(state, &unused) == 0)
            shards_check(
                &(need_list){&(struct need){source, NEED_DATA, block * BLOCK_BYTES, 1}, 1, 1}, NULL,
                &unused);
    } else if (state && state->stamp == old->stamp && block_differs(state, proof, block)) {
        lock_acquire(&ledger->lock);
        if (!state->judged && !state->checking) {
            state->judged = true;
            state_mark_failed(state, STATE_FAILED, reason);
        }
        lock_release(&ledger->lock);
    }
    store_free(store);
}

void state_report_bad_block(struct file_state *state, struct proof *proof, uint64_t block,
                            struct error *error)
{
    struct ledger *ledger = state->ledger;
    uint64_t start = block * BLOCK_BYTES, end = start + proof_block_length(proof, block);

    if (proof->states && !state->shards)
        error_set(error, EINVAL,
                  "digest mismatch: bytes %s to %s are not those that %.200s records; download it "
                  "again, or renew the seal if the change was meant",
                  grouped(start).text, grouped(end).text, state->table.path);
    else
        error_set(error, EINVAL,
                  "digest mismatch: bytes %s to %s have changed since they were checked against "
                  "%.200s; restore the file",
                  grouped(start).text, grouped(end).text,
                  (state->digest_claim ? state->digest_claim : state->claims.items)->origin);
    if (!atomic_exchange(&proof->has_bad_block, true))
        receipt_retire(ledger->receipts, &proof->identity);
    lock_acquire(&ledger->lock);
    if (proof->states && atomic_exchange(&proof->states[block], BLOCK_DAMAGED) == BLOCK_TAGGED)
        proof->tagged--;
    struct file_state *name;
    LIST_FOREACH(name, &state->inode->states, in_list)
    {
        if (!name->proof || (name->proof != proof && proof->states))
            continue;
        if (name->state != STATE_FAILED)
            state_mark_failed(name, STATE_FAILED, error->text);
        /* Under a seal the other blocks are still good. The caller holds the proof too. */
        if (!name->proof->states) {
            proof_release(name->proof);
            name->proof = NULL;
        }
    }
    lock_release(&ledger->lock);
    fail_successor(state, proof, block, error->text);
    error_prefix(error, "%s", state->path);
}

static struct proof *from_receipt(const struct file_state *state)
{
    struct ledger *ledger = state->ledger;
    struct proof *proof =
        ledger->options.store->recheck ? NULL : receipt_load(ledger->receipts, &state->identity);
    struct fact table;
    struct error error;

    if (ledger->no_receipts.code && !atomic_exchange(&ledger->said_no_receipts, true))
        log_line(ledger->options.log, "%s; no receipts are kept", ledger->no_receipts.text);
    if (!proof)
        return NULL;
    bool counts = claims_hold(state, proof, &error) == 0 ||
                  (state->shards && shards_hold(state, proof)) ||
                  (state->by_blocks && fact_of_table(state->table.digest, &table) &&
                   proof_has_fact(proof, &table));
    if (counts && (!state->by_blocks || proof_track_blocks(proof, BLOCK_TAGGED)))
        return proof;
    proof_release(proof);
    return NULL;
}

/* Whether the last pass, perhaps for another name, computed all that this one claims. */
static bool latest_covers(const struct file_state *state)
{
    const struct inode *inode = state->inode;

    if (!inode->latest || inode->latest->has_bad_block)
        return false;
    for (size_t i = 0; i < state->claims.count && inode->latest_stamp != state->stamp; i++) {
        const struct claim *claim = &state->claims.items[i];

        if (claim->partial || inode->latest->digests[claim->digest.kind].kind != claim->digest.kind)
            return false;
    }
    return true;
}

static int pass_anew(struct file_state *state, struct verdict *verdict, struct error *error)
{
    struct proof *proof = hash_pass(state, NULL, error);

    if (!proof)
        return -1;
    proof_release(state->inode->latest);
    state->inode->latest = proof;
    state->inode->latest_stamp = state->stamp;
    verdict->passes++;
    return 0;
}

static int from_pass(struct file_state *state, struct verdict *verdict, struct error *error)
{
    struct ledger *ledger = state->ledger;
    struct inode *inode = state->inode;

    if (!latest_covers(state) && pass_anew(state, verdict, error) < 0)
        return -1;
    int result = claims_hold(state, inode->latest, error);
    /* What was streamed has been served, so a better copy would not make it good. */
    if (result < 0 && error->code == EINVAL && state_refetch(state, 0, state->identity.size) &&
        !verdict->was_streamed) {
        if (pass_anew(state, verdict, error) < 0)
            return -1;
        result = claims_hold(state, inode->latest, error);
    }
    if (result < 0 && error->code == EINVAL && ledger->options.store->recheck)
        receipt_retire(ledger->receipts, &state->identity);
    if (result < 0 && error->code == EINVAL && verdict->pointer)
        return fail(error,
                    "is a Git LFS pointer (%s bytes), not the file that %.200s lists; "
                    "run \"git lfs pull\"",
                    grouped(state->identity.size).text, state->claims.items[0].origin);
    if (result < 0)
        return -1;
    verdict->proof = proof_hold(inode->latest);
    verdict->method = "hash";
    if (verdict->passes > 0)
        receipt_save(ledger->receipts, verdict->proof);
    return 0;
}

/* Whether a check would have to fetch what verify=stream means to spare. */
static bool must_stream(const struct file_state *state)
{
    const struct store_options *options = state->ledger->options.store;
    struct backend *remote = version_remote(state->version);
    struct error unused;

    if (!remote || options->verify != VERIFY_STREAM || options->recheck)
        return false;
    struct descriptor *descriptor = descriptor_get(state->version, &unused);
    bool whole = descriptor && remote_is_whole(remote, descriptor_file(descriptor));
    if (descriptor)
        descriptor_put(descriptor);
    return !whole;
}

static void warn_of_fetch(const struct file_state *state)
{
    enum {
        WORTH_SAYING = 16 << 20
    };
    struct ledger *ledger = state->ledger;
    const struct store_options *options = ledger->options.store;

    if (version_remote(state->version) && options->verify == VERIFY_OPEN && !options->recheck &&
        state->identity.size >= WORTH_SAYING && !atomic_exchange(&ledger->said_stream, true))
        log_line(ledger->options.log,
                 "%s: all %s of it are fetched, to be checked; verify=stream would fetch only what "
                 "is read",
                 state->path, human_size(state->identity.size).text);
}

static int prove(struct file_state *state, struct verdict *verdict, struct error *error)
{
    verdict->proof = latest_covers(state) ? NULL : from_receipt(state);
    verdict->method = "receipt";
    if (verdict->proof && version_remote(state->version))
        remote_guard(version_remote(state->version), state->path);
    if (verdict->proof)
        return 0;
    /* A table that is damaged leaves the seal's digest of the whole file. */
    if (state->by_blocks || (state->table.seal && state->ledger->options.store->recheck)) {
        struct proof *proof = sealed_proof(state, &state->identity, error);

        if (!proof && error->code != EINVAL)
            return -1;
        if (proof && state->by_blocks) {
            verdict->proof = proof;
            verdict->method = "seal";
            return 0;
        }
        proof_release(proof);
    }
    verdict->method = NULL;
    if ((verdict->streamed = must_stream(state)))
        return 0;
    if (state->shards) {
        verdict->method = "hash";
        return (verdict->proof = shards_proof(state)) ? 0 : fail_memory(error);
    }
    warn_of_fetch(state);
    if (version_remote(state->version) && !verdict->was_streamed)
        remote_expect_two_reads(version_remote(state->version), state->path, state->identity.size);
    return from_pass(state, verdict, error);
}

int state_is_pointer(const struct file_state *state, struct error *error)
{
    uint64_t size = state->identity.size;
    char head[LFS_HEAD_BYTES];

    if (size > LFS_POINTER_BYTES_MAX || size < sizeof head)
        return 0;
    if (version_read(state->version, 0, sizeof head, head, error) < 0)
        return -1;
    return lfs_is_pointer(head, sizeof head, size);
}

static int refuse_missing(const struct file_state *state, struct error *error)
{
    static const char accents[] =
        ", or if it seems to be there, compare how the two names encode accents (NFC or NFD)";
    bool exact = state->ledger->options.store->trusted_only;

    if (state->link)
        return fail_code(error, ENOENT,
                         "is a link to the missing file %.200s; download it again, or copy the "
                         "folder with \"cp -rL\"",
                         state->link);
    if (state->claims.count == 0)
        return fail_code(error, ENOENT, "is missing");
    return fail_code(error, ENOENT, "is missing, though %.300s lists it; download it%s",
                     state->claims.items[0].origin, exact && !is_ascii(state->path) ? accents : "");
}

static int examine(struct file_state *state, struct verdict *verdict, struct error *error)
{
    if (state->refusal)
        return fail(error, "%s", state->refusal);
    if (!state->version)
        return refuse_missing(state, error);
    int pointer = state_is_pointer(state, error);
    verdict->pointer = pointer > 0;
    if (pointer < 0 ||
        (state->ledger->options.store->verify != VERIFY_OFF && claims_agree(state, error) < 0) ||
        claims_fit_size(state, verdict->pointer, error) < 0)
        return -1;
    return state->hashed ? prove(state, verdict, error) : 0;
}

static void record_verdict(struct file_state *state, const struct verdict *verdict,
                           const struct error *fault)
{
    const struct proof *proof = verdict->proof;
    bool whole = proof && (!proof->states || proof->tagged == proof->blocks);

    lock_assert_held(&state->ledger->lock);
    state->judged = true;
    state->pointer = verdict->pointer;
    state->passes += verdict->passes;
    state->method = fault ? NULL : verdict->method;
    state->proof = verdict->proof;
    if (fault)
        state_mark_failed(state, fault->code == ENOENT ? STATE_MISSING : STATE_FAILED, fault->text);
    else if (verdict->streamed)
        state->state = STATE_STREAMED;
    else
        state->state = !state->digest_claim ? STATE_UNHASHED
                       : whole              ? STATE_VERIFIED
                                            : STATE_PENDING;
}

/* Called and returns with the lock held. */
static int judge_anew(struct file_state *state, struct error *error)
{
    struct ledger *ledger = state->ledger;
    struct verdict verdict = {.was_streamed = state->state == STATE_STREAMED};

    state->checking = true;
    state->progress = 0;
    if (state->inode)
        state->inode->busy = true;
    lock_release(&ledger->lock);
    int result = examine(state, &verdict, error);
    lock_acquire(&ledger->lock);
    state->checking = false;
    if (state->inode)
        state->inode->busy = false;
    pthread_cond_broadcast(&ledger->changed);
    /* An error of the disk or of this machine says nothing of the file. */
    if (result < 0 && error->code != EINVAL && (error->code != ENOENT || state->version))
        return fail_within(error, "%s", state->path);
    record_verdict(state, &verdict, result < 0 ? error : NULL);
    return state_usable(state, error);
}

static int judge(struct file_state *state, bool streams_too, struct error *error)
{
    struct ledger *ledger = state->ledger;
    bool due;

    lock_acquire(&ledger->lock);
    while ((due = !state->judged || (streams_too && state->state == STATE_STREAMED)) &&
           (state->checking || (state->inode && state->inode->busy)))
        lock_wait(&ledger->lock, &ledger->changed);
    int result = due ? judge_anew(state, error) : state_usable(state, error);
    lock_release(&ledger->lock);
    return result;
}

int state_judge(struct file_state *state, struct error *error)
{
    return judge(state, false, error);
}

int state_follow_stream(struct file_state *state, struct error *error)
{
    return must_stream(state) ? 0 : judge(state, true, error);
}

void state_judge_if_plainly_bad(struct file_state *state)
{
    bool checked = state->ledger->options.store->verify != VERIFY_OFF;
    struct error unused;

    if (!state->version || state->refusal ||
        (checked &&
         (claims_agree(state, &unused) < 0 || claims_fit_size(state, false, &unused) < 0)))
        state_judge(state, &unused);
}

/* The verdict on one source: reached once for each version of the file, however many ask. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "util/checked.h"
#include "util/text.h"
#include "verify/internal.h"

struct verdict {
    struct identity identity;
    bool pointer;
    struct proof *proof; /* NULL for a file without a digest */
    const char *method;
    bool hashed_now;
};

void source_mark_failed(struct source *source, enum source_state state, const char *reason)
{
    struct file_state *record = source->record;

    record->state = state;
    if (record->reason && strcmp(record->reason, reason) == 0)
        return;
    free(record->reason);
    record->reason = strdup(reason);
    source->store->text_bytes += strlen(reason);
    if (source->shown)
        store_log(source->store, "%s: %s", source->path, reason);
}

int source_usable(const struct source *source, struct error *error)
{
    const struct file_state *record = source->record;

    if (record && record->judged &&
        (record->proof || (!record->hashed && record->state == STATE_UNHASHED)))
        return 0;
    return fail(error, "%.300s: %s", source->path,
                record && record->reason ? record->reason : "has not passed its check");
}

void source_report_bad_block(struct source *source, struct proof *proof, uint64_t block,
                             struct error *error)
{
    struct store *store = source->store;
    struct file_state *record = source->record;
    uint64_t start = block * BLOCK_BYTES, end = start + proof_block_length(proof, block);

    if (proof->states)
        error_set(error, EINVAL,
                  "digest mismatch: bytes %s to %s are not those that %.200s records; download it "
                  "again, or renew the seal if the change was meant",
                  grouped(start).text, grouped(end).text, record->seal->path);
    else
        error_set(error, EINVAL,
                  "digest mismatch: bytes %s to %s have changed since they were checked against "
                  "%.200s; restore the file",
                  grouped(start).text, grouped(end).text,
                  (record->digest_claim ? record->digest_claim : record->claims.items)->origin);
    if (!atomic_exchange(&proof->refuted, true))
        receipt_retire(store->receipts, &proof->identity);

    pthread_mutex_lock(&store->lock);
    if (proof->states && atomic_exchange(&proof->states[block], BLOCK_DAMAGED) == BLOCK_TAGGED)
        proof->tagged--;
    for (struct file_state *name = record->leader; name; name = name->next_name) {
        if (!name->proof || !identity_equal(&name->proof->identity, &proof->identity) ||
            (name->proof != proof && proof->states))
            continue;
        if (name->state != STATE_FAILED)
            source_mark_failed(name->source, STATE_FAILED, error->text);
        /* Under a seal the other blocks are still good. The caller holds the proof too. */
        if (!name->proof->states) {
            proof_release(name->proof);
            name->proof = NULL;
        }
    }
    pthread_mutex_unlock(&store->lock);
    error_prefix(error, "%s", source->path);
}

static struct proof *from_receipt(struct source *source, const struct identity *identity)
{
    const struct file_state *record = source->record;
    struct store *store = source->store;
    struct proof *proof = store->options.recheck ? NULL : receipt_load(store->receipts, identity);
    struct fact table;
    struct error error;

    if (!proof)
        return NULL;
    bool counts = claims_hold(record, proof, &error) == 0 ||
                  (record->by_blocks && fact_of_table(record->table_digest, &table) &&
                   proof_has_fact(proof, &table));
    if (counts && (!record->by_blocks || proof_track_blocks(proof, BLOCK_TAGGED)))
        return proof;
    proof_release(proof);
    return NULL;
}

/* Only the thread that made the leader busy touches leader->latest. */
static int from_pass(struct source *source, struct descriptor *descriptor, struct verdict *verdict,
                     struct error *error)
{
    const struct file_state *record = source->record;
    struct file_state *leader = record->leader;

    if (!leader->latest || leader->latest->refuted ||
        !identity_equal(&leader->latest->identity, &verdict->identity)) {
        struct proof *proof = hash_pass(source, descriptor, NULL, error);

        if (!proof)
            return -1;
        proof_release(leader->latest);
        leader->latest = proof;
        verdict->hashed_now = true;
    }
    if (claims_hold(record, leader->latest, error) < 0) {
        if (error->code == EINVAL && source->store->options.recheck)
            receipt_retire(source->store->receipts, &verdict->identity);
        if (error->code == EINVAL && verdict->pointer)
            return fail(error,
                        "is a Git LFS pointer (%s bytes), not the file that %.200s lists; "
                        "run \"git lfs pull\"",
                        grouped(verdict->identity.size).text, record->claims.items[0].origin);
        return -1;
    }
    verdict->proof = proof_hold(leader->latest);
    verdict->method = "hash";
    if (verdict->hashed_now)
        receipt_save(source->store->receipts, verdict->proof);
    return 0;
}

static int prove(struct source *source, struct descriptor *descriptor, struct verdict *verdict,
                 struct error *error)
{
    const struct file_state *record = source->record;
    const struct proof *latest = record->leader->latest;
    bool passed = latest && identity_equal(&latest->identity, &verdict->identity);

    verdict->proof = passed ? NULL : from_receipt(source, &verdict->identity);
    verdict->method = "receipt";
    if (verdict->proof)
        return 0;
    /* A table that is damaged leaves the seal's digest of the whole file. */
    if (record->by_blocks || (record->seal && source->store->options.recheck)) {
        struct proof *proof = sealed_proof(source, &verdict->identity, error);

        if (!proof && error->code != EINVAL)
            return -1;
        if (proof && record->by_blocks) {
            verdict->proof = proof;
            verdict->method = "seal";
            return 0;
        }
        proof_release(proof);
    }
    return from_pass(source, descriptor, verdict, error);
}

static int examine(struct source *source, struct verdict *verdict, struct error *error)
{
    struct store *store = source->store;
    const struct file_state *record = source->record;
    struct descriptor *descriptor = descriptor_renew(source, error);

    if (!descriptor)
        return -1;
    verdict->identity = descriptor->identity;
    int result = descriptor_is_pointer(store, descriptor, error);
    verdict->pointer = result > 0;
    if (result >= 0)
        result = store->options.verify == VERIFY_OFF ? 0 : claims_agree(record, error);
    if (result == 0 && store->options.confine_links && record->served && !record->hashed &&
        (verdict->identity.inode != record->first_served.inode ||
         verdict->identity.device != record->first_served.device))
        /* Users share the page cache, so another file's bytes could reach one who opened this. */
        result = fail(error, "has been replaced since it was first read; mount it again");
    if (result == 0)
        result = claims_fit_size(record, verdict->identity.size, verdict->pointer, error);
    if (result == 0 && record->hashed)
        result = prove(source, descriptor, verdict, error);
    descriptor_put(store, descriptor);
    return result;
}

static void record_missing(struct source *source)
{
    static const char accents[] =
        ", or if it seems to be there, compare how the two names encode accents (NFC or NFD)";
    const struct file_state *record = source->record;
    struct error reason;

    if (record->claims.count > 0)
        error_set(&reason, ENOENT, "is missing, though %.300s lists it; download it%s",
                  record->claims.items[0].origin, is_ascii(source->path) ? "" : accents);
    else
        error_set(&reason, ENOENT, source->link ? "is a link to a missing file" : "is missing");
    source_mark_failed(source, STATE_MISSING, reason.text);
}

/* Without a digest, what was served before a change may not mix with what is served after it. */
static void note_change(struct source *source, const struct identity *identity)
{
    struct file_state *record = source->record;

    if (record->hashed || !record->served)
        return;
    record->unsteady = true;
    if (!identity_same_content(&record->identity, identity))
        record->changed_at = source->store->epoch + 1;
    source->store->epoch++;
}

static void record_verdict(struct source *source, const struct verdict *verdict,
                           const struct error *fault)
{
    struct file_state *record = source->record;
    const struct proof *proof = verdict->proof;

    note_change(source, &verdict->identity);
    record->judged = true;
    record->identity = verdict->identity;
    record->pointer = verdict->pointer;
    record->header = HEADER_UNCHECKED;
    record->passes += verdict->hashed_now;
    record->method = fault ? NULL : verdict->method;
    proof_release(record->proof);
    record->proof = verdict->proof;
    if (fault && fault->code == ENOENT) {
        record_missing(source);
    } else if (fault) {
        source_mark_failed(source, STATE_FAILED, fault->text);
    } else {
        bool whole = proof && (!proof->states || proof->tagged == proof->blocks);

        record->state = !record->digest_claim ? STATE_UNHASHED
                        : whole               ? STATE_VERIFIED
                                              : STATE_PENDING;
        if (!record->served)
            record->first_served = verdict->identity;
        record->served = true;
        free(record->reason);
        record->reason = NULL;
    }
}

/* What stat says now; all zero if nothing is there. */
static int look(const struct source *source, struct identity *identity, struct error *error)
{
    struct stat status;

    *identity = (struct identity){0};
    if (source->refusal)
        return 0;
    if (fstatat(source->store->root_fd, source->path, &status, 0) == 0)
        *identity = identity_of(&status);
    else if (errno != ENOENT && errno != ENOTDIR && errno != ELOOP && errno != ENAMETOOLONG)
        return fail_errno(error, "%s", source->path);
    return 0;
}

/* Called and returns with the lock held. */
static int judge_anew(struct source *source, const struct identity *seen, struct error *error)
{
    struct store *store = source->store;
    struct file_state *record = source->record;
    struct verdict verdict = {.identity = *seen};

    record->leader->busy = record->checking = true;
    record->progress = 0;
    pthread_mutex_unlock(&store->lock);
    int result = examine(source, &verdict, error);
    pthread_mutex_lock(&store->lock);
    record->leader->busy = record->checking = false;
    pthread_cond_broadcast(&store->changed);

    /* An error of the disk or of this machine says nothing of the file. */
    if (result < 0 && error->code != EINVAL && error->code != ENOENT)
        return fail_within(error, "%s", source->path);
    record_verdict(source, &verdict, result < 0 ? error : NULL);
    return source_usable(source, error);
}

int source_judge(struct source *source, bool may_wait, struct error *error)
{
    struct store *store = source->store;
    struct file_state *record = source_state_of(source);
    struct identity seen;
    int result = 1;

    if (!record)
        return fail_memory(error);
    while (result > 0) {
        if (look(source, &seen, error) < 0)
            return -1;
        pthread_mutex_lock(&store->lock);
        if (record->judged && !record->checking && identity_equal(&record->identity, &seen))
            result = source_usable(source, error);
        else if (!may_wait)
            result = fail_code(error, EAGAIN, "%s: has yet to be checked", source->path);
        else if (!record->leader->busy)
            result = judge_anew(source, &seen, error);
        while (result > 0 && record->leader->busy)
            pthread_cond_wait(&store->changed, &store->lock);
        pthread_mutex_unlock(&store->lock);
    }
    return result;
}

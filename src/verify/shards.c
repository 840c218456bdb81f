#include "verify/shards.h"

#include <stdlib.h>
#include <string.h>

#include "source/ahead/ahead.h"
#include "util/checked.h"
#include "verify/file_state.h"

enum {
    /* With less, the file is hashed whole. So a block lies in two shards at most. */
    SHARD_BYTES_MIN = 16 * BLOCK_BYTES,
    RUN_BYTES = 4 * BLOCK_BYTES,  /* read at once */
    TASK_BYTES = 64 * BLOCK_BYTES /* handed to a thread at once, if its shards are smaller */
};

/* A signature's shards. Those of a seal are the proof's blocks, and need nothing more. */
struct shards {
    const struct claim *claims; /* they tile the file, in order */
    size_t count;
    atomic_uchar *states; /* enum block_state */
    /*
     * The block that each shares with the one before, kept until both have passed. Under the
     * ledger's lock, but that a busy shard's thread fills its own part.
     */
    uint8_t *borders[];
};

/* Some shards in a row, of one file. */
struct task {
    struct file_state *state;
    struct proof *proof; /* held */
    size_t first;
    size_t end;
    uint64_t needed_end; /* how far to read ahead */
};

struct worker {
    const struct task *task;
    struct tagger tagger;
    uint8_t *bytes;
    struct byte_range held; /* what bytes has of the task's file */
};

typedef VEC(struct task) task_list;

/* ---- Planning ---- */

static bool tile_file(const struct file_state *state, const struct claim *claims, size_t count)
{
    uint64_t end = 0;

    for (size_t i = 0; i < count; end = claims[i++].end) {
        if (claims[i].start != end || !digest_is_strong(claims[i].digest.kind) ||
            claims[i].trusted != state->ledger->options.store->trusted_only ||
            claims[i].end - end < (i + 1 < count ? SHARD_BYTES_MIN : 1))
            return false;
    }
    return count > 1 && end == state->identity.size;
}

/*
 * A digest of the whole file cannot be checked in parts. It is left to "verify" if the shards are
 * trusted and it is not, or if it would cost a download, as a server's own digest always would.
 */
bool shards_plan(struct file_state *state)
{
    const struct store_options *options = state->ledger->options.store;
    const claim_list *claims = &state->claims;
    size_t whole = 0;

    if (!state->digest_claim || !state->version || state->table.seal || options->recheck)
        return true;
    for (; whole < claims->count && !claims->items[whole].partial; whole++) {
        const struct claim *claim = &claims->items[whole];

        if (claim->digest.kind != DIGEST_NONE &&
            (claim->trusted || !(options->trusted_only || version_remote(state->version))))
            return true;
    }
    size_t count = claims->count - whole;
    if (!tile_file(state, claims->items + whole, count))
        return true;
    state->shards = calloc(1, sizeof *state->shards + count * sizeof(uint8_t *));
    if (!state->shards)
        return false;
    state->shards->claims = claims->items + whole;
    state->shards->count = count;
    return (state->shards->states = calloc(count + 1, sizeof *state->shards->states));
}

void shards_release(struct shards *shards)
{
    if (!shards)
        return;
    for (size_t i = 0; i < shards->count; i++)
        free(shards->borders[i]);
    free(shards->states);
    free(shards);
}

static int load_table(const struct file_state *state, struct proof *proof, struct error *error)
{
    size_t size = (size_t)proof->blocks * SHA256_BYTES;
    uint8_t digest[SHA256_BYTES];

    proof->table = malloc(size + 1);
    if (!proof->table || !proof_track_blocks(proof, BLOCK_UNCHECKED))
        return fail_memory(error);
    if (version_read(state->table.seal, state->table.offset, size, proof->table, error) < 0)
        return -1;
    if (!sha256(proof->table, size, digest))
        return fail_memory(error);
    if (memcmp(digest, state->table.digest, sizeof digest) != 0)
        return fail(error, "they do not have the digest that it records");
    struct fact fact;
    return fact_of_table(digest, &fact) && VEC_PUSH(&proof->facts, fact) ? 0 : fail_memory(error);
}

struct proof *sealed_proof(struct file_state *state, const struct identity *identity,
                           struct error *error)
{
    struct proof *proof = proof_new(identity);

    if ((proof ? load_table(state, proof, error) : fail_memory(error)) == 0)
        return proof;
    proof_release(proof);
    if (error->code != EINVAL && error->code != ENOENT && error->code != ESTALE) {
        error_prefix(error, "%s", state->table.path);
        return NULL;
    }
    struct error cause = *error;
    error_set(error, EINVAL,
              "the seal is damaged in the block digests of %.300s (%.300s); restore the seal",
              state->path, cause.text);
    lock_acquire(&state->ledger->lock);
    bool fresh = problems_add(&state->problems,
                              (struct problem){state->table.path, error->text, PROBLEM_BAD_SEAL});
    lock_release(&state->ledger->lock);
    state->ledger->text_bytes += fresh ? 2 * strlen(error->text) : 0;
    if (fresh)
        log_line(state->ledger->options.log, "%s: %s", state->table.path, error->text);
    return NULL;
}

/* Its facts count once every block has its tag, and only then is it saved. */
struct proof *shards_proof(const struct file_state *state)
{
    struct proof *proof = proof_new(&state->identity);
    bool made = proof && proof_track_blocks(proof, BLOCK_UNCHECKED);
    struct fact fact;

    for (size_t i = 0; made && i < state->shards->count; i++)
        made = fact_of_claim(&state->shards->claims[i], &fact) && VEC_PUSH(&proof->facts, fact);
    if (!made) {
        proof_release(proof);
        return NULL;
    }
    proof_sort_facts(proof);
    return proof;
}

bool shards_hold(const struct file_state *state, const struct proof *proof)
{
    struct fact fact;

    for (size_t i = 0; i < state->shards->count; i++) {
        if (!fact_of_claim(&state->shards->claims[i], &fact) || !proof_has_fact(proof, &fact))
            return false;
    }
    return true;
}

/* ---- One shard ---- */

static struct claim shard_claim(const struct task *task, size_t index)
{
    if (task->state->shards)
        return task->state->shards->claims[index];
    struct claim claim = {.digest.kind = DIGEST_SHA256, .start = (uint64_t)index * BLOCK_BYTES};

    claim.end = claim.start + proof_block_length(task->proof, index);
    memcpy(claim.digest.bytes, task->proof->table + index * SHA256_BYTES, SHA256_BYTES);
    return claim;
}

static atomic_uchar *shard_state(const struct task *task, size_t index)
{
    return (task->state->shards ? task->state->shards->states : task->proof->states) + index;
}

/* Where the block is kept within which a shard starts. NULL if it starts with a block. */
static uint8_t **border_before(const struct task *task, size_t index)
{
    struct shards *shards = task->state->shards;

    return shards && index < shards->count && shards->claims[index].start % BLOCK_BYTES != 0
               ? &shards->borders[index]
               : NULL;
}

/* The task's bytes from "at" to the end of its block, or of the task. */
static const uint8_t *fetch(struct worker *worker, uint64_t at, struct error *error)
{
    const struct task *task = worker->task;
    struct byte_range *held = &worker->held;

    if (at >= held->start && at < held->end)
        return worker->bytes + (at - held->start);
    uint64_t task_end = shard_claim(task, task->end - 1).end;
    uint64_t end = min_u64(task_end, at - at % BLOCK_BYTES + RUN_BYTES);
    struct outlook outlook = {.end = max_u64(task_end, task->needed_end), .checking = true};

    *held = (struct byte_range){0};
    if (task->state->ledger->cancelled) {
        error_set(error, ECANCELED, "its check was cancelled");
        return NULL;
    }
    if (ahead_read(task->state->version, outlook, at, (size_t)(end - at), worker->bytes, error) < 0)
        return NULL;
    *held = (struct byte_range){at, end};
    return worker->bytes;
}

/*
 * 1 if it has its digest, 0 if not, as when the file has been cut since. Each block that is wholly
 * in it gets its tag, and its part of another is kept.
 */
static int hash_shard(struct worker *worker, size_t index, struct error *error)
{
    struct proof *proof = worker->task->proof;
    struct claim claim = shard_claim(worker->task, index);
    struct hasher *hasher = hasher_new(claim.digest.kind, claim.end - claim.start);
    int result = hasher ? 0 : hasher_failure(claim.digest.kind, error);
    struct digest found;

    for (uint64_t at = claim.start, step; result == 0 && at < claim.end; at += step) {
        uint64_t block = at / BLOCK_BYTES, skip = at % BLOCK_BYTES;
        const uint8_t *bytes = fetch(worker, at, error);

        step = min_u64(claim.end - at, BLOCK_BYTES - skip);
        if (!bytes)
            result = -1;
        else if (step < proof_block_length(proof, block))
            memcpy(*border_before(worker->task, index + (skip == 0)) + skip, bytes, (size_t)step);
        else if (!tag_block(&worker->tagger, proof, block, bytes, proof->tags + block * TAG_BYTES))
            result = fail_memory(error);
        hasher_add(hasher, bytes, result == 0 ? (size_t)step : 0);
        worker->task->state->ledger->bytes_done += step;
    }
    if (!hasher_finish(hasher, &found) && result == 0)
        result = fail_memory(error);
    if (result < 0)
        return error->code == EINVAL ? 0 : -1;
    return digest_equal(&found, &claim.digest);
}

static void mark_tagged(struct proof *proof, uint64_t block)
{
    proof->states[block] = BLOCK_TAGGED;
    proof->tagged++;
}

/* The shard has passed, and so may have those with which it shares a block. */
static bool publish_tags(struct worker *worker, size_t index)
{
    const struct task *task = worker->task;
    struct claim claim = shard_claim(task, index);
    struct proof *proof = task->proof;
    const uint64_t blocks[] = {claim.start / BLOCK_BYTES, claim.end / BLOCK_BYTES};
    uint8_t **borders[] = {border_before(task, index), border_before(task, index + 1)};

    lock_assert_held(&task->state->ledger->lock);
    for (size_t side = 0; side < 2; side++) {
        if (borders[side] && *shard_state(task, side ? index + 1 : index - 1) != BLOCK_TAGGED)
            borders[side] = NULL;
        if (borders[side] && !tag_block(&worker->tagger, proof, blocks[side], *borders[side],
                                        proof->tags + blocks[side] * TAG_BYTES))
            return false;
    }
    for (size_t side = 0; side < 2; side++) {
        if (!borders[side])
            continue;
        mark_tagged(proof, blocks[side]);
        free(*borders[side]);
        *borders[side] = NULL;
    }
    uint64_t end = claim.end < proof->identity.size ? blocks[1] : proof->blocks;
    for (uint64_t block = divide_up(claim.start, BLOCK_BYTES); block < end; block++)
        mark_tagged(proof, block);
    return true;
}

/* Lets go of the lock meanwhile. An error of the disk or the network is no verdict. */
static int judge_shard(struct worker *worker, size_t index, struct error *error)
{
    const struct task *task = worker->task;
    struct ledger *ledger = task->state->ledger;
    struct claim claim = shard_claim(task, index);
    atomic_uchar *state = shard_state(task, index);

    lock_assert_held(&ledger->lock);
    for (size_t at = index; at <= index + 1; at++) {
        uint8_t **border = border_before(task, at);

        if (border && !*border && !(*border = malloc(BLOCK_BYTES)))
            return fail_memory(error);
    }
    *state = BLOCK_BUSY;
    lock_release(&ledger->lock);
    int sound = hash_shard(worker, index, error);
    if (sound == 0 && state_refetch(task->state, claim.start, claim.end - claim.start)) {
        ahead_forget(task->state->version);
        worker->held = (struct byte_range){0};
        sound = hash_shard(worker, index, error);
    }
    lock_acquire(&ledger->lock);
    /* Under a seal, a read may have found it damaged meanwhile. */
    if (*state == BLOCK_BUSY) {
        if (sound > 0 && !publish_tags(worker, index))
            sound = fail_memory(error);
        *state = sound < 0 ? BLOCK_UNCHECKED : sound ? BLOCK_TAGGED : BLOCK_DAMAGED;
    }
    pthread_cond_broadcast(&ledger->changed);
    return sound < 0 ? -1 : 0;
}

static int report_damage(const struct task *task, size_t index, struct error *error)
{
    struct file_state *state = task->state;

    if (!state->shards) {
        state_report_bad_block(state, task->proof, index, error);
        return -1;
    }
    claim_mismatch(&state->shards->claims[index], task->proof, error);
    lock_acquire(&state->ledger->lock);
    if (state->state != STATE_FAILED)
        state_mark_failed(state, STATE_FAILED, error->text);
    lock_release(&state->ledger->lock);
    return fail_within(error, "%s", state->path);
}

static int check_shard(struct worker *worker, size_t index, struct error *error)
{
    const struct task *task = worker->task;
    struct file_state *state = task->state;
    struct ledger *ledger = state->ledger;

    lock_acquire(&ledger->lock);
    while (*shard_state(task, index) == BLOCK_BUSY)
        lock_wait(&ledger->lock, &ledger->changed);
    bool due = *shard_state(task, index) == BLOCK_UNCHECKED;
    int result = due ? judge_shard(worker, index, error) : 0;
    bool complete = due && task->proof->tagged == task->proof->blocks;
    if (complete && state->proof == task->proof && state->state == STATE_PENDING)
        state->state = STATE_VERIFIED;
    lock_release(&ledger->lock);
    if (complete)
        receipt_save(ledger->receipts, task->proof);
    if (result < 0)
        return fail_within(error, "%s", state->path);
    return *shard_state(task, index) == BLOCK_DAMAGED ? report_damage(task, index, error) : 0;
}

/* ---- The shards that some needs cover ---- */

static int run_task(void *context, size_t index, struct error *error)
{
    const struct task *task = &((const task_list *)context)->items[index];
    struct worker worker = {.task = task, .bytes = aligned_alloc(4096, RUN_BYTES)};
    int result = worker.bytes ? 0 : fail_memory(error);

    for (size_t shard = task->first; shard < task->end && result == 0; shard++)
        result = check_shard(&worker, shard, error);
    tagger_free(&worker.tagger);
    free(worker.bytes);
    return result;
}

static size_t shard_at(const struct shards *shards, uint64_t offset)
{
    if (!shards)
        return (size_t)(offset / BLOCK_BYTES);
    size_t low = 0, high = shards->count - 1;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (shards->claims[middle].end <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Adds the shard that holds a byte to a task like this one. */
static bool add_shard(task_list *tasks, struct task task, uint64_t offset)
{
    struct task *last = tasks->count ? &tasks->items[tasks->count - 1] : NULL;

    task.first = shard_at(task.state->shards, offset);
    task.end = task.first + 1;
    if (last && last->proof == task.proof && last->first <= task.first && task.first <= last->end &&
        (task.first < last->end ||
         shard_claim(last, task.first).end - shard_claim(last, last->first).start <= TASK_BYTES)) {
        last->end = (size_t)max_u64(last->end, task.end);
        return true;
    }
    return VEC_PUSH(tasks, task) && proof_hold(task.proof);
}

static int plan_tasks(task_list *tasks, const struct need *need, struct proof *proof,
                      struct error *error)
{
    uint64_t size = proof->identity.size, end = need->length ? need->offset + need->length : 0;
    struct task task = {.state = need->source->state, .proof = proof};

    end = need->kind == NEED_FILE ? size : min_u64(divide_up(end, BLOCK_BYTES) * BLOCK_BYTES, size);
    task.needed_end = end;
    for (uint64_t at = need->offset - need->offset % BLOCK_BYTES; at < end; at += BLOCK_BYTES) {
        int state = proof->states[at / BLOCK_BYTES];

        if (state == BLOCK_DAMAGED) {
            state_report_bad_block(task.state, proof, at / BLOCK_BYTES, error);
            return -1;
        }
        if (state != BLOCK_TAGGED &&
            (!add_shard(tasks, task, at) || !add_shard(tasks, task, at + BLOCK_BYTES - 1)))
            return fail_memory(error);
    }
    return 0;
}

int shards_check(const need_list *needs, struct log *log, struct error *error)
{
    task_list tasks = {0};
    int result = 0;

    for (size_t i = 0; i < needs->count && result == 0; i++) {
        const struct file_state *state = needs->items[i].source->state;

        if (!state || !(state->shards || state->by_blocks))
            continue;
        lock_acquire(&state->ledger->lock);
        struct proof *proof = proof_hold(state->proof);
        lock_release(&state->ledger->lock);
        if (proof && proof->states)
            result = plan_tasks(&tasks, &needs->items[i], proof, error);
        proof_release(proof);
    }
    if (result == 0)
        result = check_in_parallel(tasks.count, run_task, &tasks, log, error);
    for (size_t i = 0; i < tasks.count; i++)
        proof_release(tasks.items[i].proof);
    free(tasks.items);
    return result;
}

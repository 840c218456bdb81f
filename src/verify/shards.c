#include "verify/shards.h"

#include <stdlib.h>
#include <string.h>

#include "source/ahead/ahead.h"
#include "util/checked.h"
#include "util/parallel.h"
#include "util/text.h"
#include "verify/file_state.h"

enum {
    /* With less, the file is hashed whole. So a block lies in two shards at most. */
    SHARD_BYTES_MIN = 16 * BLOCK_BYTES,
    RUN_BYTES = 4 * BLOCK_BYTES
};

enum shard_state {
    SHARD_UNCHECKED,
    SHARD_BUSY,
    SHARD_PASSED,
    SHARD_DAMAGED
};

/* Under the ledger's lock, but that a busy shard's thread fills its own part of each border. */
struct shard {
    enum shard_state state;
    /* The block that it shares with the shard before, kept until both have passed. */
    uint8_t *border;
};

struct shards {
    const struct claim *claims; /* they tile the file, in order */
    size_t count;
    struct shard each[];
};

/* One shard of one file. */
struct task {
    struct file_state *state;
    struct proof *proof; /* held */
    size_t index;
};

struct job {
    VEC(struct task) tasks;
    atomic_bool failed;
    struct error error; /* the first */
};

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
    state->shards = calloc(1, sizeof *state->shards + count * sizeof(struct shard));
    if (!state->shards)
        return false;
    state->shards->claims = claims->items + whole;
    state->shards->count = count;
    return true;
}

void shards_release(struct shards *shards)
{
    for (size_t i = 0; shards && i < shards->count; i++)
        free(shards->each[i].border);
    free(shards);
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

/* Whether a shard starts within a block. Past the last there is none. */
static bool has_border(const struct shards *shards, size_t index)
{
    return index < shards->count && shards->claims[index].start % BLOCK_BYTES != 0;
}

/* Tags each block that is wholly in the shard, and keeps its part of one that is not. */
static bool keep_blocks(const struct task *task, struct tagger *tagger, const uint8_t *bytes,
                        uint64_t offset, size_t length)
{
    struct shard *shard = &task->state->shards->each[task->index];
    struct proof *proof = task->proof;

    for (size_t at = 0, step; at < length; at += step) {
        uint64_t block = (offset + at) / BLOCK_BYTES;
        size_t skip = (size_t)((offset + at) % BLOCK_BYTES);

        step = (size_t)min_u64(length - at, BLOCK_BYTES - skip);
        if (step < proof_block_length(proof, block))
            memcpy(shard[skip > 0 ? 0 : 1].border + skip, bytes + at, step);
        else if (!tag_block(tagger, proof, block, bytes + at, proof->tags + block * TAG_BYTES))
            return false;
    }
    return true;
}

/* *sound is set if this does not fail. A file that has been cut since is not. */
static int hash_shard(const struct task *task, struct tagger *tagger, bool *sound,
                      struct error *error)
{
    struct file_state *state = task->state;
    const struct claim *claim = &state->shards->claims[task->index];
    struct hasher *hasher = hasher_new(claim->digest.kind, claim->end - claim->start);
    uint8_t *bytes = aligned_alloc(4096, RUN_BYTES);
    int result = !bytes   ? fail_memory(error)
                 : hasher ? 0
                          : hasher_failure(claim->digest.kind, error);
    struct outlook outlook = {.end = claim->end, .checking = true};
    struct digest found;

    for (uint64_t at = claim->start, step; result == 0 && at < claim->end; at += step) {
        step = min_u64(claim->end - at, RUN_BYTES - at % BLOCK_BYTES);
        result = state->ledger->cancelled
                     ? fail_code(error, ECANCELED, "its check was cancelled")
                     : ahead_read(state->version, outlook, at, (size_t)step, bytes, error);
        if (result == 0 && !keep_blocks(task, tagger, bytes, at, (size_t)step))
            result = fail_memory(error);
        hasher_add(hasher, bytes, result == 0 ? (size_t)step : 0);
        state->ledger->bytes_done += step;
    }
    free(bytes);
    if (!hasher_finish(hasher, &found) && result == 0)
        result = fail_memory(error);
    *sound = result == 0 && digest_equal(&found, &claim->digest);
    return result < 0 && error->code != EINVAL ? -1 : 0;
}

static void mark_tagged(struct proof *proof, uint64_t block)
{
    proof->states[block] = BLOCK_TAGGED;
    proof->tagged++;
}

/* Under the lock. The shard has passed, and so may have those with which it shares a block. */
static int publish_tags(const struct task *task, struct tagger *tagger, struct error *error)
{
    struct shards *shards = task->state->shards;
    const struct claim *claim = &shards->claims[task->index];
    struct proof *proof = task->proof;
    bool closes[2];

    for (size_t side = 0; side < 2; side++) {
        size_t at = task->index + side;

        closes[side] =
            has_border(shards, at) && shards->each[side ? at : at - 1].state == SHARD_PASSED;
        uint64_t block = (side ? claim->end : claim->start) / BLOCK_BYTES;
        if (closes[side] && !tag_block(tagger, proof, block, shards->each[at].border,
                                       proof->tags + block * TAG_BYTES))
            return fail_memory(error);
    }
    for (size_t side = 0; side < 2; side++) {
        if (!closes[side])
            continue;
        mark_tagged(proof, (side ? claim->end : claim->start) / BLOCK_BYTES);
        free(shards->each[task->index + side].border);
        shards->each[task->index + side].border = NULL;
    }
    uint64_t end = task->index + 1 < shards->count ? claim->end / BLOCK_BYTES : proof->blocks;
    for (uint64_t block = divide_up(claim->start, BLOCK_BYTES); block < end; block++)
        mark_tagged(proof, block);
    return 0;
}

/* Under the lock. */
static bool make_borders(struct shards *shards, size_t index)
{
    for (size_t at = index; at <= index + 1; at++) {
        if (has_border(shards, at) && !shards->each[at].border &&
            !(shards->each[at].border = malloc(BLOCK_BYTES)))
            return false;
    }
    return true;
}

/* Called and returns with the lock held. An error of the disk or the network is no verdict. */
static int judge_shard(const struct task *task, struct error *error)
{
    struct file_state *state = task->state;
    const struct claim *claim = &state->shards->claims[task->index];
    struct shard *shard = &state->shards->each[task->index];
    struct tagger tagger = {0};
    bool sound = false;

    if (!make_borders(state->shards, task->index))
        return fail_memory(error);
    shard->state = SHARD_BUSY;
    lock_release(&state->ledger->lock);
    int result = hash_shard(task, &tagger, &sound, error);
    if (result == 0 && !sound && state_refetch(state, claim->start, claim->end - claim->start))
        result = hash_shard(task, &tagger, &sound, error);
    lock_acquire(&state->ledger->lock);
    if (result == 0 && sound)
        result = publish_tags(task, &tagger, error);
    shard->state = result < 0 ? SHARD_UNCHECKED : sound ? SHARD_PASSED : SHARD_DAMAGED;
    pthread_cond_broadcast(&state->ledger->changed);
    tagger_free(&tagger);
    return result;
}

static int check_shard(const struct task *task, struct error *error)
{
    struct file_state *state = task->state;
    struct ledger *ledger = state->ledger;
    const struct claim *claim = &state->shards->claims[task->index];
    const struct shard *shard = &state->shards->each[task->index];

    lock_acquire(&ledger->lock);
    while (shard->state == SHARD_BUSY)
        lock_wait(&ledger->lock, &ledger->changed);
    bool due = shard->state == SHARD_UNCHECKED;
    int result = due ? judge_shard(task, error) : 0;
    if (shard->state == SHARD_DAMAGED) {
        result = fail(error,
                      "digest mismatch: bytes %s to %s do not have the %s that %.200s lists; "
                      "download it again",
                      grouped(claim->start).text, grouped(claim->end).text,
                      digest_name(claim->digest.kind), claim->origin);
        if (state->state != STATE_FAILED)
            state_mark_failed(state, STATE_FAILED, error->text);
    }
    bool complete = due && task->proof->tagged == task->proof->blocks;
    if (complete && state->state == STATE_PENDING)
        state->state = STATE_VERIFIED;
    lock_release(&ledger->lock);
    if (complete)
        receipt_save(ledger->receipts, task->proof);
    return result < 0 ? fail_within(error, "%s", state->path) : 0;
}

/* ---- The shards that some needs cover ---- */

static void run_task(void *context, size_t index, size_t worker)
{
    struct job *job = context;
    struct error error;

    (void)worker;
    if (!job->failed && check_shard(&job->tasks.items[index], &error) < 0 &&
        !atomic_exchange(&job->failed, true))
        job->error = error;
}

static size_t shard_at(const struct shards *shards, uint64_t offset)
{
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

/* Blocks come in order, so a shard that is wanted again is one of the last two. */
static bool add_task(struct job *job, struct task task)
{
    for (size_t back = 1; back <= 2 && back <= job->tasks.count; back++) {
        const struct task *earlier = &job->tasks.items[job->tasks.count - back];

        if (earlier->state == task.state && earlier->index == task.index)
            return true;
    }
    if (!VEC_PUSH(&job->tasks, task))
        return false;
    proof_hold(task.proof);
    return true;
}

static int plan_tasks(struct job *job, const struct need *need, struct proof *proof,
                      struct error *error)
{
    struct file_state *state = need->source->state;
    uint64_t end = need->kind == NEED_FILE ? proof->blocks
                   : need->length
                       ? min_u64(proof->blocks, divide_up(need->offset + need->length, BLOCK_BYTES))
                       : 0;

    for (uint64_t block = need->offset / BLOCK_BYTES; block < end; block++) {
        uint64_t start = block * BLOCK_BYTES;

        if (proof->states[block] == BLOCK_TAGGED)
            continue;
        if (proof->states[block] == BLOCK_DAMAGED) {
            state_report_bad_block(state, proof, block, error);
            return -1;
        }
        if (!add_task(job, (struct task){state, proof, shard_at(state->shards, start)}) ||
            !add_task(
                job, (struct task){state, proof, shard_at(state->shards, start + BLOCK_BYTES - 1)}))
            return fail_memory(error);
    }
    return 0;
}

int shards_check(const need_list *needs, struct error *error)
{
    struct job job = {0};
    int result = 0;

    for (size_t i = 0; i < needs->count && result == 0; i++) {
        const struct file_state *state = needs->items[i].source->state;

        if (!state || !state->shards)
            continue;
        lock_acquire(&state->ledger->lock);
        struct proof *proof = proof_hold(state->proof);
        lock_release(&state->ledger->lock);
        if (proof && proof->states)
            result = plan_tasks(&job, &needs->items[i], proof, error);
        proof_release(proof);
    }
    if (result == 0 && job.tasks.count > 0)
        parallel_for(job.tasks.count, (size_t)min_u64(processor_count(), job.tasks.count), run_task,
                     &job);
    for (size_t i = 0; i < job.tasks.count; i++)
        proof_release(job.tasks.items[i].proof);
    free(job.tasks.items);
    if (job.failed)
        *error = job.error;
    return job.failed ? -1 : result;
}

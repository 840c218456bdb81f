/* Checks under a seal: block by block, on all processors, and each block once. */
#include <stdlib.h>
#include <string.h>

#include "source/ahead/ahead.h"
#include "util/checked.h"
#include "util/parallel.h"
#include "verify/file_state.h"

enum {
    RUN_BLOCKS = 4,  /* read at once */
    TASK_BLOCKS = 64 /* handed to a thread at once */
};

struct task {
    struct file_state *state;
    struct proof *proof; /* held */
    uint64_t first;
    uint64_t end;
    struct outlook outlook;
};

struct worker {
    struct tagger tagger;
    uint8_t *bytes;
};

struct job {
    struct ledger *ledger;
    VEC(struct task) tasks;
    struct worker *workers;
    bool to_the_end;
    atomic_bool failed;
    struct error error; /* the first */
};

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

/* Takes a run of unchecked blocks from "first" on. Waits if another thread has the first. */
static size_t take_run(struct ledger *ledger, struct proof *proof, uint64_t first, uint64_t end)
{
    size_t count = 0;

    lock_acquire(&ledger->lock);
    while (proof->states[first] == BLOCK_BUSY)
        lock_wait(&ledger->lock, &ledger->changed);
    while (count < RUN_BLOCKS && first + count < end &&
           proof->states[first + count] == BLOCK_UNCHECKED)
        proof->states[first + count++] = BLOCK_BUSY;
    lock_release(&ledger->lock);
    return count;
}

/* Ends a run whose first "good" blocks have their tags. */
static void finish_run(const struct task *task, uint64_t first, size_t count, size_t good)
{
    struct file_state *state = task->state;
    struct ledger *ledger = state->ledger;
    struct proof *proof = task->proof;

    lock_acquire(&ledger->lock);
    for (size_t i = 0; i < count; i++) {
        if (proof->states[first + i] != BLOCK_BUSY)
            continue;
        proof->states[first + i] = i < good ? BLOCK_TAGGED : BLOCK_UNCHECKED;
        proof->tagged += i < good;
    }
    bool complete = good > 0 && proof->tagged == proof->blocks;
    if (complete && state->proof == proof && state->state == STATE_PENDING)
        state->state = STATE_VERIFIED;
    pthread_cond_broadcast(&ledger->changed);
    lock_release(&ledger->lock);
    if (complete)
        receipt_save(ledger->receipts, proof);
}

static int check_run(const struct task *task, struct worker *worker, uint64_t first, size_t count,
                     struct error *error)
{
    struct proof *proof = task->proof;
    uint64_t offset = first * BLOCK_BYTES;
    size_t length = (size_t)min_u64(count * BLOCK_BYTES, proof->identity.size - offset);
    size_t good = 0;
    int result =
        ahead_read(task->state->version, task->outlook, offset, length, worker->bytes, error);

    if (result < 0 && error->code == EINVAL)
        state_report_bad_block(task->state, proof, first + count - 1, error);
    else if (result < 0)
        error_prefix(error, "%s", task->state->path);
    for (; result == 0 && good < count; good += result == 0) {
        uint64_t block = first + good;
        uint8_t *bytes = worker->bytes + good * BLOCK_BYTES;
        int same = proof_matches(proof, &worker->tagger, block, bytes);

        if (same == 0 && state_refetch(task->state, block * BLOCK_BYTES, BLOCK_BYTES)) {
            ahead_forget(task->state->version);
            if (version_read(task->state->version, block * BLOCK_BYTES,
                             proof_block_length(proof, block), bytes, error) == 0)
                same = proof_matches(proof, &worker->tagger, block, bytes);
        }
        if (same == 0) {
            state_report_bad_block(task->state, proof, block, error);
            result = -1;
        } else if (same < 0 || !tag_block(&worker->tagger, proof, block, bytes,
                                          proof->tags + block * TAG_BYTES)) {
            result = fail_memory(error);
        }
    }
    task->state->ledger->bytes_done += length;
    finish_run(task, first, count, good);
    return result;
}

static int check_task(struct job *job, const struct task *task, struct worker *worker,
                      struct error *error)
{
    if (!worker->bytes && !(worker->bytes = aligned_alloc(4096, RUN_BLOCKS * BLOCK_BYTES)))
        return fail_memory(error);
    for (uint64_t block = task->first; block < task->end;) {
        if (job->ledger->cancelled)
            return fail_code(error, ECANCELED, "the check was cancelled");
        size_t count = take_run(job->ledger, task->proof, block, task->end);

        if (count > 0 && check_run(task, worker, block, count, error) < 0)
            return -1;
        if (task->proof->states[block] == BLOCK_DAMAGED) {
            state_report_bad_block(task->state, task->proof, block, error);
            return -1;
        }
        block += count ? count : 1;
    }
    return 0;
}

static void run_task(void *context, size_t index, size_t worker)
{
    struct job *job = context;
    struct error error;

    if (job->failed && !job->to_the_end)
        return;
    if (check_task(job, &job->tasks.items[index], &job->workers[worker], &error) == 0)
        return;
    if (job->to_the_end && error.code != EINVAL)
        log_line(job->ledger->options.log, "%s", error.text);
    if (!atomic_exchange(&job->failed, true))
        job->error = error;
}

static int plan_tasks(struct job *job, const struct need *need, struct proof *proof,
                      struct error *error)
{
    uint64_t block = 0, end = proof->blocks;

    if (need->kind != NEED_FILE) {
        block = need->offset / BLOCK_BYTES;
        end = need->length ? min_u64(end, divide_up(need->offset + need->length, BLOCK_BYTES)) : 0;
    }
    for (; block < end; block++) {
        if (proof->states[block] == BLOCK_TAGGED)
            continue;
        if (proof->states[block] == BLOCK_DAMAGED) {
            state_report_bad_block(need->source->state, proof, block, error);
            return -1;
        }
        struct task task = {
            need->source->state,
            proof,
            block,
            min_u64(block + TASK_BLOCKS, end),
            {.end = min_u64(end * BLOCK_BYTES, proof->identity.size), .checking = true}};
        if (!VEC_PUSH(&job->tasks, task))
            return fail_memory(error);
        proof_hold(proof);
        block = task.end - 1;
    }
    return 0;
}

static int run_tasks(struct job *job, struct error *error)
{
    size_t count = (size_t)min_u64(processor_count(), job->tasks.count);

    job->workers = calloc(count, sizeof *job->workers);
    if (!job->workers)
        return fail_memory(error);
    parallel_for(job->tasks.count, count, run_task, job);
    for (size_t i = 0; i < count; i++) {
        tagger_free(&job->workers[i].tagger);
        free(job->workers[i].bytes);
    }
    free(job->workers);
    if (job->failed)
        *error = job->error;
    return job->failed ? -1 : 0;
}

int sealed_check(const need_list *needs, bool to_the_end, struct error *error)
{
    struct job job = {.ledger = needs->count ? needs->items[0].source->store->ledger : NULL,
                      .to_the_end = to_the_end};
    int result = 0;

    for (size_t i = 0; i < needs->count && result == 0; i++) {
        const struct file_state *state = needs->items[i].source->state;

        if (!state || !state->by_blocks)
            continue;
        lock_acquire(&job.ledger->lock);
        struct proof *proof = proof_hold(state->proof);
        lock_release(&job.ledger->lock);
        if (proof && proof->states)
            result = plan_tasks(&job, &needs->items[i], proof, error);
        proof_release(proof);
    }
    if (result == 0 && job.tasks.count > 0)
        result = run_tasks(&job, error);
    for (size_t i = 0; i < job.tasks.count; i++)
        proof_release(job.tasks.items[i].proof);
    free(job.tasks.items);
    return result;
}

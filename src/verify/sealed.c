/* Checks under a seal: block by block, on all processors, and each block once. */
#include <stdlib.h>
#include <string.h>

#include "util/checked.h"
#include "util/parallel.h"
#include "verify/internal.h"

enum {
    RUN_BLOCKS = 4,  /* read at once */
    TASK_BLOCKS = 64 /* handed to a thread at once */
};

struct task {
    struct source *source;
    struct proof *proof; /* held */
    uint64_t first;
    uint64_t end;
};

struct worker {
    struct tagger tagger;
    uint8_t *bytes;
};

struct job {
    struct store *store;
    VEC(struct task) tasks;
    struct worker *workers;
    bool to_the_end;
    atomic_bool failed;
    struct error error; /* the first */
};

static int load_table(const struct file_state *record, struct proof *proof, struct error *error)
{
    size_t size = (size_t)proof->blocks * SHA256_BYTES;
    uint8_t digest[SHA256_BYTES];

    proof->table = malloc(size + 1);
    if (!proof->table || !proof_track_blocks(proof, BLOCK_UNCHECKED))
        return fail_memory(error);
    if (source_read_unverified(record->seal, record->table_offset, size, proof->table, error) < 0)
        return -1;
    if (!sha256(proof->table, size, digest))
        return fail_memory(error);
    if (memcmp(digest, record->table_digest, sizeof digest) != 0)
        return fail(error, "they do not have the digest that it records");
    struct fact fact;
    return fact_of_table(digest, &fact) && VEC_PUSH(&proof->facts, fact) ? 0 : fail_memory(error);
}

struct proof *sealed_proof(struct source *source, const struct identity *identity,
                           struct error *error)
{
    const struct file_state *record = source->record;
    struct proof *proof = proof_new(identity);

    if ((proof ? load_table(record, proof, error) : fail_memory(error)) == 0)
        return proof;
    proof_release(proof);
    if (error->code == ENOENT)
        error->code = EINVAL;
    if (error->code == EINVAL)
        store_problem(source->store, PROBLEM_BAD_SEAL, record->seal->path,
                      "the seal is damaged in the block digests of %.300s (%s); restore the seal",
                      source->path, error->text);
    else
        error_prefix(error, "%s", record->seal->path);
    return NULL;
}

/* Takes a run of unchecked blocks from "first" on. Waits if another thread has the first. */
static size_t take_run(struct store *store, struct proof *proof, uint64_t first, uint64_t end)
{
    size_t count = 0;

    pthread_mutex_lock(&store->lock);
    while (proof->states[first] == BLOCK_BUSY)
        pthread_cond_wait(&store->changed, &store->lock);
    while (count < RUN_BLOCKS && first + count < end &&
           proof->states[first + count] == BLOCK_UNCHECKED)
        proof->states[first + count++] = BLOCK_BUSY;
    pthread_mutex_unlock(&store->lock);
    return count;
}

/* Ends a run whose first "good" blocks have their tags. */
static void finish_run(const struct task *task, uint64_t first, size_t count, size_t good)
{
    struct store *store = task->source->store;
    struct file_state *record = task->source->record;
    struct proof *proof = task->proof;

    pthread_mutex_lock(&store->lock);
    for (size_t i = 0; i < count; i++) {
        if (proof->states[first + i] != BLOCK_BUSY)
            continue;
        proof->states[first + i] = i < good ? BLOCK_TAGGED : BLOCK_UNCHECKED;
        proof->tagged += i < good;
    }
    bool complete = good > 0 && proof->tagged == proof->blocks;
    if (complete && record->proof == proof && record->state == STATE_PENDING)
        record->state = STATE_VERIFIED;
    pthread_cond_broadcast(&store->changed);
    pthread_mutex_unlock(&store->lock);
    if (complete)
        receipt_save(store->receipts, proof);
}

static int check_run(const struct task *task, struct worker *worker, uint64_t first, size_t count,
                     struct error *error)
{
    struct proof *proof = task->proof;
    uint64_t offset = first * BLOCK_BYTES;
    size_t length = (size_t)min_u64(count * BLOCK_BYTES, proof->identity.size - offset);
    size_t good = 0;
    int result = source_read_unverified(task->source, offset, length, worker->bytes, error);

    if (result < 0 && error->code == EINVAL)
        source_report_bad_block(task->source, proof, first + count - 1, error);
    else if (result < 0)
        error_prefix(error, "%s", task->source->path);
    for (; result == 0 && good < count; good += result == 0) {
        uint64_t block = first + good;
        const uint8_t *bytes = worker->bytes + good * BLOCK_BYTES;
        int same = proof_matches(proof, &worker->tagger, block, bytes);

        if (same == 0) {
            source_report_bad_block(task->source, proof, block, error);
            result = -1;
        } else if (same < 0 || !tag_block(&worker->tagger, proof, block, bytes,
                                          proof->tags + block * TAG_BYTES)) {
            result = fail_memory(error);
        }
    }
    task->source->store->bytes_done += length;
    finish_run(task, first, count, good);
    return result;
}

static int check_task(struct job *job, const struct task *task, struct worker *worker,
                      struct error *error)
{
    if (!worker->bytes && !(worker->bytes = aligned_alloc(4096, RUN_BLOCKS * BLOCK_BYTES)))
        return fail_memory(error);
    for (uint64_t block = task->first; block < task->end;) {
        if (job->store->cancelled)
            return fail_code(error, ECANCELED, "the check was cancelled");
        size_t count = take_run(job->store, task->proof, block, task->end);

        if (count > 0 && check_run(task, worker, block, count, error) < 0)
            return -1;
        if (task->proof->states[block] == BLOCK_DAMAGED) {
            source_report_bad_block(task->source, task->proof, block, error);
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
        store_log(job->store, "%s", error.text);
    if (!atomic_exchange(&job->failed, true))
        job->error = error;
}

static int plan_tasks(struct job *job, const struct need *need, struct proof *proof, bool may_wait,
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
            source_report_bad_block(need->source, proof, block, error);
            return -1;
        }
        if (!may_wait)
            return fail_code(error, EAGAIN, "%s: has yet to be checked", need->source->path);
        struct task task = {need->source, proof, block, min_u64(block + TASK_BLOCKS, end)};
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

int sealed_check(struct store *store, const need_list *needs, bool may_wait, bool to_the_end,
                 struct error *error)
{
    struct job job = {.store = store, .to_the_end = to_the_end};
    int result = 0;

    for (size_t i = 0; i < needs->count && result == 0; i++) {
        const struct file_state *record = needs->items[i].source->record;

        if (!record || !record->by_blocks)
            continue;
        pthread_mutex_lock(&store->lock);
        struct proof *proof = proof_hold(record->proof);
        pthread_mutex_unlock(&store->lock);
        if (proof && proof->states)
            result = plan_tasks(&job, &needs->items[i], proof, may_wait, error);
        proof_release(proof);
    }
    if (result == 0 && job.tasks.count > 0)
        result = run_tasks(&job, error);
    for (size_t i = 0; i < job.tasks.count; i++)
        proof_release(job.tasks.items[i].proof);
    free(job.tasks.items);
    return result;
}

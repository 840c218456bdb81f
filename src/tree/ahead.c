/*
 * Checking ahead. Once a reader is plainly sweeping a sharded checkpoint, the next few shards are
 * hashed while it reads this one. Anything less checks only what it opens.
 */
#include <stdlib.h>

#include "tree/state.h"
#include "util/checked.h"
#include "util/deadline.h"
#include "util/lock.h"
#include "util/parallel.h"
#include "verify/check.h"

#define STOP_SECONDS 1.0

enum {
    SWEEP_FILES = 3,
    SWEEP_BYTES = 64 << 20,
    WINDOW = 4 /* any further, and a large shard may leave the page cache before it is read */
};

struct shard {
    struct source *source;
    bool opened;
    bool begun;
};

struct shards {
    atomic_uint_fast64_t bytes;
    struct map by_path;
    size_t opened;
    size_t count;
    struct shard items[];
};

struct task {
    struct body *body; /* held */
    struct source *source;
};

struct ahead {
    struct lock lock;
    pthread_cond_t moved;
    struct task tasks[WINDOW]; /* the next is first */
    size_t task_count;
    bool stopping;
    pthread_t threads[WINDOW];
    size_t started;
};

struct ahead *ahead_new(void)
{
    struct ahead *ahead = malloc(sizeof *ahead);

    if (ahead)
        *ahead = (struct ahead){.lock = LOCK_INIT(LOCK_TREE), .moved = PTHREAD_COND_INITIALIZER};
    return ahead;
}

int shards_prepare(struct layout *layout, struct error *error)
{
    const source_list *files = &layout->checkpoint->files;

    if (files->count <= SWEEP_FILES)
        return 0;
    struct shards *shards = layout->shards =
        arena_alloc(&layout->body->arena, sizeof *shards + files->count * sizeof(struct shard));
    if (!shards)
        return fail_memory(error);
    shards->count = files->count;
    for (size_t i = 0; i < files->count; i++) {
        shards->items[i].source = files->items[i];
        if (!map_add(&shards->by_path, source_path(files->items[i]), &shards->items[i]))
            return fail_memory(error);
    }
    return 0;
}

void shards_free(struct shards *shards)
{
    if (shards)
        map_free(&shards->by_path);
}

static void *check_ahead(void *argument)
{
    struct ahead *ahead = argument;

    lock_acquire(&ahead->lock);
    while (!ahead->stopping) {
        if (ahead->task_count == 0) {
            lock_wait(&ahead->lock, &ahead->moved);
            continue;
        }
        struct task task = ahead->tasks[0];
        memmove(ahead->tasks, ahead->tasks + 1, --ahead->task_count * sizeof task);
        lock_release(&ahead->lock);
        source_check_early(task.source);
        body_release(task.body);
        lock_acquire(&ahead->lock);
    }
    lock_release(&ahead->lock);
    return NULL;
}

static void queue_window(struct ahead *ahead, const struct layout *layout, size_t position)
{
    struct shards *shards = layout->shards;
    uint64_t bytes = source_found_size(shards->items[position].source);

    for (size_t i = position + 1;
         i <= position + WINDOW && i < shards->count && ahead->task_count < WINDOW; i++) {
        struct shard *shard = &shards->items[i];

        bytes += source_found_size(shard->source);
        if (bytes > source_room(shard->source))
            break;
        if (!shard->opened && !shard->begun)
            ahead->tasks[ahead->task_count++] =
                (struct task){body_hold(layout->body), shard->source};
        shard->begun = true;
    }
    while (ahead->started < min_u64(WINDOW, processor_count()) &&
           thread_start(&ahead->threads[ahead->started], check_ahead, ahead))
        ahead->started++;
    pthread_cond_broadcast(&ahead->moved);
}

atomic_uint_fast64_t *ahead_note_open(struct ahead *ahead, const struct layout *layout,
                                      struct source *source)
{
    struct shards *shards = layout->shards;
    struct shard *shard = shards ? map_find(&shards->by_path, source_path(source)) : NULL;

    if (!shard || (!source_reads_blocks(source) && !source_vouched_for(source)))
        return NULL;
    lock_acquire(&ahead->lock);
    bool fresh = !shard->opened;
    shard->opened = true;
    shards->opened += fresh;
    if (fresh && shards->opened >= SWEEP_FILES && shards->bytes >= SWEEP_BYTES && !ahead->stopping)
        queue_window(ahead, layout, (size_t)(shard - shards->items));
    lock_release(&ahead->lock);
    return &shards->bytes;
}

bool ahead_stop(struct ahead *ahead)
{
    if (!ahead)
        return true;
    lock_acquire(&ahead->lock);
    ahead->stopping = true;
    pthread_cond_broadcast(&ahead->moved);
    lock_release(&ahead->lock);
    for (size_t i = 0; i < ahead->started; i++) {
        if (!thread_join_within(ahead->threads[i], STOP_SECONDS))
            return false;
    }
    for (size_t i = 0; i < ahead->task_count; i++)
        body_release(ahead->tasks[i].body);
    free(ahead);
    return true;
}

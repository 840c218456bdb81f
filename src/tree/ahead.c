/*
 * Checking ahead. Once a reader is plainly sweeping a sharded checkpoint, the next few shards are
 * hashed while it reads this one. Anything less checks only what it opens.
 */
#include <stdlib.h>

#include "tree/internal.h"
#include "util/checked.h"
#include "util/parallel.h"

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

struct reading {
    atomic_uint_fast64_t bytes;
    struct map by_path;
    size_t opened;
    size_t count;
    struct shard shards[];
};

struct ahead {
    pthread_mutex_t lock;
    pthread_cond_t moved;
    struct reading *reading; /* the latest sweep, and the shard that it is at */
    size_t position;
    bool stopping;
    pthread_t threads[WINDOW];
    size_t started;
};

int ahead_prepare(struct tree *tree, struct checkpoint *checkpoint, struct error *error)
{
    size_t count = checkpoint->files.count;

    if (count <= SWEEP_FILES)
        return 0;
    if (!tree->ahead && (tree->ahead = arena_alloc(&tree->arena, sizeof *tree->ahead))) {
        pthread_mutex_init(&tree->ahead->lock, NULL);
        pthread_cond_init(&tree->ahead->moved, NULL);
    }
    struct reading *reading =
        arena_alloc(&tree->arena, sizeof *reading + count * sizeof(struct shard));
    if (!tree->ahead || !reading)
        return fail_memory(error);
    checkpoint->reading = reading;
    reading->count = count;
    for (size_t i = 0; i < count; i++) {
        reading->shards[i].source = checkpoint->files.items[i];
        if (!map_add(&reading->by_path, source_path(checkpoint->files.items[i]),
                     &reading->shards[i]))
            return fail_memory(error);
    }
    return 0;
}

static struct source *next_in_window(const struct ahead *ahead)
{
    struct reading *reading = ahead->reading;

    for (size_t i = ahead->position + 1; i <= ahead->position + WINDOW && i < reading->count; i++) {
        struct shard *shard = &reading->shards[i];

        if (!shard->opened && !shard->begun) {
            shard->begun = true;
            return shard->source;
        }
    }
    return NULL;
}

static void *check_ahead(void *argument)
{
    struct ahead *ahead = argument;

    pthread_mutex_lock(&ahead->lock);
    while (!ahead->stopping) {
        struct source *source = next_in_window(ahead);

        if (!source) {
            pthread_cond_wait(&ahead->moved, &ahead->lock);
            continue;
        }
        pthread_mutex_unlock(&ahead->lock);
        source_check_early(source);
        pthread_mutex_lock(&ahead->lock);
    }
    pthread_mutex_unlock(&ahead->lock);
    return NULL;
}

atomic_uint_fast64_t *ahead_note_open(struct tree *tree, const struct checkpoint *checkpoint,
                                      const struct source *source)
{
    struct reading *reading = checkpoint->reading;
    struct shard *shard = reading ? map_find(&reading->by_path, source_path(source)) : NULL;
    struct ahead *ahead = tree->ahead;

    if (!shard || !source_reads_blocks(source))
        return NULL;
    pthread_mutex_lock(&ahead->lock);
    bool fresh = !shard->opened;
    shard->opened = true;
    reading->opened += fresh;
    if (fresh && reading->opened >= SWEEP_FILES && reading->bytes >= SWEEP_BYTES) {
        ahead->reading = reading;
        ahead->position = (size_t)(shard - reading->shards);
        while (ahead->started < min_u64(WINDOW, processor_count()) &&
               thread_start(&ahead->threads[ahead->started], check_ahead, ahead))
            ahead->started++;
        pthread_cond_broadcast(&ahead->moved);
    }
    pthread_mutex_unlock(&ahead->lock);
    return &reading->bytes;
}

void ahead_stop(struct tree *tree)
{
    struct ahead *ahead = tree->ahead;

    if (!ahead)
        return;
    store_cancel(tree->store);
    pthread_mutex_lock(&ahead->lock);
    ahead->stopping = true;
    pthread_cond_broadcast(&ahead->moved);
    pthread_mutex_unlock(&ahead->lock);
    for (size_t i = 0; i < ahead->started; i++)
        pthread_join(ahead->threads[i], NULL);
    for (size_t i = 0; i < tree->checkpoints.count; i++) {
        if (tree->checkpoints.items[i]->reading)
            map_free(&tree->checkpoints.items[i]->reading->by_path);
    }
}

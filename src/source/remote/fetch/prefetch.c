#include "source/remote/fetch/prefetch.h"

#include "util/checked.h"
#include "util/parallel.h"

enum {
    WORKERS = 32,
    REQUEST_BYTES = 4 << 20,
    WINDOW_BYTES = 2 * WORKERS * REQUEST_BYTES,
};

/* Each keeps its connection from one thread to the next. They are guarded by the origin's lock. */
static struct worker {
    struct call call;
    struct object *object; /* NULL while it is idle */
} workers[WORKERS];

static bool has_work(const struct object *object)
{
    lock_assert_held(&object->origin->lock);
    return object->prefetched < object->prefetch_end && !object->ignores_ranges;
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    struct object *object = worker->object;
    struct origin *origin = object->origin;
    struct error ignored;

    lock_acquire(&origin->lock);
    while (has_work(object)) {
        uint64_t first = object->prefetched,
                 end = min_u64(first + REQUEST_BYTES, object->row->size);
        struct request request = {.verb = VERB_READ, .offset = first, .length = end - first};

        object->prefetched = end;
        lock_release(&origin->lock);
        bool kept = object_read(object, &worker->call, &request, 0, &ignored) == 0 &&
                    disk_cache_find(origin->cache, &object->key, first, end, false) == end;
        lock_acquire(&origin->lock);
        if (!kept)
            object->prefetched = UINT64_MAX;
    }
    worker->object = NULL;
    lock_release(&origin->lock);
    return NULL;
}

void prefetch_follow(struct object *object, uint64_t position)
{
    uint64_t size = object->row->size;
    pthread_t thread;

    if (size <= REQUEST_BYTES || size > cache_room(object->origin->cache))
        return;
    lock_acquire(&object->origin->lock);
    object->prefetch_end = max_u64(object->prefetch_end, min_u64(position + WINDOW_BYTES, size));
    uint64_t wanted = has_work(object) ? object->prefetch_end - object->prefetched : 0;
    for (struct worker *worker = workers; worker < workers + WORKERS && wanted > 0; worker++) {
        if (worker->object)
            continue;
        worker->call.channel = NO_CHANNEL;
        worker->object = object;
        if (thread_start(&thread, work, worker))
            pthread_detach(thread);
        else
            worker->object = NULL;
        wanted -= min_u64(wanted, REQUEST_BYTES);
    }
    lock_release(&object->origin->lock);
}

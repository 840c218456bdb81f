#include "reader/crew.h"

#include "reader/support.h"
#include "source/stopwatch.h"
#include "util/checked.h"
#include "util/parallel.h"
#include "verify/read.h"

#define SLOW_SECONDS 0.002

enum {
    HELPERS_MAX = 64
};

struct crew {
    crew_work work;
    void *context;
    size_t first;
    struct error *error;
    struct lock lock;     /* of the error */
    atomic_size_t failed; /* the first index that did, or SIZE_MAX */
    struct read_ctx *contexts[CREW_MAX];
};

static atomic_size_t helpers;

static struct read_ctx *hire(struct read_ctx *like)
{
    struct read_ctx *ctx = ++helpers <= HELPERS_MAX ? read_ctx_new(like->cache) : NULL;

    if (!ctx) {
        helpers--;
        return NULL;
    }
    ctx->checkpoint_key = like->checkpoint_key;
    ctx->purpose = like->purpose;
    ctx->in_tensor = like->in_tensor;
    store_io_imitate(ctx->io, like->io);
    return ctx;
}

static void take_turn(void *context, size_t index, size_t worker)
{
    struct crew *crew = context;
    struct error error;

    if (index > crew->failed ||
        crew->work(crew->context, crew->first + index, crew->contexts[worker], &error) == 0)
        return;
    lock_acquire(&crew->lock);
    if (index < crew->failed) {
        crew->failed = index;
        *crew->error = error;
    }
    lock_release(&crew->lock);
}

static int run_crew(struct crew *crew, size_t count, size_t wanted)
{
    size_t workers = 1;

    lock_init(&crew->lock, LOCK_LEAF);
    crew->failed = SIZE_MAX;
    wanted = (size_t)min_u64(min_u64(wanted, count), CREW_MAX);
    while (workers < wanted && (crew->contexts[workers] = hire(crew->contexts[0])))
        workers++;
    parallel_for(count, workers, take_turn, crew);
    for (; workers > 1; helpers--)
        read_ctx_free(crew->contexts[--workers]);
    return crew->failed == SIZE_MAX ? 0 : -1;
}

int read_together(struct read_ctx *ctx, size_t count, size_t workers, crew_work work, void *context,
                  struct error *error)
{
    return run_crew(&(struct crew){work, context, 0, error, .contexts = {ctx}}, count, workers);
}

int read_together_if_slow(struct read_ctx *ctx, size_t count, crew_work work, void *context,
                          struct error *error)
{
    size_t done = 0, workers = 0;

    while (workers == 0 && done + 1 < count) {
        struct stopwatch watch = stopwatch_start();

        if (work(context, done++, ctx, error) < 0)
            return -1;
        if (monotonic_seconds() - watch.start > SLOW_SECONDS)
            workers = stopwatch_waited(&watch) ? CREW_MAX : processor_count();
    }
    if (done + 1 >= count)
        return count ? work(context, done, ctx, error) : 0;
    return run_crew(&(struct crew){work, context, done, error, .contexts = {ctx}}, count - done,
                    workers);
}

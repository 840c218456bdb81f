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
    atomic_bool failed;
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
    ctx->tenant = like->tenant;
    ctx->purpose = like->purpose;
    store_io_imitate(ctx->io, like->io);
    return ctx;
}

static void take_turn(void *context, size_t index, size_t worker)
{
    struct crew *crew = context;
    struct error error;

    if (!crew->failed &&
        crew->work(crew->context, crew->first + index, crew->contexts[worker], &error) < 0 &&
        !atomic_exchange(&crew->failed, true))
        *crew->error = error;
}

static int run_crew(struct crew *crew, size_t count, size_t wanted)
{
    size_t workers = 1;

    wanted = (size_t)min_u64(min_u64(wanted, count), CREW_MAX);
    while (workers < wanted && (crew->contexts[workers] = hire(crew->contexts[0])))
        workers++;
    parallel_for(count, workers, take_turn, crew);
    for (; workers > 1; helpers--)
        read_ctx_free(crew->contexts[--workers]);
    return crew->failed ? -1 : 0;
}

int read_together(struct read_ctx *ctx, size_t count, size_t workers, crew_work work, void *context,
                  struct error *error)
{
    return run_crew(&(struct crew){work, context, 0, error, false, {ctx}}, count, workers);
}

int read_together_if_slow(struct read_ctx *ctx, size_t count, crew_work work, void *context,
                          struct error *error)
{
    for (size_t done = 0; done < count;) {
        struct stopwatch watch = stopwatch_start();

        if (work(context, done++, ctx, error) < 0)
            return -1;
        if (monotonic_seconds() - watch.start > SLOW_SECONDS)
            return run_crew(&(struct crew){work, context, done, error, false, {ctx}}, count - done,
                            stopwatch_waited(&watch) ? CREW_MAX : processor_count());
    }
    return 0;
}

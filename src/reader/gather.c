/*
 * A range of a view is cut into boxes, and a box is halved until the storage that it covers fits a
 * stage that stays in the processor's cache. The stage is read in runs and then rearranged.
 */
#include "reader/gather.h"

#include "reader/crew.h"
#include "reader/support.h"
#include "reader/transpose.h"
#include "util/checked.h"
#include "util/parallel.h"

enum {
    STAGE_BYTES = 264 * 1024, /* a power of two, and the padding of its rows */
    CALL_COST = 2048,         /* reading over a gap of this size is as dear as another call */
    RUN_ENOUGH = 8 * 1024,    /* a longer run saves little, and leaves the stage too few rows */
    CACHE_LINE = 64,
    VISITS_MAX = 64,                    /* for one view, of which a file may have a million */
    SHARED_BYTES_MIN = 2 * 1024 * 1024, /* a box of this size is worth more threads */
    WORKERS_MAX = 4,
    SLABS = 16,
};

/* Every combination of some indices of each axis, with "unit" contiguous bytes at each. */
struct box {
    uint64_t from;
    uint64_t unit;
    size_t rank;
    struct axis axes[VIEW_RANK_MAX]; /* by rising step in the storage */
};

/* How a box is read: its first axes are covered by one run, and the others repeat the run. */
struct runs {
    size_t axes;
    uint64_t bytes;
    uint64_t count;
};

struct job {
    const struct reader *storage;
    struct read_ctx *ctx;
    size_t grain;
    uint8_t *stage;
    struct error *error;
    bool distant; /* as in a plane */
};

static void add_axis(struct box *box, struct axis axis)
{
    size_t at = box->rank++;

    for (; at && box->axes[at - 1].from > axis.from; at--)
        box->axes[at] = box->axes[at - 1];
    box->axes[at] = axis;
}

/* Makes the largest box that starts the range, and returns its size. */
static uint64_t first_box(const struct view *view, uint64_t offset, uint64_t length,
                          struct box *box)
{
    uint64_t size = 0;

    box->from = view->offset;
    box->unit = 1;
    box->rank = 0;
    for (size_t i = 0; i < view->rank; i++) {
        struct axis axis = view->axes[i];
        uint64_t index = offset / axis.to % axis.count;

        box->from += index * axis.from;
        if (size == 0) {
            if (offset % axis.to != 0 || length < axis.to)
                continue;
            axis.count = min_u64(axis.count - index, length / axis.to);
            size = axis.count * axis.to;
        }
        if (i == view->rank - 1)
            box->unit = axis.count;
        else if (axis.count > 1)
            add_axis(box, axis);
    }
    return size;
}

static uint64_t repeats(const struct box *box, size_t first_axis)
{
    uint64_t count = 1;

    for (size_t i = first_axis; i < box->rank; i++)
        count *= box->axes[i].count;
    return count;
}

static struct runs plan_runs(const struct box *box, uint64_t gap_max)
{
    struct runs runs = {0, box->unit, 1};

    for (; runs.axes < box->rank; runs.axes++) {
        const struct axis *axis = &box->axes[runs.axes];

        if (axis->count > 1 && axis->from > runs.bytes + gap_max)
            break;
        runs.bytes += (axis->count - 1) * axis->from;
    }
    runs.count = repeats(box, runs.axes);
    return runs;
}

/* Where a run starts in the storage. *to gets its place in the result. */
static uint64_t run_start(const struct box *box, const struct runs *runs, uint64_t run,
                          uint64_t *to)
{
    uint64_t from = box->from;

    *to = 0;
    for (size_t i = runs->axes; i < box->rank && run; i++) {
        const struct axis *axis = &box->axes[i];

        from += run % axis->count * axis->from;
        *to += run % axis->count * axis->to;
        run /= axis->count;
    }
    return from;
}

/* Rows that are a power of two apart would all compete for the same lines of the cache. */
static uint64_t stage_pitch(const struct runs *runs)
{
    return runs->count > 1 && runs->bytes % (4 * CACHE_LINE) == 0 ? runs->bytes + CACHE_LINE
                                                                  : runs->bytes;
}

/* Copies a plane for each combination of the other axes. */
static void copy_planes(const struct plane *plane, const struct axis *others, size_t count,
                        const uint8_t *from, uint8_t *to)
{
    if (count == 0) {
        copy_plane(plane, from, to);
        return;
    }
    const struct axis *axis = &others[count - 1];
    for (uint64_t i = 0; i < axis->count; i++)
        copy_planes(plane, others, count - 1, from + i * axis->from, to + i * axis->to);
}

static void unstage(const struct job *job, const struct box *box, const struct runs *runs,
                    uint8_t *out)
{
    struct axis axes[VIEW_RANK_MAX] = {{1, 0, 0}, {1, 0, 0}};
    uint64_t step = stage_pitch(runs);
    size_t rank = 0;
    size_t densest = 0;

    for (size_t i = 0; i < box->rank; i++) {
        struct axis axis = box->axes[i];

        if (axis.count == 1)
            continue;
        if (i >= runs->axes) {
            axis.from = step;
            step *= axis.count;
        }
        if (rank && axis.to < axes[densest].to)
            densest = rank;
        axes[rank++] = axis;
    }
    /* A plane has the axis that is densest in the result, and the one densest in the stage. */
    struct axis inner = axes[densest];
    memmove(&axes[1], &axes[0], densest * sizeof *axes);
    struct plane plane = {inner, axes[1], (size_t)box->unit, job->distant};
    copy_planes(&plane, axes + 2, rank > 2 ? rank - 2 : 0, job->stage, out);
}

static int read_runs(const struct job *job, const struct box *box, const struct runs *runs,
                     bool staged, uint8_t *out)
{
    uint64_t pitch = stage_pitch(runs);

    for (uint64_t run = 0; run < runs->count; run++) {
        uint64_t to;
        uint64_t from = run_start(box, runs, run, &to);

        if (reader_read(job->storage, job->ctx, from, (size_t)runs->bytes,
                        staged ? job->stage + run * pitch : out + to, job->error) < 0)
            return -1;
    }
    if (staged)
        unstage(job, box, runs, out);
    return 0;
}

/* The last of the first "limit" axes that can be halved to some purpose, or NULL. */
static struct axis *widest_axis(struct box *box, size_t limit)
{
    while (limit--)
        if (box->axes[limit].count > 1 && box->axes[limit].from)
            return &box->axes[limit];
    return NULL;
}

/* The box is changed on the way, and put back. */
static int gather_box(const struct job *job, struct box *box, uint8_t *out)
{
    struct runs runs = plan_runs(box, CALL_COST);

    if (box->unit >= RUN_ENOUGH)
        return read_runs(job, box, &(struct runs){0, box->unit, repeats(box, 0)}, false, out);
    if (runs.count <= STAGE_BYTES / stage_pitch(&runs))
        return read_runs(job, box, &runs, true, out);

    /* Where reads are dear, the storage is passed over once, in order. */
    struct axis *axis = NULL;
    if (job->grain == 0 && runs.count > 1 && runs.bytes > RUN_ENOUGH)
        axis = widest_axis(box, runs.axes);
    if (!axis)
        axis = widest_axis(box, box->rank);
    if (!axis)
        return read_runs(job, box, &runs, true, out);

    uint64_t count = axis->count;
    uint64_t from = box->from;
    /* Whole vectors on both sides of the cut. */
    uint64_t half = count >= 32 ? count / 32 * 16 : count / 2;
    axis->count = half;
    int result = gather_box(job, box, out);
    axis->count = count - half;
    box->from += half * axis->from;
    if (result == 0)
        result = gather_box(job, box, out + half * axis->to);
    axis->count = count;
    box->from = from;
    return result;
}

static int gather_staged(struct job job, struct box *box, uint8_t *out)
{
    if (!(job.stage = read_ctx_push(job.ctx, STAGE_BYTES)))
        return fail_memory(job.error);
    int result = gather_box(&job, box, out);
    read_ctx_pop(job.ctx);
    return result;
}

/* One box, cut along its widest axis into slabs that threads take in turn. */
struct slabs {
    struct job job;
    const struct box *box;
    uint64_t thickness; /* indices of that axis */
    uint8_t *out;
};

static int gather_slab(void *context, size_t index, struct read_ctx *ctx, struct error *error)
{
    const struct slabs *slabs = context;
    struct job job = {slabs->job.storage, ctx, slabs->job.grain, NULL, error, true};
    struct box box = *slabs->box;
    struct axis *axis = &box.axes[box.rank - 1];
    uint64_t first = index * slabs->thickness;

    axis->count = min_u64(slabs->thickness, axis->count - first);
    box.from += first * axis->from;
    return gather_staged(job, &box, slabs->out + first * axis->to);
}

static int gather_together(struct job job, const struct box *box, uint8_t *out)
{
    uint64_t count = box->axes[box->rank - 1].count;
    size_t workers = (size_t)min_u64(processor_count(), WORKERS_MAX);
    /* A slab is whole cache lines of the result, if there are enough to go round. */
    struct slabs slabs = {job, box,
                          count <= CACHE_LINE ? divide_up(count, workers)
                                              : divide_up(count, SLABS * CACHE_LINE) * CACHE_LINE,
                          out};

    return read_together(job.ctx, (size_t)divide_up(count, slabs.thickness), workers, gather_slab,
                         &slabs, job.error);
}

int gather(const struct view *view, struct read_ctx *ctx, size_t grain, uint64_t offset,
           size_t length, uint8_t *out, struct error *error)
{
    struct job job = {view->storage, ctx, grain, NULL, error, false};
    int result = 0;

    for (uint64_t done = 0; done < length && result == 0;) {
        struct box box;
        uint64_t size = first_box(view, offset + done, length - done, &box);

        if (ctx->purpose.in_large_band && size >= SHARED_BYTES_MIN && box.rank)
            result = gather_together(job, &box, out + done);
        else
            result = gather_staged(job, &box, out + done);
        done += size;
    }
    return result;
}

uint64_t gather_cost(const struct view *view, size_t grain, uint64_t offset, uint64_t length)
{
    uint64_t call = max_u64(grain, CALL_COST);
    uint64_t cost = length;

    for (uint64_t done = 0; done < length;) {
        struct box box;

        done += first_box(view, offset + done, length - done, &box);
        struct runs runs = plan_runs(&box, call);
        cost += runs.count * (runs.bytes + call);
    }
    return cost;
}

int gather_visit(const struct view *view, reader_visit visit, void *context, struct error *error)
{
    struct box box;

    first_box(view, 0, view->axes[0].count * view->axes[0].to, &box);
    /* A gap of less than a block adds no block to the check. */
    struct runs runs = plan_runs(&box, BLOCK_BYTES - 1);
    if (runs.count > VISITS_MAX)
        runs = plan_runs(&box, view->storage->size);
    for (uint64_t run = 0; run < runs.count; run++) {
        uint64_t to;

        if (visit(context, view->storage, run_start(&box, &runs, run, &to), runs.bytes, error) < 0)
            return -1;
    }
    return 0;
}

/*
 * Strided views. One row of a transposed view takes a little from every row of its storage, and so
 * do a thousand rows. Such a view is therefore gathered in large tiles, which the cache keeps.
 *
 * Where short reads are dear, each tile costs a pass over the storage. A view of many tiles is then
 * made in two steps: slabs of the storage are rearranged in one pass and wait in the spool, and
 * each tile takes one long run from every slab.
 */
#include "reader/bands.h"
#include "reader/chunks/boxes.h"
#include "reader/gather.h"
#include "reader/layout.h"
#include "reader/support.h"
#include "util/checked.h"

enum {
    TILE_BYTES_ENOUGH = 4 * 1024 * 1024,  /* unless a larger one is much cheaper for each byte */
    TILE_BYTES_NESTED = 16 * 1024 * 1024, /* beside the band of another reader */
    /* A tile is made once reading without tiles has cost this fraction of making it. */
    TILE_PAYBACK = 4,
    PASSES_MAX = 2,
    SLAB_BYTES = TILE_BYTES_NESTED / 2,
    SWEEP_BYTES_MIN = 64 * 1024, /* a shorter read is taken to be on its own */
};

struct strided {
    struct banded banded;
    struct view view;
    bool tiled;                    /* else the view runs through its storage in order */
    const struct reader *sorted;   /* the view with its axes in the storage's order, or NULL */
    const struct reader *by_slabs; /* the same bytes in two steps, or NULL */
    uint64_t slab_bytes;           /* not 0 if this is the first of those steps */
    atomic_bool swept;
    _Atomic size_t grain; /* the largest that the storage has had, so that tiles stay in line */
    /* Threads race for these two, which only upsets an estimate. */
    _Atomic uint64_t debt;     /* the cost of the reads since the last tile was made */
    _Atomic uint64_t tile_end; /* of that tile */
};

static double cost_per_byte(const struct strided *strided, size_t grain, uint64_t size)
{
    return (double)gather_cost(&strided->view, grain, 0, size) / (double)size;
}

/* The tile that holds a byte: whole rows, so that it is gathered in one pass. */
static struct range plan_tile(const struct strided *strided, struct read_ctx *ctx, size_t grain,
                              uint64_t offset)
{
    uint64_t whole = strided->banded.reader.size;
    uint64_t limit = ctx->purpose.in_large_band ? TILE_BYTES_NESTED : BAND_BYTES_MAX;
    uint64_t size = divide_up(whole, divide_up(whole, min_u64(limit, band_room(ctx))));
    double least = cost_per_byte(strided, grain, size);
    const struct axis *axis = strided->view.axes;

    while (size / 2 >= TILE_BYTES_ENOUGH && cost_per_byte(strided, grain, size / 2) < least * 3 / 2)
        size /= 2;
    while (axis->to > size)
        axis++;
    uint64_t rows = min_u64(divide_up(size, axis->to), limit / axis->to);
    return band_at(&strided->banded.reader, offset, rows * axis->to);
}

static bool tile_pays(struct strided *strided, size_t grain, struct range tile, struct range wanted)
{
    uint64_t direct = gather_cost(&strided->view, grain, wanted.start, wanted.length);
    uint64_t whole = gather_cost(&strided->view, grain, tile.start, tile.length);
    bool goes_on = tile.start > 0 && tile.start == strided->tile_end;

    if (direct / wanted.length < 2 * (whole / tile.length) ||
        (!goes_on && atomic_fetch_add(&strided->debt, direct) + direct < whole / TILE_PAYBACK))
        return false;
    strided->debt = 0;
    strided->tile_end = tile.start + tile.length;
    return true;
}

static int strided_make(const struct reader *self, struct read_ctx *ctx, struct range wanted,
                        struct page **page, struct error *error)
{
    struct strided *strided = (struct strided *)self;
    size_t grain;

    if (strided->slab_bytes)
        return band_make(self, ctx, band_at(self, wanted.start, strided->slab_bytes), wanted.start,
                         page, error);
    if (!strided->tiled)
        return 0;
    if (reader_grain(strided->view.storage, ctx, &grain, error) < 0)
        return -1;
    strided->grain = grain = (size_t)max_u64(grain, strided->grain);
    struct range tile = plan_tile(strided, ctx, grain, wanted.start);
    return tile_pays(strided, grain, tile, wanted)
               ? band_make(self, ctx, tile, wanted.start, page, error)
               : 0;
}

static int strided_fill(const struct reader *self, struct read_ctx *ctx, uint64_t offset,
                        size_t length, uint8_t *out, struct error *error)
{
    const struct view *view = &((const struct strided *)self)->view;
    size_t grain;

    if (reader_grain(view->storage, ctx, &grain, error) < 0)
        return -1;
    return gather(view, ctx, grain, offset, length, out, error);
}

static int strided_read(const struct reader *self, struct read_ctx *ctx, uint64_t offset,
                        size_t length, uint8_t *out, struct error *error)
{
    struct strided *strided = (struct strided *)self;
    size_t grain = strided->grain;

    if (strided->by_slabs && (strided->swept || length >= SWEEP_BYTES_MIN) &&
        (grain > 0 || reader_grain(strided->view.storage, ctx, &grain, error) == 0) && grain > 0 &&
        band_room(ctx) >= self->size) {
        strided->swept = true;
        strided->grain = grain;
        return reader_read(strided->by_slabs, ctx, offset, length, out, error);
    }
    return banded_read(self, ctx, offset, length, out, error);
}

/* A tile may reach beyond any range, so each range depends on all of the view. */
static int strided_parts(const struct reader *self, uint64_t offset, uint64_t length,
                         reader_visit visit, void *context, struct error *error)
{
    (void)offset, (void)length;
    return gather_visit(&((const struct strided *)self)->view, visit, context, error);
}

/* Fills axes from the end, joining those that continue each other. Returns the outermost. */
static struct axis *simplify(struct axis *end, size_t element_bytes, size_t rank,
                             const uint64_t *shape, const uint64_t *strides)
{
    struct axis *outer = end - 1;

    *outer = (struct axis){element_bytes, 1, 1};
    while (rank--) {
        uint64_t step = strides[rank] * element_bytes;

        if (shape[rank] == 1)
            continue;
        if (step == outer->from * outer->count) {
            outer->count *= shape[rank];
        } else {
            outer[-1] = (struct axis){shape[rank], step, outer->to * outer->count};
            outer--;
        }
    }
    return outer;
}

static bool goes_back(const struct view *view)
{
    uint64_t span = 1;

    for (size_t i = view->rank; i--;) {
        if (view->axes[i].from < span)
            return true;
        span += (view->axes[i].count - 1) * view->axes[i].from;
    }
    return false;
}

static const struct reader *strided_in_any_order(const struct reader *self)
{
    const struct reader *sorted = ((const struct strided *)self)->sorted;

    return sorted ? sorted : self;
}

/* The arguments of reader_strided. */
struct layout {
    const struct reader *storage;
    size_t element_bytes;
    uint64_t offset;
    size_t rank;
    uint64_t shape[TENSOR_RANK_MAX];
    uint64_t strides[TENSOR_RANK_MAX];
};

/* Puts the largest stride first. False if that changes nothing. */
static bool sort_axes(const struct layout *layout, struct layout *sorted)
{
    bool moved = false;

    *sorted = *layout;
    for (size_t i = 0; i < layout->rank; i++) {
        size_t at = i;

        for (; at > 0 && sorted->strides[at - 1] < layout->strides[i]; at--) {
            sorted->shape[at] = sorted->shape[at - 1];
            sorted->strides[at] = sorted->strides[at - 1];
            moved = true;
        }
        sorted->shape[at] = layout->shape[i];
        sorted->strides[at] = layout->strides[i];
    }
    return moved;
}

/* If the result is a strided reader, *made is set to it. */
static const struct reader *view_of(struct arena *arena, const struct layout *layout,
                                    struct strided **made)
{
    static const struct band_ops ops = {
        .reader = {.read = strided_read,
                   .parts = strided_parts,
                   .in_any_order = strided_in_any_order},
        .make = strided_make,
        .fill = strided_fill,
    };
    const struct reader *storage = layout->storage;
    size_t width = layout->element_bytes;
    struct axis room[VIEW_RANK_MAX];
    uint64_t count;

    if (!storage || !shape_elements(layout->shape, layout->rank, &count))
        return NULL;
    if (count == 0)
        return reader_window(arena, storage, min_u64(layout->offset, storage->size / width) * width,
                             0);

    const struct axis *axes =
        simplify(room + VIEW_RANK_MAX, width, layout->rank, layout->shape, layout->strides);
    struct view view = {storage, layout->offset * width, (size_t)(room + VIEW_RANK_MAX - axes),
                        NULL};
    if (view.rank == 1)
        return reader_window(arena, storage, view.offset, count * width);
    struct strided *strided = arena_alloc(arena, sizeof *strided);
    if (!strided || !(view.axes = arena_copy(arena, axes, view.rank * sizeof *axes)))
        return NULL;
    *strided = (struct strided){
        .banded = banded_of(&ops, count * width), .view = view, .tiled = goes_back(&view)};
    if (made)
        *made = strided;
    return &strided->banded.reader;
}

/* The view in two steps, for an axis that holds a whole number of slabs. */
static const struct reader *whole_slabs(struct arena *arena, struct layout slabs, size_t cut,
                                        uint64_t thickness)
{
    uint64_t count = slabs.shape[cut] / thickness, step = slabs.strides[cut] * thickness;
    uint64_t rows = 1, run = 1;
    struct strided *first = NULL;

    slabs.shape[cut] = thickness;
    for (size_t i = slabs.rank++; i--;) {
        *(i < cut ? &rows : &run) *= slabs.shape[i];
        slabs.shape[i + 1] = slabs.shape[i];
        slabs.strides[i + 1] = slabs.strides[i];
    }
    slabs.shape[0] = count;
    slabs.strides[0] = step;
    struct layout joined = {view_of(arena, &slabs, &first),
                            slabs.element_bytes,
                            0,
                            3,
                            {rows, count, run},
                            {run, rows * run, 1}};
    if (first)
        first->slab_bytes = rows * run * slabs.element_bytes;
    return view_of(arena, &joined, NULL);
}

/* Slabs are cut across the axis with the largest stride. False when memory runs out. */
static bool plan_slabs(struct arena *arena, const struct layout *layout, struct strided *strided)
{
    uint64_t size = strided->banded.reader.size, corner[TENSOR_RANK_MAX] = {0}, rows = 1;
    struct boxes boxes = {
        .element_bytes = layout->element_bytes, .rank = layout->rank, .shape = layout->shape};
    size_t cut = 0;
    const char *fault;

    for (size_t i = 0; i < layout->rank; i++) {
        if (layout->shape[cut] == 1 ||
            (layout->shape[i] > 1 && layout->strides[i] > layout->strides[cut]))
            cut = i;
    }
    for (size_t i = 0; i < cut; i++)
        rows *= layout->shape[i];
    if (rows == 1 || size <= PASSES_MAX * BAND_BYTES_MAX || size > layout->storage->size ||
        layout->rank == TENSOR_RANK_MAX)
        return true;
    uint64_t thickness = SLAB_BYTES / (size / layout->shape[cut]);
    if (thickness < 2)
        return true;
    struct layout part = *layout;
    part.shape[cut] -= part.shape[cut] % thickness;
    boxes_add(&boxes, corner, part.shape, whole_slabs(arena, part, cut, thickness));
    corner[cut] = part.shape[cut];
    part.offset += corner[cut] * part.strides[cut];
    part.shape[cut] = layout->shape[cut] % thickness;
    boxes_add(&boxes, corner, part.shape, view_of(arena, &part, NULL));
    return (strided->by_slabs = reader_boxes(arena, &boxes, &fault));
}

const struct reader *reader_strided(struct arena *arena, const struct reader *storage,
                                    size_t element_bytes, uint64_t offset, size_t rank,
                                    const uint64_t *shape, const uint64_t *strides)
{
    struct layout layout = {.storage = storage,
                            .element_bytes = element_bytes,
                            .offset = offset,
                            .rank = rank},
                  sorted;
    struct strided *strided = NULL;

    if (rank > TENSOR_RANK_MAX)
        return NULL;
    for (size_t i = 0; i < rank; i++) {
        layout.shape[i] = shape[i];
        layout.strides[i] = strides[i];
    }
    const struct reader *reader = view_of(arena, &layout, &strided);
    if (!strided || !strided->tiled)
        return reader;
    if (sort_axes(&layout, &sorted) && !(strided->sorted = view_of(arena, &sorted, NULL)))
        return NULL;
    return plan_slabs(arena, &layout, strided) ? reader : NULL;
}

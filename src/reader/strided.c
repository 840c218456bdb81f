/*
 * Strided views. One row of a transposed view takes a little from every row of its storage, and so
 * do a thousand rows. Such a view is therefore gathered in large tiles, which the cache keeps.
 */
#include "reader/bands.h"
#include "reader/gather.h"
#include "reader/layout.h"
#include "reader/support.h"
#include "util/checked.h"

enum {
    TILE_BYTES_ENOUGH = 4 * 1024 * 1024,  /* unless a larger one is much cheaper for each byte */
    TILE_BYTES_NESTED = 16 * 1024 * 1024, /* beside the band of another reader */
    /* A tile is made once reading without tiles has cost this fraction of making it. */
    TILE_PAYBACK = 4,
};

struct strided {
    struct banded banded;
    struct view view;
    bool tiled;                  /* else the view runs through its storage in order */
    const struct reader *sorted; /* the view with its axes in the storage's order, or NULL */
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

/* Puts the largest stride first. False if that changes nothing. */
static bool sort_axes(size_t rank, const uint64_t *shape, const uint64_t *strides,
                      uint64_t *sorted_shape, uint64_t *sorted_strides)
{
    bool moved = false;

    for (size_t i = 0; i < rank; i++) {
        size_t at = i;

        for (; at > 0 && sorted_strides[at - 1] < strides[i]; at--) {
            sorted_shape[at] = sorted_shape[at - 1];
            sorted_strides[at] = sorted_strides[at - 1];
            moved = true;
        }
        sorted_shape[at] = shape[i];
        sorted_strides[at] = strides[i];
    }
    return moved;
}

const struct reader *reader_strided(struct arena *arena, const struct reader *storage,
                                    size_t element_bytes, uint64_t offset, size_t rank,
                                    const uint64_t *shape, const uint64_t *strides)
{
    static const struct band_ops ops = {
        .reader = {.read = banded_read,
                   .parts = strided_parts,
                   .in_any_order = strided_in_any_order},
        .make = strided_make,
        .fill = strided_fill,
    };
    uint64_t sorted_shape[TENSOR_RANK_MAX], sorted_strides[TENSOR_RANK_MAX];
    struct axis room[VIEW_RANK_MAX];
    uint64_t count;

    if (!storage || rank > TENSOR_RANK_MAX || !shape_elements(shape, rank, &count))
        return NULL;
    if (count == 0)
        return reader_window(arena, storage,
                             min_u64(offset, storage->size / element_bytes) * element_bytes, 0);

    const struct axis *axes = simplify(room + VIEW_RANK_MAX, element_bytes, rank, shape, strides);
    struct view view = {storage, offset * element_bytes, (size_t)(room + VIEW_RANK_MAX - axes),
                        NULL};
    if (view.rank == 1)
        return reader_window(arena, storage, view.offset, count * element_bytes);
    view.axes = arena_copy(arena, axes, view.rank * sizeof *axes);
    if (!view.axes)
        return NULL;

    struct strided strided = {
        .banded = banded_of(&ops, count * element_bytes), .view = view, .tiled = goes_back(&view)};
    if (strided.tiled && sort_axes(rank, shape, strides, sorted_shape, sorted_strides) &&
        !(strided.sorted = reader_strided(arena, storage, element_bytes, offset, rank, sorted_shape,
                                          sorted_strides)))
        return NULL;
    return arena_copy(arena, &strided, sizeof strided);
}

/*
 * Strided views. One row of a transposed view takes a little from every row of its storage, and so
 * do a thousand rows. Such a view is therefore gathered in large tiles, which the cache keeps.
 */
#include "reader/cache.h"
#include "reader/gather.h"
#include "reader/layout.h"
#include "reader/support.h"
#include "util/checked.h"

enum {
    TILE_BYTES_ENOUGH = 4 * 1024 * 1024, /* unless a larger one is cheaper for each byte */
    /* Each tile can cost a pass over the storage, so a view of more than this gets larger ones. */
    VIEW_BYTES_PER_SCALE = 512 * 1024 * 1024,
    SCALE_MAX = 8,
    /* A tile is made once reading without it has cost this fraction of making it. */
    TILE_PAYBACK = 4,
    /* Requests that a reader issues in order may arrive this far out of order. */
    STRAGGLER_BYTES = 1024 * 1024,
};

/* Threads race here, which only upsets an estimate. */
struct ledger {
    _Atomic uint64_t tile_start;
    _Atomic uint64_t cost;      /* of the reads in that tile so far */
    _Atomic uint64_t bypassed;  /* the bytes that they gave */
    _Atomic uint64_t made_last; /* where the newest tile starts */
};

struct strided {
    struct reader reader;
    struct view view;
    uint64_t owner;
    struct ledger *ledger;       /* NULL if the view runs through its storage in order */
    const struct reader *sorted; /* the view with its axes in the storage's order, or NULL */
};

/* How many times its share of the pool a tile of this view may take. A power of two. */
static size_t tile_scale(const struct strided *strided)
{
    size_t scale = 1;

    while (scale < SCALE_MAX && strided->reader.size > (uint64_t)scale * VIEW_BYTES_PER_SCALE)
        scale *= 2;
    return scale;
}

static uint64_t tile_size(const struct strided *strided, struct read_ctx *ctx, size_t grain)
{
    uint64_t limit = (uint64_t)cache_fair_size(ctx->cache, POOL_TILES) * tile_scale(strided);
    uint64_t size = min_u64(limit, TILE_BYTES_ENOUGH);

    for (; size < limit && size < strided->reader.size; size *= 2) {
        uint64_t doubled = min_u64(2 * size, strided->reader.size);
        double now = (double)gather_cost(&strided->view, grain, 0, size) / (double)size;
        double then = (double)gather_cost(&strided->view, grain, 0, doubled) / (double)doubled;

        if (then > now * 7 / 8 && doubled == 2 * size)
            break;
    }
    return size;
}

/* The tile that holds the byte at key->start: whole rows, so that it is gathered in one pass. */
static struct cache_key plan_tile(const struct strided *strided, struct read_ctx *ctx, size_t grain,
                                  const struct cache_key *key)
{
    uint64_t size = tile_size(strided, ctx, grain);
    const struct axis *axis = strided->view.axes;

    while (axis->to > size)
        axis++;
    size -= size % axis->to;
    uint64_t start = key->start - key->start % size;
    return (struct cache_key){key->owner, start, min_u64(size, strided->reader.size - start)};
}

static bool tile_pays(const struct strided *strided, size_t grain, const struct cache_key *tile,
                      uint64_t offset, size_t length)
{
    struct ledger *ledger = strided->ledger;
    uint64_t direct = gather_cost(&strided->view, grain, offset, length);
    uint64_t whole = gather_cost(&strided->view, grain, tile->start, tile->length);
    /* Making the tile before the newest again, for one late request, would push the newest out. */
    bool straggler = ledger->made_last - offset - 1 < STRAGGLER_BYTES;

    if (direct / length < 2 * (whole / tile->length))
        return false;
    if (atomic_exchange(&ledger->tile_start, tile->start) != tile->start)
        ledger->cost = ledger->bypassed = 0;
    if (atomic_fetch_add(&ledger->cost, direct) + direct <
        (straggler ? 2 * whole : whole / TILE_PAYBACK)) {
        ledger->bypassed += length;
        return false;
    }
    ledger->cost = 0;
    ledger->made_last = tile->start;
    return true;
}

/* Leaves *tile NULL if there is no memory for it. */
static int make_tile(const struct strided *strided, struct read_ctx *ctx, size_t grain,
                     const struct cache_key *key, struct cache_entry **tile, struct error *error)
{
    bool fresh;

    *tile =
        cache_claim_scaled(ctx, POOL_TILES, key, (size_t)key->length, tile_scale(strided), &fresh);
    if (!*tile || !fresh)
        return 0;
    ctx->filling_tile = true;
    int result =
        gather(&strided->view, ctx, grain, key->start, (size_t)key->length, (*tile)->data, error);
    ctx->filling_tile = false;
    if (result < 0)
        cache_abandon(*tile);
    else
        cache_publish(*tile);
    return result;
}

/* Reads from the start of the range, and cuts *length to where the tile ends. */
static int read_in_tile(const struct strided *strided, struct read_ctx *ctx, size_t grain,
                        uint64_t offset, size_t *length, uint8_t *out, struct error *error)
{
    struct cache_key key = {strided->owner, offset, 1};
    struct cache_entry *tile = cache_find(ctx->cache, POOL_TILES, &key);

    key = tile ? tile->key : plan_tile(strided, ctx, grain, &key);
    *length = (size_t)min_u64(*length, key.start + key.length - offset);
    if (!tile && tile_pays(strided, grain, &key, offset, *length) &&
        make_tile(strided, ctx, grain, &key, &tile, error) < 0)
        return -1;
    if (!tile)
        return gather(&strided->view, ctx, grain, offset, *length, out, error);
    memcpy(out, (const uint8_t *)tile->data + (offset - tile->key.start), *length);
    /* What was read before the tile was made counts too, or it would never be spent. */
    cache_release(tile, *length + atomic_exchange(&strided->ledger->bypassed, 0));
    return 0;
}

static int strided_read(const struct reader *self, struct read_ctx *ctx, uint64_t offset,
                        size_t length, uint8_t *out, struct error *error)
{
    const struct strided *strided = (const struct strided *)self;
    size_t grain;

    if (reader_grain(strided->view.storage, ctx, &grain, error) < 0)
        return -1;
    if (!strided->ledger || ctx->filling_tile)
        return gather(&strided->view, ctx, grain, offset, length, out, error);
    while (length) {
        size_t step = length;

        if (read_in_tile(strided, ctx, grain, offset, &step, out, error) < 0)
            return -1;
        offset += step;
        out += step;
        length -= step;
    }
    return 0;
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
    static const struct reader_ops ops = {
        .read = strided_read, .parts = strided_parts, .in_any_order = strided_in_any_order};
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

    struct strided strided = {{&ops, count * element_bytes}, view, cache_owner(), NULL, NULL};
    if (goes_back(&view)) {
        strided.ledger = arena_alloc(arena, sizeof *strided.ledger);
        if (!strided.ledger ||
            (sort_axes(rank, shape, strides, sorted_shape, sorted_strides) &&
             !(strided.sorted = reader_strided(arena, storage, element_bytes, offset, rank,
                                               sorted_shape, sorted_strides))))
            return NULL;
    }
    return arena_copy(arena, &strided, sizeof strided);
}

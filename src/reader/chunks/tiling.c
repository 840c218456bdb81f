/*
 * Reads a tensor from its boxes. A box keeps its elements in the order that they have in the
 * tensor, so whatever a range of the tensor takes from a box is one range of that box: one read,
 * however the tensor was cut. Where many boxes lie side by side those reads are tiny, though each
 * may cost a checked block or a restart of zstd, so a larger band is read once and kept.
 */
#include "reader/cache.h"
#include "reader/chunks/box.h"
#include "reader/support.h"
#include "util/checked.h"

enum {
    /* Runs of this length are read in place. Shorter ones are read together and then spread. */
    RUN_BYTES_LONG = 256 * 1024,
    /* A read of this length that takes slivers from so many boxes is taken to be part of a sweep.
     */
    SWEEP_BYTES_MIN = 64 * 1024,
    SLIVER_BYTES = 32 * 1024,
    SLIVERS_MIN = 8,
};

struct tiled {
    struct reader reader;
    struct tiling tiling;
    uint64_t owner;
};

uint64_t box_position(const struct tiling *tiling, const struct box *box, uint64_t byte)
{
    uint64_t stride = tiling->element_bytes;
    uint64_t position = box->start + byte % stride, index = byte / stride;

    for (size_t axis = tiling->rank; index && axis--;) {
        position += index % box->spans[axis].size * stride;
        index /= box->spans[axis].size;
        stride *= tiling->shape[axis];
    }
    return position;
}

/* How many of the box's bytes lie before a position in the tensor. */
static uint64_t bytes_before(const struct tiling *tiling, const struct box *box, uint64_t position)
{
    uint64_t stride = tiling->bytes, inner = box->data->size, before = 0;

    for (size_t axis = 0; axis < tiling->rank; axis++) {
        const struct span *span = &box->spans[axis];

        stride /= tiling->shape[axis];
        uint64_t index = position / stride;
        if (index < span->offset)
            return before;
        if (index - span->offset >= span->size)
            return before + inner;
        inner /= span->size;
        before += (index - span->offset) * inner;
        position %= stride;
    }
    return before + position;
}

/* A box lies in the tensor as runs of equal length. */
struct runs {
    uint64_t bytes;
    uint64_t stride; /* from one to the next, within a series */
    uint64_t series; /* how many follow each other at that stride */
};

static struct runs runs_of(const struct tiling *tiling, const struct box *box)
{
    struct runs runs = {tiling->element_bytes, tiling->element_bytes, 1};
    size_t axis = tiling->rank;

    while (axis && runs.bytes == runs.stride) {
        axis--;
        runs.bytes *= box->spans[axis].size;
        runs.stride *= tiling->shape[axis];
    }
    if (axis)
        runs.series = box->spans[axis - 1].size;
    return runs;
}

/* The range [first, end) of a box's data. */
struct share {
    const struct box *box;
    uint64_t first;
    uint64_t end;
};

/* Goes through the boxes that a range of the tensor touches. */
struct search {
    const struct tiling *tiling;
    uint64_t start;
    uint64_t end;
    size_t next;
};

static struct search search_range(const struct tiling *tiling, uint64_t offset, uint64_t length)
{
    size_t low = 0, high = tiling->count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (tiling_box(tiling, middle)->reach <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return (struct search){tiling, offset, offset + length, low};
}

static bool next_share(struct search *search, struct share *share)
{
    const struct tiling *tiling = search->tiling;

    while (search->next < tiling->count) {
        const struct box *box = tiling_box(tiling, search->next++);

        if (box->start >= search->end)
            break;
        *share = (struct share){box, bytes_before(tiling, box, search->start),
                                bytes_before(tiling, box, search->end)};
        if (share->first < share->end)
            return true;
    }
    return false;
}

/* Copies a share's bytes to their places in out, which holds the range of the search. */
static void spread(const struct search *search, struct share share, const uint8_t *bytes,
                   uint8_t *out)
{
    struct runs runs = runs_of(search->tiling, share.box);

    while (share.first < share.end) {
        uint64_t skip = share.first % runs.bytes;
        uint64_t left = runs.series - share.first / runs.bytes % runs.series;
        uint64_t to = box_position(search->tiling, share.box, share.first) - search->start;

        for (; left && share.first < share.end; left--) {
            size_t step = (size_t)min_u64(runs.bytes - skip, share.end - share.first);

            memcpy(out + to, bytes, step);
            bytes += step;
            share.first += step;
            to += runs.stride - skip;
            skip = 0;
        }
    }
}

static int read_and_spread(const struct search *search, struct share share, struct read_ctx *ctx,
                           uint8_t *out, struct error *error)
{
    size_t length = (size_t)(share.end - share.first);
    uint8_t *bytes = read_ctx_push(ctx, length);

    if (!bytes)
        return fail_memory(error);
    int result = reader_read(share.box->data, ctx, share.first, length, bytes, error);
    if (result == 0)
        spread(search, share, bytes, out);
    read_ctx_pop(ctx);
    return result;
}

static int read_share(const struct search *search, struct share share, struct read_ctx *ctx,
                      uint8_t *out, struct error *error)
{
    uint64_t run = runs_of(search->tiling, share.box).bytes, end = share.end;

    for (; share.first < end; share.first = share.end) {
        uint64_t run_end = min_u64(end, share.first - share.first % run + run);
        int result;

        if (run_end == end || run >= RUN_BYTES_LONG) {
            uint64_t to = box_position(search->tiling, share.box, share.first) - search->start;

            share.end = run_end;
            result = reader_read(share.box->data, ctx, share.first,
                                 (size_t)(share.end - share.first), out + to, error);
        } else {
            share.end = min_u64(end, share.first + RUN_BYTES_LONG);
            result = read_and_spread(search, share, ctx, out, error);
        }
        if (result < 0)
            return -1;
    }
    return 0;
}

static int read_range(const struct tiling *tiling, struct read_ctx *ctx, uint64_t offset,
                      size_t length, uint8_t *out, struct error *error)
{
    struct search search = search_range(tiling, offset, length);
    struct share share;

    while (next_share(&search, &share))
        if (read_share(&search, share, ctx, out, error) < 0)
            return -1;
    return 0;
}

static uint64_t count_slivers(const struct tiling *tiling, uint64_t offset, size_t length)
{
    struct search search = search_range(tiling, offset, length);
    uint64_t count = 0;

    for (struct share share; next_share(&search, &share);)
        count += share.end - share.first < min_u64(SLIVER_BYTES, share.box->data->size);
    return count;
}

/* NULL if it would not pay, or cannot be had: a band may reach boxes that the range does not need.
 */
static struct cache_entry *make_band(const struct tiled *tiled, struct read_ctx *ctx,
                                     uint64_t offset, size_t length)
{
    uint64_t slivers = length < SWEEP_BYTES_MIN ? 0 : count_slivers(&tiled->tiling, offset, length);
    struct error ignored;
    bool fresh;

    if (slivers < SLIVERS_MIN)
        return NULL;
    uint64_t size = cache_fair_size(ctx->cache, POOL_TILES);
    while (size / 2 >= slivers * RUN_BYTES_LONG)
        size /= 2;
    struct cache_key key = {.owner = tiled->owner, .start = offset - offset % size};
    key.length = min_u64(size, tiled->reader.size - key.start);
    struct cache_entry *band = cache_claim(ctx, POOL_TILES, &key, (size_t)key.length, &fresh);
    if (!band || !fresh)
        return band;
    ctx->filling_tile = true;
    int result =
        read_range(&tiled->tiling, ctx, key.start, (size_t)key.length, band->data, &ignored);
    ctx->filling_tile = false;
    (result < 0 ? cache_abandon : cache_publish)(band);
    return result < 0 ? NULL : band;
}

static int tiled_read(const struct reader *self, struct read_ctx *ctx, uint64_t offset,
                      size_t length, uint8_t *out, struct error *error)
{
    const struct tiled *tiled = (const struct tiled *)self;

    while (length && tiled->tiling.count >= SLIVERS_MIN && !ctx->filling_tile) {
        struct cache_key key = {.owner = tiled->owner, .start = offset, .length = 1};
        struct cache_entry *band = cache_find(ctx->cache, POOL_TILES, &key);

        if (!band && !(band = make_band(tiled, ctx, offset, length)))
            break;
        uint64_t skip = offset - band->key.start;
        size_t step = (size_t)min_u64(length, band->key.length - skip);

        memcpy(out, (const uint8_t *)band->data + skip, step);
        cache_release(band, step);
        offset += step;
        out += step;
        length -= step;
    }
    return length ? read_range(&tiled->tiling, ctx, offset, length, out, error) : 0;
}

static int tiled_parts(const struct reader *self, uint64_t offset, uint64_t length,
                       reader_visit visit, void *context, struct error *error)
{
    struct search search = search_range(&((const struct tiled *)self)->tiling, offset, length);
    struct share share;

    while (next_share(&search, &share))
        if (visit(context, share.box->data, share.first, share.end - share.first, error) < 0)
            return -1;
    return 0;
}

const struct reader *reader_tiling(struct arena *arena, const struct tiling *tiling)
{
    static const struct reader_ops ops = {.read = tiled_read, .parts = tiled_parts};
    struct tiled tiled = {{&ops, tiling->bytes}, *tiling, cache_owner()};

    return arena_copy(arena, &tiled, sizeof tiled);
}

/*
 * Reads a tensor from its boxes. A box keeps its elements in the order that they have in the
 * tensor, so whatever a range of the tensor takes from a box is one range of that box: one read,
 * however the tensor was cut. Where many boxes lie side by side those reads are tiny, though each
 * may cost a checked block or a restart of zstd, so a larger band is read once and kept.
 */
#include "reader/bands.h"
#include "reader/chunks/box.h"
#include "reader/crew.h"
#include "reader/support.h"
#include "util/checked.h"

enum {
    /* Runs of this length are read in place. Shorter ones are read together and then spread. */
    RUN_BYTES_LONG = 256 * 1024,
    SWEEP_BYTES_MIN = 64 * 1024, /* a shorter read is taken to be on its own */
    CALL_BYTES = 4096,           /* could be copied in the time that any read takes */
    BAND_BYTES_ENOUGH = 64 * 1024 * 1024,
    SHARES_AT_ONCE = 2 * CREW_MAX,
};

struct tiled {
    struct banded banded;
    struct tiling tiling;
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

/* What a range takes from some of its boxes, which is known before any of them is read. */
struct batch {
    struct search search;
    struct share shares[SHARES_AT_ONCE];
    uint8_t *out;
};

static int read_share_of(void *context, size_t index, struct read_ctx *ctx, struct error *error)
{
    const struct batch *batch = context;

    return read_share(&batch->search, batch->shares[index], ctx, batch->out, error);
}

static int tiled_fill(const struct reader *self, struct read_ctx *ctx, uint64_t offset,
                      size_t length, uint8_t *out, struct error *error)
{
    struct batch batch;

    batch.search = search_range(&((const struct tiled *)self)->tiling, offset, length);
    batch.out = out;
    for (size_t count = SHARES_AT_ONCE; count == SHARES_AT_ONCE;) {
        for (count = 0; count < SHARES_AT_ONCE && next_share(&batch.search, &batch.shares[count]);)
            count++;
        if (read_together_if_slow(ctx, count, read_share_of, &batch, error) < 0)
            return -1;
    }
    return 0;
}

static int tiled_make(const struct reader *self, struct read_ctx *ctx, struct range wanted,
                      struct page **page, struct error *error)
{
    const struct purpose *purpose = &ctx->purpose;
    struct search search =
        search_range(&((const struct tiled *)self)->tiling, wanted.start, wanted.length);
    const struct reader *sample = NULL;
    uint64_t slivers = 0, size = PAGE_BYTES;
    size_t grain;

    for (struct share share; wanted.length >= SWEEP_BYTES_MIN && next_share(&search, &share);) {
        sample = share.box->data;
        slivers += share.end - share.first < min_u64(BLOCK_BYTES, sample->size);
    }
    if (slivers <= 2 || reader_grain(sample, ctx, &grain, error) < 0 ||
        slivers * (grain ? BLOCK_BYTES : CALL_BYTES) < wanted.length * 3 / 2)
        return 0;
    for (uint64_t room = min_u64(band_room(ctx), BAND_BYTES_ENOUGH);
         size < slivers * RUN_BYTES_LONG && 2 * size <= room;)
        size *= 2;
    struct range band = band_at(self, wanted.start, size);
    if (purpose->window_of == self) {
        uint64_t end = min_u64(band.start + band.length, purpose->window_end);

        band.start = max_u64(band.start, purpose->window_start);
        band.length = end - band.start;
    }
    return band_make(self, ctx, band, wanted.start, page, error);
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
    static const struct band_ops ops = {.reader = {.read = banded_read, .parts = tiled_parts},
                                        .make = tiled_make,
                                        .fill = tiled_fill};
    struct tiled tiled = {banded_of(&ops, tiling->bytes), *tiling};

    return arena_copy(arena, &tiled, sizeof tiled);
}

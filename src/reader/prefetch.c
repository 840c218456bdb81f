#include "reader/prefetch.h"

#include "reader/cache.h"
#include "reader/support.h"
#include "util/checked.h"
#include "verify/read.h"

enum {
    STALL_BYTES_MAX = 128 << 10, /* a long read is no worse a wait than a short one */
    STALLS_MAX = 4,              /* that count in one read */
    TOLERATED_BYTES = 1 << 20,   /* so a few rows, or one slice, fetch no more than themselves */
    REACH_FACTOR = 32,           /* times what has stalled beyond that, on either side of a read */
    /* So many bytes read without a stall make up for one that stalled. A plain slice may be a whole
       file, of whose tensors each loader wants only its share. */
    FORGIVING_BYTES = 256,
    FORGIVING_PLAIN_BYTES = 8,
    REACH_MIN = 1 << 20,
    REACH_MAX = 128 << 20,
};

/* Of the range, and of so much on either side. As ahead_prefetch. */
static int prefetch(const struct reader *tensor, struct read_ctx *ctx, uint64_t offset,
                    size_t length, uint64_t reach)
{
    uint64_t start = offset - min_u64(offset, reach);
    uint64_t end = min_u64(offset + length + reach, tensor->size);
    struct error unused;
    int asked = 0;

    ctx->needs.count = 0;
    if (reader_range_needs(tensor, start, end - start, &ctx->needs, &unused) < 0)
        return -1;
    for (size_t i = 0; i < ctx->needs.count; i++) {
        int more = need_prefetch(&ctx->needs.items[i]);

        if (more < 0)
            return -1;
        asked += more;
    }
    return asked;
}

/* The nearest come first, as far as there is room. */
static void prefetch_around(const struct reader *tensor, struct read_ctx *ctx, uint64_t offset,
                            size_t length, uint64_t stalled)
{
    uint64_t most = min_u64(REACH_FACTOR * (stalled - TOLERATED_BYTES), REACH_MAX);

    for (uint64_t reach = REACH_MIN; reach <= most && reach / 2 < tensor->size; reach *= 2) {
        if (prefetch(tensor, ctx, offset, length, reach) < 0)
            break;
    }
}

static uint64_t forgiven(const struct reader *tensor, size_t length)
{
    bool plain = reader_locate(tensor, LOCATE_KNOWN, &(struct place){0}) == LOCATE_FOUND;

    return length / (plain ? FORGIVING_PLAIN_BYTES : FORGIVING_BYTES);
}

int read_with_prefetch(const struct reader *tensor, struct read_ctx *ctx, uint64_t offset,
                       size_t length, uint8_t *out, struct error *error)
{
    struct stalls *stalls = cache_stalls(ctx->cache);
    struct stall *stall = &stalls->rows[(uintptr_t)tensor % COUNT_OF(stalls->rows)];
    uint64_t weight = min_u64(length, STALL_BYTES_MAX);
    uint64_t stalled = stall->tensor == tensor ? stall->bytes : 0;
    bool missing = stalled >= TOLERATED_BYTES && prefetch(tensor, ctx, offset, length, 0) > 0;

    if (missing)
        prefetch_around(tensor, ctx, offset, length, stalled + weight);
    ctx->in_tensor = true;
    int result = tensor->ops->read(tensor, ctx, offset, length, out, error);
    ctx->in_tensor = false;

    uint64_t count = min_u64(store_io_take_stalls(ctx->io) + missing, STALLS_MAX);
    if (count == 0) {
        if (stalled > TOLERATED_BYTES)
            stall->bytes = stalled - min_u64(stalled - TOLERATED_BYTES, forgiven(tensor, length));
        return result;
    }
    if (atomic_exchange(&stall->tensor, tensor) != tensor)
        stall->bytes = 0;
    stall->bytes += count * weight;
    if (!missing && stalled >= TOLERATED_BYTES)
        prefetch_around(tensor, ctx, offset, length, stalled + weight);
    return result;
}

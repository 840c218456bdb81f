/* The mean of several readers, with one member in memory at a time. */
#include <math.h>

#include "dtype/decode.h"
#include "dtype/floats.h"
#include "reader/convert.h"
#include "reader/support.h"

enum {
    /* Many, because each turn to another member may cost its source a block. */
    BATCH_ELEMENTS = 64 * 1024,
    PIECE_ELEMENTS = 1024,
};

struct mean {
    struct unit_reader units;
    enum dtype type;
    size_t count;
    const struct reader *members[];
};

bool dtype_averageable(enum dtype type)
{
    return dtype_info(type)->class == CLASS_FLOAT && dtype_decodable(type);
}

/* Of two NaNs, a bare sum keeps the first in one loop and the second in another. */
static inline double add_keeping_nan(double sum, double value)
{
    return sum + (isnan(sum) ? 0 : value);
}

static void add_member(enum dtype type, const uint8_t *in, size_t elements, double *restrict sums)
{
    const struct dtype_info *info = dtype_info(type);
    float values[PIECE_ELEMENTS];

    if (type == DTYPE_F64) {
        for (size_t i = 0; i < elements; i++)
            sums[i] = add_keeping_nan(sums[i], load_f64(in + i * sizeof(double)));
        return;
    }
    for (size_t done = 0; done < elements; done += PIECE_ELEMENTS) {
        size_t step = (size_t)min_u64(PIECE_ELEMENTS, elements - done);

        decode_floats(type, in + done / info->block_elements * info->block_bytes,
                      step / info->block_elements, values);
        for (size_t i = 0; i < step; i++)
            sums[done + i] = add_keeping_nan(sums[done + i], values[i]);
    }
}

static int mean_fill(const struct reader *self, struct read_ctx *ctx, uint64_t first, size_t count,
                     uint8_t *out, struct error *error)
{
    const struct mean *mean = (const struct mean *)self;
    size_t unit = mean->units.unit_bytes;
    size_t elements = count * dtype_info(mean->type)->block_elements;
    double *sums = read_ctx_push(ctx, elements * sizeof *sums);
    int result = 0;

    if (!sums)
        return fail_memory(error);
    /* A sum starts at +0, as NumPy's does. Until the end, out holds the member at hand. */
    memset(sums, 0, elements * sizeof *sums);
    for (size_t i = 0; result == 0 && i < mean->count; i++) {
        result = reader_read(mean->members[i], ctx, first * unit, count * unit, out, error);
        if (result == 0)
            add_member(mean->type, out, elements, sums);
    }
    if (result == 0) {
        for (size_t i = 0; i < elements; i++)
            sums[i] /= (double)mean->count;
        round_doubles(mean->type, sums, elements, out);
    }
    read_ctx_pop(ctx);
    return result;
}

static int mean_parts(const struct reader *self, uint64_t offset, uint64_t length,
                      reader_visit visit, void *context, struct error *error)
{
    const struct mean *mean = (const struct mean *)self;

    for (size_t i = 0; i < mean->count; i++)
        if (unit_visit(&mean->units, offset, length, mean->members[i], mean->units.unit_bytes,
                       visit, context, error) < 0)
            return -1;
    return 0;
}

const struct reader *reader_mean(struct arena *arena, const struct reader *const *members,
                                 size_t count, enum dtype type)
{
    static const struct reader_ops ops = {.read = unit_read, .parts = mean_parts};
    const struct dtype_info *info = dtype_info(type);
    struct mean *mean = arena_alloc(arena, sizeof *mean + count * sizeof(const struct reader *));

    if (!mean || count == 0 || !dtype_averageable(type))
        return NULL;
    for (size_t i = 0; i < count; i++) {
        if (!members[i])
            return NULL;
        mean->members[i] = members[i];
    }
    mean->units = (struct unit_reader){{&ops, members[0]->size},
                                       mean_fill,
                                       info->block_bytes,
                                       (uint32_t)(BATCH_ELEMENTS / info->block_elements)};
    mean->type = type;
    mean->count = count;
    return &mean->units.reader;
}

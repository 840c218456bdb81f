/* The mean of several readers, with one member in memory at a time. */
#include "derive/values/patch.h"
#include "dtype/arithmetic.h"
#include "dtype/decode.h"
#include "dtype/floats.h"

enum {
    PIECE_ELEMENTS = 1024
};

struct mean {
    struct unit_reader units;
    enum dtype type;
    bool moving;
    double decay;
    double divisor;
    size_t count;
    struct term terms[];
};

bool dtype_has_mean(enum dtype type)
{
    const struct dtype_info *info = dtype_info(type);

    return info->class == CLASS_FLOAT && dtype_decodable(type);
}

static void add_term(enum dtype type, struct sum_step step, const uint8_t *in, size_t elements,
                     double *restrict sums)
{
    const struct dtype_info *info = dtype_info(type);
    float values[PIECE_ELEMENTS];

    if (type == DTYPE_F64) {
        for (size_t i = 0; i < elements; i++)
            sums[i] = take_step(step, sums[i], load_f64(in + i * sizeof(double)));
        return;
    }
    for (size_t done = 0; done < elements; done += PIECE_ELEMENTS) {
        size_t count = (size_t)min_u64(PIECE_ELEMENTS, elements - done);

        decode_floats(type, in + done / info->block_elements * info->block_bytes,
                      count / info->block_elements, values);
        arithmetic()->accumulate(step, values, count, sums + done);
    }
}

static struct sum_step step_of(const struct mean *mean, size_t index)
{
    if (!mean->moving)
        return (struct sum_step){1, mean->terms[index].weight};
    /* The start, +0, becomes -0, which leaves even a -0 that is added to it as it is. */
    return index == 0 ? (struct sum_step){-1, 1} : (struct sum_step){mean->decay, 1 - mean->decay};
}

static int mean_fill(const struct reader *self, struct read_ctx *ctx, uint64_t first, size_t count,
                     uint8_t *out, struct error *error)
{
    const struct mean *mean = (const struct mean *)self;
    size_t elements = count * dtype_info(mean->type)->block_elements;
    double *sums = read_ctx_push(ctx, 2 * elements * sizeof *sums);
    int result = 0;

    if (!sums)
        return fail_memory(error);
    uint8_t *stored = (uint8_t *)(sums + elements);
    memset(sums, 0, elements * sizeof *sums); /* a sum starts at +0, as NumPy's does */
    for (size_t i = 0; result == 0 && i < mean->count; i++) {
        const struct term *term = &mean->terms[i];
        size_t unit = dtype_info(term->type)->block_bytes;

        result = reader_read(term->data, ctx, first * unit, count * unit, stored, error);
        if (result == 0)
            add_term(term->type, step_of(mean, i), stored, elements, sums);
    }
    if (result == 0) {
        for (size_t i = 0; i < elements; i++)
            sums[i] /= mean->divisor;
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
        if (unit_visit(&mean->units, offset, length, mean->terms[i].data,
                       dtype_info(mean->terms[i].type)->block_bytes, visit, context, error) < 0)
            return -1;
    return 0;
}

const struct reader *reader_average(struct arena *arena, const struct term *terms, size_t count,
                                    const double *decay, enum dtype type)
{
    static const struct reader_ops ops = {.read = unit_read, .parts = mean_parts};
    const struct dtype_info *info = dtype_info(type);
    struct mean *mean = arena_alloc(arena, sizeof *mean + count * sizeof *terms);
    double weights = 0;

    if (!mean)
        return NULL;
    for (size_t i = 0; i < count; i++) {
        if (!terms[i].data)
            return NULL;
        mean->terms[i] = terms[i];
        weights += terms[i].weight;
    }
    uint64_t units = terms[0].data->size / dtype_info(terms[0].type)->block_bytes;
    mean->units = (struct unit_reader){{&ops, units * info->block_bytes},
                                       mean_fill,
                                       info->block_bytes,
                                       (uint32_t)(BATCH_VALUES / info->block_elements)};
    mean->type = type;
    mean->moving = decay != NULL;
    mean->decay = decay ? *decay : 0;
    mean->divisor = decay ? 1 : weights;
    mean->count = count;
    return &mean->units.reader;
}

/* Readers that turn each stored block into numbers of another type. */
#include "reader/convert.h"

#include <math.h>

#include "dtype/decode.h"
#include "reader/support.h"
#include "util/checked.h"

enum {
    INPUT_BYTES = 128 * 1024,  /* the most that is read at once, and */
    OUTPUT_BYTES = 256 * 1024, /* the most that it becomes: both stay in the processor's cache */
};

struct converter;

typedef void (*convert_fn)(const struct converter *self, const uint8_t *in, size_t count,
                           void *out);

struct converter {
    struct unit_reader units;
    const struct reader *inner;
    convert_fn convert;
    enum dtype from;
};

static int converter_fill(const struct reader *self, struct read_ctx *ctx, uint64_t first,
                          size_t count, uint8_t *out, struct error *error)
{
    const struct converter *converter = (const struct converter *)self;
    size_t block = dtype_info(converter->from)->block_bytes;
    uint8_t *in = read_ctx_push(ctx, count * block);

    if (!in)
        return fail_memory(error);
    int result = reader_read(converter->inner, ctx, first * block, count * block, in, error);
    if (result == 0)
        converter->convert(converter, in, count, out);
    read_ctx_pop(ctx);
    return result;
}

static int converter_parts(const struct reader *self, uint64_t offset, uint64_t length,
                           reader_visit visit, void *context, struct error *error)
{
    const struct converter *converter = (const struct converter *)self;

    return unit_visit(&converter->units, offset, length, converter->inner,
                      dtype_info(converter->from)->block_bytes, visit, context, error);
}

/* Gives count elements of four bytes. */
static struct converter converter_of(const struct reader *inner, enum dtype from, uint64_t count,
                                     convert_fn convert)
{
    static const struct reader_ops ops = {.read = unit_read, .parts = converter_parts};
    const struct dtype_info *info = dtype_info(from);
    uint32_t unit = 4U * info->block_elements;
    uint32_t batch = (uint32_t)min_u64(INPUT_BYTES / info->block_bytes, OUTPUT_BYTES / unit);

    return (struct converter){
        {{&ops, 4 * count}, converter_fill, unit, batch}, inner, convert, from};
}

static void to_f32(const struct converter *self, const uint8_t *in, size_t count, void *out)
{
    decode_floats(self->from, in, count, out);
}

const struct reader *reader_f32(struct arena *arena, const struct reader *inner, enum dtype type,
                                uint64_t count)
{
    if (!inner || type == DTYPE_F32)
        return inner;
    if (!dtype_decodable(type))
        return NULL;
    struct converter converter = converter_of(inner, type, count, to_f32);
    return arena_copy(arena, &converter, sizeof converter);
}

struct affine {
    struct converter converter;
    enum dtype to;
    double scale;
    double minimum;
};

/* As JavaScript stores Math.round(value) in an Int32Array: modulo 2^32, and 0 unless finite. */
static uint32_t round_and_wrap(double value)
{
    if (!isfinite(value))
        return 0;
    double whole = floor(value);
    return (uint32_t)(int64_t)fmod(whole + (value - whole >= 0.5), 0x1p32);
}

static void apply_affine(const struct converter *self, const uint8_t *in, size_t count, void *out)
{
    const struct affine *affine = (const struct affine *)self;

    for (size_t i = 0; i < count; i++) {
        unsigned code = self->from == DTYPE_U8 ? in[i] : load_le16(in + 2 * i);
        double value = code * affine->scale + affine->minimum;

        if (affine->to == DTYPE_F32)
            ((float *)out)[i] = (float)value;
        else
            ((uint32_t *)out)[i] = round_and_wrap(value);
    }
}

const struct reader *reader_affine(struct arena *arena, const struct reader *inner, enum dtype from,
                                   enum dtype to, double scale, double minimum)
{
    if (!inner)
        return NULL;
    uint64_t count = inner->size / dtype_info(from)->block_bytes;
    struct affine affine = {converter_of(inner, from, count, apply_affine), to, scale, minimum};
    return arena_copy(arena, &affine, sizeof affine);
}

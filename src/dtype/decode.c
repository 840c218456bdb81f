#include "dtype/decode.h"

#include "dtype/kernels.h"

enum {
    WIDEN_ELEMENTS = 1024 /* a multiple of every block */
};

#define ELEMENT_KERNEL(name, width, value)                                                         \
    static void name(const uint8_t *restrict in, size_t count, float *restrict out)                \
    {                                                                                              \
        for (size_t i = 0; i < count; i++) {                                                       \
            const uint8_t *at = in + i * (width);                                                  \
            out[i] = (float)(value);                                                               \
        }                                                                                          \
    }

static void from_f32(const uint8_t *restrict in, size_t count, float *restrict out)
{
    memcpy(out, in, count * sizeof *out);
}

ELEMENT_KERNEL(from_f64, 8, load_f64(at))
ELEMENT_KERNEL(from_f16, 2, load_f16(at))
ELEMENT_KERNEL(from_bf16, 2, load_bf16(at))
ELEMENT_KERNEL(from_i64, 8, (int64_t)load_le64(at))
ELEMENT_KERNEL(from_i32, 4, (int32_t)load_le32(at))
ELEMENT_KERNEL(from_i16, 2, (int16_t)load_le16(at))
ELEMENT_KERNEL(from_i8, 1, (int8_t)at[0])
ELEMENT_KERNEL(from_u64, 8, load_le64(at))
ELEMENT_KERNEL(from_u32, 4, load_le32(at))
ELEMENT_KERNEL(from_u16, 2, load_le16(at))
ELEMENT_KERNEL(from_u8, 1, at[0])
ELEMENT_KERNEL(from_bool, 1, at[0] != 0)

static const run_kernel element_kernels[DTYPE_COUNT] = {
    [DTYPE_F64] = from_f64,   [DTYPE_F32] = from_f32, [DTYPE_F16] = from_f16,
    [DTYPE_BF16] = from_bf16, [DTYPE_I64] = from_i64, [DTYPE_I32] = from_i32,
    [DTYPE_I16] = from_i16,   [DTYPE_I8] = from_i8,   [DTYPE_U64] = from_u64,
    [DTYPE_U32] = from_u32,   [DTYPE_U16] = from_u16, [DTYPE_U8] = from_u8,
    [DTYPE_BOOL] = from_bool,
};

static void decode_by_table(enum dtype type, const uint8_t *restrict in, size_t count,
                            float *restrict out)
{
    const struct dtype_info *info = dtype_info(type);
    const float *values = small_values(type);

    if (info->block_elements == 1) {
        for (size_t i = 0; i < count; i++)
            out[i] = values[in[i]];
        return;
    }
    const struct codes codes = {8U * info->block_bytes / info->block_elements, false, values};
    portable_arithmetic.unpack(&codes, in, 0, count * info->block_elements, out);
}

static void decode_by_block(enum dtype type, const uint8_t *in, size_t count, float *out)
{
    const struct dtype_info *info = dtype_info(type);
    block_kernel kernel = ggml_kernel(type) ? ggml_kernel(type) : ggml_iq_kernel(type);

    for (size_t i = 0; i < count; i++)
        kernel(in + i * info->block_bytes, out + i * info->block_elements);
}

void decode_floats_portably(enum dtype type, const uint8_t *in, size_t count, float *out)
{
    if (element_kernels[type])
        element_kernels[type](in, count, out);
    else if (dtype_info(type)->class == CLASS_BLOCK)
        decode_by_block(type, in, count, out);
    else
        decode_by_table(type, in, count, out);
}

void decode_floats(enum dtype type, const uint8_t *in, size_t count, float *out)
{
    run_kernel kernel = avx2_kernel(type);

    if (kernel)
        kernel(in, count, out);
    else
        decode_floats_portably(type, in, count, out);
}

/* For the types whose every value is a float32. */
static void widen_floats(enum dtype type, const uint8_t *in, size_t count, double *out)
{
    const struct dtype_info *info = dtype_info(type);
    float narrow[WIDEN_ELEMENTS] = {0};

    while (count) {
        size_t blocks = (size_t)min_u64(count, WIDEN_ELEMENTS / info->block_elements);
        size_t elements = blocks * info->block_elements;

        decode_floats(type, in, blocks, narrow);
        /* At -O2, only a loop whose length is known is vectorised. */
        if (elements == WIDEN_ELEMENTS) {
            for (size_t i = 0; i < WIDEN_ELEMENTS; i++)
                out[i] = narrow[i];
        } else {
            for (size_t i = 0; i < elements; i++)
                out[i] = narrow[i];
        }
        in += blocks * info->block_bytes;
        out += elements;
        count -= blocks;
    }
}

void decode_doubles(enum dtype type, const uint8_t *in, size_t count, double *out)
{
    switch (type) {
    case DTYPE_F64:
        memcpy(out, in, count * sizeof *out);
        break;
    case DTYPE_I64:
        for (size_t i = 0; i < count; i++)
            out[i] = (double)(int64_t)load_le64(in + 8 * i);
        break;
    case DTYPE_U64:
        for (size_t i = 0; i < count; i++)
            out[i] = (double)load_le64(in + 8 * i);
        break;
    case DTYPE_I32:
        for (size_t i = 0; i < count; i++)
            out[i] = (int32_t)load_le32(in + 4 * i);
        break;
    case DTYPE_U32:
        for (size_t i = 0; i < count; i++)
            out[i] = load_le32(in + 4 * i);
        break;
    default:
        widen_floats(type, in, count, out);
    }
}

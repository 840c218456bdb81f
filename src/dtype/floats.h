/* Floating-point formats narrower than float32, to and from their bits. */
#ifndef DTYPE_FLOATS_H
#define DTYPE_FLOATS_H

#include "dtype/dtype.h"
#include "util/checked.h"

static inline float float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float load_f32(const void *bytes)
{
    return float_from_bits(load_le32(bytes));
}

static inline double load_f64(const void *bytes)
{
    double value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

/* As NumPy does it: a NaN keeps its payload, and a signalling one is not made quiet. */
static inline float float_from_f16(uint16_t half)
{
    const uint32_t rebias = (127 - 15) << 23;
    uint32_t magnitude = half & 0x7fffU;
    float scaled = (float)(int32_t)magnitude * 0x1p-24F;
    /* Masks and not branches, so that a loop of these is vectorised. */
    uint32_t subnormal = 0U - (magnitude < 0x0400);
    uint32_t special = 0U - (magnitude >= 0x7c00);
    uint32_t bits = (magnitude << 13) + rebias + (special & rebias);

    bits = (bits & ~subnormal) | (load_le32(&scaled) & subnormal);
    return float_from_bits(bits | (uint32_t)(half & 0x8000) << 16);
}

static inline float load_f16(const void *bytes)
{
    return float_from_f16(load_le16(bytes));
}

static inline float load_bf16(const void *bytes)
{
    return float_from_bits((uint32_t)load_le16(bytes) << 16);
}

/* The value of each code of a float8, 6-bit or 4-bit type, integers too. NULL for any other type.
 */
const float *small_values(enum dtype type);

/*
 * Rounds to a float type, once and with ties to even, and stores the results as that type does.
 * Unless the type has infinities, the values are within its range or NaN. count fills whole blocks.
 */
void round_doubles(enum dtype type, const double *values, size_t count, uint8_t *out);
/* The same from float32, to f16 or bf16. */
void narrow_floats(enum dtype type, const float *values, size_t count, uint8_t *out);

#endif

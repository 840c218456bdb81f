/* What the kernels share. Each look-up gives NULL for a type that its file does not decode. */
#ifndef DTYPE_KERNELS_H
#define DTYPE_KERNELS_H

#include "dtype/arithmetic.h"
#include "dtype/floats.h"

/* Decodes count blocks, or count elements of a plain type. */
typedef void (*run_kernel)(const uint8_t *restrict in, size_t count, float *restrict out);
/* Decodes one block. */
typedef void (*block_kernel)(const uint8_t *restrict block, float *restrict out);

block_kernel ggml_kernel(enum dtype type);
block_kernel ggml_iq_kernel(enum dtype type);
/* Also NULL on a processor without AVX2 and F16C. */
run_kernel avx2_kernel(enum dtype type);
const struct arithmetic *avx2_arithmetic(void);

#ifdef __x86_64__
#define AVX2 __attribute__((target("avx2,f16c")))
bool avx2_usable(void);
#endif

/* The portable add_product, for the columns from first_column on. */
void add_product_from(const struct product *product, size_t first_column, float *out);

/* The "width" bits of value that start at bit "at". */
static inline int field(unsigned value, int at, int width)
{
    return (int)(value >> at & ((1U << width) - 1));
}

/* Unpacks the eight 6-bit scales and minimums that Q4_K and Q5_K keep in twelve bytes. */
static inline void unpack_k_scales(const uint8_t *packed, uint8_t scales[8], uint8_t minimums[8])
{
    uint32_t first_scales = load_le32(packed);
    uint32_t first_minimums = load_le32(packed + 4);
    uint32_t nibbles = load_le32(packed + 8);
    uint32_t words[] = {
        first_scales & 0x3f3f3f3f,
        (nibbles & 0x0f0f0f0f) | (first_scales >> 2 & 0x30303030),
        first_minimums & 0x3f3f3f3f,
        (nibbles >> 4 & 0x0f0f0f0f) | (first_minimums >> 2 & 0x30303030),
    };

    memcpy(scales, &words[0], 8);
    memcpy(minimums, &words[2], 8);
}

#endif

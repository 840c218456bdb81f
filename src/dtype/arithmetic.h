/*
 * The loops that unpack, scale, add to and round float32 values. Every version gives the same
 * numbers: none fuses a product with a sum, or changes the order of a sum.
 */
#ifndef DTYPE_ARITHMETIC_H
#define DTYPE_ARITHMETIC_H

#include <math.h>

#include "dtype/dtype.h"

enum operation {
    OPERATION_ADD,
    OPERATION_SUBTRACT,
    OPERATION_MULTIPLY,
    OPERATION_DIVIDE,
};

/* Codes of 1 to 8 bits in a little-endian string of bits. A code may straddle two bytes. */
struct codes {
    unsigned bits;
    bool high_first;     /* for 4 bits: a byte's first code is its high nibble */
    const float *values; /* what each code means; never fewer than 16 */
};

enum {
    PANEL_COLUMNS = 64
};

/*
 * scale * (left x right), of [rows, rank] and [rank, columns]. right is cut into row-major panels
 * of PANEL_COLUMNS, whose starts are panel_values apart. The rows of the result are stride apart.
 */
struct product {
    const float *left;
    const float *right;
    size_t rows;
    size_t rank;
    size_t columns;
    size_t panel_values;
    size_t stride;
    float scale;
};

static inline const float *product_column(const struct product *product, size_t column)
{
    return product->right + column / PANEL_COLUMNS * product->panel_values + column % PANEL_COLUMNS;
}

/* sum = kept * sum + weight * value */
struct sum_step {
    double kept;
    double weight;
};

/* Of two NaNs, a bare sum keeps the first in one loop and the second in another. */
static inline double take_step(struct sum_step step, double sum, double value)
{
    double kept = step.kept * sum;

    return kept + (isnan(kept) ? 0 : step.weight * value);
}

struct arithmetic {
    /* The values of count codes, from the one with the index "first". */
    void (*unpack)(const struct codes *codes, const uint8_t *in, size_t first, size_t count,
                   float *out);
    /* The value of the code at bit "shift" of each of count 32-bit words. */
    void (*pick)(const struct codes *codes, const uint8_t *words, unsigned shift, size_t count,
                 float *out);
    /* values[i] = values[i] OPERATION operands[i / run] */
    void (*combine)(enum operation operation, float *values, size_t count, const float *operands,
                    size_t run);
    /* out[i] = table[indices[i]] */
    void (*look_up)(const float *table, const uint32_t *indices, size_t count, float *out);
    void (*add_product)(const struct product *product, float *out);
    /* sums[i] = take_step(step, sums[i], values[i]) */
    void (*accumulate)(struct sum_step step, const float *values, size_t count, double *sums);
    /* To f16 or bf16, as round_doubles does. */
    void (*narrow)(enum dtype type, const float *values, size_t count, uint8_t *out);
};

/* The fastest that this processor has. */
const struct arithmetic *arithmetic(void);
/* What the others are tested against, and leave their odd ends to. */
extern const struct arithmetic portable_arithmetic;

#endif

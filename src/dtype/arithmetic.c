#include "dtype/arithmetic.h"

#include "dtype/kernels.h"

static void unpack(const struct codes *codes, const uint8_t *in, size_t first, size_t count,
                   float *out)
{
    const unsigned bits = codes->bits;

    for (size_t i = 0; i < count; i++) {
        size_t at = ((first + i) ^ codes->high_first) * bits;
        unsigned window = at % 8 + bits > 8 ? load_le16(in + at / 8) : in[at / 8];

        out[i] = codes->values[field(window, (int)(at % 8), (int)bits)];
    }
}

static void pick(const struct codes *codes, const uint8_t *words, unsigned shift, size_t count,
                 float *out)
{
    for (size_t i = 0; i < count; i++)
        out[i] = codes->values[field(load_le32(words + 4 * i), (int)shift, (int)codes->bits)];
}

static inline float operate(enum operation operation, float value, float operand)
{
    return operation == OPERATION_MULTIPLY   ? value * operand
           : operation == OPERATION_SUBTRACT ? value - operand
           : operation == OPERATION_ADD      ? value + operand
                                             : value / operand;
}

static void combine(enum operation operation, float *values, size_t count, const float *operands,
                    size_t run)
{
    for (size_t i = 0; i < count; operands++) {
        for (size_t end = (size_t)min_u64(count, i + run); i < end; i++)
            values[i] = operate(operation, values[i], *operands);
    }
}

static void look_up(const float *table, const uint32_t *indices, size_t count, float *out)
{
    for (size_t i = 0; i < count; i++)
        out[i] = table[indices[i]];
}

static inline void add_strip(const struct product *product, size_t row, size_t column, size_t width,
                             float *out)
{
    float sums[PANEL_COLUMNS] = {0};

    for (size_t k = 0; k < product->rank; k++) {
        const float left = product->left[row * product->rank + k];
        const float *right = product_column(product, column) + k * PANEL_COLUMNS;

        for (size_t i = 0; i < width; i++)
            sums[i] += left * right[i];
    }
    for (size_t i = 0; i < width; i++)
        out[row * product->stride + column + i] += sums[i] * product->scale;
}

void add_product_from(const struct product *product, size_t first_column, float *out)
{
    for (size_t row = 0; row < product->rows; row++) {
        size_t column = first_column;

        for (; column + PANEL_COLUMNS <= product->columns; column += PANEL_COLUMNS)
            add_strip(product, row, column, PANEL_COLUMNS, out);
        if (column < product->columns)
            add_strip(product, row, column, product->columns - column, out);
    }
}

static void add_product(const struct product *product, float *out)
{
    add_product_from(product, 0, out);
}

static void accumulate(struct sum_step step, const float *values, size_t count, double *sums)
{
    for (size_t i = 0; i < count; i++)
        sums[i] = take_step(step, sums[i], values[i]);
}

const struct arithmetic portable_arithmetic = {unpack,      pick,       combine,      look_up,
                                               add_product, accumulate, narrow_floats};

const struct arithmetic *arithmetic(void)
{
    const struct arithmetic *vector = avx2_arithmetic();

    return vector ? vector : &portable_arithmetic;
}

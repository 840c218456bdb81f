/* The arithmetic with AVX2 and F16C. */
#include "dtype/kernels.h"

#ifdef __x86_64__

#include <immintrin.h>

/* For a helper whose constant arguments are to shape its loops. */
#define EXPANDED AVX2 __attribute__((always_inline)) static inline

enum {
    LANES = 8,
    TILE_SUMS = 8, /* of a product: they take half of the registers */
};

struct sixteen {
    __m256 low;
    __m256 high;
};

AVX2 static inline struct sixteen load_sixteen(const float *values)
{
    return (struct sixteen){_mm256_loadu_ps(values), _mm256_loadu_ps(values + LANES)};
}

/* Only the low four bits of each index count. */
AVX2 static inline __m256 one_of_sixteen(struct sixteen table, __m256i indices)
{
    return _mm256_blendv_ps(_mm256_permutevar8x32_ps(table.low, indices),
                            _mm256_permutevar8x32_ps(table.high, indices),
                            _mm256_castsi256_ps(_mm256_slli_epi32(indices, 28)));
}

/* Eight codes fill "bits" bytes. Up to four bits, they all lie in one word. */
AVX2 static void unpack_narrow(const struct codes *codes, const uint8_t *in, size_t octets,
                               float *out)
{
    const size_t bits = codes->bits;
    const struct sixteen table = load_sixteen(codes->values);
    const __m256i places = _mm256_xor_si256(_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7),
                                            _mm256_set1_epi32(codes->high_first));
    const __m256i shifts = _mm256_mullo_epi32(places, _mm256_set1_epi32((int)bits));
    const __m256i mask = _mm256_set1_epi32((1 << bits) - 1);

    for (size_t i = 0; i < octets; i++) {
        __m256i word = _mm256_set1_epi32((int)load_le32(in + i * bits));

        _mm256_storeu_ps(
            out + i * LANES,
            one_of_sixteen(table, _mm256_and_si256(_mm256_srlv_epi32(word, shifts), mask)));
    }
}

AVX2 static void unpack_wide(const struct codes *codes, const uint8_t *in, size_t octets,
                             float *out)
{
    const size_t bits = codes->bits;
    const uint64_t mask = (1U << bits) - 1;
    const float *values = codes->values;

    for (size_t i = 0; i < octets; i++) {
        uint64_t word = load_le64(in + i * bits);

#pragma GCC unroll 8
        for (size_t j = 0; j < LANES; j++, word >>= bits)
            out[i * LANES + j] = values[word & mask];
    }
}

AVX2 static void unpack(const struct codes *codes, const uint8_t *in, size_t first, size_t count,
                        float *out)
{
    size_t head = (size_t)min_u64(count, -first % LANES);
    size_t octets = (count - head) / LANES;
    /* A load is a whole word, which for the last few would reach past the codes. */
    size_t spare = (size_t)divide_up(codes->bits <= 4 ? 4 : 8, codes->bits) - 1;

    octets -= (size_t)min_u64(octets, spare);
    size_t done = head + octets * LANES;
    portable_arithmetic.unpack(codes, in, first, head, out);
    (codes->bits <= 4 ? unpack_narrow : unpack_wide)(
        codes, in + (first + head) / LANES * codes->bits, octets, out + head);
    portable_arithmetic.unpack(codes, in, first + done, count - done, out + done);
}

AVX2 static void pick(const struct codes *codes, const uint8_t *words, unsigned shift, size_t count,
                      float *out)
{
    const struct sixteen table = load_sixteen(codes->values);
    const __m256i shifts = _mm256_set1_epi32((int)shift);
    const __m256i mask = _mm256_set1_epi32((1 << codes->bits) - 1);
    size_t whole = codes->bits <= 4 ? count - count % LANES : 0;

    for (size_t i = 0; i < whole; i += LANES) {
        __m256i shifted =
            _mm256_srlv_epi32(_mm256_loadu_si256((const void *)(words + 4 * i)), shifts);

        _mm256_storeu_ps(out + i, one_of_sixteen(table, _mm256_and_si256(shifted, mask)));
    }
    portable_arithmetic.pick(codes, words + 4 * whole, shift, count - whole, out + whole);
}

EXPANDED void operate(enum operation operation, float *values, __m256 operands)
{
    __m256 old = _mm256_loadu_ps(values);

    _mm256_storeu_ps(values, operation == OPERATION_MULTIPLY   ? _mm256_mul_ps(old, operands)
                             : operation == OPERATION_SUBTRACT ? _mm256_sub_ps(old, operands)
                             : operation == OPERATION_ADD      ? _mm256_add_ps(old, operands)
                                                               : _mm256_div_ps(old, operands));
}

EXPANDED void combine_by(enum operation operation, float *values, size_t count,
                         const float *operands, size_t run)
{
    size_t i = 0;

    if (run == 1) {
        for (; i + LANES <= count; i += LANES)
            operate(operation, values + i, _mm256_loadu_ps(operands + i));
        portable_arithmetic.combine(operation, values + i, count - i, operands + i, 1);
        return;
    }
    for (; i < count; operands++) {
        const size_t end = (size_t)min_u64(count, i + run);
        const __m256 operand = _mm256_set1_ps(*operands);

        for (; i + LANES <= end; i += LANES)
            operate(operation, values + i, operand);
        if (i < end)
            portable_arithmetic.combine(operation, values + i, end - i, operands, run);
        i = end;
    }
}

AVX2 static void combine(enum operation operation, float *values, size_t count,
                         const float *operands, size_t run)
{
    if (operation == OPERATION_MULTIPLY)
        combine_by(OPERATION_MULTIPLY, values, count, operands, run);
    else if (operation == OPERATION_SUBTRACT)
        combine_by(OPERATION_SUBTRACT, values, count, operands, run);
    else
        combine_by(operation, values, count, operands, run);
}

AVX2 static void look_up(const float *table, const uint32_t *indices, size_t count, float *out)
{
    size_t i = 0;

    for (; i + LANES <= count; i += LANES)
        _mm256_storeu_ps(out + i, _mm256_i32gather_ps(
                                      table, _mm256_loadu_si256((const void *)(indices + i)), 4));
    portable_arithmetic.look_up(table, indices + i, count - i, out + i);
}

/* The fewer rows a tile has, the wider it is. */
EXPANDED void add_tile(const struct product *product, size_t row, size_t rows, size_t column,
                       float *out)
{
    const size_t rank = product->rank, vectors = TILE_SUMS / rows;
    const float *left = product->left + row * rank, *right = product_column(product, column);
    const __m256 scale = _mm256_set1_ps(product->scale);
    __m256 sums[TILE_SUMS] = {0};

    for (size_t k = 0; k < rank; k++) {
#pragma GCC unroll 8
        for (size_t i = 0; i < TILE_SUMS; i++) {
            __m256 factors = _mm256_loadu_ps(right + k * PANEL_COLUMNS + i % vectors * LANES);

            sums[i] = _mm256_add_ps(
                sums[i], _mm256_mul_ps(_mm256_set1_ps(left[i / vectors * rank + k]), factors));
        }
    }
#pragma GCC unroll 8
    for (size_t i = 0; i < TILE_SUMS; i++)
        operate(OPERATION_ADD,
                out + (row + i / vectors) * product->stride + column + i % vectors * LANES,
                _mm256_mul_ps(sums[i], scale));
}

/* Adds a panel to as many groups of so many rows as there are, and returns the next row. */
EXPANDED size_t add_panel(const struct product *product, size_t row, size_t rows, size_t column,
                          float *out)
{
    for (; row + rows <= product->rows; row += rows)
        for (size_t i = 0; i < PANEL_COLUMNS; i += TILE_SUMS / rows * LANES)
            add_tile(product, row, rows, column + i, out);
    return row;
}

AVX2 static void add_product(const struct product *shared, float *out)
{
    const struct product product = *shared; /* which no store to out can be taken to change */
    const size_t width = product.columns - product.columns % PANEL_COLUMNS;

    for (size_t column = 0; column < width; column += PANEL_COLUMNS) {
        size_t row = add_panel(&product, 0, 4, column, out);

        add_panel(&product, add_panel(&product, row, 2, column, out), 1, column, out);
    }
    add_product_from(shared, width, out);
}

/* Each result is in the low half of its word. */
AVX2 static inline __m256i round_to_bf16(__m256 values)
{
    __m256i bits = _mm256_castps_si256(values);
    __m256i odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));

    return _mm256_srli_epi32(
        _mm256_add_epi32(bits, _mm256_add_epi32(odd, _mm256_set1_epi32(0x7fff))), 16);
}

EXPANDED __m256i narrow_sixteen(enum dtype type, struct sixteen values)
{
    if (type == DTYPE_F16)
        return _mm256_set_m128i(_mm256_cvtps_ph(values.high, _MM_FROUND_TO_NEAREST_INT),
                                _mm256_cvtps_ph(values.low, _MM_FROUND_TO_NEAREST_INT));
    /* Packing interleaves the halves of its operands. */
    return _mm256_permute4x64_epi64(
        _mm256_packus_epi32(round_to_bf16(values.low), round_to_bf16(values.high)),
        _MM_SHUFFLE(3, 1, 2, 0));
}

AVX2 static void narrow(enum dtype type, const float *values, size_t count, uint8_t *out)
{
    const size_t step = sizeof(struct sixteen) / sizeof(float);
    size_t i = 0;

    for (; i + step <= count; i += step) {
        struct sixteen wide = load_sixteen(values + i);

        if (_mm256_movemask_ps(_mm256_cmp_ps(wide.low, wide.high, _CMP_UNORD_Q)))
            narrow_floats(type, values + i, step, out + 2 * i); /* a NaN loses its payload */
        else
            _mm256_storeu_si256((void *)(out + 2 * i), narrow_sixteen(type, wide));
    }
    narrow_floats(type, values + i, count - i, out + 2 * i);
}

AVX2 static void accumulate(struct sum_step step, const float *values, size_t count, double *sums)
{
    const __m256d keep = _mm256_set1_pd(step.kept), weight = _mm256_set1_pd(step.weight);
    size_t i = 0;

    for (; i + LANES / 2 <= count; i += LANES / 2) {
        __m256d kept = _mm256_mul_pd(keep, _mm256_loadu_pd(sums + i));
        __m256d term = _mm256_mul_pd(weight, _mm256_cvtps_pd(_mm_loadu_ps(values + i)));
        __m256d numbers = _mm256_cmp_pd(kept, kept, _CMP_ORD_Q);

        _mm256_storeu_pd(sums + i, _mm256_add_pd(kept, _mm256_and_pd(term, numbers)));
    }
    portable_arithmetic.accumulate(step, values + i, count - i, sums + i);
}

const struct arithmetic *avx2_arithmetic(void)
{
    static const struct arithmetic kernels = {unpack,      pick,       combine, look_up,
                                              add_product, accumulate, narrow};

    return avx2_usable() ? &kernels : NULL;
}

#else

const struct arithmetic *avx2_arithmetic(void)
{
    return NULL;
}

#endif

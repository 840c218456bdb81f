/*
 * ggml's IQ1, IQ2 and IQ3 blocks: 256 elements, in 32 rows of 8. A row is one or two points of a
 * fixed grid, with signs, times the scale of its group. Each comment lists a block's bytes.
 */
#include "dtype/iq_grids.h"
#include "dtype/kernels.h"

enum {
    ROWS = 32,
    ROW = 8
};

/* Seven sign bits are stored, and the eighth makes their number even. */
static inline int with_parity(int signs)
{
    return signs | __builtin_parity((unsigned)signs) << 7;
}

/* A point of eight two-bit levels. */
static inline void put_iq2_row(float scale, unsigned point, int signs, float *restrict out)
{
    for (int i = 0; i < ROW; i++)
        out[i] = scale * (float)(iq2_levels[field(point, 2 * i, 2)] * (1 - 2 * (signs >> i & 1)));
}

/* Two points of four levels, a nibble each. */
static inline void put_iq3_row(float scale, const int8_t *levels, unsigned first, unsigned second,
                               int signs, float *restrict out)
{
    unsigned points = first | second << 16;

    for (int i = 0; i < ROW; i++)
        out[i] = scale * (float)(levels[field(points, 4 * i, 3)] * (1 - 2 * (signs >> i & 1)));
}

/* A point of eight two-bit levels, all moved an eighth up or down. */
static inline void put_iq1_row(float scale, unsigned point, int down, float *restrict out)
{
    float shift = down ? -0.125F : 0.125F;

    for (int i = 0; i < ROW; i++)
        out[i] = scale * ((float)iq1_levels[field(point, 2 * i, 2)] + shift);
}

static inline int nibble_at(const uint8_t *bytes, int index)
{
    return field(bytes[index / 2], index % 2 * 4, 4);
}

static inline float iq2_scale(float scale, int factor)
{
    return scale * (0.5F + (float)factor) * 0.25F;
}

/* f16 scale; then for each four rows, 4 points and a word of their signs and their scale */
static void from_iq2_xxs(const uint8_t *restrict block, float *restrict out)
{
    float scale = load_f16(block);

    for (int row = 0; row < ROWS; row++) {
        const uint8_t *group = block + 2 + row / 4 * 8;
        uint32_t word = load_le32(group + 4);

        put_iq2_row(iq2_scale(scale, field(word, 28, 4)), iq2_xxs_grid[group[row % 4]],
                    with_parity(field(word, row % 4 * 7, 7)), out + ROW * row);
    }
}

/* f16 scale, 64 of nine-bit points with their signs, 8 of group scales */
static void from_iq2_xs(const uint8_t *restrict block, float *restrict out)
{
    float scale = load_f16(block);

    for (int row = 0; row < ROWS; row++) {
        unsigned word = load_le16(block + 2 + 2 * row);

        put_iq2_row(iq2_scale(scale, nibble_at(block + 66, row / 2)),
                    iq2_xs_grid[field(word, 0, 9)], with_parity(field(word, 9, 7)),
                    out + ROW * row);
    }
}

/* f16 scale, 32 points, 32 of signs, 8 of the points' top bits, 8 of group scales */
static void from_iq2_s(const uint8_t *restrict block, float *restrict out)
{
    float scale = load_f16(block);

    for (int row = 0; row < ROWS; row++) {
        int point = block[2 + row] | field(block[66 + row / 4], row % 4 * 2, 2) << 8;

        put_iq2_row(iq2_scale(scale, nibble_at(block + 74, row / 2)), iq2_s_grid[point],
                    block[34 + row], out + ROW * row);
    }
}

/* f16 scale, 64 points; then for each four rows, a word of their signs and their scale */
static void from_iq3_xxs(const uint8_t *restrict block, float *restrict out)
{
    float scale = load_f16(block);

    for (int row = 0; row < ROWS; row++) {
        const uint8_t *points = block + 2 + 2 * row;
        uint32_t word = load_le32(block + 66 + row / 4 * 4);

        put_iq3_row(scale * (0.5F + (float)field(word, 28, 4)) * 0.5F, iq3_xxs_levels,
                    iq3_xxs_grid[points[0]], iq3_xxs_grid[points[1]],
                    with_parity(field(word, row % 4 * 7, 7)), out + ROW * row);
    }
}

/* f16 scale, 64 points, 8 of their top bits, 32 of signs, 4 of group scales */
static void from_iq3_s(const uint8_t *restrict block, float *restrict out)
{
    float scale = load_f16(block);

    for (int row = 0; row < ROWS; row++) {
        const uint8_t *points = block + 2 + 2 * row;
        int tops = field(block[66 + row / 4], row % 4 * 2, 2);

        put_iq3_row(scale * (float)(2 * nibble_at(block + 106, row / 4) + 1), iq3_s_levels,
                    iq3_s_grid[points[0] | (tops & 1) << 8],
                    iq3_s_grid[points[1] | (tops & 2) << 7], block[74 + row], out + ROW * row);
    }
}

/* f16 scale, 32 points; then for each four rows, 2 of their top bits, scale and direction */
static void from_iq1_s(const uint8_t *restrict block, float *restrict out)
{
    float scale = load_f16(block);

    for (int row = 0; row < ROWS; row++) {
        unsigned word = load_le16(block + 34 + row / 4 * 2);
        int point = block[2 + row] | field(word, row % 4 * 3, 3) << 8;

        put_iq1_row(scale * (float)(2 * field(word, 12, 3) + 1), iq1_grid[point],
                    field(word, 15, 1), out + ROW * row);
    }
}

/* 32 points, 16 of their top bits and directions, and 4 words of group scales whose top nibbles
 * make the f16 scale */
static void from_iq1_m(const uint8_t *restrict block, float *restrict out)
{
    int half = 0;

    for (int word = 0; word < 4; word++)
        half |= field(load_le16(block + 48 + 2 * word), 12, 4) << 4 * word;
    float scale = float_from_f16((uint16_t)half);
    for (int row = 0; row < ROWS; row++) {
        int extra = nibble_at(block + 32, row);
        int factor = field(load_le16(block + 48 + row / 8 * 2), row / 2 % 4 * 3, 3);

        put_iq1_row(scale * (float)(2 * factor + 1), iq1_grid[block[row] | (extra & 7) << 8],
                    extra & 8, out + ROW * row);
    }
}

block_kernel ggml_iq_kernel(enum dtype type)
{
    static const block_kernel kernels[DTYPE_COUNT] = {
        [DTYPE_IQ2_XXS] = from_iq2_xxs, [DTYPE_IQ2_XS] = from_iq2_xs, [DTYPE_IQ2_S] = from_iq2_s,
        [DTYPE_IQ3_XXS] = from_iq3_xxs, [DTYPE_IQ3_S] = from_iq3_s,   [DTYPE_IQ1_S] = from_iq1_s,
        [DTYPE_IQ1_M] = from_iq1_m,
    };

    return kernels[type];
}

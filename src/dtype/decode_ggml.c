/*
 * ggml's blocks, but for those with look-up grids. Each comment lists a block's bytes in order.
 * The order of the multiplications is part of the format, since each one rounds.
 */
#include "dtype/kernels.h"

/* In a run of "count" bytes, the low nibbles come first and then the high ones. */
static inline void split_nibbles(const uint8_t *restrict bytes, int count, uint8_t *restrict codes)
{
    for (int i = 0; i < count; i++) {
        codes[i] = bytes[i] & 15;
        codes[count + i] = bytes[i] >> 4;
    }
}

/* The 256 two-bit codes in 64 bytes: each run of 32 bytes is passed over four times. */
static inline void split_pairs(const uint8_t *restrict bytes, uint8_t *restrict codes)
{
    for (int pass = 0; pass < 8; pass++)
        for (int i = 0; i < 32; i++)
            codes[32 * pass + i] = (uint8_t)field(bytes[pass / 4 * 32 + i], pass % 4 * 2, 2);
}

static inline void add_fifth_bits(uint32_t bits, uint8_t *codes)
{
    for (int i = 0; i < 32; i++)
        codes[i] |= (uint8_t)(field(bits, i, 1) << 4);
}

static inline void put_centred(float scale, const uint8_t *restrict codes, int zero, int count,
                               float *restrict out)
{
    for (int i = 0; i < count; i++)
        out[i] = scale * (float)(codes[i] - zero);
}

static inline void put_raised(float scale, const uint8_t *restrict codes, float minimum,
                              float *restrict out)
{
    for (int i = 0; i < 32; i++)
        out[i] = scale * (float)codes[i] + minimum;
}

static inline void put_lowered(float scale, const uint8_t *restrict codes, float minimum, int count,
                               float *restrict out)
{
    for (int i = 0; i < count; i++)
        out[i] = scale * (float)codes[i] - minimum;
}

static inline void put_signed(float scale, const uint8_t *restrict codes, int count,
                              float *restrict out)
{
    for (int i = 0; i < count; i++)
        out[i] = scale * (float)(int8_t)codes[i];
}

static inline void put_mapped(float scale, const uint8_t *restrict nibbles, int count,
                              const float levels[16], float *restrict out)
{
    for (int i = 0; i < count; i++) {
        out[i] = scale * levels[nibbles[i] & 15];
        out[count + i] = scale * levels[nibbles[i] >> 4];
    }
}

/* f16 scale, 16 of nibbles */
static void from_q4_0(const uint8_t *restrict block, float *restrict out)
{
    uint8_t codes[32];

    split_nibbles(block + 2, 16, codes);
    put_centred(load_f16(block), codes, 8, 32, out);
}

/* f16 scale, f16 minimum, 16 of nibbles */
static void from_q4_1(const uint8_t *restrict block, float *restrict out)
{
    uint8_t codes[32];

    split_nibbles(block + 4, 16, codes);
    put_raised(load_f16(block), codes, load_f16(block + 2), out);
}

/* f16 scale, 4 of fifth bits, 16 of nibbles */
static void from_q5_0(const uint8_t *restrict block, float *restrict out)
{
    uint8_t codes[32];

    split_nibbles(block + 6, 16, codes);
    add_fifth_bits(load_le32(block + 2), codes);
    put_centred(load_f16(block), codes, 16, 32, out);
}

/* f16 scale, f16 minimum, 4 of fifth bits, 16 of nibbles */
static void from_q5_1(const uint8_t *restrict block, float *restrict out)
{
    uint8_t codes[32];

    split_nibbles(block + 8, 16, codes);
    add_fifth_bits(load_le32(block + 4), codes);
    put_raised(load_f16(block), codes, load_f16(block + 2), out);
}

/* f16 scale, 32 codes */
static void from_q8_0(const uint8_t *restrict block, float *restrict out)
{
    put_signed(load_f16(block), block + 2, 32, out);
}

/* f16 scale, f16 sum, 32 codes */
static void from_q8_1(const uint8_t *restrict block, float *restrict out)
{
    put_signed(load_f16(block), block + 4, 32, out);
}

/* f32 scale, 256 codes, 32 of sums */
static void from_q8_k(const uint8_t *restrict block, float *restrict out)
{
    put_signed(load_f32(block), block + 4, 256, out);
}

/* 16 of group scales and minimums, 64 of two-bit codes, f16 scale, f16 minimum */
static void from_q2_k(const uint8_t *restrict block, float *restrict out)
{
    float scale = load_f16(block + 80);
    float minimum = load_f16(block + 82);
    uint8_t codes[256];

    split_pairs(block + 16, codes);
    for (int group = 0; group < 16; group++)
        put_lowered(scale * (float)(block[group] & 15), codes + 16 * group,
                    minimum * (float)(block[group] >> 4), 16, out + 16 * group);
}

/* 32 of third bits, 64 of two-bit codes, 12 of six-bit group scales, f16 scale */
static void from_q3_k(const uint8_t *restrict block, float *restrict out)
{
    float scale = load_f16(block + 108);
    uint8_t codes[256];

    split_pairs(block + 32, codes);
    for (int pass = 0; pass < 8; pass++)
        for (int i = 0; i < 32; i++)
            codes[32 * pass + i] |= (uint8_t)(field(block[i], pass, 1) << 2);
    for (int group = 0; group < 16; group++) {
        int factor = field(block[96 + group % 8], group / 8 * 4, 4) |
                     field(block[104 + group % 4], group / 4 * 2, 2) << 4;

        put_centred(scale * (float)(factor - 32), codes + 16 * group, 4, 16, out + 16 * group);
    }
}

/* Q4_K and Q5_K start alike: f16 scale, f16 minimum, 12 of group scales and minimums. */
static inline void put_k_groups(const uint8_t *restrict block, const uint8_t *restrict codes,
                                float *restrict out)
{
    float scale = load_f16(block);
    float minimum = load_f16(block + 2);
    uint8_t scales[8];
    uint8_t minimums[8];

    unpack_k_scales(block + 4, scales, minimums);
    for (int group = 0; group < 8; group++)
        put_lowered(scale * (float)scales[group], codes + 32 * group,
                    minimum * (float)minimums[group], 32, out + 32 * group);
}

/* 16 of scales, 128 of nibbles */
static void from_q4_k(const uint8_t *restrict block, float *restrict out)
{
    uint8_t codes[256];

    for (int run = 0; run < 4; run++)
        split_nibbles(block + 16 + 32 * run, 32, codes + 64 * run);
    put_k_groups(block, codes, out);
}

/* 16 of scales, 32 of fifth bits, 128 of nibbles */
static void from_q5_k(const uint8_t *restrict block, float *restrict out)
{
    uint8_t codes[256];

    for (int run = 0; run < 4; run++)
        split_nibbles(block + 48 + 32 * run, 32, codes + 64 * run);
    for (int pass = 0; pass < 8; pass++)
        for (int i = 0; i < 32; i++)
            codes[32 * pass + i] |= (uint8_t)(field(block[16 + i], pass, 1) << 4);
    put_k_groups(block, codes, out);
}

/* 128 of nibbles, 64 of top bits, 16 signed group scales, f16 scale */
static void from_q6_k(const uint8_t *restrict block, float *restrict out)
{
    float scale = load_f16(block + 208);
    uint8_t codes[256];
    uint8_t tops[256];

    split_nibbles(block, 64, codes);
    split_nibbles(block + 64, 64, codes + 128);
    split_pairs(block + 128, tops);
    for (int i = 0; i < 256; i++)
        codes[i] |= (uint8_t)(tops[i] << 4);
    for (int group = 0; group < 16; group++)
        put_centred(scale * (float)(int8_t)block[192 + group], codes + 16 * group, 32, 16,
                    out + 16 * group);
}

/* A byte is a fraction in base 3, so multiplying by 3 brings up its next digit. */
static inline void split_trits(const uint8_t *restrict bytes, int count, int digits,
                               uint8_t *restrict codes)
{
    for (int digit = 0, power = 1; digit < digits; digit++, power *= 3)
        for (int i = 0; i < count; i++)
            codes[digit * count + i] = (uint8_t)((uint8_t)(bytes[i] * power) * 3 >> 8);
}

/* 32 and then 16 of five ternary digits, 4 of four, f16 scale */
static void from_tq1_0(const uint8_t *restrict block, float *restrict out)
{
    uint8_t codes[256];

    split_trits(block, 32, 5, codes);
    split_trits(block + 32, 16, 5, codes + 160);
    split_trits(block + 48, 4, 4, codes + 240);
    put_centred(load_f16(block + 52), codes, 1, 256, out);
}

/* 64 of two-bit codes, f16 scale */
static void from_tq2_0(const uint8_t *restrict block, float *restrict out)
{
    uint8_t codes[256];

    split_pairs(block, codes);
    put_centred(load_f16(block + 64), codes, 1, 256, out);
}

/* f16 scale, 16 of signs */
static void from_q1_0(const uint8_t *restrict block, float *restrict out)
{
    uint8_t codes[128];

    for (int i = 0; i < 128; i++)
        codes[i] = (uint8_t)(2 * field(block[2 + i / 8], i % 8, 1));
    put_centred(load_f16(block), codes, 1, 128, out);
}

/* f16 scale, 16 of two-bit codes in order */
static void from_q2_0(const uint8_t *restrict block, float *restrict out)
{
    uint8_t codes[64];

    for (int i = 0; i < 64; i++)
        codes[i] = (uint8_t)field(block[2 + i / 4], i % 4 * 2, 2);
    put_centred(load_f16(block), codes, 1, 64, out);
}

static const float nonlinear[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                    1,    13,   25,  38,  53,  69,  89,  113};

/* f16 scale, 16 of nibbles */
static void from_iq4_nl(const uint8_t *restrict block, float *restrict out)
{
    put_mapped(load_f16(block), block + 2, 16, nonlinear, out);
}

/* f16 scale, 2 of top bits and 4 of nibbles for the group scales, 128 of nibbles */
static void from_iq4_xs(const uint8_t *restrict block, float *restrict out)
{
    float scale = load_f16(block);

    for (int group = 0; group < 8; group++) {
        int factor = field(load_le32(block + 4), 4 * group, 4) |
                     field(load_le16(block + 2), 2 * group, 2) << 4;

        put_mapped(scale * (float)(factor - 32), block + 8 + 16 * group, 16, nonlinear,
                   out + 32 * group);
    }
}

/* Twice the E2M1 values, with no negative zero. The scales are halved to match. */
static const float doubled_fp4[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

/* An exponent, of which 255 is not NaN here; 16 of nibbles */
static void from_mxfp4(const uint8_t *restrict block, float *restrict out)
{
    uint32_t exponent = block[0];
    float scale = float_from_bits(exponent < 2 ? 1U << (21 + exponent) : (exponent - 1) << 23);

    put_mapped(scale, block + 1, 16, doubled_fp4, out);
}

/* 4 unsigned E4M3 group scales, of which NaN counts as 0; 32 of nibbles */
static void from_nvfp4(const uint8_t *restrict block, float *restrict out)
{
    for (int group = 0; group < 4; group++) {
        int exponent = field(block[group], 3, 4);
        int mantissa = field(block[group], 0, 3);
        int steps = exponent ? (8 + mantissa) << (exponent - 1) : mantissa;
        float scale = block[group] == 0x7f ? 0 : (float)steps * 0x1p-10F;

        put_mapped(scale, block + 4 + 8 * group, 8, doubled_fp4, out + 16 * group);
    }
}

block_kernel ggml_kernel(enum dtype type)
{
    static const block_kernel kernels[DTYPE_COUNT] = {
        [DTYPE_Q4_0] = from_q4_0,   [DTYPE_Q4_1] = from_q4_1,     [DTYPE_Q5_0] = from_q5_0,
        [DTYPE_Q5_1] = from_q5_1,   [DTYPE_Q8_0] = from_q8_0,     [DTYPE_Q8_1] = from_q8_1,
        [DTYPE_Q2_K] = from_q2_k,   [DTYPE_Q3_K] = from_q3_k,     [DTYPE_Q4_K] = from_q4_k,
        [DTYPE_Q5_K] = from_q5_k,   [DTYPE_Q6_K] = from_q6_k,     [DTYPE_Q8_K] = from_q8_k,
        [DTYPE_TQ1_0] = from_tq1_0, [DTYPE_TQ2_0] = from_tq2_0,   [DTYPE_Q1_0] = from_q1_0,
        [DTYPE_Q2_0] = from_q2_0,   [DTYPE_IQ4_NL] = from_iq4_nl, [DTYPE_IQ4_XS] = from_iq4_xs,
        [DTYPE_MXFP4] = from_mxfp4, [DTYPE_NVFP4] = from_nvfp4,
    };

    return kernels[type];
}

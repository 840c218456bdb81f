/* The kernels against each other and against definitions. views.bats has the libraries' values. */
#include "rig.h"

#include <math.h>

#include "dtype/decode.h"
#include "dtype/floats.h"

static float *decoded(enum dtype type, const uint8_t *in, size_t blocks)
{
    float *out = zeroed(blocks * dtype_info(type)->block_elements * sizeof *out);

    decode_floats(type, in, blocks, out);
    return out;
}

static uint8_t *every_u16(void)
{
    uint16_t *codes = zeroed(65536 * sizeof *codes);

    for (size_t i = 0; i < 65536; i++)
        codes[i] = (uint16_t)i;
    return (uint8_t *)codes;
}

static void assert_kernels_agree(enum dtype type, const uint8_t *in, size_t blocks)
{
    size_t size = blocks * dtype_info(type)->block_elements * sizeof(float);
    float *portable = zeroed(size);

    decode_floats_portably(type, in, blocks, portable);
    assert_memory_equal(decoded(type, in, blocks), portable, size);
}

UNIT_TEST(vector_kernels_give_the_bits_of_the_portable_ones)
{
    for (enum dtype type = 0; type < DTYPE_COUNT; type++) {
        /* Enough random scales to include infinities and NaNs, and an odd start and length. */
        const size_t blocks = 4099;

        if (dtype_decodable(type))
            assert_kernels_agree(type, random_bytes(blocks * dtype_info(type)->block_bytes + 1) + 1,
                                 blocks);
        arena_free(&rig.arena);
    }
    assert_kernels_agree(DTYPE_F16, every_u16(), 65536);
    assert_kernels_agree(DTYPE_BF16, every_u16(), 65536);
}

UNIT_TEST(every_f16_has_its_defined_value)
{
    const float *values = decoded(DTYPE_F16, every_u16(), 65536);

    for (uint32_t code = 0; code < 65536; code++) {
        int exponent = (int)(code >> 10 & 31);
        uint32_t mantissa = code & 1023;
        float magnitude = exponent ? ldexpf((float)(1024 + mantissa), exponent - 25)
                                   : ldexpf((float)mantissa, -24);
        uint32_t bits = exponent == 31 ? 0x7f800000 | mantissa << 13 : load_le32(&magnitude);

        assert_int_equal(load_le32(&values[code]), bits | code >> 15 << 31);
    }
}

/* gguf-py cannot decode these four, so no fixture covers them. */
UNIT_TEST(blocks_that_only_ggml_decodes)
{
    const uint8_t halved[292] = {0x00, 0x38, 0xe4, 0x01, 0xfd, 0x07};
    const uint8_t wide[292] = {0x00, 0x00, 0x00, 0x3f, 0xfd, 0x07};
    const float signs[] = {-0.5F, -0.5F, 0.5F, -0.5F, -0.5F, 0.5F, 0.5F, 0.5F, 0.5F, -0.5F};
    const float pairs[] = {-0.5F, 0, 0.5F, 1, 0, -0.5F};
    const float bytes[] = {-1.5F, 3.5F, 0};

    assert_memory_equal(decoded(DTYPE_Q1_0, halved, 1), signs, sizeof signs);
    assert_memory_equal(decoded(DTYPE_Q2_0, halved, 1), pairs, sizeof pairs);
    assert_memory_equal(decoded(DTYPE_Q8_1, halved, 1), bytes, sizeof bytes);
    assert_memory_equal(decoded(DTYPE_Q8_K, wide, 1), bytes, sizeof bytes);
}

UNIT_TEST(doubles_keep_what_floats_would_lose)
{
    const uint32_t word = 0xfffffffd;
    double value;

    decode_doubles(DTYPE_U32, (const uint8_t *)&word, 1, &value);
    assert_true(value == 4294967293.0);
    decode_doubles(DTYPE_I32, (const uint8_t *)&word, 1, &value);
    assert_true(value == -3);
}

static uint32_t rounded(enum dtype type, double value)
{
    uint8_t code[4] = {0};

    round_doubles(type, (double[]){value, 0}, dtype_info(type)->block_elements, code);
    return load_le32(code);
}

static double value_of(enum dtype type, uint32_t code)
{
    double values[2];

    decode_doubles(type, (const uint8_t *)&code, 1, values);
    return values[0];
}

static void assert_rounds_to_nearest_even(enum dtype type, uint32_t codes)
{
    for (uint32_t code = 0; code < codes; code++) {
        double value = value_of(type, code);
        double next = value_of(type, (code + 1) % codes);
        double middle = (value + next) / 2;

        if (isnan(value))
            assert_true(isnan(value_of(type, rounded(type, value))));
        else
            assert_int_equal(rounded(type, value), code);
        if (!isfinite(middle) || fabs(next) <= fabs(value))
            continue;
        assert_int_equal(rounded(type, nextafter(middle, value)), code);
        assert_int_equal(rounded(type, middle), code + code % 2);
        assert_int_equal(rounded(type, nextafter(middle, next)), code + 1);
    }
}

UNIT_TEST(every_narrow_float_rounds_to_nearest_even)
{
    for (enum dtype type = 0; type < DTYPE_COUNT; type++) {
        const struct dtype_info *info = dtype_info(type);

        if (info->class == CLASS_FLOAT && info->block_bytes <= 2)
            assert_rounds_to_nearest_even(type, 1U << 8 * info->block_bytes / info->block_elements);
    }
    assert_int_equal(rounded(DTYPE_F16, 65520), 0x7c00);
    assert_int_equal(rounded(DTYPE_F8_E4M3FNUZ, -1e-9), 0);
}

int decode_tests(void)
{
    const struct CMUnitTest tests[] = {
        rig_test(vector_kernels_give_the_bits_of_the_portable_ones),
        rig_test(every_f16_has_its_defined_value),
        rig_test(blocks_that_only_ggml_decodes),
        rig_test(doubles_keep_what_floats_would_lose),
        rig_test(every_narrow_float_rounds_to_nearest_even),
    };

    return cmocka_run_group_tests_name("decode", tests, NULL, NULL);
}

#include "rig.h"

#include "dtype/decode.h"
#include "reader/convert.h"

UNIT_TEST(any_range_of_a_decoded_tensor_equals_the_whole)
{
    for (enum dtype type = 0; type < DTYPE_COUNT; type++) {
        const struct dtype_info *info = dtype_info(type);
        size_t blocks = 150001U / info->block_elements;
        /* A 4-bit tensor may end in the middle of a byte. */
        size_t count = blocks * info->block_elements - (info->block_elements == 2);

        if (!dtype_decodable(type))
            continue;
        uint8_t *bytes = random_bytes(blocks * info->block_bytes);
        float *values = zeroed(blocks * info->block_elements * sizeof *values);
        decode_floats(type, bytes, blocks, values);
        assert_reads(reader_f32(&rig.arena, stored(bytes, blocks * info->block_bytes), type, count),
                     values, count * sizeof *values);
        arena_free(&rig.arena);
    }
}

UNIT_TEST(a_decoded_range_needs_only_its_blocks)
{
    const struct reader *values = reader_f32(&rig.arena, stored(zeroed(180), 180), DTYPE_Q4_0, 320);

    assert_needs(reader_window(&rig.arena, values, 130, 128), "18+36");
}

UNIT_TEST(affine_codes_round_half_up)
{
    const struct reader *codes = stored("\0\1\2\3", 4);

    assert_reads(reader_affine(&rig.arena, codes, DTYPE_U8, DTYPE_I32, 1, -1.5),
                 (int32_t[]){-1, 0, 1, 2}, 16);
    assert_reads(reader_affine(&rig.arena, codes, DTYPE_U16, DTYPE_F32, 0.5, 1),
                 (float[]){129, 386}, 8);
    assert_reads(reader_affine(&rig.arena, codes, DTYPE_U16, DTYPE_I32, 1e308, 0),
                 (int32_t[]){0, 0}, 8);
}

UNIT_TEST(a_mean_is_summed_in_order_in_doubles)
{
    enum {
        COUNT = 70001,
        MEMBERS = 3
    };
    const struct reader *members[MEMBERS];
    float *values = zeroed(COUNT * sizeof *values);
    double *sums = zeroed(COUNT * sizeof *sums);

    for (size_t member = 0; member < MEMBERS; member++) {
        for (size_t i = 0; i < COUNT; i++) {
            values[i] = 1e9F / (float)(1 + random_below(&rig.seed, 1000000)) - 2000;
            sums[i] += values[i];
        }
        members[member] = stored(values, COUNT * sizeof *values);
    }
    for (size_t i = 0; i < COUNT; i++)
        values[i] = (float)(sums[i] / MEMBERS);
    assert_reads(reader_mean(&rig.arena, members, MEMBERS, DTYPE_F32), values,
                 COUNT * sizeof *values);
}

UNIT_TEST(a_mean_is_rounded_once)
{
    /* (4 + 2^-6 + 2^-30 + 0) / 4 is just above a tie, which a float32 on the way would make one. */
    const uint16_t values[] = {0x4080, 0x3c80, 0x3080, 0};
    const struct reader *members[COUNT_OF(values)];

    for (size_t i = 0; i < COUNT_OF(values); i++)
        members[i] = stored(&values[i], 2);
    assert_reads(reader_mean(&rig.arena, members, COUNT_OF(members), DTYPE_BF16), "\x81\x3f", 2);
}

UNIT_TEST(a_mean_keeps_the_first_nan_however_it_is_read)
{
    uint32_t first[1001], second[COUNT_OF(first)];

    for (size_t i = 0; i < COUNT_OF(first); i++) {
        first[i] = 0x7fc00001;
        second[i] = 0xffc00002;
    }
    const struct reader *members[] = {stored(first, sizeof first), stored(second, sizeof second)};
    assert_reads(reader_mean(&rig.arena, members, 2, DTYPE_F32), first, sizeof first);
}

UNIT_TEST(a_failed_member_fails_the_mean)
{
    struct source *second = source_of("1234", 4);
    const struct reader *members[] = {stored("1234", 4), all_of(second)};
    const struct reader *mean = present(reader_mean(&rig.arena, members, 2, DTYPE_F32));
    float out;

    assert_needs(mean, "0+4 0+4");
    second->failing = true;
    assert_int_equal(reader_read(mean, rig.ctx, 0, sizeof out, &out, &rig.error), -1);
}

int convert_tests(void)
{
    const struct CMUnitTest tests[] = {
        rig_test(any_range_of_a_decoded_tensor_equals_the_whole),
        rig_test(a_decoded_range_needs_only_its_blocks),
        rig_test(affine_codes_round_half_up),
        rig_test(a_mean_is_summed_in_order_in_doubles),
        rig_test(a_mean_is_rounded_once),
        rig_test(a_mean_keeps_the_first_nan_however_it_is_read),
        rig_test(a_failed_member_fails_the_mean),
    };

    return cmocka_run_group_tests_name("convert", tests, NULL, NULL);
}

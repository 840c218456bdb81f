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

int convert_tests(void)
{
    const struct CMUnitTest tests[] = {
        rig_test(any_range_of_a_decoded_tensor_equals_the_whole),
        rig_test(a_decoded_range_needs_only_its_blocks),
        rig_test(affine_codes_round_half_up),
    };

    return cmocka_run_group_tests_name("convert", tests, NULL, NULL);
}

#include "rig.h"

#include "reader/convert.h"
#include "reader/layout.h"

UNIT_TEST(sizes_round_up_only_for_sub_byte_types)
{
    uint64_t bytes = 0;

    assert_true(dtype_bytes(DTYPE_F4, 5, &bytes) && bytes == 3);
    assert_true(dtype_bytes(DTYPE_F6_E2M3, 5, &bytes) && bytes == 4);
    assert_true(dtype_bytes(DTYPE_Q4_K, 512, &bytes) && bytes == 288);
    assert_false(dtype_bytes(DTYPE_Q4_K, 32, &bytes));
    assert_false(dtype_bytes(DTYPE_C128, UINT64_MAX / 8, &bytes));
}

UNIT_TEST(a_zero_dimension_empties_a_shape_that_would_overflow)
{
    const uint64_t shape[] = {TENSOR_SIZE_MAX, TENSOR_SIZE_MAX, 0, TENSOR_SIZE_MAX + 1};
    uint64_t count = 7;

    assert_true(shape_elements(shape, 0, &count) && count == 1);
    assert_false(shape_elements(shape, 2, &count));
    assert_true(shape_elements(shape, 3, &count) && count == 0);
    assert_false(shape_elements(shape, 4, &count));
}

UNIT_TEST(a_window_of_a_slice_is_a_slice)
{
    struct source *source = source_of("0123456789", 10);
    const struct reader *window =
        reader_window(&rig.arena, reader_slice(&rig.arena, source, 2, 7), 3, 2);
    struct place place;
    char out[4];

    assert_reads(window, "56", 2);
    assert_needs(window, "5+2");
    assert_int_equal(reader_locate(window, LOCATE_KNOWN, &place), LOCATE_FOUND);
    assert_int_equal(place.offset, 5);
    assert_int_equal(reader_read(window, rig.ctx, 1, 2, out, &rig.error), -1);
    assert_int_equal(reader_read(window, rig.ctx, UINT64_MAX, 2, out, &rig.error), -1);
}

UNIT_TEST(a_concatenation_skips_its_empty_parts)
{
    enum {
        PARTS = 20000
    };
    struct source *source = source_of(random_bytes(3UL * PARTS), 3UL * PARTS);
    const struct reader **parts = zeroed(PARTS * sizeof(const struct reader *));
    size_t size = 0;

    for (size_t i = 0; i < PARTS; i++) {
        parts[i] = present(reader_slice(&rig.arena, source, size, random_below(&rig.seed, 3)));
        size += parts[i]->size;
    }
    assert_reads(reader_concat(&rig.arena, parts, PARTS), source->bytes, size);
    assert_reads(reader_concat(&rig.arena, parts, 0), "", 0);
}

UNIT_TEST(a_range_needs_only_the_parts_that_it_covers)
{
    struct source *source = source_of(zeroed(400), 400);
    const struct reader *parts[] = {
        reader_slice(&rig.arena, source, 7, 0),    reader_slice(&rig.arena, source, 100, 10),
        reader_slice(&rig.arena, source, 200, 10), reader_slice(&rig.arena, source, 300, 10),
        reader_slice(&rig.arena, source, 9, 0),
    };
    const struct reader *whole = reader_concat(&rig.arena, parts, COUNT_OF(parts));
    struct place place;

    assert_needs(whole, "7+0 100+10 200+10 300+10 9+0");
    assert_needs(reader_window(&rig.arena, whole, 8, 12), "108+2 200+10");
    assert_int_equal(reader_locate(whole, LOCATE_KNOWN, &place), LOCATE_COMPUTED);
    assert_int_equal(reader_locate(reader_window(&rig.arena, whole, 12, 8), LOCATE_KNOWN, &place),
                     LOCATE_FOUND);
    assert_int_equal(place.offset, 202);
}

UNIT_TEST(a_broken_part_fails_the_whole_even_if_it_is_empty)
{
    const struct reader *parts[] = {reader_memory(&rig.arena, "ab", 2),
                                    reader_broken(&rig.arena, 0, "shard: is missing")};
    need_list needs = {0};

    assert_int_equal(reader_needs(reader_concat(&rig.arena, parts, 2), &needs, &rig.error), -1);
    assert_string_equal(rig.error.text, "shard: is missing");
}

UNIT_TEST(constructors_pass_on_null)
{
    const struct reader *parts[] = {stored("a", 1), NULL};
    const uint64_t one = 1;

    assert_null(reader_window(&rig.arena, NULL, 0, 0));
    assert_null(reader_concat(&rig.arena, parts, 2));
    assert_null(reader_strided(&rig.arena, NULL, 1, 0, 1, &one, &one));
    assert_null(reader_swapped(&rig.arena, NULL, DTYPE_F32));
    assert_null(reader_inflate(&rig.arena, NULL, 1, "x"));
    assert_null(reader_varints(&rig.arena, NULL, 1, 4, "x"));
    assert_null(reader_f32(&rig.arena, NULL, DTYPE_F16, 1));
    assert_null(reader_affine(&rig.arena, NULL, DTYPE_U8, DTYPE_F32, 1, 0));
}

UNIT_TEST(swapping_reverses_each_number)
{
    const struct reader *text = stored("abcdefghijklmnop", 16);

    assert_reads(reader_swapped(&rig.arena, text, DTYPE_U8), "abcdefghijklmnop", 16);
    assert_reads(reader_swapped(&rig.arena, text, DTYPE_BF16), "badcfehgjilknmpo", 16);
    assert_reads(reader_swapped(&rig.arena, text, DTYPE_C64), "dcbahgfelkjiponm", 16);
    assert_reads(reader_swapped(&rig.arena, text, DTYPE_C128), "hgfedcbaponmlkji", 16);
    assert_reads(reader_swapped(&rig.arena, stored("ab0123456789ABCDEF", 18), DTYPE_Q4_0),
                 "ba0123456789ABCDEF", 18);
    assert_false(dtype_swappable(DTYPE_IQ2_S));
}

UNIT_TEST(negation_flips_the_chosen_parts)
{
    const float values[] = {1, 2, -3, 0};
    const struct reader *data = stored(values, sizeof values);

    assert_reads(reader_negated(&rig.arena, data, DTYPE_F32, true, false),
                 (float[]){-1, -2, 3, -0.0F}, sizeof values);
    assert_reads(reader_negated(&rig.arena, data, DTYPE_F32, false, true), values, sizeof values);
    assert_reads(reader_negated(&rig.arena, data, DTYPE_C64, false, true),
                 (float[]){1, -2, -3, -0.0F}, sizeof values);
    assert_reads(reader_negated(&rig.arena, data, DTYPE_C64, true, false), (float[]){-1, 2, 3, 0},
                 sizeof values);
}

UNIT_TEST(nibbles_change_places)
{
    assert_reads(reader_nibbles_swapped(&rig.arena, stored("\x12\xf0", 2)), "\x21\x0f", 2);
}

int reader_tests(void)
{
    const struct CMUnitTest tests[] = {
        rig_test(sizes_round_up_only_for_sub_byte_types),
        rig_test(a_zero_dimension_empties_a_shape_that_would_overflow),
        rig_test(a_window_of_a_slice_is_a_slice),
        rig_test(a_concatenation_skips_its_empty_parts),
        rig_test(a_range_needs_only_the_parts_that_it_covers),
        rig_test(a_broken_part_fails_the_whole_even_if_it_is_empty),
        rig_test(constructors_pass_on_null),
        rig_test(swapping_reverses_each_number),
        rig_test(negation_flips_the_chosen_parts),
        rig_test(nibbles_change_places),
    };

    return cmocka_run_group_tests_name("reader", tests, NULL, NULL);
}

#include "unit.h"

#include "util/arena.h"
#include "util/buf.h"
#include "util/map.h"

UNIT_TEST(arithmetic_reports_overflow)
{
    uint64_t result;

    assert_false(add_u64(UINT64_MAX, 1, &result));
    assert_false(mul_u64(1ULL << 32, 1ULL << 32, &result));
    assert_true(range_fits(10, 0, 10));
    assert_false(range_fits(2, UINT64_MAX, 10));
    assert_int_equal(divide_up(UINT64_MAX, 2), 1ULL << 63);
}

UNIT_TEST(arena_memory_is_zeroed_aligned_and_distinct)
{
    struct arena arena = {0};
    uint8_t *blocks[200];

    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        size_t size = i * i + 1;

        blocks[i] = present(arena_alloc(&arena, size));
        assert_int_equal((uintptr_t)blocks[i] % 8, 0);
        assert_int_equal(blocks[i][0] | blocks[i][size - 1], 0);
        memset(blocks[i], (int)i, size);
    }
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        assert_true(blocks[i][0] == i && blocks[i][i * i] == i);
    assert_string_equal(arena_printf(&arena, "%s-%d", arena_text(&arena, "abc", 2), 7), "ab-7");
    assert_null(arena_array(&arena, SIZE_MAX / 2, 4));
    arena_free(&arena);
}

UNIT_TEST(a_buffer_stays_failed)
{
    struct buf buf = {0};

    assert_string_equal(buf_text(&buf), "");
    buf_put_u64(&buf, UINT64_MAX);
    buf_fill(&buf, '.', 300);
    buf_truncate(&buf, 21);
    assert_null(buf_extend(&buf, SIZE_MAX));
    buf_puts(&buf, "lost");
    assert_true(buf.failed);
    assert_string_equal(buf_text(&buf), "18446744073709551615.");
    buf_free(&buf);
}

static int compare_ints(const void *a, const void *b)
{
    return *(const int *)a - *(const int *)b;
}

UNIT_TEST(a_vector_grows_and_sorts)
{
    VEC(int) list = {0};

    VEC_SORT(&list, compare_ints);
    for (int i = 0; i < 1000; i++)
        assert_true(VEC_PUSH(&list, i * 7 % 1000));
    VEC_SORT(&list, compare_ints);
    for (size_t i = 0; i < list.count; i++)
        assert_int_equal(list.items[i], i);
    assert_int_equal(list.count, 1000);
    free(list.items);
}

UNIT_TEST(a_map_keys_by_all_the_bytes)
{
    static uint32_t keys[5000];
    struct map map = {0};

    assert_null(map_find(&map, ""));
    for (uint32_t i = 0; i < COUNT_OF(keys); i++) {
        keys[i] = i << 8;
        assert_true(map_put(&map, &keys[i], sizeof keys[i], &keys[i]));
    }
    assert_true(map_put(&map, &keys[1], sizeof keys[1], &keys[0]));
    assert_int_equal(map.count, COUNT_OF(keys));
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        assert_ptr_equal(map_get(&map, &keys[i], sizeof keys[i]), &keys[i == 1 ? 0 : i]);
    assert_null(map_get(&map, &keys[2], 3));
    map_free(&map);
}

UNIT_TEST(a_long_context_does_not_hide_the_cause)
{
    char name[4 * ERROR_TEXT_MAX] = "";
    struct error error;

    memset(name, 'x', sizeof name - 1);
    error_set(&error, EINVAL, "is short");
    error_prefix(&error, "%s", name);
    assert_contains(error.text, "xx: is short");
}

UNIT_TEST(a_system_error_is_never_a_verdict)
{
    struct error error;

    errno = EINVAL;
    error_set_errno(&error, "reading");
    assert_int_equal(error.code, EIO);
}

int container_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(arithmetic_reports_overflow),
        cmocka_unit_test(arena_memory_is_zeroed_aligned_and_distinct),
        cmocka_unit_test(a_buffer_stays_failed),
        cmocka_unit_test(a_vector_grows_and_sorts),
        cmocka_unit_test(a_map_keys_by_all_the_bytes),
        cmocka_unit_test(a_long_context_does_not_hide_the_cause),
        cmocka_unit_test(a_system_error_is_never_a_verdict),
    };

    return cmocka_run_group_tests_name("containers", tests, NULL, NULL);
}

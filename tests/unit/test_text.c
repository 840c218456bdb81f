#include "unit.h"

#include "util/path.h"
#include "util/text.h"

UNIT_TEST(utf8_has_one_form_for_each_character)
{
    const char *const invalid[] = {"\xc0\x80", "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xe2\x82",
                                   "\x80"};

    for (uint32_t code = 0; code <= 0x10ffff; code += 97) {
        struct buf text = {0};
        uint32_t decoded = 0;
        bool surrogate = code >= 0xd800 && code < 0xe000;

        utf8_encode(&text, code);
        assert_int_equal(utf8_decode(text.data, text.length, &decoded),
                         surrogate ? 0 : text.length);
        assert_true(surrogate || decoded == code);
        buf_free(&text);
    }
    for (size_t i = 0; i < COUNT_OF(invalid); i++)
        assert_false(utf8_valid(invalid[i], strlen(invalid[i])));
}

static void assert_converts(const char *bytes, size_t length, const char *expected)
{
    struct buf text = {0};
    struct error error;

    buf_add(&text, bytes, length);
    assert_int_equal(text_to_utf8(&text, &error), expected ? 0 : -1);
    if (expected)
        assert_string_equal(buf_text(&text), expected);
    buf_free(&text);
}

UNIT_TEST(text_files_become_utf8)
{
    assert_converts("\xef\xbb\xbf{}", 5, "{}");
    assert_converts("\xff\xfe\xe9\0", 4, "\xc3\xa9");
    assert_converts("\xfe\xff\xd8\x3d\xde\0", 6, "\xf0\x9f\x98\x80");
    assert_converts("{\0}\0", 4, NULL);
    assert_converts("\xff\xfe\x3d\xd8", 4, NULL);
}

UNIT_TEST(escaped_text_cannot_drive_a_terminal)
{
    struct buf out = {0};

    text_escape(&out, "\x1b[2J\n\xc2\x9b\xc3\xa9", 9);
    assert_string_equal(buf_text(&out), "\\x1b[2J\\x0a\\xc2\\x9b\xc3\xa9");
    buf_free(&out);
}

UNIT_TEST(natural_order_is_total)
{
    const char *const names[] = {
        "", "a", "a01", "a1", "a1b", "a2", "a10", "a99999999999999999999999", "b"};

    for (size_t i = 0; i < COUNT_OF(names); i++) {
        for (size_t j = 0; j < COUNT_OF(names); j++) {
            int order = natural_compare(names[i], names[j]);

            assert_true((order < 0) == (i < j) && (order > 0) == (i > j));
        }
    }
}

UNIT_TEST(numbers_are_read_strictly_and_written_for_people)
{
    uint64_t value;
    uint8_t bytes[2];
    char digits[5];

    assert_true(parse_u64("18446744073709551615", 20, &value) && value == UINT64_MAX);
    assert_false(parse_u64("18446744073709551616", 20, &value));
    assert_false(parse_u64("", 0, &value));
    assert_false(hex_decode("0g", bytes, 1));
    assert_true(hex_decode("Ab09", bytes, 2));
    hex_encode(bytes, 2, digits);
    assert_string_equal(digits, "ab09");
    struct number_text texts[] = {grouped(25861120), human_size(1023), human_size(1048575)};
    assert_string_equal(texts[0].text, "25,861,120");
    assert_string_equal(texts[1].text, "1023 B");
    assert_string_equal(texts[2].text, "1.0 MiB");
}

UNIT_TEST(paths_are_taken_apart_by_component)
{
    assert_string_equal(path_name("a.b/c"), "c");
    assert_string_equal(path_extension("a.b/c"), "");
    assert_int_equal(path_folder_length("a/b/c"), 3);
    assert_string_equal(path_within("run/x", "run"), "x");
    assert_null(path_within("run2/x", "run"));
}

UNIT_TEST(a_path_cannot_climb_through_its_floor)
{
    struct buf path = {0};

    buf_puts(&path, "top");
    assert_true(path_resolve(&path, "./a//b/../c/", 3));
    assert_string_equal(buf_text(&path), "top/a/c");
    assert_false(path_resolve(&path, "../../../top", 3));
    buf_free(&path);
}

int text_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(utf8_has_one_form_for_each_character),
        cmocka_unit_test(text_files_become_utf8),
        cmocka_unit_test(escaped_text_cannot_drive_a_terminal),
        cmocka_unit_test(natural_order_is_total),
        cmocka_unit_test(numbers_are_read_strictly_and_written_for_people),
        cmocka_unit_test(paths_are_taken_apart_by_component),
        cmocka_unit_test(a_path_cannot_climb_through_its_floor),
    };

    return cmocka_run_group_tests_name("text", tests, NULL, NULL);
}

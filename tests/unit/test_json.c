#include "unit.h"

#include <math.h>

#include "util/json.h"

static struct error error;

static bool is_valid(const char *text)
{
    struct json_span span = {text, strlen(text)};

    return json_validate(&span, &error) == 0;
}

static struct json_span validated(const char *text)
{
    struct json_span span = {text, strlen(text)};

    assert_int_equal(json_validate(&span, &error), 0);
    return span;
}

UNIT_TEST(what_cjson_would_let_through_is_refused)
{
    const char *const texts[] = {"",      " ",       "{} x",   "[1,]",     "01",
                                 "1.",    "\"\\q\"", "\"\n\"", "\"\xff\"", "{\"a\"}",
                                 "{a:1}", "[1",      "-",      "nul",      "\"\\u12\""};

    for (size_t i = 0; i < COUNT_OF(texts); i++)
        assert_false(is_valid(texts[i]));
    assert_true(is_valid(" [NaN, -Infinity, -0.5e+3, \"\\u00e9\", {}]\r\n"));
    assert_false(is_valid("{\n\"a\": 1,\n}"));
    assert_contains(error.text, "line 3");
}

UNIT_TEST(nesting_stops_at_the_limit)
{
    char text[2 * JSON_DEPTH_MAX + 3] = "";

    memset(text, '[', JSON_DEPTH_MAX + 1);
    memset(text + JSON_DEPTH_MAX + 1, ']', JSON_DEPTH_MAX + 1);
    assert_false(is_valid(text));
    text[2 * JSON_DEPTH_MAX + 1] = '\0';
    assert_true(is_valid(text + 1));
}

UNIT_TEST(spans_are_not_misled_by_brackets_in_strings)
{
    struct json_span object = validated("{\"a\": [\"]\\\"\", {}], \"\\u0062\" : 12 , \"b\": 3}");
    struct json_span value;
    size_t members = 0;

    for (struct json_iter iter = json_iterate(object); json_next(&iter, NULL, &value);)
        members++;
    assert_int_equal(members, 3);
    assert_true(json_member(object, "b", &value));
    assert_int_equal(value.length, 2);
    assert_memory_equal(value.text, "12", 2);
    assert_false(json_member(object, "B", &value));
}

UNIT_TEST(unquoting_keeps_nuls_and_joins_surrogates)
{
    struct buf text = {0};

    json_unquote(&text, validated("\"a\\u0000\\ud83d\\ude00\\/\""));
    assert_int_equal(text.length, 7);
    assert_memory_equal(text.data, "a\0\xf0\x9f\x98\x80/", 7);
    buf_free(&text);
}

UNIT_TEST(a_tree_is_refused_if_cjson_would_misread_it)
{
    assert_null(json_parse(validated("[{\"a\": 1, \"a\": 2}]"), &error));
    assert_contains(error.text, "repeated");
    assert_null(json_parse(validated("\"a\\u0000\""), &error));
}

UNIT_TEST(sizes_are_whole_and_exact)
{
    cJSON *good = present(json_parse(validated("[3000000000, 3e9, \"3000000000\"]"), &error));
    cJSON *bad = present(
        json_parse(validated("[-1, 1.5, 9007199254740992, NaN, \"1.000\", \"0x10\"]"), &error));
    const cJSON *item;
    uint64_t value;

    cJSON_ArrayForEach (item, good)
        assert_true(json_u64(item, &value) && value == 3000000000);
    cJSON_ArrayForEach (item, bad)
        assert_false(json_u64(item, &value));
    cJSON_Delete(good);
    cJSON_Delete(bad);
}

UNIT_TEST(writers_give_strict_json)
{
    struct buf out = {0};

    json_put_text(&out, "\"\\\x1b\xff\0", 5);
    json_put_double(&out, 0.1);
    json_put_double(&out, INFINITY);
    json_put_span(&out, validated("[ NaN, \"NaN \" ]"));
    assert_string_equal(buf_text(&out), "\"\\\"\\\\\\u001b\\ufffd\\u0000\"0.1null[null,\"NaN \"]");
    buf_free(&out);
}

int json_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_cjson_would_let_through_is_refused),
        cmocka_unit_test(nesting_stops_at_the_limit),
        cmocka_unit_test(spans_are_not_misled_by_brackets_in_strings),
        cmocka_unit_test(unquoting_keeps_nuls_and_joins_surrogates),
        cmocka_unit_test(a_tree_is_refused_if_cjson_would_misread_it),
        cmocka_unit_test(sizes_are_whole_and_exact),
        cmocka_unit_test(writers_give_strict_json),
    };

    return cmocka_run_group_tests_name("json", tests, NULL, NULL);
}

#include "unit.h"

#include <pthread.h>

#include "manifest/manifest.h"
#include "manifest/sums/line.h"

#define HEX32 "0123456789abcdef0123456789abcdef"
#define HEX64 HEX32 HEX32

UNIT_TEST(a_name_says_whether_a_file_is_looked_at)
{
    static const struct {
        const char *name;
        enum manifest_hint hint;
    } cases[] = {
        {"weightfs.seal", HINT_SEAL},    {"SHA256SUMS", HINT_LIST},
        {"a.bin.md5", HINT_LIST},        {"hashes.txt", HINT_POSSIBLE},
        {"model.sig", HINT_POSSIBLE},    {"manifest.jsonl", HINT_POSSIBLE},
        {"config.json", HINT_JSON},      {"tokenizer.json", HINT_NONE},
        {"merges.txt", HINT_NONE},       {"summary.txt", HINT_NONE},
        {"hash.safetensors", HINT_NONE}, {"sha256-" HEX64, HINT_NONE},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_int_equal(manifest_hint(cases[i].name), cases[i].hint);
}

UNIT_TEST(a_line_gives_its_name_and_algorithm_by_its_text_alone)
{
    static const struct {
        const char *text;
        const char *name;
        enum digest_kind kind;
    } cases[] = {
        {HEX64 "  01 a, b.bin", "01 a, b.bin", DIGEST_SHA256},
        {HEX64 "  " HEX32, HEX32, DIGEST_SHA256},
        {"SHA3-256 (a) = b) = " HEX64, "a) = b", DIGEST_SHA3_256},
        {"| \"file 1.bin\" | 4.2 GB | " HEX32 " |", "file 1.bin", DIGEST_MD5},
        {HEX32 ".bin: " HEX64, HEX32 ".bin", DIGEST_SHA256},
        {"(stdin)= " HEX64, "", DIGEST_SHA256},
        {"a.bin,b.bin," HEX64, "", DIGEST_SHA256},
        {"a.bin BLAKE3 " HEX64, "a.bin", DIGEST_NONE},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct sums_line line;

        sums_line_parse(cases[i].text, &(struct sums_context){0}, &line);
        assert_int_equal(span_length(line.name), strlen(cases[i].name));
        assert_true(!*cases[i].name ||
                    memcmp(line.name.start, cases[i].name, strlen(cases[i].name)) == 0);
        assert_int_equal(line.digests[0].kind, cases[i].kind);
        assert_int_equal(line.spoilt, cases[i].kind == DIGEST_NONE);
    }
}

UNIT_TEST(an_ignored_path_covers_whole_components_from_the_top)
{
    struct findings findings = {0};

    assert_true(map_add(&findings.ignored, "a/runs", &findings));
    assert_true(findings_ignore(&findings, "a/runs"));
    assert_true(findings_ignore(&findings, "a/runs/b/c"));
    assert_false(findings_ignore(&findings, "a"));
    assert_false(findings_ignore(&findings, "a/runs2/b"));
    assert_false(findings_ignore(&findings, "b/a/runs"));
    findings_free(&findings);
}

/* The thread sanitizer is the sharper judge of this. */
static void *parse_often(void *right)
{
    static const char text[] = "{\"size\": 1.5e3}";
    struct error error;
    uint64_t size;

    for (int i = 0; i < 1000; i++) {
        cJSON *root = json_parse((struct json_span){text, sizeof text - 1}, &error);

        *(int *)right += json_get_u64(root, "size", &size) && size == 1500;
        cJSON_Delete(root);
    }
    return NULL;
}

UNIT_TEST(json_is_parsed_on_several_threads)
{
    pthread_t other;
    int right[2] = {0};

    assert_int_equal(pthread_create(&other, NULL, parse_often, &right[0]), 0);
    parse_often(&right[1]);
    pthread_join(other, NULL);
    assert_int_equal(right[0] + right[1], 2000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_name_says_whether_a_file_is_looked_at),
        cmocka_unit_test(a_line_gives_its_name_and_algorithm_by_its_text_alone),
        cmocka_unit_test(an_ignored_path_covers_whole_components_from_the_top),
        cmocka_unit_test(json_is_parsed_on_several_threads),
    };

    return cmocka_run_group_tests_name("manifest", tests, NULL, NULL) != 0;
}

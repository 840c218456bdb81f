/* A dataset-cache manifest: which shards each rank read, and the counts that came of them. */
#include <string.h>

#include "manifest/kind.h"
#include "util/checked.h"
#include "util/map.h"
#include "util/text.h"

/* The sum of an object's counts; UINT64_MAX if one is not a count. */
static uint64_t sum_of(const cJSON *counts)
{
    const cJSON *item;
    uint64_t sum = 0, count;

    cJSON_ArrayForEach (item, counts) {
        if (!json_u64(item, &count) || !add_u64(sum, count, &sum))
            return UINT64_MAX;
    }
    return sum;
}

static void expect(struct manifest *manifest, const cJSON *object, const char *key, uint64_t found,
                   const char *what)
{
    const cJSON *item = json_get(object, key);
    uint64_t expected;

    if (!item || cJSON_IsNull(item))
        return;
    if (!json_u64(item, &expected))
        manifest_note(manifest, "%.100s is not a whole number", key);
    else if (found == UINT64_MAX)
        manifest_note(manifest, "%s something that is not a whole number", what);
    else if (expected != found)
        manifest_note(manifest, "%.100s is %s, but %s %s", key, grouped(expected).text, what,
                      grouped(found).text);
}

/* A rank's own splits are drawn before the final ones, so they are not compared. */
static void check_counts(struct manifest *manifest, const cJSON *root, size_t shards)
{
    const cJSON *config = json_get(root, "config"), *configs = json_get(root, "config_splits");
    const cJSON *leakage = json_get(root, "group_leakage"), *item;
    uint64_t number, cap;

    if (json_get(root, "splits"))
        expect(manifest, root, "samples", sum_of(json_get(root, "splits")), "the splits sum to");
    if (json_get_u64(root, "samples", &number))
        expect(manifest, config, "expected_valid_samples", number, "samples is");
    if (configs) {
        number = 0;
        cJSON_ArrayForEach (item, configs) {
            if (!add_u64(number, sum_of(item), &number))
                number = UINT64_MAX;
        }
        expect(manifest, root, "samples", number, "the config_splits sum to");
        expect(manifest, config, "expected_configs", (uint64_t)cJSON_GetArraySize(configs),
               "the configs number");
    }
    expect(manifest, config, "world_size",
           (uint64_t)cJSON_GetArraySize(json_get(root, "rank_stats")), "the ranks number");
    if (!json_get_u64(config, "max_source_shards", &cap) || cap != shards)
        expect(manifest, config, "source_shards", shards, "the shards that ranks own number");
    if (leakage && !cJSON_IsNull(leakage) && !cJSON_IsFalse(leakage) &&
        (!json_u64(leakage, &number) || number > 0))
        manifest_note(manifest, "group_leakage is not 0: some groups are in more than one split");
}

static int add_shards(struct manifest *manifest, const cJSON *rank, uint64_t number,
                      struct map *owned, struct error *error)
{
    struct dataset_record *record = &manifest->findings->dataset;
    const cJSON *item;

    cJSON_ArrayForEach (item, json_get(rank, "owned_shards")) {
        if (!cJSON_IsString(item)) {
            manifest_note(manifest, "an entry of owned_shards is not a path");
            continue;
        }
        char *path = arena_string(manifest->arena, item->valuestring);
        if (!path)
            return fail_memory(error);
        if (map_find(owned, path))
            manifest_note(manifest, "the shard %.300s is owned twice", path);
        else if (!map_add(owned, path, path) ||
                 !VEC_PUSH(&record->shards, (struct dataset_shard){path, number}))
            return fail_memory(error);
    }
    return 0;
}

/* The members of an object whose keys end in one of two ways. */
static void write_matching(struct json_writer *json, const char *title, struct json_span object,
                           const char *ending, const char *other)
{
    struct json_span key, value;
    struct buf name = {0};

    json_begin_object(json, title, JSON_COMPACT);
    for (struct json_iter iter = json_iterate(object); json_next(&iter, &key, &value);) {
        buf_truncate(&name, 0);
        json_unquote(&name, key);
        if (ends_with(buf_text(&name), ending) || ends_with(buf_text(&name), other))
            json_write_span(json, buf_text(&name), value);
    }
    json_end(json);
    json->out->failed |= name.failed;
    buf_free(&name);
}

void dataset_write_facts(struct json_writer *json, const struct dataset_record *record)
{
    struct json_span root = {record->json, strlen(record->json)};
    struct json_span config = json_find(root, "config");

    json_write_span(json, "schema", json_find(root, "schema"));
    json_write_span(json, "samples", json_find(root, "samples"));
    json_write_span(json, "splits", json_find(root, "splits"));
    json_write_span(json, "configs", json_find(root, "config_splits"));
    json_write_span(json, "group_leakage", json_find(root, "group_leakage"));
    json_write_span(json, "ranks", json_find(root, "rank_stats"));
    write_matching(json, "revisions", config, "revision", "_commit");
    /* Nobody knows what these are digests of, so they are shown and never checked. */
    write_matching(json, "provenance", config, "_sha256", "_fingerprint");
}

static enum manifest_result read_dataset(struct manifest *manifest,
                                         struct manifest_document *document, struct error *error)
{
    struct dataset_record *record = &manifest->findings->dataset;
    const cJSON *ranks = json_get(document->root, "rank_stats"), *rank;
    const char *root = json_get_string(json_get(document->root, "config"), "source_root");
    struct map owned = {0};
    uint64_t position = 0;
    int result = 0;

    if (!cJSON_IsArray(ranks) ||
        (!json_get(ranks->child, "owned_shards") && !json_get(document->root, "splits")))
        return MANIFEST_OTHER;
    if (!manifest->shows)
        return MANIFEST_READ;
    if (record->source) {
        manifest_note(manifest, "is a second dataset manifest; dataset/ is that of %.300s",
                      source_path(record->source));
        return MANIFEST_READ;
    }
    cJSON_ArrayForEach (rank, ranks) {
        uint64_t number = position++;

        json_get_u64(rank, "rank", &number);
        if (result == 0)
            result = add_shards(manifest, rank, number, &owned, error);
    }
    map_free(&owned);
    record->json = manifest_keep(manifest, document->json);
    record->source_root = root ? arena_string(manifest->arena, root) : NULL;
    if (result < 0 || !record->json || (root && !record->source_root))
        return fail_memory(error);
    check_counts(manifest, document->root, record->shards.count);
    record->source = manifest->source;
    record->folder = manifest->folder;
    return MANIFEST_READ;
}

const struct manifest_kind dataset_kind = {.form = FORM_JSON,
                                           .key = "rank_stats",
                                           .marks = {"\"rank_stats\"", "\"config_splits\""},
                                           .read = read_dataset};

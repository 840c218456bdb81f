/* An averaging record: which checkpoints were averaged, and how. */
#include <string.h>

#include "manifest/entry.h"
#include "manifest/manifest.h"
#include "util/checked.h"
#include "util/text.h"

enum {
    MEMBERS_MAX = 1000
};

static int read_members(struct manifest *manifest, const cJSON *list, struct average_record *record,
                        struct error *error)
{
    const cJSON *item;
    int count = cJSON_GetArraySize(list);

    if (count == 0)
        return fail(error, "is an averaging record that lists no checkpoint");
    if (count > MEMBERS_MAX)
        return fail(error, "lists more than the limit of %d checkpoints to average", MEMBERS_MAX);
    record->members = arena_array(manifest->arena, (size_t)count, sizeof *record->members);
    if (!record->members)
        return fail_memory(error);
    cJSON_ArrayForEach (item, list) {
        struct average_member *member = &record->members[record->count++];
        const char *path = cJSON_IsString(item) ? item->valuestring : entry_path(item);

        if (!path || !*path)
            return fail(error, "checkpoint %zu of the averaging record has no path", record->count);
        member->has_step = json_get_u64(item, "step", &member->step);
        member->path = arena_string(manifest->arena, path);
        if (!member->path)
            return fail_memory(error);
    }
    return 0;
}

static void check_counts(struct manifest *manifest, const cJSON *root,
                         const struct average_record *record)
{
    const cJSON *count = json_get(root, "num_checkpoints"), *range = json_get(root, "step_range");
    uint64_t number, first, last, lowest = UINT64_MAX, highest = 0;

    if (count && (!json_u64(count, &number) || number != record->count))
        manifest_note(manifest, "num_checkpoints is not %zu, the number that it lists",
                      record->count);
    for (size_t i = 0; i < record->count; i++) {
        if (!record->members[i].has_step)
            continue;
        lowest = min_u64(lowest, record->members[i].step);
        highest = max_u64(highest, record->members[i].step);
    }
    if (!range || cJSON_IsNull(range) || lowest > highest)
        return;
    if (cJSON_GetArraySize(range) != 2 || !json_u64(range->child, &first) ||
        !json_u64(range->child->next, &last) || first != lowest || last != highest)
        manifest_note(manifest, "step_range is not %s to %s, the steps that it lists",
                      grouped(lowest).text, grouped(highest).text);
}

int average_read(struct manifest *manifest, struct json_manifest json, struct error *error)
{
    const cJSON *list = json_get(json.root, "checkpoints");
    const char *method = json_get_string(json.root, "method");
    struct average_record record = {.source = manifest->source, .folder = manifest->folder};
    const struct source *earlier = manifest->findings->average.source;

    bool counted = json_get(json.root, "step_range") || json_get(json.root, "num_checkpoints");

    /* A release can have a "method" too, but its checkpoints have sizes. */
    if (!cJSON_IsArray(list) || json_get(list->child, "checkpoint") ||
        (method ? !counted && entry_size_member(list->child) && strcmp(method, "simple") != 0
                : !json_get(json.root, "step_range")))
        return 0;
    if (!manifest->shows)
        return 1;
    if (earlier) {
        manifest_note(manifest, "is a second averaging record; average/ is that of %.300s",
                      source_path(earlier));
        return 1;
    }
    if (read_members(manifest, list, &record, error) < 0)
        return -1;
    check_counts(manifest, json.root, &record);
    record.refused = !method || strcmp(method, "simple") != 0;
    if (record.refused)
        manifest_note(manifest, "the averaging method \"%.60s\" is not supported, only \"simple\"",
                      method ? method : "");
    record.json = manifest_keep(manifest, json.text);
    if (!record.json)
        return fail_memory(error);
    manifest->findings->average = record;
    return files_read(manifest, json, error) < 0 ? -1 : 1;
}

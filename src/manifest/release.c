/* A release manifest: a file manifest that also says which files are its checkpoints. */
#include "manifest/entry.h"
#include "manifest/kind.h"
#include "util/checked.h"
#include "util/text.h"

/* The weight file's entry: {"checkpoint": {"path": ...}}, or the item itself. */
static const cJSON *weights_of(const cJSON *item)
{
    const cJSON *nested = json_get(item, "checkpoint");
    uint64_t size;

    if (entry_path(nested))
        return nested;
    return entry_path(item) && entry_size(item, &size) ? item : NULL;
}

static void check_header(struct manifest *manifest, const cJSON *root, uint64_t sum)
{
    const cJSON *version = json_get(root, "format_version");
    const cJSON *total = json_get(root, "total_checkpoint_bytes");
    const cJSON *complete = json_get(root, "complete");
    uint64_t number;

    if (version && (!json_u64(version, &number) || number != 1)) {
        char *text = cJSON_PrintUnformatted(version);

        manifest_note(manifest, "has the unknown format_version %.40s, and is read as version 1",
                      text ? text : "");
        cJSON_free(text);
    }
    if (total && !json_u64(total, &number))
        manifest_note(manifest, "total_checkpoint_bytes is not a whole number");
    else if (total && number != sum)
        manifest_note(manifest, "total_checkpoint_bytes is %s, but its checkpoints add up to %s",
                      grouped(number).text, grouped(sum).text);
    if (complete && !cJSON_IsTrue(complete) &&
        !(cJSON_IsString(complete) && is_one_of(complete->valuestring, "true")))
        manifest_note(manifest, "says that the release is not complete (\"complete\": false)");
}

static enum manifest_result read_release(struct manifest *manifest,
                                         struct manifest_document *document, struct error *error)
{
    const cJSON *list = json_get(document->root, "checkpoints"), *item;
    size_t count = 0;
    uint64_t sum = 0;

    cJSON_ArrayForEach (item, list)
        count += weights_of(item) != NULL;
    enum manifest_result result =
        count > 0 ? files_kind.read(manifest, document, error) : MANIFEST_OTHER;
    if (result != MANIFEST_READ)
        return result;
    cJSON_ArrayForEach (item, list) {
        const cJSON *weights = weights_of(item);
        struct listed_checkpoint listed = {.manifest = manifest->source};
        uint64_t size;

        if (!weights) {
            manifest_note(manifest, "an entry of \"checkpoints\" names no checkpoint file");
            continue;
        }
        if (entry_size(weights, &size) && !add_u64(sum, size, &sum))
            sum = UINT64_MAX;
        listed.has_count = json_get_u64(item, "tensor_count_verified", &listed.tensor_count);
        listed.file = manifest_file(manifest, entry_path(weights));
        if (!listed.file || !VEC_PUSH(&manifest->findings->checkpoints, listed))
            return fail_memory(error);
    }
    check_header(manifest, document->root, sum);
    manifest->findings->release |= manifest->shows;
    return MANIFEST_READ;
}

const struct manifest_kind release_kind = {
    .form = FORM_JSON, .key = "checkpoints", .read = read_release};

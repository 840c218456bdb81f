/* The files that go beside a virtual safetensors file: its configuration and its tokenizer. */
#include <string.h>

#include "format/format.h"
#include "tree/internal.h"
#include "util/path.h"
#include "util/text.h"

#define WEIGHTS_KEY "transformers_weights"
#define EXTENSIONS "json txt model jinja py tiktoken bpe spm vocab codes yaml yml"

enum {
    COMPANIONS_MAX = 256,
    CONFIG_BYTES_MAX = 16 << 20
};

struct companions {
    size_t count;
    const struct named_file *entries[];
};

static bool is_companion(const struct named_file *entry, const char *name)
{
    if (strchr(name, '/') || !source_shown(entry->source) ||
        !is_one_of(path_extension(name), EXTENSIONS))
        return false;
    enum manifest_hint hint = manifest_hint(name);
    return hint != HINT_LIST && hint != HINT_POSSIBLE && !is_index_name(name) &&
           !format_wants_json(name);
}

/* A folder with too many candidates holds data, and only these are taken from it. */
static bool is_essential(const char *name)
{
    return strstr(name, "config") || strstr(name, "token") || strstr(name, "vocab") ||
           strstr(name, "merges");
}

/* Found once for a folder, which may hold thousands of checkpoints. */
static const struct companions *find_companions(struct build *build, const char *folder)
{
    struct companions *found = map_find(&build->companions, folder);
    const struct named_file *entries = build->catalog.items;
    size_t first, end, count = 0;

    if (found)
        return found;
    catalog_range(build, folder, &first, &end);
    for (size_t i = first; i < end; i++)
        count += is_companion(&entries[i], path_within(entries[i].path, folder));
    bool crowded = count > COMPANIONS_MAX;
    count = crowded ? COMPANIONS_MAX : count;
    found = arena_alloc(&build->arena, sizeof *found + count * sizeof(void *));
    if (!found || !map_add(&build->companions, folder, found))
        return NULL;
    for (size_t i = first; i < end && found->count < count; i++) {
        const char *name = path_within(entries[i].path, folder);

        if (is_companion(&entries[i], name) && (!crowded || is_essential(name)))
            found->entries[found->count++] = &entries[i];
    }
    return found;
}

/* transformers would go to the file that this key names, so it is pointed at ours. */
static int place_config(struct build *build, struct node *folder, struct source *source,
                        const char *weights)
{
    struct buf text = {0}, patched = {0};
    struct json_span document, value;
    int result = source_read_text(source, CONFIG_BYTES_MAX, &text, build->error);

    document = (struct json_span){text.data, text.length};
    if (result == 0 && json_validate(&document, build->error) == 0 &&
        json_member(document, WEIGHTS_KEY, &value) && json_is_string(value) &&
        !json_string_equals(value, weights)) {
        size_t rest = (size_t)(value.text - text.data) + value.length;

        buf_add(&patched, text.data, (size_t)(value.text - text.data));
        json_put_string(&patched, weights);
        buf_add(&patched, text.data + rest, text.length - rest);
        struct node *node = node_add(build->tree, folder, "config.json", NODE_TEXT);
        if (node && !patched.failed) {
            node->source = source;
            node->text = reader_memory(&build->tree->arena, patched.data, patched.length);
        }
        result = node && node->text ? 0 : fail_memory(build->error);
    }
    buf_free(&text);
    buf_free(&patched);
    return result < 0 && build->error->code == ENOMEM ? -1 : 0;
}

int companions_place(struct build *build, const char *from, struct node *folder,
                     const char *weights)
{
    const struct companions *companions = find_companions(build, from);

    if (!companions)
        return fail_memory(build->error);
    for (size_t i = 0; i < companions->count; i++) {
        const struct named_file *entry = companions->entries[i];
        const char *name = path_name(entry->path);

        /* It would make a loader take a whole model for an adapter. */
        if (strcmp(name, "adapter_config.json") == 0 && !starts_with(weights, "adapter"))
            continue;
        if (strcmp(name, "config.json") == 0 && source_present(entry->source) &&
            place_config(build, folder, entry->source, weights) < 0)
            return -1;
        if (place_source(build, folder, name, entry->source) < 0)
            return -1;
    }
    return 0;
}

#include "format/ranks/saved.h"
#include "format/settings/settings.h"
#include "util/checked.h"
#include "util/json_writer.h"
#include "util/text.h"

enum {
    ARGUMENTS_MAX = 20000, /* Megatron has about 800 */
    TEXT_MAX = 200,        /* a pickle can repeat a long string for two bytes */
};

static void write_value(struct buf *out, const struct value *value)
{
    if (value->kind >= VALUE_TUPLE && value->kind <= VALUE_DICT)
        buf_puts(out, value->count > 0 ? "true" : "false");
    else
        value_put_json(out, value, TEXT_MAX);
}

static int write_arguments(struct value *root, struct buf *out, struct error *error)
{
    struct value *args = value_lookup(value_length(root) > 0 ? value_item(root, 0) : root, "args");
    const struct value *dict = value_dict(
        value_is(args, VALUE_OBJECT) && args->object->state ? args->object->state : args);
    struct json_writer json = {.out = out};

    if (dict && dict->count > 2 * ARGUMENTS_MAX)
        return fail(error, "has more arguments than the limit of %s", grouped(ARGUMENTS_MAX).text);
    json_begin_object(&json, NULL, JSON_COMPACT);
    for (size_t i = 0; dict && i + 1 < dict->count; i += 2) {
        const struct value *key = dict->items[i];

        if (value_is(key, VALUE_TEXT) && key->count <= TEXT_MAX)
            write_value(json_write_key_text(&json, key->text, key->count), dict->items[i + 1]);
    }
    json_end(&json);
    return out->failed ? fail_memory(error) : 0;
}

int settings_from_arguments(struct source *source, uint64_t offset, uint64_t length,
                            struct buf *json, struct error *error)
{
    struct saved saved = {
        .torch = {.parse = &saved.parse},
        .parse = {.error = error, .source = source, .name = "", .tensors = &saved.tensors}};

    if (!source_present(source) || !range_fits(offset, length, source_found_size(source)))
        return fail(error, "is missing or cut short");
    int result = zip_open(&saved.torch.zip, source, offset, offset + length, error) < 0 ||
                         saved_read(&saved) < 0
                     ? -1
                     : write_arguments(saved.root, json, error);
    saved_close(&saved);
    return result;
}

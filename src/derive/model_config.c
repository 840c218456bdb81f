#include "derive/model_config.h"

#include <stdio.h>
#include <string.h>

#include "derive/naming.h"
#include "util/text.h"

static const struct json_span null_value = {"null", sizeof "null" - 1};

int config_file_read(const struct checkpoint *checkpoint, const char *name,
                     struct model_config *config, struct error *error)
{
    const struct neighbours *neighbours = checkpoint->neighbours;
    const struct companion *shown = checkpoint_companion(checkpoint, name);

    config->document = null_value;
    if (checkpoint->like)
        config->source = shown ? shown->source : NULL;
    else
        config->source = neighbours ? neighbours->find(neighbours->context, name) : NULL;
    if (!config->source)
        return 0;
    const struct companion file = {name, config->source, shown ? shown->text : NULL};
    if (companion_read(&file, &config->text, error) < 0) {
        buf_truncate(&config->text, 0);
        return -1;
    }
    struct json_span document = {buf_text(&config->text), config->text.length};
    if (json_validate(&document, error) < 0)
        return -1;
    if (!json_is_object(document))
        return fail(error, "is not a JSON object");
    config->document = document;
    return 0;
}

static bool find_set(struct json_span object, const char *key, struct json_span *value)
{
    return json_member(object, key, value) && value->text[0] != null_value.text[0];
}

bool model_config_get(const struct model_config *config, const char *key, struct json_span *value)
{
    return find_set(config->document, key, value) ||
           find_set(json_find(config->document, TEXT_CONFIG), key, value);
}

struct json_word json_word(struct json_span object, const char *key)
{
    struct json_word word = {""};
    struct json_span value = json_find(object, key);
    struct json_iter items = json_iterate(value);

    if ((!json_is_array(value) || json_next(&items, NULL, &value)) && json_is_string(value))
        snprintf(word.text, sizeof word.text, "%.*s", (int)value.length - 2, value.text + 1);
    return word;
}

cJSON *checkpoint_header_json(const struct checkpoint *checkpoint, const char *key,
                              struct error *error)
{
    struct json_span value = json_find(checkpoint_metadata(checkpoint), key);
    struct buf text = {0};

    if (json_is_string(value))
        json_unquote(&text, value);
    cJSON *root =
        text.failed ? fail_memory_null(error) : json_load(buf_text(&text), text.length, error);
    if (!root)
        error_prefix(error, "%s", key);
    buf_free(&text);
    return root;
}

bool model_config_type_is(const struct model_config *config, const char *types)
{
    struct json_iter members = json_iterate(config->document);
    bool found = is_one_of(json_word(config->document, "model_type").text, types);

    for (struct json_span part; !found && json_next(&members, NULL, &part);)
        found = is_one_of(json_word(part, "model_type").text, types);
    return found;
}

bool gpt2_keeps_transposed(const char *name, size_t length)
{
    size_t module = length_before(name, length, ".weight");

    return length_before(name, module == NO_SUFFIX ? length : module,
                         ".c_attn .q_attn .c_proj .c_fc") != NO_SUFFIX;
}

void model_config_free(struct model_config *config)
{
    buf_free(&config->text);
}

struct json_span checkpoint_metadata(const struct checkpoint *checkpoint)
{
    const char *text = checkpoint->metadata;

    return text ? (struct json_span){text, strlen(text)} : null_value;
}

bool checkpoint_is_gguf(const struct checkpoint *checkpoint)
{
    return strcmp(checkpoint->format, "gguf") == 0;
}

struct json_word gguf_architecture(const struct checkpoint *checkpoint)
{
    return json_word(checkpoint_is_gguf(checkpoint) ? checkpoint_metadata(checkpoint) : null_value,
                     "general.architecture");
}

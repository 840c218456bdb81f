#include <yaml.h>

#include "format/settings/settings.h"
#include "util/json_writer.h"
#include "util/library.h"
#include "util/text.h"

#define SONAME "libyaml-0.so.2"

enum {
    YAML_BYTES_MAX = 16 << 20
};

/* clang-format off */
#define FUNCTIONS(X) \
    X(yaml_event_delete) X(yaml_parser_delete) X(yaml_parser_initialize) \
    X(yaml_parser_parse) X(yaml_parser_set_input_string)
/* clang-format on */

LIBRARY(libyaml, SONAME, FUNCTIONS)

static void write_scalar(struct buf *out, const yaml_event_t *event)
{
    const char *text = (const char *)event->data.scalar.value;
    struct json_span number = {text, event->data.scalar.length};
    bool plain = event->data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
    struct error unused;

    if (plain && (!*text || is_one_of(text, "null ~")))
        buf_puts(out, "null");
    else if (plain && is_one_of(text, "true false yes no on off"))
        buf_puts(out, is_one_of(text, "true yes on") ? "true" : "false");
    else if (plain && json_validate(&number, &unused) == 0)
        json_put_span(out, number);
    else
        json_put_text(out, text, event->data.scalar.length);
}

struct conversion {
    struct json_writer json;
    struct buf key;
    bool has_key; /* it waits for its value */
};

static int write_node(struct conversion *to, const yaml_event_t *event, struct error *error)
{
    struct json_writer *json = &to->json;
    const char *key = to->has_key ? buf_text(&to->key) : NULL;

    if (!key && json->depth > 0 && json->levels[json->depth - 1].closer == '}') {
        if (event->type != YAML_SCALAR_EVENT)
            return fail(error, "has a key that is not text, in line %zu",
                        event->start_mark.line + 1);
        buf_truncate(&to->key, 0);
        buf_add(&to->key, event->data.scalar.value, event->data.scalar.length);
        to->has_key = true;
        return 0;
    }
    to->has_key = false;
    if (event->type == YAML_SCALAR_EVENT)
        write_scalar(json_write_key(json, key), event);
    else if (event->type == YAML_ALIAS_EVENT)
        json_write_string(json, key, "an alias");
    else if (json->depth == JSON_WRITER_DEPTH_MAX)
        return fail(error, "is nested deeper than the limit of %d", JSON_WRITER_DEPTH_MAX);
    else if (event->type == YAML_MAPPING_START_EVENT)
        json_begin_object(json, key, JSON_COMPACT);
    else
        json_begin_array(json, key, JSON_COMPACT);
    return 0;
}

static int convert(yaml_parser_t *parser, struct conversion *to, struct error *error)
{
    yaml_event_t event;
    int result = 0;

    for (bool ended = false; !ended && result == 0; libyaml.yaml_event_delete(&event)) {
        if (!libyaml.yaml_parser_parse(parser, &event))
            return parser->error == YAML_MEMORY_ERROR
                       ? fail_memory(error)
                       : fail(error, "is not YAML: %s, in line %zu", parser->problem,
                              parser->problem_mark.line + 1);
        ended = event.type == YAML_DOCUMENT_END_EVENT || event.type == YAML_STREAM_END_EVENT;
        if (event.type == YAML_MAPPING_END_EVENT || event.type == YAML_SEQUENCE_END_EVENT)
            json_end(&to->json);
        else if (event.type >= YAML_ALIAS_EVENT)
            result = write_node(to, &event, error);
    }
    if (result == 0 && (to->key.failed || to->json.out->failed))
        return fail_memory(error);
    return result == 0 && to->json.out->length == 0 ? fail(error, "is empty") : result;
}

int settings_from_yaml(struct source *source, struct buf *json, struct error *error)
{
    struct conversion to = {.json = {.out = json}};
    struct buf text = {0};
    yaml_parser_t parser;

    if (!libyaml_load())
        return fail(error, "is YAML, and " LIBRARY_MISSING(SONAME, "libyaml-0-2"));
    if (!libyaml.yaml_parser_initialize(&parser))
        return fail_memory(error);
    int result = source_read_text(source, YAML_BYTES_MAX, &text, error);
    if (result == 0) {
        libyaml.yaml_parser_set_input_string(&parser, (const unsigned char *)buf_text(&text),
                                             text.length);
        result = convert(&parser, &to, error);
    }
    libyaml.yaml_parser_delete(&parser);
    buf_free(&to.key);
    buf_free(&text);
    return result;
}

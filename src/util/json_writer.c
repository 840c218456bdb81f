#include "util/json_writer.h"

#include <string.h>

static void start_line(struct json_writer *json)
{
    buf_putc(json->out, '\n');
    buf_fill(json->out, ' ', json->depth);
}

static bool is_compact(const struct json_writer *json)
{
    return json->depth > 0 && json->levels[json->depth - 1].layout == JSON_COMPACT;
}

struct buf *json_write_key_text(struct json_writer *json, const char *key, size_t length)
{
    if (json->depth > 0) {
        struct json_level *level = &json->levels[json->depth - 1];

        if (level->has_members)
            buf_puts(json->out, level->layout == JSON_INLINE ? ", " : ",");
        if (level->layout == JSON_LINES)
            start_line(json);
        level->has_members = true;
    }
    if (key) {
        json_put_text(json->out, key, length);
        buf_puts(json->out, is_compact(json) ? ":" : ": ");
    }
    return json->out;
}

struct buf *json_write_key(struct json_writer *json, const char *key)
{
    return json_write_key_text(json, key, key ? strlen(key) : 0);
}

static void begin(struct json_writer *json, const char *key, enum json_layout layout,
                  const char brackets[2])
{
    struct json_level level = {is_compact(json) ? JSON_COMPACT : layout, brackets[1], false};

    buf_putc(json_write_key(json, key), brackets[0]);
    if (json->depth == JSON_WRITER_DEPTH_MAX)
        json->out->failed = true;
    else
        json->levels[json->depth++] = level;
}

void json_begin_object(struct json_writer *json, const char *key, enum json_layout layout)
{
    begin(json, key, layout, "{}");
}

void json_begin_array(struct json_writer *json, const char *key, enum json_layout layout)
{
    begin(json, key, layout, "[]");
}

void json_end(struct json_writer *json)
{
    if (json->depth == 0)
        return;
    const struct json_level *level = &json->levels[--json->depth];
    if (level->layout == JSON_LINES && level->has_members)
        start_line(json);
    buf_putc(json->out, level->closer);
}

void json_write_string(struct json_writer *json, const char *key, const char *text)
{
    json_put_string(json_write_key(json, key), text);
}

void json_write_text(struct json_writer *json, const char *key, const char *text, size_t length)
{
    json_put_text(json_write_key(json, key), text, length);
}

void json_write_u64(struct json_writer *json, const char *key, uint64_t value)
{
    buf_put_u64(json_write_key(json, key), value);
}

void json_write_double(struct json_writer *json, const char *key, double value)
{
    json_put_double(json_write_key(json, key), value);
}

void json_write_bool(struct json_writer *json, const char *key, bool value)
{
    json_write_raw(json, key, value ? "true" : "false");
}

void json_write_raw(struct json_writer *json, const char *key, const char *value)
{
    buf_puts(json_write_key(json, key), value ? value : "null");
}

void json_write_span(struct json_writer *json, const char *key, struct json_span value)
{
    if (value.length > 0)
        json_put_span(json_write_key(json, key), value);
    else
        json_write_raw(json, key, NULL);
}

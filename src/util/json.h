/*
 * The one strict wrapper round cJSON.
 *
 * cJSON accepts much that is not JSON, and its tree is eight times the size of the text. So a
 * document is first validated as text, then walked as spans, and only the entry at hand is parsed.
 */
#ifndef UTIL_JSON_H
#define UTIL_JSON_H

#include <cJSON.h>

#include "util/buf.h"

#define JSON_LINES_EXTENSIONS "jsonl ndjson"

enum {
    JSON_DEPTH_MAX = 128,
    JSON_TREE_VALUES_MAX = 2000000, /* in one call of json_parse */
};

/* The text of one value. Every function below but json_validate wants a validated one. */
struct json_span {
    const char *text;
    size_t length;
};

/* Accepts RFC 8259 in UTF-8, with Python's NaN and Infinity, and trims the space round it. */
int json_validate(struct json_span *document, struct error *error);

/* Makes one array of JSON Lines, in which each value stays on its line. */
int json_from_lines(struct buf *text, struct error *error);

bool json_is_object(struct json_span span);
bool json_is_array(struct json_span span);
bool json_is_string(struct json_span span);

struct json_iter {
    const char *at;
    const char *end;
    bool object;
};

/* Walks an object's members or an array's items; any other value has none. */
struct json_iter json_iterate(struct json_span container);
/* key, which may be NULL, gets a member's name as a string span. Repeated names all come. */
bool json_next(struct json_iter *iter, struct json_span *key, struct json_span *value);
/* The first member with this name. */
bool json_member(struct json_span object, const char *name, struct json_span *value);
/* The same, or an empty span, which is no object, array or string. */
struct json_span json_find(struct json_span object, const char *name);
/* Appends a string's bytes. NULs are kept, and a lone surrogate becomes invalid UTF-8. */
void json_unquote(struct buf *out, struct json_span string);
bool json_string_equals(struct json_span string, const char *text);

/*
 * A tree to free with cJSON_Delete, or NULL. NaN and Infinity become null. Refuses repeated names
 * and \u0000, which cJSON would misread.
 */
cJSON *json_parse(struct json_span span, struct error *error);
/* json_validate, and then that. */
cJSON *json_load(const char *text, size_t length, struct error *error);

/* These take NULL or a value of the wrong type, and then give NULL or false. */
const cJSON *json_get(const cJSON *object, const char *name);
const char *json_get_string(const cJSON *object, const char *name);
/* A whole number from 0 to 2^53 - 1, however it is written: 1000, 1e3, 1000.0 or "1000". */
bool json_u64(const cJSON *item, uint64_t *value);
bool json_get_u64(const cJSON *object, const char *name, uint64_t *value);

/* Writers. Their output is valid JSON with no control character, whatever the input. */
void json_put_text(struct buf *out, const char *text, size_t length);
void json_put_string(struct buf *out, const char *text); /* NULL gives null */
void json_put_double(struct buf *out, double value);     /* null unless finite */
void json_put_span(struct buf *out, struct json_span span);

#endif

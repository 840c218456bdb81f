/* The one writer of JSON objects and arrays. It puts in the commas, the quotes and the lines. */
#ifndef UTIL_JSON_WRITER_H
#define UTIL_JSON_WRITER_H

#include "util/json.h"

enum json_layout {
    JSON_INLINE,  /* {"a": 1, "b": 2} */
    JSON_LINES,   /* each member on a line of its own */
    JSON_COMPACT, /* {"a":1,"b":2}, and so is all that it holds */
};

enum {
    JSON_WRITER_DEPTH_MAX = 40 /* a tensor's axes, and what lies round them */
};

/* Start with {.out = &buffer}. The buffer may be written out and emptied at any time. */
struct json_writer {
    struct buf *out;
    size_t depth;
    struct json_level {
        enum json_layout layout;
        char closer;
        bool has_members;
    } levels[JSON_WRITER_DEPTH_MAX];
};

/* Below, key is the member's name, or NULL in an array and at the top. */

void json_begin_object(struct json_writer *json, const char *key, enum json_layout layout);
void json_begin_array(struct json_writer *json, const char *key, enum json_layout layout);
void json_end(struct json_writer *json);

/* Starts a member. The caller appends one value to the buffer that this returns. */
struct buf *json_write_key(struct json_writer *json, const char *key);
/* The same for a name that may hold a NUL. */
struct buf *json_write_key_text(struct json_writer *json, const char *key, size_t length);

/* NULL gives null. */
void json_write_string(struct json_writer *json, const char *key, const char *text);
void json_write_text(struct json_writer *json, const char *key, const char *text, size_t length);
void json_write_u64(struct json_writer *json, const char *key, uint64_t value);
/* null unless it is finite. */
void json_write_double(struct json_writer *json, const char *key, double value);
void json_write_bool(struct json_writer *json, const char *key, bool value);
/* A value that is JSON already. NULL gives null. */
void json_write_raw(struct json_writer *json, const char *key, const char *value);
/* The same for a validated span, which may be empty. */
void json_write_span(struct json_writer *json, const char *key, struct json_span value);

#endif

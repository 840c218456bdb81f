/* Walks a FlatBuffer, without reading what is not asked for. A failure shows in the cursor. */
#ifndef FORMAT_TFLITE_FLATBUFFER_H
#define FORMAT_TFLITE_FLATBUFFER_H

#include "format/cursor.h"

enum {
    FLAT_FIELDS_MAX = 12 /* later fields of a table are not looked at */
};

struct flatbuffer {
    struct cursor cursor;
    struct source *source;
    struct flat_page *pages;
    uint64_t budget; /* tables and vectors can be shared, so each visit is paid for */
};

/* One that is absent is all zeros, and so has no field. */
struct flat_table {
    uint64_t start;
    uint16_t fields[FLAT_FIELDS_MAX]; /* from start, or 0 */
};

struct flat_vector {
    uint64_t start;
    uint64_t count;
};

/* Over all of a file. Close it whatever happens, and do not move it meanwhile. */
void flat_open(struct flatbuffer *flat, struct source *source, struct error *error);
void flat_close(struct flatbuffer *flat);

/* The table that the offset at this position leads to. */
struct flat_table flat_table_at(struct flatbuffer *flat, uint64_t position);

/* The fields of a table. One that is absent is 0 or empty. A string is a vector of bytes. */
uint64_t flat_number(struct flatbuffer *flat, const struct flat_table *table, int field,
                     size_t bytes);
struct flat_table flat_table(struct flatbuffer *flat, const struct flat_table *table, int field);
struct flat_vector flat_vector(struct flatbuffer *flat, const struct flat_table *table, int field,
                               size_t item_bytes);

/* The items of a vector. An index past its end fails. */
int32_t flat_int_item(struct flatbuffer *flat, struct flat_vector vector, uint64_t index);
struct flat_table flat_table_item(struct flatbuffer *flat, struct flat_vector vector,
                                  uint64_t index);

/* Replaces text with a string, or with its first "limit" bytes. */
void flat_text(struct flatbuffer *flat, struct flat_vector string, uint64_t limit,
               struct buf *text);

#endif

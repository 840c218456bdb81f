/* Reads the small JSON objects that describe tensors, as text: a large index has millions. */
#ifndef FORMAT_RECORD_H
#define FORMAT_RECORD_H

#include "format/entry.h"

/*
 * Finds the named members in one pass. An absent or null one gets an empty span. False if the value
 * is not an object, or has one of them twice.
 */
bool record_fields(struct json_span object, const char *const *names, size_t count,
                   struct json_span *fields);

/* As json_u64. */
bool record_u64(struct json_span value, uint64_t *number);
bool record_double(struct json_span value, double *number);
/* Appends an array's numbers to the entry's shape. */
bool record_shape(struct json_span array, struct entry *entry);
/* Names the entry by a string, decoded into scratch. False when memory runs out. */
bool record_name(struct json_span string, struct buf *scratch, struct entry *entry);
/* Counts items that each name a file. Finding files is slow, so the limit is applied first. */
int record_count_files(struct parse *parse, struct json_iter items);
/* Returns 1 and the file that a string names, 0 if the value is no path, or -1. */
int record_sibling(struct parse *parse, struct json_span string, struct source **source);

/* The arguments of a "%.*s" that shows the start of a value. */
#define SPAN_SHOWN(span) (int)((span).length < 60 ? (span).length : 60), (span).text

#endif

/* The LevelDB table that a TensorFlow checkpoint has for an index: keys and values, in blocks. */
#ifndef FORMAT_TENSORFLOW_TABLE_H
#define FORMAT_TENSORFLOW_TABLE_H

#include "format/format.h"
#include "format/protobuf.h"
#include "util/buf.h"

/* Whether the file ends with a table's magic number. */
bool table_sniff(const struct parse *parse);

/* The key is valid during the call. The value is a range of the table. The cursor may be moved. */
typedef void (*table_visit)(void *context, const struct buf *key, struct message value);

/*
 * Opens the cursor over the bytes, to which compressed blocks are added as they are expanded, and
 * visits each entry in order. The cursor shows a failure, and the caller closes it.
 */
void table_walk(struct buf *bytes, struct cursor *cursor, table_visit visit, void *context,
                struct error *error);

/* A CRC-32C, from the scrambled form in which the table and its entries keep one. */
uint32_t table_unmask(uint32_t masked);

/* ---- snappy.c ---- */

/* Appends what a range of "bytes" expands to, to "bytes", which may grow to the limit. */
int snappy_append(struct buf *bytes, size_t start, size_t size, uint64_t limit,
                  struct error *error);

#endif

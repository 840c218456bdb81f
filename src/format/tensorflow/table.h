/* The LevelDB table that a TensorFlow checkpoint has for an index: keys and values, in blocks. */
#ifndef FORMAT_TENSORFLOW_TABLE_H
#define FORMAT_TENSORFLOW_TABLE_H

#include "format/protobuf.h"

#define TABLE_MAGIC "\x57\xfb\x80\x8b\x24\x75\x47\xdb" /* its last bytes */

/* The key is valid during the call. The value is a range of the table. The cursor may be moved. */
typedef void (*table_visit)(void *context, const struct buf *key, struct message value);

/* Visits each entry, in order. The cursor is over these same bytes, and shows a failure. */
void table_walk(struct cursor *cursor, const uint8_t *bytes, table_visit visit, void *context);

/* A CRC-32C, from the scrambled form in which the table and its entries keep one. */
uint32_t table_unmask(uint32_t masked);

#endif

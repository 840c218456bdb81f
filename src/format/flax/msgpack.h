/* Walks MessagePack, without reading the payloads that are not asked for. */
#ifndef FORMAT_FLAX_MSGPACK_H
#define FORMAT_FLAX_MSGPACK_H

#include "format/cursor.h"

enum msgpack_kind {
    MSGPACK_OTHER,    /* nil, a boolean, a float or a negative number */
    MSGPACK_UNSIGNED, /* "number" is its value */
    MSGPACK_STRING,   /* "number" bytes follow these three */
    MSGPACK_BINARY,
    MSGPACK_EXTENSION,
    MSGPACK_ARRAY, /* "number" values follow */
    MSGPACK_MAP,   /* "number" keys follow, each with its value */
};

struct msgpack_head {
    enum msgpack_kind kind;
    uint64_t number;
    uint8_t extension;
};

/* The kind of a value that starts with this byte. */
enum msgpack_kind msgpack_kind_of(uint8_t first);
/* Reads a value as far as its payload or its members. The cursor is big-endian. */
struct msgpack_head msgpack_next(struct cursor *cursor);

#endif

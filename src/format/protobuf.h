/* Walks the fields of a protocol buffer message, without reading those that are not asked for. */
#ifndef FORMAT_PROTOBUF_H
#define FORMAT_PROTOBUF_H

#include "format/cursor.h"

enum wire {
    WIRE_VARINT = 0,
    WIRE_FIXED64 = 1,
    WIRE_BYTES = 2,
    WIRE_FIXED32 = 5,
};

struct protobuf {
    struct cursor cursor;
    uint64_t fields; /* how many have been met */
};

/* What is left of a message, or a field's value, as a range of the file. */
struct message {
    uint64_t start;
    uint64_t end;
};

struct field {
    uint64_t number;
    enum wire wire;
    uint64_t integer; /* a varint's value */
    struct message value;
};

/* Takes the next field from a message. False at its end, or if the cursor has failed. */
bool protobuf_next(struct protobuf *protobuf, struct message *message, struct field *field);
bool field_is(const struct field *field, uint64_t number, enum wire wire);
/* The last such field of a message, which is the one that counts. All zeros if it has none. */
struct field protobuf_find(struct protobuf *protobuf, struct message message, uint64_t number,
                           enum wire wire);
/* Takes a varint from the start of a range. */
uint64_t protobuf_varint(struct protobuf *protobuf, struct message *range);
/* Replaces text with a string, or with its first "limit" bytes. */
void protobuf_text(struct protobuf *protobuf, struct message value, uint64_t limit,
                   struct buf *text);

#endif

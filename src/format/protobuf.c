#include "format/protobuf.h"

#include "format/bounds.h"
#include "format/format.h"
#include "util/checked.h"
#include "util/text.h"

static void break_off(struct cursor *cursor, uint64_t position)
{
    cursor->overran |= !cursor->failed;
    cursor_refuse(cursor,
                  "is cut short or damaged: its protobuf breaks off at byte %s; " DOWNLOAD_AGAIN,
                  grouped(position).text);
}

uint64_t protobuf_varint(struct protobuf *protobuf, struct message *range)
{
    struct cursor *cursor = &protobuf->cursor;
    uint64_t value = 0;

    cursor_seek(cursor, range->start);
    for (unsigned shift = 0; shift < 64 && range->start < range->end; shift += 7) {
        uint64_t byte = cursor_number(cursor, 1);

        range->start++;
        value |= (byte & 0x7f) << shift;
        if (byte < 0x80)
            return value;
    }
    break_off(cursor, range->start);
    return 0;
}

static uint64_t value_length(struct protobuf *protobuf, struct message *message, enum wire wire)
{
    if (wire == WIRE_BYTES)
        return protobuf_varint(protobuf, message);
    if (wire == WIRE_FIXED32)
        return 4;
    return wire == WIRE_FIXED64 ? 8 : UINT64_MAX;
}

bool protobuf_next(struct protobuf *protobuf, struct message *message, struct field *field)
{
    struct cursor *cursor = &protobuf->cursor;

    if (cursor->failed || message->start >= message->end)
        return false;
    if (++protobuf->fields > ONNX_FIELDS_MAX)
        cursor_refuse(cursor, "has more than the limit of %s protobuf fields",
                      grouped(ONNX_FIELDS_MAX).text);
    uint64_t tag = protobuf_varint(protobuf, message);

    *field = (struct field){.number = tag >> 3, .wire = (enum wire)(tag & 7)};
    if (field->wire == WIRE_VARINT) {
        field->value.start = message->start;
        field->integer = protobuf_varint(protobuf, message);
    } else {
        uint64_t length = value_length(protobuf, message, field->wire);

        field->value.start = message->start;
        if (range_fits(message->start, length, message->end))
            message->start += length;
        else
            field->number = 0;
    }
    if (field->number == 0)
        break_off(cursor, message->start);
    field->value.end = message->start;
    return !cursor->failed;
}

bool field_is(const struct field *field, uint64_t number, enum wire wire)
{
    return field->number == number && field->wire == wire;
}

struct field protobuf_find(struct protobuf *protobuf, struct message message, uint64_t number,
                           enum wire wire)
{
    struct field field, found = {0};

    while (protobuf_next(protobuf, &message, &field)) {
        if (field_is(&field, number, wire))
            found = field;
    }
    return found;
}

void protobuf_text(struct protobuf *protobuf, struct message value, uint64_t limit,
                   struct buf *text)
{
    buf_truncate(text, 0);
    cursor_seek(&protobuf->cursor, value.start);
    if (!cursor_append(&protobuf->cursor, text, min_u64(value.end - value.start, limit)))
        buf_truncate(text, 0);
}

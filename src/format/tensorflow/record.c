#include "format/tensorflow/record.h"

#include "util/checked.h"

enum {
    RECORD_TYPE = 1,
    RECORD_SHAPE = 2,
    RECORD_FILE = 3,
    RECORD_OFFSET = 4,
    RECORD_SIZE = 5,
    RECORD_CRC = 6,
    RECORD_SLICE = 7,
    SHAPE_DIMENSION = 2,
    DIMENSION_SIZE = 1,
    SLICE_EXTENT = 1,
    EXTENT_START = 1,
    EXTENT_LENGTH = 2,

    TYPE_STRING = 7,
    TYPE_VARIANT = 21,
};

/* TensorFlow's DataType. Its quantised types (11 to 13, 15 and 16) are plain integers. */
static const struct numbered_type types[] = {
    {1, DTYPE_F32},          {2, DTYPE_F64},          {3, DTYPE_I32},
    {4, DTYPE_U8},           {5, DTYPE_I16},          {6, DTYPE_I8},
    {8, DTYPE_C64},          {9, DTYPE_I64},          {10, DTYPE_BOOL},
    {11, DTYPE_I8},          {12, DTYPE_U8},          {13, DTYPE_I32},
    {14, DTYPE_BF16},        {15, DTYPE_I16},         {16, DTYPE_U16},
    {17, DTYPE_U16},         {18, DTYPE_C128},        {19, DTYPE_F16},
    {22, DTYPE_U32},         {23, DTYPE_U64},         {24, DTYPE_F8_E5M2},
    {25, DTYPE_F8_E4M3FN},   {26, DTYPE_F8_E4M3FNUZ}, {27, DTYPE_F8_E4M3B11FNUZ},
    {28, DTYPE_F8_E5M2FNUZ}, {29, DTYPE_I4},          {30, DTYPE_U4},
};

/* A message's varint of this number, or "absent". */
static uint64_t varint_in(struct protobuf *protobuf, struct message message, uint64_t number,
                          uint64_t absent)
{
    struct field field = protobuf_find(protobuf, message, number, WIRE_VARINT);

    return field.number ? field.integer : absent;
}

static void read_shape(struct protobuf *protobuf, struct message shape, struct entry *entry)
{
    struct field field;

    while (protobuf_next(protobuf, &shape, &field)) {
        if (field_is(&field, SHAPE_DIMENSION, WIRE_BYTES))
            entry_add_dimension(entry, varint_in(protobuf, field.value, DIMENSION_SIZE, 0));
    }
}

void bundle_read_record(struct protobuf *protobuf, struct message value,
                        struct bundle_record *record)
{
    struct field field;

    *record = (struct bundle_record){.content = BUNDLE_UNSUPPORTED};
    while (protobuf_next(protobuf, &value, &field)) {
        if (field_is(&field, RECORD_TYPE, WIRE_VARINT)) {
            record->type_number = field.integer;
        } else if (field_is(&field, RECORD_SHAPE, WIRE_BYTES)) {
            read_shape(protobuf, field.value, &record->entry);
        } else if (field_is(&field, RECORD_FILE, WIRE_VARINT)) {
            record->file = field.integer;
        } else if (field_is(&field, RECORD_OFFSET, WIRE_VARINT)) {
            record->offset = field.integer;
        } else if (field_is(&field, RECORD_SIZE, WIRE_VARINT)) {
            record->size = field.integer;
        } else if (field_is(&field, RECORD_CRC, WIRE_FIXED32)) {
            cursor_seek(&protobuf->cursor, field.value.start);
            record->masked_crc = (uint32_t)cursor_number(&protobuf->cursor, 4);
        } else if (field_is(&field, RECORD_SLICE, WIRE_BYTES)) {
            record->sliced = true;
        }
    }
    uint64_t type = record->type_number;

    if (type == TYPE_STRING || type == TYPE_VARIANT)
        record->content = BUNDLE_NOT_NUMBERS;
    else if (entry_set_type(&record->entry, types, COUNT_OF(types), type))
        record->content = BUNDLE_NUMBERS;
}

/*
 * Keys are in "ordered code", which sorts as its values do. A number of n bytes starts with n ones
 * and a zero, and -1, which stands for the length of a whole axis, is 0x7f.
 */
static void put_ordered_number(struct buf *key, uint64_t value)
{
    unsigned bytes = 1;

    if (value == UINT64_MAX) {
        buf_putc(key, 0x7f);
        return;
    }
    /* Seven bytes hold any size that a tensor may have, and a larger one is caught as a box. */
    while (bytes < 7 && value >> (7 * bytes - 1))
        bytes++;
    value |= (((uint64_t)1 << bytes) - 1) << 7 * bytes;
    while (bytes-- > 0)
        buf_putc(key, (char)(value >> 8 * bytes));
}

static void start_key(struct buf *key, const struct entry *whole)
{
    buf_truncate(key, 0);
    buf_putc(key, 0);
    for (size_t i = 0; i < whole->name_length; i++) {
        uint8_t byte = (uint8_t)whole->name[i];

        buf_putc(key, (char)byte);
        if (byte == 0 || byte == 0xff)
            buf_putc(key, (char)~byte);
    }
    /* The end of the name, and the rank after its own length. */
    buf_add(key, (uint8_t[]){0, 1, 1, (uint8_t)whole->rank}, 4);
}

bool bundle_next_slice(struct protobuf *protobuf, struct message *value, const struct entry *whole,
                       struct bundle_slice *slice, struct buf *key)
{
    struct field field, extent;
    size_t axis = 0;

    do {
        if (!protobuf_next(protobuf, value, &field))
            return false;
    } while (!field_is(&field, RECORD_SLICE, WIRE_BYTES));
    *slice = (struct bundle_slice){0};
    start_key(key, whole);
    while (axis < whole->rank && protobuf_next(protobuf, &field.value, &extent)) {
        if (!field_is(&extent, SLICE_EXTENT, WIRE_BYTES))
            continue;
        uint64_t length = varint_in(protobuf, extent.value, EXTENT_LENGTH, UINT64_MAX);

        slice->starts[axis] = varint_in(protobuf, extent.value, EXTENT_START, 0);
        slice->sizes[axis] = length == UINT64_MAX ? whole->shape[axis] : length;
        put_ordered_number(key, slice->starts[axis++]);
        put_ordered_number(key, length);
    }
    if (key->failed)
        cursor_out_of_memory(&protobuf->cursor);
    return !protobuf->cursor.failed;
}

#include "format/tensorflow/record.h"

#include "format/numpy/types.h"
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
static const char *const type_names[] = {
    [1] = "float32",
    [2] = "float64",
    [3] = "int32",
    [4] = "uint8",
    [5] = "int16",
    [6] = "int8",
    [8] = "complex64",
    [9] = "int64",
    [10] = "bool",
    [11] = "int8",
    [12] = "uint8",
    [13] = "int32",
    [14] = "bfloat16",
    [15] = "int16",
    [16] = "uint16",
    [17] = "uint16",
    [18] = "complex128",
    [19] = "float16",
    [22] = "uint32",
    [23] = "uint64",
    [24] = "float8_e5m2",
    [25] = "float8_e4m3fn",
    [26] = "float8_e4m3fnuz",
    [27] = "float8_e4m3b11fnuz",
    [28] = "float8_e5m2fnuz",
    [29] = "int4",
    [30] = "uint4",
};

/* A message's varint of this number, or "absent". */
static uint64_t varint_in(struct protobuf *protobuf, struct message message, uint64_t number,
                          uint64_t absent)
{
    struct field field;
    uint64_t value = absent;

    while (protobuf_next(protobuf, &message, &field)) {
        if (field_is(&field, number, WIRE_VARINT))
            value = field.integer;
    }
    return value;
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
    else if (type < COUNT_OF(type_names) && type_names[type] &&
             numpy_type_named(type_names[type], &record->entry.type))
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

#include "format/keras/datatype.h"

#include "util/checked.h"

enum type_class {
    TYPE_INTEGER = 0,
    TYPE_FLOAT = 1,
    TYPE_TIME = 2,
    TYPE_STRING = 3,
    TYPE_OPAQUE = 5,
    TYPE_COMPOUND = 6,
    TYPE_REFERENCE = 7,
    TYPE_ENUM = 8,
    TYPE_VARIABLE = 9,
};

enum {
    HEAD_BYTES = 8, /* class and version, 3 bytes of flags, and the size of an element */
    INTEGER_BYTES = HEAD_BYTES + 4,
    FLOAT_BYTES = HEAD_BYTES + 12,
    MEMBER_HEAD_BYTES = 40, /* of a compound's member with a short name, before its type */

    FLAG_BIG_ENDIAN = 0x01,
    FLAG_SIGNED = 0x08,
    FLAG_IMPLIED_ONE = 0x20,
};

static const struct hdf5_type unsupported = {.content = HDF5_UNSUPPORTED};

static enum type_class class_of(const uint8_t *body)
{
    return (enum type_class)(body[0] & 15);
}

static uint32_t element_bytes(const uint8_t *body)
{
    return load_le32(body + 4);
}

static bool uses_every_bit(const uint8_t *body)
{
    return load_le16(body + 8) == 0 && load_le16(body + 10) == 8 * (uint64_t)element_bytes(body);
}

static struct hdf5_type numbers(const uint8_t *body, enum dtype type)
{
    return (struct hdf5_type){HDF5_NUMBERS, type, body[1] & FLAG_BIG_ENDIAN};
}

static struct hdf5_type integer_type(const uint8_t *body, size_t length)
{
    if (length < INTEGER_BYTES || class_of(body) != TYPE_INTEGER || !uses_every_bit(body))
        return unsupported;
    for (int type = 0; type < DTYPE_COUNT; type++) {
        const struct dtype_info *info = dtype_info((enum dtype)type);

        if (info->class == (body[1] & FLAG_SIGNED ? CLASS_SIGNED : CLASS_UNSIGNED) &&
            info->block_elements == 1 && info->block_bytes == element_bytes(body))
            return numbers(body, (enum dtype)type);
    }
    return unsupported;
}

/* A float is described field by field, and only IEEE's arrangement is one of ours. */
static struct hdf5_type float_type(const uint8_t *body, size_t length)
{
    static const struct {
        enum dtype type;
        uint8_t exponent;
        uint8_t mantissa;
    } floats[] = {{DTYPE_F64, 11, 52}, {DTYPE_F32, 8, 23}, {DTYPE_F16, 5, 10}, {DTYPE_BF16, 8, 7}};

    if (length < FLOAT_BYTES || class_of(body) != TYPE_FLOAT || !uses_every_bit(body) ||
        (body[1] & ~FLAG_BIG_ENDIAN) != FLAG_IMPLIED_ONE)
        return unsupported;
    for (size_t i = 0; i < COUNT_OF(floats); i++) {
        const uint8_t exponent = floats[i].exponent, mantissa = floats[i].mantissa;
        const uint8_t places_and_sizes[] = {mantissa, exponent, 0, mantissa};
        const uint8_t sign_place = body[2];

        if (element_bytes(body) == dtype_info(floats[i].type)->block_bytes &&
            sign_place == exponent + mantissa && memcmp(body + 12, places_and_sizes, 4) == 0 &&
            load_le32(body + 16) == (1u << (exponent - 1)) - 1)
            return numbers(body, floats[i].type);
    }
    return unsupported;
}

/* h5py stores bool as an enumeration of FALSE and TRUE, and reads any other as its integers. */
static struct hdf5_type enum_type(const uint8_t *body, size_t length)
{
    static const char members[] = "FALSE\0\0\0TRUE\0\0\0\0\0\1";
    const size_t at = HEAD_BYTES + INTEGER_BYTES;
    struct hdf5_type type = integer_type(body + HEAD_BYTES, length - HEAD_BYTES);

    if (element_bytes(body) == 1 && range_fits(at, sizeof members - 1, length) &&
        memcmp(body + at, members, sizeof members - 1) == 0)
        type.type = DTYPE_BOOL;
    return type;
}

/* h5py stores a complex number as a compound of two floats, named r and i. */
static struct hdf5_type complex_type(const uint8_t *body, size_t length)
{
    const size_t member = MEMBER_HEAD_BYTES + FLOAT_BYTES;

    if (length < HEAD_BYTES + 2 * member || body[0] >> 4 != 1 || load_le16(body + 1) != 2)
        return unsupported;
    const uint8_t *real = body + HEAD_BYTES, *imaginary = real + member;
    const uint8_t *part = real + MEMBER_HEAD_BYTES;
    struct hdf5_type type = float_type(part, FLOAT_BYTES);

    if (memcmp(real, "r", 2) != 0 || memcmp(imaginary, "i", 2) != 0 || load_le32(real + 8) != 0 ||
        load_le32(imaginary + 8) != element_bytes(part) ||
        element_bytes(body) != 2 * element_bytes(part) ||
        memcmp(part, part + member, FLOAT_BYTES) != 0 ||
        (type.type != DTYPE_F32 && type.type != DTYPE_F64))
        return unsupported;
    type.type = type.type == DTYPE_F32 ? DTYPE_C64 : DTYPE_C128;
    return type;
}

struct hdf5_type hdf5_type_of(const uint8_t *body, size_t length)
{
    if (length < HEAD_BYTES)
        return unsupported;
    switch (class_of(body)) {
    case TYPE_INTEGER:
        return integer_type(body, length);
    case TYPE_FLOAT:
        return float_type(body, length);
    case TYPE_ENUM:
        return enum_type(body, length);
    case TYPE_COMPOUND:
        return complex_type(body, length);
    case TYPE_OPAQUE:
        return element_bytes(body) == 2 ? (struct hdf5_type){.content = HDF5_OPAQUE_16_BITS}
                                        : unsupported;
    case TYPE_TIME:
    case TYPE_STRING:
    case TYPE_REFERENCE:
    case TYPE_VARIABLE:
        return (struct hdf5_type){.content = HDF5_NOT_NUMBERS};
    }
    return unsupported;
}

/* ONNX's TensorProto: raw bytes, typed fields, or a range of another file. */
#include <inttypes.h>

#include "format/onnx/onnx.h"
#include "format/readers.h"
#include "reader/layout.h"
#include "util/checked.h"
#include "util/text.h"

enum tensor_field {
    DIMS = 1,
    DATA_TYPE = 2,
    SEGMENT = 3,
    FLOAT_DATA = 4,
    INT32_DATA = 5,
    INT64_DATA = 7,
    NAME = 8,
    RAW_DATA = 9,
    DOUBLE_DATA = 10,
    UINT64_DATA = 11,
    EXTERNAL_DATA = 13,
    DATA_LOCATION = 14,
};

enum {
    TYPE_STRING = 8,
    LOCATION_EXTERNAL = 1,
    SPARSE_VALUES = 1,
    SETTING_BYTES_MAX = 4096,
};

static const struct numbered_type types[] = {
    {1, DTYPE_F32},          {2, DTYPE_U8},       {3, DTYPE_I8},           {4, DTYPE_U16},
    {5, DTYPE_I16},          {6, DTYPE_I32},      {7, DTYPE_I64},          {9, DTYPE_BOOL},
    {10, DTYPE_F16},         {11, DTYPE_F64},     {12, DTYPE_U32},         {13, DTYPE_U64},
    {14, DTYPE_C64},         {15, DTYPE_C128},    {16, DTYPE_BF16},        {17, DTYPE_F8_E4M3FN},
    {18, DTYPE_F8_E4M3FNUZ}, {19, DTYPE_F8_E5M2}, {20, DTYPE_F8_E5M2FNUZ}, {21, DTYPE_U4},
    {22, DTYPE_I4},          {23, DTYPE_F4},      {24, DTYPE_F8_E8M0},     {27, DTYPE_F6_E2M3},
    {28, DTYPE_F6_E3M2},
};

#define SETTING_NAMES "location offset length checksum"

enum setting {
    LOCATION,
    OFFSET,
    LENGTH,
    CHECKSUM,
    SETTINGS
};

struct proto {
    struct entry entry;
    struct message name;
    uint64_t type;
    bool has_raw;
    struct message raw;
    struct values values;
    bool external;
    struct message settings[SETTINGS]; /* an absent one ends at 0 */
    bool unusual;                      /* a segment, or values in two fields */
};

static void copy_piece(struct onnx *onnx, struct values *values, struct message piece)
{
    struct cursor *cursor = &onnx->protobuf.cursor;

    onnx->gathered += piece.end - piece.start;
    if (onnx->gathered > HEADER_BYTES_MAX)
        cursor_refuse(cursor, "has more than the limit of %s of values that are not packed",
                      human_size(HEADER_BYTES_MAX).text);
    cursor_seek(cursor, piece.start);
    cursor_append(cursor, &values->copy, piece.end - piece.start);
}

void onnx_gather(struct onnx *onnx, struct values *values, const struct field *field)
{
    values->field = field->number;
    if (++values->pieces == 1) {
        values->first = field->value;
        return;
    }
    if (values->pieces == 2)
        copy_piece(onnx, values, values->first);
    copy_piece(onnx, values, field->value);
}

static const struct reader *slice(struct onnx *onnx, struct message range)
{
    return reader_slice(onnx->parse->arena, onnx->parse->source, range.start,
                        range.end - range.start);
}

const struct reader *onnx_values_reader(struct onnx *onnx, const struct values *values)
{
    if (values->pieces > 1)
        return reader_memory(onnx->parse->arena, buf_text(&values->copy), values->copy.length);
    return slice(onnx, values->first);
}

const char *onnx_key(struct onnx *onnx, struct message message, uint64_t number, uint64_t limit)
{
    struct field key = protobuf_find(&onnx->protobuf, message, number, WIRE_BYTES);

    protobuf_text(&onnx->protobuf, key.value, limit, &onnx->key);
    return buf_text(&onnx->key);
}

void onnx_name(struct onnx *onnx, struct message name, struct entry *entry)
{
    protobuf_text(&onnx->protobuf, name, TENSOR_NAME_MAX + 1, &onnx->name);
    entry->name = buf_text(&onnx->name);
    entry->name_length = onnx->name.length;
}

static void read_dimensions(struct onnx *onnx, struct message packed, struct entry *entry)
{
    while (packed.start < packed.end && entry->rank <= TENSOR_RANK_MAX)
        entry_add_dimension(entry, protobuf_varint(&onnx->protobuf, &packed));
}

static void read_setting(struct onnx *onnx, struct message pair, struct proto *proto)
{
    int setting = word_place(onnx_key(onnx, pair, PAIR_KEY, 16), SETTING_NAMES);

    if (setting >= 0)
        proto->settings[setting] =
            protobuf_find(&onnx->protobuf, pair, PAIR_VALUE, WIRE_BYTES).value;
}

static bool holds_values(const struct field *field)
{
    if (field->number == FLOAT_DATA || field->number == DOUBLE_DATA)
        return field->wire == WIRE_BYTES ||
               field->wire == (field->number == FLOAT_DATA ? WIRE_FIXED32 : WIRE_FIXED64);
    return (field->number == INT32_DATA || field->number == INT64_DATA ||
            field->number == UINT64_DATA) &&
           (field->wire == WIRE_BYTES || field->wire == WIRE_VARINT);
}

static void read_field(struct onnx *onnx, const struct field *field, struct proto *proto)
{
    if (field_is(field, DIMS, WIRE_VARINT)) {
        entry_add_dimension(&proto->entry, field->integer);
    } else if (field_is(field, DIMS, WIRE_BYTES)) {
        read_dimensions(onnx, field->value, &proto->entry);
    } else if (field_is(field, DATA_TYPE, WIRE_VARINT)) {
        proto->type = field->integer;
    } else if (field_is(field, NAME, WIRE_BYTES) && proto->name.end == 0) {
        onnx_name(onnx, field->value, &proto->entry);
    } else if (field_is(field, RAW_DATA, WIRE_BYTES)) {
        proto->has_raw = true;
        proto->raw = field->value;
    } else if (field_is(field, EXTERNAL_DATA, WIRE_BYTES)) {
        read_setting(onnx, field->value, proto);
    } else if (field_is(field, DATA_LOCATION, WIRE_VARINT)) {
        proto->external = field->integer == LOCATION_EXTERNAL;
    } else if (holds_values(field)) {
        proto->unusual |= proto->values.pieces > 0 && proto->values.field != field->number;
        onnx_gather(onnx, &proto->values, field);
    } else if (field->number == SEGMENT) {
        proto->unusual = true;
    }
}

static const struct buf *setting_text(struct onnx *onnx, const struct proto *proto,
                                      enum setting setting)
{
    protobuf_text(&onnx->protobuf, proto->settings[setting], SETTING_BYTES_MAX, &onnx->text);
    return &onnx->text;
}

/* An absent setting leaves the number as it is. */
static bool setting_number(struct onnx *onnx, const struct proto *proto, enum setting setting,
                           uint64_t *number)
{
    const struct buf *text = setting_text(onnx, proto, setting);

    return text->length == 0 || parse_u64(text->data, text->length, number);
}

/* Returns 1 once any checksum has been claimed, 0 if it is malformed, or -1. */
static int claim_checksum(struct onnx *onnx, const struct proto *proto)
{
    const struct buf *text = setting_text(onnx, proto, CHECKSUM);
    struct claim claim = {.origin = source_path(onnx->parse->source)};

    if (text->length == 0)
        return 1;
    if (!digest_parse(text->data, text->length, DIGEST_SHA1, &claim.digest))
        return 0;
    if (onnx->summed == proto->entry.source && digest_equal(&onnx->last_sum, &claim.digest))
        return 1;
    onnx->summed = proto->entry.source;
    onnx->last_sum = claim.digest;
    return source_claim(proto->entry.source, &claim, onnx->parse->error) < 0 ? -1 : 1;
}

static int add_external(struct onnx *onnx, struct proto *proto)
{
    struct parse *parse = onnx->parse;
    struct entry *entry = &proto->entry;
    uint64_t offset = 0, length = entry->bytes;
    const struct buf *path = setting_text(onnx, proto, LOCATION);

    if (path->length == 0 || path->length == SETTING_BYTES_MAX ||
        strlen(path->data) != path->length)
        return entry_broken(parse, entry, "is external, but has no valid location");
    if (!(entry->source = parse->sibling(parse->context, path->data)))
        return fail_memory(parse->error);
    if (!setting_number(onnx, proto, OFFSET, &offset) ||
        !setting_number(onnx, proto, LENGTH, &length) || !range_fits(offset, length, INT64_MAX))
        return entry_broken(parse, entry, "has a malformed offset or length");
    if (length != entry->bytes)
        return entry_missized(parse, entry, length, entry->bytes);
    int claimed = claim_checksum(onnx, proto);
    if (claimed <= 0)
        return claimed < 0 ? -1 : entry_broken(parse, entry, "has a malformed checksum");
    if (source_present(entry->source) && offset + length > source_found_size(entry->source))
        parse_unfinished(parse, "tensor \"%.200s\" ends past the end of %s; " DOWNLOAD_AGAIN,
                         entry->name, source_path(entry->source));
    return entry_add(parse, entry, reader_slice(parse->arena, entry->source, offset, length));
}

/* Without raw_data, each type keeps its values in one field. */
static enum tensor_field field_for(enum dtype type)
{
    if (type == DTYPE_F32 || type == DTYPE_C64)
        return FLOAT_DATA;
    if (type == DTYPE_F64 || type == DTYPE_C128)
        return DOUBLE_DATA;
    if (type == DTYPE_U32 || type == DTYPE_U64)
        return UINT64_DATA;
    return type == DTYPE_I64 ? INT64_DATA : INT32_DATA;
}

static int add_inline(struct onnx *onnx, const struct proto *proto)
{
    struct parse *parse = onnx->parse;
    const struct entry *entry = &proto->entry;
    enum tensor_field field = field_for(entry->type);
    bool varints =
        !proto->has_raw && field != FLOAT_DATA && field != DOUBLE_DATA && entry->count > 0;

    if (!proto->has_raw && proto->values.pieces > 0 && proto->values.field != field)
        return entry_broken(parse, entry, "has its values in the field of another type");
    const struct reader *stored =
        proto->has_raw ? slice(onnx, proto->raw) : onnx_values_reader(onnx, &proto->values);
    if (!stored)
        return fail_memory(parse->error);
    if (!varints && stored->size != entry->bytes)
        return entry_missized(parse, entry, stored->size, entry->bytes);
    if (!varints)
        return entry_add(parse, entry, stored);

    /* One varint holds one element, or two of four bits, in 1 to 10 bytes. */
    bool six_bit = entry->type == DTYPE_F6_E2M3 || entry->type == DTYPE_F6_E3M2;
    size_t element = six_bit ? 1 : dtype_info(entry->type)->block_bytes;
    uint64_t count = six_bit ? entry->count : entry->bytes / element;
    struct error name;
    if (stored->size < count || stored->size > 10 * count)
        return entry_broken(parse, entry, "does not have the %s values that its shape needs",
                            grouped(count).text);
    error_set(&name, 0, "%s: tensor \"%.200s\"", source_path(parse->source), entry->name);
    const struct reader *values = reader_varints(parse->arena, stored, count, element, name.text);
    return entry_add(parse, entry,
                     six_bit ? reader_low_bits(parse->arena, values, entry->type) : values);
}

static int add_proto(struct onnx *onnx, struct proto *proto)
{
    struct parse *parse = onnx->parse;
    struct entry *entry = &proto->entry;

    if (proto->type == TYPE_STRING)
        return entry_not_numbers(parse, entry);
    if (!entry_set_type(entry, types, COUNT_OF(types), proto->type))
        return entry_drop(parse, entry, "has the unsupported ONNX type %" PRIu64, proto->type);
    int result = entry_measure(parse, entry);
    if (result <= 0)
        return result;
    if (proto->unusual)
        return entry_broken(parse, entry, "is a segment, or has values of two types");
    return proto->external ? add_external(onnx, proto) : add_inline(onnx, proto);
}

int onnx_add_tensor(struct onnx *onnx, struct message message, const struct message *name)
{
    struct cursor *cursor = &onnx->protobuf.cursor;
    struct proto proto = {.entry.name = ""};
    struct field field;

    if (name && name->end) {
        proto.name = *name;
        onnx_name(onnx, *name, &proto.entry);
    }
    while (protobuf_next(&onnx->protobuf, &message, &field))
        read_field(onnx, &field, &proto);
    int result = cursor->failed ? -1 : add_proto(onnx, &proto);
    buf_free(&proto.values.copy);
    return cursor->failed ? -1 : result;
}

int onnx_refuse_sparse(struct onnx *onnx, struct message message, const struct message *name)
{
    struct field values = protobuf_find(&onnx->protobuf, message, SPARSE_VALUES, WIRE_BYTES);
    struct message own = protobuf_find(&onnx->protobuf, values.value, NAME, WIRE_BYTES).value;
    struct entry entry = {0};

    onnx_name(onnx, name ? *name : own, &entry);
    if (onnx->protobuf.cursor.failed)
        return -1;
    return entry_drop(onnx->parse, &entry, "is a sparse tensor, which is not supported");
}

/* GGUF versions 2 and 3: key-values, tensor descriptions, padding, and the data. */
#include <inttypes.h>
#include <stdlib.h>

#include "format/bounds.h"
#include "format/cursor.h"
#include "format/extent.h"
#include "format/readers.h"
#include "reader/layout.h"
#include "util/checked.h"
#include "util/json_writer.h"
#include "util/text.h"

enum {
    DEFAULT_ALIGNMENT = 32,
    KEY_BYTES_MAX = 65535,
    PAIR_BYTES_MIN = 13,
    INFO_BYTES_MIN = 24,
};

enum value_class {
    UNSIGNED,
    SIGNED,
    REAL,
    BOOLEAN,
    STRING,
    ARRAY
};

/* By id. A string or an array takes at least this many bytes. */
static const struct value_type {
    const char *name;
    enum value_class class;
    size_t bytes;
} value_types[] = {
    {"u8", UNSIGNED, 1},   {"i8", SIGNED, 1},    {"u16", UNSIGNED, 2}, {"i16", SIGNED, 2},
    {"u32", UNSIGNED, 4},  {"i32", SIGNED, 4},   {"f32", REAL, 4},     {"bool", BOOLEAN, 1},
    {"string", STRING, 8}, {"array", ARRAY, 12}, {"u64", UNSIGNED, 8}, {"i64", SIGNED, 8},
    {"f64", REAL, 8},
};

static const struct numbered_type tensor_types[] = {
    {0, DTYPE_F32},      {1, DTYPE_F16},     {2, DTYPE_Q4_0},     {3, DTYPE_Q4_1},
    {6, DTYPE_Q5_0},     {7, DTYPE_Q5_1},    {8, DTYPE_Q8_0},     {9, DTYPE_Q8_1},
    {10, DTYPE_Q2_K},    {11, DTYPE_Q3_K},   {12, DTYPE_Q4_K},    {13, DTYPE_Q5_K},
    {14, DTYPE_Q6_K},    {15, DTYPE_Q8_K},   {16, DTYPE_IQ2_XXS}, {17, DTYPE_IQ2_XS},
    {18, DTYPE_IQ3_XXS}, {19, DTYPE_IQ1_S},  {20, DTYPE_IQ4_NL},  {21, DTYPE_IQ3_S},
    {22, DTYPE_IQ2_S},   {23, DTYPE_IQ4_XS}, {24, DTYPE_I8},      {25, DTYPE_I16},
    {26, DTYPE_I32},     {27, DTYPE_I64},    {28, DTYPE_F64},     {29, DTYPE_IQ1_M},
    {30, DTYPE_BF16},    {34, DTYPE_TQ1_0},  {35, DTYPE_TQ2_0},   {39, DTYPE_MXFP4},
    {40, DTYPE_NVFP4},   {41, DTYPE_Q1_0},   {42, DTYPE_Q2_0},
};

struct gguf {
    struct parse *parse;
    struct cursor cursor;
    struct buf text; /* the key, string or name at hand */
    uint64_t alignment;
    uint32_t parts;
    extent_list extents;
};

static bool sniff(const struct parse *parse, const uint8_t *head, size_t length)
{
    (void)parse;
    return head_has_at(head, length, 0, "GGUF");
}

static bool read_text(struct gguf *gguf, uint64_t length)
{
    buf_truncate(&gguf->text, 0);
    return cursor_append(&gguf->cursor, &gguf->text, length);
}

static const struct value_type *read_value_type(struct cursor *cursor)
{
    uint64_t id = cursor_number(cursor, 4);

    if (id >= COUNT_OF(value_types))
        cursor_refuse(cursor, "is damaged: a key has the unknown type %" PRIu64, id);
    return cursor->failed ? NULL : &value_types[id];
}

static void read_value(struct gguf *gguf, const struct value_type *type, struct json_writer *out,
                       int depth);

/* What stands for a value that is too long to show. "of" may be NULL. */
static void write_summary(struct json_writer *out, const char *type, const char *of,
                          uint64_t length)
{
    json_begin_object(out, NULL, JSON_COMPACT);
    json_write_string(out, "type", type);
    if (of)
        json_write_string(out, "of", of);
    json_write_u64(out, "length", length);
    json_end(out);
}

static void read_string(struct gguf *gguf, struct json_writer *out)
{
    uint64_t length = cursor_number(&gguf->cursor, 8);

    if (out && length <= GGUF_STRING_SHOWN_MAX) {
        if (read_text(gguf, length))
            json_write_text(out, NULL, buf_text(&gguf->text), gguf->text.length);
        return;
    }
    if (out)
        write_summary(out, "string", NULL, length);
    cursor_skip(&gguf->cursor, length);
}

static void read_array(struct gguf *gguf, struct json_writer *out, int depth)
{
    struct cursor *cursor = &gguf->cursor;
    const struct value_type *type = read_value_type(cursor);
    uint64_t count = cursor_number(cursor, 8);

    if (depth == GGUF_ARRAY_DEPTH_MAX)
        cursor_refuse(cursor, "has arrays nested deeper than the limit of %d", depth);
    if (!type || !cursor_holds(cursor, count, type->bytes))
        return;
    if (out && count > GGUF_ARRAY_SHOWN_MAX) {
        write_summary(out, "array", type->name, count);
        out = NULL;
    }
    if (!out && type->class != STRING && type->class != ARRAY) {
        cursor_skip(cursor, count * type->bytes);
        return;
    }
    if (out)
        json_begin_array(out, NULL, JSON_COMPACT);
    for (uint64_t i = 0; i < count && !cursor->failed; i++)
        read_value(gguf, type, out, depth + 1);
    if (out)
        json_end(out);
}

/* Writes the value, or with no out steps over it. */
static void read_value(struct gguf *gguf, const struct value_type *type, struct json_writer *out,
                       int depth)
{
    struct cursor *cursor = &gguf->cursor;

    if (gguf->parse->metadata.length > METADATA_BYTES_MAX)
        out = NULL;
    if (type->class == STRING)
        read_string(gguf, out);
    else if (type->class == ARRAY)
        read_array(gguf, out, depth);
    else if (!out)
        cursor_skip(cursor, type->bytes);
    else if (type->class == UNSIGNED)
        json_write_u64(out, NULL, cursor_number(cursor, type->bytes));
    else if (type->class == SIGNED)
        buf_printf(json_write_key(out, NULL), "%" PRId64, cursor_signed(cursor, type->bytes));
    else if (type->class == REAL)
        json_write_double(out, NULL, cursor_real(cursor, type->bytes));
    else
        json_write_bool(out, NULL, cursor_number(cursor, 1) != 0);
}

/* The value of a key that decides how the file is read. The cursor stays where it is. */
static uint32_t read_setting(struct gguf *gguf, const struct value_type *type)
{
    struct cursor *cursor = &gguf->cursor;
    uint64_t start = cursor->position;
    int64_t value = -1;

    if (type->class == UNSIGNED)
        value = (int64_t)cursor_number(cursor, type->bytes);
    else if (type->class == SIGNED)
        value = cursor_signed(cursor, type->bytes);
    if (value < 0 || value > UINT32_MAX)
        cursor_refuse(cursor, "is damaged: %s is not a count", buf_text(&gguf->text));
    cursor_seek(cursor, start);
    return (uint32_t)value;
}

static bool key_is(const struct gguf *gguf, const char *key)
{
    return gguf->text.length == strlen(key) && strcmp(buf_text(&gguf->text), key) == 0;
}

static void read_pair(struct gguf *gguf)
{
    struct parse *parse = gguf->parse;
    uint64_t length = cursor_number(&gguf->cursor, 8);

    if (length > KEY_BYTES_MAX)
        cursor_refuse(&gguf->cursor, "is damaged: a key is longer than the limit of 65,535 bytes");
    read_text(gguf, length);
    const struct value_type *type = read_value_type(&gguf->cursor);
    if (!type)
        return;
    if (key_is(gguf, "general.alignment"))
        gguf->alignment = read_setting(gguf, type);
    else if (key_is(gguf, "split.count"))
        gguf->parts = read_setting(gguf, type);
    else if (key_is(gguf, "split.tensors.count"))
        parse->tensors_in_all_parts = read_setting(gguf, type);
    struct json_writer value = {.out =
                                    metadata_key(parse, buf_text(&gguf->text), gguf->text.length)};
    read_value(gguf, type, value.out ? &value : NULL, 0);
}

static int add_tensor(struct gguf *gguf, const struct entry *entry, uint64_t offset)
{
    /* Stands in until the header has ended, and so says where the data starts. */
    static const struct reader unplaced;
    struct parse *parse = gguf->parse;
    const struct dtype_info *type = dtype_info(entry->type);

    if (entry->rank > 0 && entry->shape[entry->rank - 1] % type->block_elements != 0)
        return entry_broken(parse, entry, "has rows that are not whole %s blocks", type->name);
    if (offset >= EXTENT_OFFSET_MAX - TENSOR_SIZE_MAX)
        return entry_broken(parse, entry, "lies past the end of the file");
    if (offset % gguf->alignment != 0)
        return entry_broken(parse, entry, "has an offset that is not a multiple of %" PRIu64,
                            gguf->alignment);
    if (gguf->cursor.big_endian && type->block_bytes > 1 && !dtype_swappable(entry->type))
        return entry_broken(parse, entry, "is big-endian %s, which is not supported", type->name);
    if (!VEC_PUSH(&gguf->extents,
                  (struct extent){offset, offset + entry->bytes, parse->tensors->count}))
        return fail_memory(parse->error);
    return entry_add(parse, entry, &unplaced);
}

static int read_tensor(struct gguf *gguf)
{
    struct cursor *cursor = &gguf->cursor;
    struct entry entry = {0};

    read_text(gguf, cursor_number(cursor, 8));
    entry.name = buf_text(&gguf->text);
    entry.name_length = gguf->text.length;
    entry.rank = (size_t)cursor_number(cursor, 4);
    if (entry.rank > TENSOR_RANK_MAX)
        cursor_skip(cursor, 8 * (uint64_t)entry.rank);
    /* ggml lists the fastest dimension first. */
    for (size_t i = entry.rank; i > 0 && i <= TENSOR_RANK_MAX; i--)
        entry.shape[i - 1] = cursor_number(cursor, 8);
    uint64_t id = cursor_number(cursor, 4);
    uint64_t offset = cursor_number(cursor, 8);

    if (cursor->failed)
        return -1;
    if (!entry_set_type(&entry, tensor_types, COUNT_OF(tensor_types), id))
        return entry_drop(gguf->parse, &entry, "has the unsupported ggml type %" PRIu64, id);
    int result = entry_measure(gguf->parse, &entry);
    return result > 0 ? add_tensor(gguf, &entry, offset) : result;
}

static int place_tensors(struct gguf *gguf)
{
    struct parse *parse = gguf->parse;
    struct data_layout layout = {
        .start = parse->start +
                 divide_up(gguf->cursor.position - parse->start, gguf->alignment) * gguf->alignment,
        .padding = gguf->alignment - 1,
    };

    for (size_t i = 0; i < gguf->extents.count; i++) {
        const struct extent *extent = &gguf->extents.items[i];
        struct tensor *tensor = &parse->tensors->items[extent->tensor];
        const struct reader *stored = reader_slice(
            parse->arena, parse->source, layout.start + extent->begin, extent->end - extent->begin);

        tensor->data =
            reader_little_endian(parse->arena, stored, tensor->type, gguf->cursor.big_endian);
        if (!tensor->data)
            return fail_memory(parse->error);
    }
    return extents_check(parse, &gguf->extents, layout);
}

static void read_version(struct cursor *cursor)
{
    const uint8_t *start = cursor_take(cursor, 8);

    if (!start)
        return;
    uint32_t version = load_le32(start + 4);
    cursor->big_endian = (version & 0xffff) == 0;
    if (cursor->big_endian)
        version = __builtin_bswap32(version);
    if (version != 2 && version != 3)
        cursor_refuse(
            cursor, "is GGUF version %" PRIu32 ", which is not supported; convert it to version 3",
            version);
}

static int read_header(struct gguf *gguf)
{
    struct cursor *cursor = &gguf->cursor;

    read_version(cursor);
    uint64_t tensors = cursor_number(cursor, 8);
    uint64_t pairs = cursor_number(cursor, 8);

    if (tensors > TENSOR_COUNT_MAX)
        return cursor_fail(cursor, "has more than the limit of %s tensors",
                           grouped(TENSOR_COUNT_MAX).text);
    cursor_holds(cursor, pairs, PAIR_BYTES_MIN);
    for (uint64_t i = 0; i < pairs && !cursor->failed; i++)
        read_pair(gguf);
    /* A merged file keeps the keys of a split. */
    if (gguf->parts <= 1)
        gguf->parse->tensors_in_all_parts = 0;
    if (gguf->alignment == 0)
        return cursor_fail(cursor, "is damaged: general.alignment is 0");
    if (!cursor_holds(cursor, tensors, INFO_BYTES_MIN))
        return -1;
    for (uint64_t i = 0; i < tensors; i++) {
        if (read_tensor(gguf) < 0)
            return -1;
    }
    return place_tensors(gguf);
}

static int parse_gguf(struct parse *parse)
{
    struct gguf gguf = {
        .parse = parse,
        .cursor = cursor_open_header(parse->source, parse->start, parse->end, parse->error),
        .alignment = DEFAULT_ALIGNMENT,
    };
    int result = read_header(&gguf);

    parse->unfinished = gguf.cursor.overran && gguf.cursor.end == parse->end;
    cursor_close(&gguf.cursor);
    buf_free(&gguf.text);
    free(gguf.extents.items);
    return result;
}

const struct format format_gguf = {
    .name = "gguf",
    .rank = 2,
    .extensions = "gguf",
    .promise = "a GGUF file",
    .parts_named = "NAME-00001-of-0000N.gguf",
    .nests = true,
    .sniff = sniff,
    .parse = parse_gguf,
};

/* safetensors: a 64-bit length, a JSON header of that length, and the data. */
#include <stdlib.h>

#include "format/cursor.h"
#include "format/extent.h"
#include "format/record.h"
#include "util/checked.h"
#include "util/path.h"
#include "util/text.h"

#define EXTENSIONS "safetensors sft"

enum {
    LENGTH_BYTES = 8
};

struct header {
    struct parse *parse;
    uint64_t data_start;
    extent_list extents;
    struct buf name;
    enum dtype last_type;
};

/* There is no magic, so a file of another name must also have a likely length and a first key. */
static bool sniff(const struct parse *parse, const uint8_t *head, size_t length)
{
    size_t at = LENGTH_BYTES;

    while (at < length && head[at] && strchr(" \t\r\n", head[at]))
        at++;
    bool braced = at < length && head[at] == '{';
    if (is_one_of(path_extension(parse->name), EXTENSIONS))
        return braced;
    return braced && load_le64(head) <= HEADER_BYTES_MAX && memmem(head, length, "\":", 2) &&
           !memchr(head + at, 0, (size_t)min_u64(length - at, load_le64(head)));
}

static uint64_t header_length(const uint8_t *head, size_t length)
{
    return length < LENGTH_BYTES ? 0 : LENGTH_BYTES + min_u64(load_le64(head), HEADER_BYTES_MAX);
}

static bool is_type(struct json_span name, enum dtype type)
{
    const char *spelling = dtype_info(type)->safetensors;

    return spelling && json_string_equals(name, spelling);
}

static bool find_type(struct header *header, struct json_span name, enum dtype *type)
{
    *type = header->last_type;
    for (int next = 0; !is_type(name, *type); next++) {
        if (next == DTYPE_COUNT)
            return false;
        *type = (enum dtype)next;
    }
    header->last_type = *type;
    return true;
}

static bool read_offsets(struct json_span array, struct extent *extent)
{
    struct json_iter iter = json_iterate(array);
    struct json_span begin, end, extra;

    return json_is_array(array) && json_next(&iter, NULL, &begin) && json_next(&iter, NULL, &end) &&
           !json_next(&iter, NULL, &extra) && record_u64(begin, &extent->begin) &&
           record_u64(end, &extent->end) && extent->begin <= extent->end &&
           extent->end < EXTENT_OFFSET_MAX;
}

static int add_tensor(struct header *header, struct entry *entry, struct extent *extent)
{
    struct parse *parse = header->parse;

    if (!extent)
        return entry_broken(parse, entry, "has data_offsets that are not a range");
    if (extent->end - extent->begin != entry->bytes)
        return entry_missized(parse, entry, extent->end - extent->begin, entry->bytes);
    extent->tensor = parse->tensors->count;
    uint64_t offset = header->data_start + extent->begin;
    return entry_add(parse, entry, reader_slice(parse->arena, parse->source, offset, entry->bytes));
}

static int read_record(struct header *header, struct json_span key, struct json_span record)
{
    enum {
        TYPE,
        SHAPE,
        OFFSETS,
        FIELDS
    };
    static const char *const names[FIELDS] = {"dtype", "shape", "data_offsets"};
    struct json_span fields[FIELDS];
    struct parse *parse = header->parse;
    struct entry entry = {0};
    struct extent extent = {.tensor = EXTENT_NO_TENSOR};
    int result;

    if (!record_name(key, &header->name, &entry))
        return fail_memory(parse->error);
    if (!record_fields(record, names, FIELDS, fields))
        return entry_drop(parse, &entry, "has a malformed record");
    bool placed = read_offsets(fields[OFFSETS], &extent);

    if (!find_type(header, fields[TYPE], &entry.type))
        result =
            entry_drop(parse, &entry, "has the unsupported type %.*s", SPAN_SHOWN(fields[TYPE]));
    else if (!record_shape(fields[SHAPE], &entry))
        result = entry_drop(parse, &entry, "has a malformed shape");
    else if ((result = entry_measure(parse, &entry)) > 0)
        result = add_tensor(header, &entry, placed ? &extent : NULL);
    if (result == 0 && placed && !VEC_PUSH(&header->extents, extent))
        return fail_memory(parse->error);
    return result;
}

static int read_records(struct header *header, struct json_span text)
{
    struct json_span key, value;

    if (json_validate(&text, header->parse->error) < 0)
        return fail_within(header->parse->error, "has a damaged safetensors header");
    for (struct json_iter iter = json_iterate(text); json_next(&iter, &key, &value);) {
        if (!json_string_equals(key, "__metadata__")) {
            if (read_record(header, key, value) < 0)
                return -1;
        } else if (json_is_object(value) && header->parse->metadata.length == 0) {
            metadata_json(header->parse, value);
        }
    }
    return 0;
}

/* The caller frees the text. */
static char *read_header(struct parse *parse, uint64_t *length)
{
    struct cursor cursor =
        cursor_open(parse->source, parse->start, min_u64(parse->start + LENGTH_BYTES, parse->end),
                    parse->error);
    char *text = NULL;

    *length = cursor_number(&cursor, LENGTH_BYTES);
    if (*length > HEADER_BYTES_MAX)
        cursor_refuse(&cursor, "has a header of %s bytes, larger than the limit of %s",
                      grouped(*length).text, human_size(HEADER_BYTES_MAX).text);
    cursor.end = min_u64(parse->start + LENGTH_BYTES + *length, parse->end);
    if (cursor_holds(&cursor, *length, 1) && !(text = malloc((size_t)*length + 1)))
        cursor_out_of_memory(&cursor);
    if (text && !cursor_read(&cursor, text, (size_t)*length)) {
        free(text);
        text = NULL;
    }
    parse->unfinished = cursor.overran;
    cursor_close(&cursor);
    return text;
}

static int parse_safetensors(struct parse *parse)
{
    uint64_t length;
    char *text = read_header(parse, &length);

    if (!text)
        return -1;
    struct header header = {.parse = parse, .data_start = parse->start + LENGTH_BYTES + length};
    int result = read_records(&header, (struct json_span){text, (size_t)length});

    free(text);
    if (result == 0)
        result = extents_check(parse, &header.extents,
                               (struct data_layout){.start = header.data_start, .exact = true});
    free(header.extents.items);
    buf_free(&header.name);
    return result;
}

const struct format format_safetensors = {
    .name = "safetensors",
    .rank = 1,
    .extensions = EXTENSIONS,
    .promise = "a safetensors file",
    .shard_extension = "safetensors",
    .nests = true,
    .sniff = sniff,
    .header_length = header_length,
    .parse = parse_safetensors,
};

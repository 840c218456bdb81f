/* TensorFlow's tensor bundle: PREFIX.index, and the bytes in PREFIX.data-00000-of-0000N. */
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "format/entry.h"
#include "format/numpy/types.h"
#include "format/tensorflow/record.h"
#include "format/tensorflow/table.h"
#include "reader/checksum.h"
#include "reader/chunks/boxes.h"
#include "util/map.h"
#include "util/path.h"
#include "util/text.h"

#define SUFFIX ".index"

enum {
    BUNDLE_FILES_MAX = 99999,
    HEADER_FILES = 1,
    HEADER_BIG_ENDIAN = 2,
};

struct slice_record {
    struct message value;
    bool used;
};

struct bundle {
    struct parse *parse;
    struct protobuf protobuf;
    struct data_file *files; /* each is looked for when a record first names it */
    uint64_t file_count;
    struct map slices; /* their keys start with a NUL, and so come before those of the tensors */
    struct arena scratch;
};

static bool is_data_name(const char *name)
{
    int length = 0;

    (void)sscanf(path_extension(name), "data-%*[0-9]-of-%*[0-9]%n", &length);
    return length > 0 && !path_extension(name)[length];
}

/* Other programs have indexes too. */
static enum file_role role(const char *name)
{
    if (is_data_name(name))
        return ROLE_WEIGHTS;
    return ends_with(name, SUFFIX) ? ROLE_AMBIGUOUS : ROLE_NONE;
}

/* An index that has lost its end still starts with the empty key, and the number of files. */
static bool sniff(const struct parse *parse, const uint8_t *head, size_t length)
{
    if (is_data_name(parse->name))
        return true;
    return ends_with(parse->name, SUFFIX) &&
           ((length >= 4 && head[0] == 0 && head[1] == 0 && head[2] > 0 && head[3] == 8) ||
            table_sniff(parse));
}

static void read_header(struct bundle *bundle, struct message value)
{
    struct cursor *cursor = &bundle->protobuf.cursor;
    uint64_t count = protobuf_find(&bundle->protobuf, value, HEADER_FILES, WIRE_VARINT).integer;

    if (protobuf_find(&bundle->protobuf, value, HEADER_BIG_ENDIAN, WIRE_VARINT).integer)
        cursor_refuse(cursor, "is a big-endian TensorFlow checkpoint, which is not supported");
    if (count > BUNDLE_FILES_MAX)
        cursor_refuse(cursor, "has more than the limit of %s data files",
                      grouped(BUNDLE_FILES_MAX).text);
    else if ((bundle->files = arena_array(&bundle->scratch, count + 1, sizeof *bundle->files)))
        bundle->file_count = count;
    else
        cursor_out_of_memory(cursor);
}

/* NULL when memory runs out. */
static struct data_file *data_file(struct bundle *bundle, uint64_t number)
{
    struct parse *parse = bundle->parse;
    struct data_file *file = &bundle->files[number];

    if (!file->source) {
        const char *name = arena_printf(&bundle->scratch, "%.*s.data-%05u-of-%05u",
                                        (int)(strlen(parse->name) - strlen(SUFFIX)), parse->name,
                                        (unsigned)number, (unsigned)bundle->file_count);

        file->source = name ? parse->sibling(parse->context, name) : NULL;
    }
    return file->source ? file : NULL;
}

/* The bytes of a record that has "count" elements of "whole". NULL with a fault, or for memory. */
static const struct reader *stored_bytes(struct bundle *bundle, const struct bundle_record *record,
                                         uint64_t count, struct entry *whole, const char **fault)
{
    struct parse *parse = bundle->parse;

    if (record->size != count * dtype_info(whole->type)->block_bytes)
        *fault = "has a size that does not fit its shape";
    else if (record->file >= bundle->file_count)
        *fault = "is in a data file that the checkpoint does not have";
    struct data_file *file = *fault ? NULL : data_file(bundle, record->file);
    if (!file)
        return NULL;
    if (!whole->source)
        whole->source = file->source;
    if (count == 0)
        return reader_memory(parse->arena, "", 0);
    struct checksum sum = {record->offset, record->size, CHECKSUM_CRC32C,
                           table_unmask(record->masked_crc)};
    return reader_with_checksum(parse->arena, data_file_slice(parse, file, sum.offset, sum.length),
                                file->source, sum);
}

static const struct reader *slice_bytes(struct bundle *bundle, const struct buf *key,
                                        const struct bundle_slice *slice, struct entry *whole,
                                        const char **fault)
{
    struct slice_record *found = map_get(&bundle->slices, key->data, key->length);
    struct bundle_record record;
    uint64_t count;

    if (!found || found->used) {
        *fault = "has a slice that the index lacks, or lists twice";
        return NULL;
    }
    found->used = true;
    bundle_read_record(&bundle->protobuf, found->value, &record);
    if (record.content != BUNDLE_NUMBERS || record.entry.type != whole->type ||
        !shape_elements(slice->sizes, whole->rank, &count)) {
        *fault = "has a slice of another type or shape";
        return NULL;
    }
    return stored_bytes(bundle, &record, count, whole, fault);
}

static const struct reader *join_slices(struct bundle *bundle, struct message value,
                                        struct entry *whole, const char **fault)
{
    struct boxes boxes = {.element_bytes = dtype_info(whole->type)->block_bytes,
                          .rank = whole->rank,
                          .shape = whole->shape};
    struct bundle_slice slice;
    struct buf key = {0};

    while (!*fault && bundle_next_slice(&bundle->protobuf, &value, whole, &slice, &key)) {
        const struct reader *bytes = slice_bytes(bundle, &key, &slice, whole, fault);

        if (!*fault)
            boxes_add(&boxes, slice.starts, slice.sizes, bytes);
    }
    buf_free(&key);
    if (!*fault)
        return reader_boxes(bundle->parse->arena, &boxes, fault);
    boxes_free(&boxes);
    return NULL;
}

static int add_tensor(struct bundle *bundle, const struct buf *key, struct message value)
{
    struct parse *parse = bundle->parse;
    struct bundle_record record;
    struct entry *entry = &record.entry;
    const char *fault = NULL;

    bundle_read_record(&bundle->protobuf, value, &record);
    entry->name = key->data;
    entry->name_length = key->length;
    if (bundle->protobuf.cursor.failed)
        return -1;
    /* A data file with nothing else in it is still one of the checkpoint's files. */
    if (record.content == BUNDLE_NOT_NUMBERS)
        return record.file >= bundle->file_count || data_file(bundle, record.file)
                   ? 0
                   : fail_memory(parse->error);
    if (record.content == BUNDLE_UNSUPPORTED)
        return entry_drop(parse, entry, "has the unsupported type %s",
                          grouped(record.type_number).text);
    int result = entry_measure(parse, entry);
    if (result <= 0)
        return result;
    const struct reader *held = record.sliced
                                    ? join_slices(bundle, value, entry, &fault)
                                    : stored_bytes(bundle, &record, entry->count, entry, &fault);
    if (bundle->protobuf.cursor.failed)
        return -1;
    if (fault)
        return entry_broken(parse, entry, "%s", fault);
    return entry_add(parse, entry, numpy_packed(parse->arena, held, entry->type));
}

static void keep_slice(struct bundle *bundle, const struct buf *key, struct message value)
{
    struct slice_record *record = arena_alloc(&bundle->scratch, sizeof *record);
    const void *kept = arena_copy(&bundle->scratch, key->data, key->length);

    if (bundle->slices.count == TENSOR_COUNT_MAX)
        cursor_refuse(&bundle->protobuf.cursor, "has more than the limit of %s slices",
                      grouped(TENSOR_COUNT_MAX).text);
    else if (!record || !kept || !map_put(&bundle->slices, kept, key->length, record))
        cursor_out_of_memory(&bundle->protobuf.cursor);
    else
        record->value = value;
}

static void visit_entry(void *context, const struct buf *key, struct message value)
{
    struct bundle *bundle = context;
    struct cursor *cursor = &bundle->protobuf.cursor;

    if ((key->length == 0) != !bundle->files)
        cursor_refuse(cursor, "is a table, but not the index of a TensorFlow checkpoint");
    else if (key->length == 0)
        read_header(bundle, value);
    else if (key->data[0] == '\0')
        keep_slice(bundle, key, value);
    else if (add_tensor(bundle, key, value) < 0)
        cursor->failed = true;
}

static int read_index(struct parse *parse, struct buf *bytes)
{
    struct bundle bundle = {.parse = parse};

    table_walk(bytes, &bundle.protobuf.cursor, visit_entry, &bundle, parse->error);
    cursor_close(&bundle.protobuf.cursor);
    map_free(&bundle.slices);
    arena_free(&bundle.scratch);
    return cursor_status(&bundle.protobuf.cursor);
}

const char *format_index_of_prefix(struct arena *arena, const char *prefix)
{
    return arena_printf(arena, "%s" SUFFIX, prefix);
}

/* A data file means nothing by itself. */
static int pass_over_data(struct parse *parse)
{
    const char *dot = path_extension(parse->name) - 1;
    char index[NAME_MAX + sizeof SUFFIX];

    snprintf(index, sizeof index, "%.*s" SUFFIX, (int)(dot - parse->name), parse->name);
    if (!parse_has_beside(parse, index))
        return fail(parse->error, "is the data of a TensorFlow checkpoint, whose %s is missing",
                    index);
    return parse_pass_over(
        parse, "is the data of a TensorFlow checkpoint; give its .index file or its folder");
}

static int parse_tensorflow(struct parse *parse)
{
    uint64_t size = parse->end - parse->start;

    if (is_data_name(parse->name))
        return pass_over_data(parse);
    if (!table_sniff(parse))
        return fail_unfinished(parse,
                               "is cut short: the end of its table is missing; " DOWNLOAD_AGAIN);
    if (size > HEADER_BYTES_MAX)
        return fail(parse->error, "is an index larger than the limit of %s",
                    human_size(HEADER_BYTES_MAX).text);
    struct buf bytes = {0};
    if (!buf_extend(&bytes, (size_t)size))
        return fail_memory(parse->error);
    int result =
        source_read_header(parse->source, parse->start, (size_t)size, bytes.data, parse->error);
    if (result == 0)
        result = read_index(parse, &bytes);
    buf_free(&bytes);
    return result;
}

const struct format format_tensorflow = {
    .name = "tensorflow",
    .rank = 122,
    .role = role,
    .sniff = sniff,
    .parse = parse_tensorflow,
};

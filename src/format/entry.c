#include "format/entry.h"

#include <stdio.h>

#include "format/bounds.h"
#include "util/checked.h"
#include "util/text.h"

enum {
    NAME_SHOWN_MAX = 200
};

void parse_report(struct parse *parse, enum problem_kind kind, const char *format, ...)
{
    char text[ERROR_TEXT_MAX];

    PRINT_ARGUMENTS(text, format);
    parse->problem(parse->context, parse->source, kind, text);
}

static void report(struct parse *parse, enum problem_kind kind, const char *text)
{
    if (++parse->bad_records <= BAD_RECORDS_NAMED)
        parse->problem(parse->context, parse->source, kind, text);
}

static int check_bad_records(const struct parse *parse)
{
    if (parse->bad_records > BAD_RECORDS_MAX)
        return fail(parse->error, "has more than the limit of %s bad records",
                    grouped(BAD_RECORDS_MAX).text);
    return 0;
}

/* Reports the fault, and puts the tensor's name before it. */
static void complain(struct parse *parse, const char *name, size_t length, struct error *fault)
{
    const struct error own = *fault;

    error_set(fault, EINVAL, "tensor \"%.*s%s\" %s", (int)min_u64(length, NAME_SHOWN_MAX),
              length ? name : "", length > NAME_SHOWN_MAX ? "..." : "", own.text);
    report(parse, PROBLEM_NOTE, fault->text);
}

static const struct reader *broken_reader(struct parse *parse, uint64_t size, const char *reason)
{
    struct error text;

    error_set(&text, EINVAL, "%s: %s", source_path(parse->source), reason);
    return reader_broken(parse->arena, size, text.text);
}

bool entry_set_type(struct entry *entry, const struct numbered_type *table, size_t rows,
                    uint64_t number)
{
    for (size_t i = 0; i < rows; i++) {
        if (table[i].number == number) {
            entry->type = table[i].type;
            return true;
        }
    }
    return false;
}

void entry_add_dimension(struct entry *entry, uint64_t size)
{
    if (entry->rank < TENSOR_RANK_MAX)
        entry->shape[entry->rank] = size;
    entry->rank++;
}

int entry_measure(struct parse *parse, struct entry *entry)
{
    if (entry->name_length > TENSOR_NAME_MAX)
        return entry_drop(parse, entry, "has a name longer than the limit of %s bytes",
                          grouped(TENSOR_NAME_MAX).text);
    if (entry->rank > TENSOR_RANK_MAX)
        return entry_drop(parse, entry, "has more than the limit of %d dimensions",
                          TENSOR_RANK_MAX);
    bool counted = shape_elements(entry->shape, entry->rank, &entry->count);
    if (counted && !dtype_bytes(entry->type, entry->count, &entry->bytes))
        return entry_drop(parse, entry, "has a shape that is not whole %s blocks",
                          dtype_info(entry->type)->name);
    if (!counted || entry->bytes > TENSOR_SIZE_MAX)
        return entry_drop(parse, entry, "has a shape larger than the limit of %s",
                          human_size(TENSOR_SIZE_MAX).text);
    return 1;
}

/* Neighbours often have one shape, and can then share it. */
static const uint64_t *keep_shape(struct parse *parse, const struct entry *entry)
{
    size_t size = entry->rank * sizeof *entry->shape;

    if (parse->tensors->count > parse->first_tensor) {
        const struct tensor *last = &parse->tensors->items[parse->tensors->count - 1];

        if (last->rank == entry->rank && memcmp(last->shape, entry->shape, size) == 0)
            return last->shape;
    }
    return arena_copy(parse->arena, entry->shape, size);
}

int entry_add(struct parse *parse, const struct entry *entry, const struct reader *data)
{
    if (parse->tensors->count - parse->first_tensor >= TENSOR_COUNT_MAX)
        return fail(parse->error, "has more than the limit of %s tensors",
                    grouped(TENSOR_COUNT_MAX).text);
    parse->name_bytes += entry->name_length;
    if (parse->name_bytes > NAME_BYTES_MAX)
        return fail(parse->error, "has more than the limit of %s of tensor names",
                    human_size(NAME_BYTES_MAX).text);

    struct tensor tensor = {
        .name = arena_text(parse->arena, entry->name, entry->name_length),
        .name_length = (uint32_t)entry->name_length,
        .type = (uint8_t)entry->type,
        .rank = (uint8_t)entry->rank,
        .shape = keep_shape(parse, entry),
        .data = data,
        .source = entry->source ? entry->source : parse->source,
        .header = parse->source,
    };
    if (!tensor.name || !tensor.shape || !data || !VEC_PUSH(parse->tensors, tensor))
        return fail_memory(parse->error);
    return 0;
}

int entry_unreadable(struct parse *parse, const struct entry *entry, const char *reason)
{
    return entry_add(parse, entry, broken_reader(parse, entry->bytes, reason));
}

int entry_broken(struct parse *parse, const struct entry *entry, const char *format, ...)
{
    struct error complaint;

    PRINT_ARGUMENTS(complaint.text, format);
    complain(parse, entry->name, entry->name_length, &complaint);
    if (check_bad_records(parse) < 0)
        return -1;
    return entry_unreadable(parse, entry, complaint.text);
}

int entry_missized(struct parse *parse, const struct entry *entry, uint64_t held, uint64_t needed)
{
    return entry_broken(parse, entry, "has %s bytes, but its shape needs %s", grouped(held).text,
                        grouped(needed).text);
}

int tensor_break(struct parse *parse, struct tensor *tensor, const char *format, ...)
{
    struct error complaint;

    PRINT_ARGUMENTS(complaint.text, format);
    complain(parse, tensor->name, tensor->name_length, &complaint);
    tensor->data = broken_reader(parse, tensor->data->size, complaint.text);
    return tensor->data ? check_bad_records(parse) : fail_memory(parse->error);
}

int entry_drop(struct parse *parse, const struct entry *entry, const char *format, ...)
{
    struct error complaint;

    PRINT_ARGUMENTS(complaint.text, format);
    complain(parse, entry->name, entry->name_length, &complaint);
    parse->incomplete = true;
    return check_bad_records(parse);
}

int entry_not_numbers(struct parse *parse, const struct entry *entry)
{
    bool incomplete = parse->incomplete;
    int result = entry_drop(parse, entry, "holds strings or objects, which are not shown");

    parse->incomplete = incomplete;
    return result;
}

void parse_problem(struct parse *parse, const char *format, ...)
{
    struct error complaint;

    PRINT_ARGUMENTS(complaint.text, format);
    report(parse, PROBLEM_NOTE, complaint.text);
}

void parse_unfinished(struct parse *parse, const char *format, ...)
{
    struct error complaint;

    PRINT_ARGUMENTS(complaint.text, format);
    parse->incomplete = true;
    report(parse, PROBLEM_UNFINISHED, complaint.text);
}

int parse_distrust(struct parse *parse, const char *reason)
{
    report(parse, PROBLEM_NOTE, reason);
    for (size_t i = parse->first_tensor; i < parse->tensors->count; i++) {
        struct tensor *tensor = &parse->tensors->items[i];

        tensor->data = broken_reader(parse, tensor->data->size, reason);
        if (!tensor->data)
            return fail_memory(parse->error);
    }
    return 0;
}

void parse_cut_short(struct parse *parse, uint64_t whole_size)
{
    if (parse->end < source_found_size(parse->source)) {
        parse->member_cut = true;
        return;
    }
    parse_report(parse, PROBLEM_UNFINISHED,
                 "is cut short: it has %s of %s bytes; let the download finish, or start it again",
                 grouped(parse->end).text, grouped(whole_size).text);
    source_expect_extent(parse->source, whole_size);
}

const struct reader *data_file_slice(struct parse *parse, struct data_file *file, uint64_t offset,
                                     uint64_t size)
{
    bool present = source_present(file->source);
    uint64_t found = source_found_size(file->source);

    if (!file->reported && (!present || !range_fits(offset, size, found))) {
        if (present)
            parse_report(parse, PROBLEM_UNFINISHED,
                         "needs more of %.400s, which is cut short at %s bytes; " DOWNLOAD_AGAIN,
                         source_path(file->source), grouped(found).text);
        else
            parse_report(parse, PROBLEM_UNFINISHED, "needs %.400s, which is missing",
                         source_path(file->source));
        parse->incomplete = file->reported = true;
    }
    /* No file is that long, and the slice's offsets must not wrap. */
    return reader_slice(parse->arena, file->source, min_u64(offset, INT64_MAX), size);
}

static bool metadata_has_room(struct parse *parse, size_t length)
{
    if (!range_fits(parse->metadata.length, length, METADATA_BYTES_MAX))
        parse->metadata_dropped = true;
    return !parse->metadata_dropped;
}

void metadata_json(struct parse *parse, struct json_span value)
{
    if (metadata_has_room(parse, value.length))
        json_put_span(&parse->metadata, value);
}

struct buf *metadata_key(struct parse *parse, const char *key, size_t length)
{
    struct json_writer *json = &parse->metadata_members;

    if (!metadata_has_room(parse, length))
        return NULL;
    json->out = &parse->metadata;
    if (json->depth == 0)
        json_begin_object(json, NULL, JSON_COMPACT);
    return json_write_key_text(json, key, length);
}

int parse_finish(struct parse *parse)
{
    json_end(&parse->metadata_members);
    if (parse->metadata.failed)
        return fail_memory(parse->error);
    if (parse->member_cut)
        return fail_unfinished(parse, "was cut short before it was packed");
    if (!metadata_has_room(parse, 0)) {
        buf_free(&parse->metadata);
        parse_problem(parse, "has more than the limit of %s of metadata, which is left out",
                      human_size(METADATA_BYTES_MAX).text);
    }
    if (parse->bad_records > BAD_RECORDS_NAMED)
        parse_report(parse, PROBLEM_NOTE, "has %s more problems like these",
                     grouped(parse->bad_records - BAD_RECORDS_NAMED).text);
    return check_bad_records(parse);
}

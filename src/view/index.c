/* index.json: what a checkpoint holds. */
#include <string.h>

#include "util/checked.h"
#include "util/json_writer.h"
#include "view/view.h"

enum {
    OFFSET_WIDTH = 16
};

/* Returns where the offset, which comes last, starts. */
static size_t write_members(struct json_writer *json, const struct tensor_set *set,
                            const struct tensor *tensor, enum locate_mode mode)
{
    const char *type = dtype_info(tensor->type)->name;
    struct buf *out = json->out;
    struct place place;
    bool located = reader_locate(tensor->data, mode, &place) == LOCATE_FOUND;

    json_write_text(json, "name", tensor->name, tensor->name_length);
    json_write_string(json, "file", set->stems[tensor - set->list.items]);
    buf_truncate(out, out->length - 1);
    buf_putc(out, '.');
    buf_puts(out, type);
    buf_putc(out, '"');
    json_write_string(json, "dtype", type);
    tensor_put_shape(json_write_key(json, "shape"), tensor);
    json_write_u64(json, "bytes", tensor->data->size);
    json_write_string(json, "source", source_path(tensor->source));
    size_t start = json_write_key(json, "offset")->length;
    if (located)
        buf_put_u64(out, place.offset);
    else
        buf_puts(out, "null");
    return start;
}

void tensor_write_members(struct json_writer *json, const struct tensor_set *set,
                          const struct tensor *tensor)
{
    write_members(json, set, tensor, LOCATE_UNVERIFIED);
}

static void put_entry(struct buf *out, const struct tensor_set *set, const struct tensor *tensor,
                      size_t offset_width)
{
    struct json_writer json = {.out = out};

    json_begin_object(&json, NULL, JSON_INLINE);
    size_t end = write_members(&json, set, tensor, LOCATE_KNOWN) + offset_width;
    json_end(&json);
    buf_fill(out, ' ', end > out->length ? end - out->length : 0);
}

/* Offsets that an open has yet to find get a fixed width, so that the size is known before. */
static void put_row(const void *context, size_t index, struct buf *out)
{
    const struct document *document = context;
    const struct tensor_set *set = &document->checkpoint->params;

    buf_puts(out, index > 0 ? ",\n  " : "\n  ");
    put_entry(out, set, &set->list.items[index], document->offsets_pending ? OFFSET_WIDTH : 0);
}

static const struct reader *lay_out(struct document *document)
{
    static const char tail[] = "\n ]\n}\n";
    const struct checkpoint *checkpoint = document->checkpoint;
    const tensor_list *list = &checkpoint->params.list;
    struct arena *arena = &document->arena;
    struct place place;
    struct buf head = {0};
    struct json_writer json = {.out = &head};

    for (size_t i = 0; i < list->count && !document->offsets_pending; i++)
        document->offsets_pending =
            reader_locate(list->items[i].data, LOCATE_KNOWN, &place) == LOCATE_LATER;
    json_begin_object(&json, NULL, JSON_LINES);
    json_write_string(&json, "format", checkpoint->format);
    json_write_raw(&json, "metadata", checkpoint->metadata ? checkpoint->metadata : "{}");
    json_begin_array(&json, "tensors", JSON_LINES);
    const struct reader *parts[] = {
        checkpoint->misfit ? reader_broken(arena, 0, checkpoint->misfit)
                           : reader_memory(arena, "", 0),
        head.failed ? NULL : reader_memory(arena, head.data, head.length),
        reader_rows(arena, list->count, put_row, document),
        reader_memory(arena, tail, strlen(tail)),
    };
    buf_free(&head);
    return reader_concat(arena, parts, COUNT_OF(parts));
}

static int index_files(const struct view_job *job, view_file_list *files, struct error *error)
{
    struct view_file file = {.path = "index.json",
                             .document = document_new(job->arena, job->checkpoint, NULL, lay_out)};

    return file.document && VEC_PUSH(files, file) ? 0 : fail_memory(error);
}

const struct view index_view = {.name = "index.json", .always = true, .files = index_files};

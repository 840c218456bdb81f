/* index.json: what a checkpoint holds. */
#include <string.h>

#include "util/json.h"
#include "view/view.h"

enum {
    OFFSET_WIDTH = 16
};

static void put_entry(struct buf *out, const struct tensor_set *set, const struct tensor *tensor,
                      enum locate_mode mode, size_t offset_width)
{
    const char *type = dtype_info(tensor->type)->name;
    struct place place;
    bool located = reader_locate(tensor->data, mode, &place) == LOCATE_FOUND;

    buf_puts(out, "{\"name\": ");
    json_put_text(out, tensor->name, tensor->name_length);
    buf_puts(out, ", \"file\": ");
    json_put_string(out, set->stems[tensor - set->list.items]);
    buf_truncate(out, out->length - 1);
    buf_putc(out, '.');
    buf_puts(out, type);
    buf_puts(out, "\", \"dtype\": \"");
    buf_puts(out, type);
    buf_puts(out, "\", \"shape\": ");
    tensor_put_shape(out, tensor);
    buf_puts(out, ", \"bytes\": ");
    buf_put_u64(out, tensor->data->size);
    buf_puts(out, ", \"source\": ");
    json_put_string(out, source_path(tensor->source));
    buf_puts(out, ", \"offset\": ");
    size_t end = out->length + offset_width;
    if (located)
        buf_put_u64(out, place.offset);
    else
        buf_puts(out, "null");
    buf_putc(out, '}');
    buf_fill(out, ' ', end > out->length ? end - out->length : 0);
}

void tensor_put_json(struct buf *out, const struct tensor_set *set, const struct tensor *tensor)
{
    put_entry(out, set, tensor, LOCATE_UNVERIFIED, 0);
}

/* Offsets that an open has yet to find get a fixed width, so that the size is known before. */
static void put_row(const void *context, size_t index, struct buf *out)
{
    const struct document *document = context;
    const struct tensor_set *set = &document->checkpoint->params;

    buf_puts(out, index > 0 ? ",\n  " : "\n  ");
    put_entry(out, set, &set->list.items[index], LOCATE_KNOWN,
              document->offsets_pending ? OFFSET_WIDTH : 0);
}

static const struct reader *lay_out(struct document *document)
{
    static const char tail[] = "\n ]\n}\n";
    const struct checkpoint *checkpoint = document->checkpoint;
    const tensor_list *list = &checkpoint->params.list;
    struct arena *arena = &document->arena;
    struct place place;
    struct buf head = {0};

    for (size_t i = 0; i < list->count && !document->offsets_pending; i++)
        document->offsets_pending =
            reader_locate(list->items[i].data, LOCATE_KNOWN, &place) == LOCATE_LATER;
    buf_printf(&head, "{\n \"format\": \"%s\",\n \"metadata\": %s,\n \"tensors\": [",
               checkpoint->format, checkpoint->metadata ? checkpoint->metadata : "{}");
    const struct reader *parts[] = {
        head.failed ? NULL : reader_memory(arena, head.data, head.length),
        reader_rows(arena, list->count, put_row, document),
        reader_memory(arena, tail, strlen(tail)),
    };
    buf_free(&head);
    return reader_concat(arena, parts, 3);
}

static int index_files(const struct view_job *job, view_file_list *files, struct error *error)
{
    struct view_file file = {.path = "index.json",
                             .document = document_new(job->arena, job->checkpoint, lay_out)};

    return file.document && VEC_PUSH(files, file) ? 0 : fail_memory(error);
}

const struct view index_view = {.name = "index.json", .always = true, .files = index_files};

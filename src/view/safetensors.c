/* safetensors/: a checkpoint as one safetensors file. */
#include <stdlib.h>
#include <string.h>

#include "util/checked.h"
#include "util/json.h"
#include "util/text.h"
#include "view/view.h"

#define STATE_DICT "state_dict."
#define WEIGHTS_KEY "transformers_weights"
#define METADATA_KEY "__metadata__"

enum {
    ALIGNMENT = 8,
    CONFIG_BYTES_MAX = 16 << 20
};

struct member {
    uint32_t index;
    uint64_t start;
};

struct layout {
    const struct tensor_set *set;
    size_t skip; /* the length of the prefix that names lose */
    size_t count;
    struct member members[];
};

/* A training checkpoint gives its state_dict alone. */
static const char *prefix_for(const struct checkpoint *checkpoint)
{
    const tensor_list *list = &checkpoint->params.list;

    for (size_t i = 0; i < list->count && !checkpoint->selected; i++) {
        if (starts_with(list->items[i].name, STATE_DICT))
            return STATE_DICT;
    }
    return "";
}

/* DTYPE_COUNT if the tensor cannot be in the file. */
static enum dtype stored_type(const struct tensor *tensor)
{
    const struct dtype_info *info = dtype_info(tensor->type);

    if (info->safetensors && tensor_elements(tensor) % info->block_elements == 0)
        return tensor->type;
    return dtype_decodable(tensor->type) ? DTYPE_F32 : DTYPE_COUNT;
}

/* A name that JSON cannot hold, or that is not unique, is that of the tensor's file. */
static void put_name(struct buf *out, const struct layout *layout, size_t index)
{
    const struct tensor *tensor = &layout->set->list.items[index];
    const char *stem = layout->set->stems[index], *name = tensor->name + layout->skip;
    const char *mark = strrchr(stem, '~');
    const struct tensor *first =
        mark ? tensor_set_find(layout->set, stem, (size_t)(mark - stem)) : NULL;
    bool repeated = first && first->name_length == tensor->name_length &&
                    memcmp(first->name, tensor->name, tensor->name_length) == 0;

    if (strcmp(name, METADATA_KEY) == 0 && !repeated)
        json_put_string(out, "%5F_metadata__");
    else if (repeated || !utf8_valid(tensor->name, tensor->name_length))
        json_put_string(out, stem + layout->skip);
    else
        json_put_text(out, name, tensor->name_length - layout->skip);
}

static void put_row(const void *context, size_t row, struct buf *out)
{
    const struct layout *layout = context;
    const struct member *member = &layout->members[row];
    const struct tensor *tensor = &layout->set->list.items[member->index];
    enum dtype type = stored_type(tensor);

    buf_putc(out, ',');
    put_name(out, layout, member->index);
    buf_puts(out, ":{\"dtype\":\"");
    buf_puts(out, dtype_info(type)->safetensors);
    buf_puts(out, "\",\"shape\":");
    tensor_put_shape(out, tensor);
    buf_puts(out, ",\"data_offsets\":[");
    buf_put_u64(out, member->start);
    buf_putc(out, ',');
    buf_put_u64(out, member->start + tensor_bytes_as(tensor, type));
    buf_puts(out, "]}");
}

static unsigned alignment_of(enum dtype type)
{
    const struct dtype_info *info = dtype_info(type);

    return info->block_elements > 1 ? 1 : info->block_bytes;
}

/* Wider types go first, so that every tensor is aligned in a mapping. parts gets their readers. */
static bool order_tensors(struct arena *arena, struct layout *layout, const char *prefix,
                          const struct reader **parts)
{
    const tensor_list *list = &layout->set->list;
    uint64_t start = 0;

    for (unsigned width = ALIGNMENT; width > 0; width /= 2) {
        for (size_t i = 0; i < list->count; i++) {
            const struct tensor *tensor = &list->items[i];
            enum dtype type = stored_type(tensor);

            if (type == DTYPE_COUNT || alignment_of(type) != width ||
                !starts_with(tensor->name, prefix))
                continue;
            parts[layout->count] = tensor_reader_as(arena, tensor, type);
            layout->members[layout->count++] = (struct member){(uint32_t)i, start};
            if (!add_u64(start, tensor_bytes_as(tensor, type), &start) || start > INT64_MAX / 2)
                return false;
        }
    }
    return true;
}

/* parts has room for the three of the header. */
static const struct reader *assemble(struct arena *arena, const struct layout *layout,
                                     const struct reader **parts)
{
    static const char opening[] = "{\"" METADATA_KEY "\":{\"format\":\"pt\"}";
    uint8_t head[sizeof(uint64_t) + sizeof opening - 1];

    parts[1] = reader_rows(arena, layout->count, put_row, layout);
    if (!parts[1])
        return NULL;
    uint64_t text = sizeof opening - 1 + parts[1]->size;
    uint64_t length = (text / ALIGNMENT + 1) * ALIGNMENT;
    memcpy(head, &length, sizeof length);
    memcpy(head + sizeof length, opening, sizeof opening - 1);
    parts[0] = reader_memory(arena, head, sizeof head);
    parts[2] = reader_memory(arena, "}       ", (size_t)(length - text));
    return reader_concat(arena, parts, layout->count + 3);
}

/* A loader fills what a file lacks with random values, so part of a model is never served. */
static const struct reader *refuse(struct document *document, uint64_t size, const char *why)
{
    struct error reason;

    error_set(&reason, EINVAL, "%s: has no safetensors view, since %s", document->checkpoint->path,
              why);
    return reader_broken(&document->arena, size, reason.text);
}

static const struct reader *lay_out(struct document *document)
{
    const struct checkpoint *checkpoint = document->checkpoint;
    const char *prefix = prefix_for(checkpoint);
    size_t count = checkpoint->params.list.count;
    struct layout *layout =
        arena_alloc(&document->arena, sizeof *layout + count * sizeof(struct member));
    const struct reader **parts = calloc(count + 3, sizeof(void *)), *reader = NULL;

    if (layout && parts) {
        layout->set = &checkpoint->params;
        layout->skip = strlen(prefix);
        reader = order_tensors(&document->arena, layout, prefix, parts + 3)
                     ? assemble(&document->arena, layout, parts)
                     : refuse(document, 0, "it would be larger than any file");
    }
    free(parts);
    if (reader && checkpoint->incomplete)
        return refuse(document, reader->size, "some of its tensors or shards cannot be read");
    return reader;
}

static size_t survey(const struct view_job *job)
{
    const tensor_list *list = &job->checkpoint->params.list;
    const char *prefix = prefix_for(job->checkpoint);
    size_t shown = 0;

    for (size_t i = 0; i < list->count; i++) {
        const struct tensor *tensor = &list->items[i];

        if (!starts_with(tensor->name, prefix))
            continue;
        if (stored_type(tensor) != DTYPE_COUNT)
            shown++;
        else
            store_problem(job->store, PROBLEM_NOTE, source_path(tensor->header),
                          "%.300s is left out of safetensors/: %s cannot be stored or decoded",
                          tensor->name, dtype_info(tensor->type)->name);
    }
    return shown;
}

/* transformers would go to the file that this key names, so it is pointed at ours. */
static void point_at_weights(struct buf *text, const char *weights)
{
    struct json_span document = {text->data, text->length}, value;
    struct buf patched = {0};
    struct error unused;

    if (json_validate(&document, &unused) < 0 || !json_member(document, WEIGHTS_KEY, &value) ||
        !json_is_string(value) || json_string_equals(value, weights))
        return;
    size_t rest = (size_t)(value.text - text->data) + value.length;
    buf_add(&patched, text->data, (size_t)(value.text - text->data));
    json_put_string(&patched, weights);
    buf_add(&patched, text->data + rest, text->length - rest);
    buf_free(text);
    *text = patched;
}

static int add_companion(const struct view_job *job, const struct companion *companion,
                         const char *weights, view_file_list *files, struct error *error)
{
    struct view_file file = {.path = arena_printf(job->arena, "safetensors/%s", companion->path),
                             .source = companion->source};
    bool config = strcmp(companion->path, "config.json") == 0 && source_present(companion->source);
    struct buf text = {0};

    if (companion->text)
        buf_puts(&text, companion->text);
    else if (config && source_read_text(companion->source, CONFIG_BYTES_MAX, &text, error) < 0) {
        text.failed = error->code == ENOMEM;
        config = false;
    }
    const char *before = text.data;
    if (config && !text.failed)
        point_at_weights(&text, weights);
    bool made = companion->text || text.data != before;
    if (made && !text.failed)
        file.text = reader_memory(job->arena, text.data, text.length);
    bool failed = text.failed || !file.path || (made && !file.text);
    buf_free(&text);
    return failed || !VEC_PUSH(files, file) ? fail_memory(error) : 0;
}

static int safetensors_files(const struct view_job *job, view_file_list *files, struct error *error)
{
    const struct checkpoint *checkpoint = job->checkpoint;
    const char *weights = checkpoint->adapter ? "adapter_model.safetensors" : "model.safetensors";

    if (survey(job) == 0)
        return 0;
    struct view_file file = {.path = arena_printf(job->arena, "safetensors/%s", weights),
                             .document = document_new(job->arena, checkpoint, lay_out)};
    if (!file.path || !file.document || !VEC_PUSH(files, file))
        return fail_memory(error);
    for (size_t i = 0; i < checkpoint->companion_count; i++) {
        const struct companion *companion = &checkpoint->companions[i];

        /* It would make a loader take a whole model for an adapter. */
        if (!checkpoint->adapter && strcmp(companion->path, "adapter_config.json") == 0)
            continue;
        if (add_companion(job, companion, weights, files, error) < 0)
            return -1;
    }
    return 0;
}

const struct view safetensors_view = {.name = "safetensors", .files = safetensors_files};

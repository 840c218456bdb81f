/* safetensors/: a checkpoint as one safetensors file. */
#include <stdlib.h>
#include <string.h>

#include "tree/internal.h"
#include "util/checked.h"
#include "util/text.h"

#define STATE_DICT "state_dict."
#define METADATA_KEY "__metadata__"

enum {
    ALIGNMENT = 8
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

static size_t survey(struct build *build, const struct checkpoint *checkpoint)
{
    const tensor_list *list = &checkpoint->params.list;
    const char *prefix = prefix_for(checkpoint);
    size_t shown = 0;

    for (size_t i = 0; i < list->count; i++) {
        const struct tensor *tensor = &list->items[i];

        if (!starts_with(tensor->name, prefix))
            continue;
        if (stored_type(tensor) != DTYPE_COUNT)
            shown++;
        else
            store_problem(build->store, PROBLEM_NOTE, source_path(tensor->header),
                          "%.300s is left out of safetensors/: %s cannot be stored or decoded",
                          tensor->name, dtype_info(tensor->type)->name);
    }
    return shown;
}

int safetensors_place(struct build *build, struct checkpoint *checkpoint, struct node *parent)
{
    struct tree *tree = build->tree;
    bool adapter = starts_with(checkpoint->stem, "adapter_model");
    const char *weights = adapter ? "adapter_model.safetensors" : "model.safetensors";

    if (survey(build, checkpoint) == 0)
        return 0;
    if (!checkpoint->safetensors)
        checkpoint->safetensors = document_new(tree, checkpoint, lay_out);
    struct node *folder = node_add(tree, parent, "safetensors", NODE_FOLDER);
    if (!checkpoint->safetensors || !folder)
        return fail_memory(build->error);
    struct node *file = node_add(tree, folder, weights, NODE_DOCUMENT);
    if (!file)
        return fail_memory(build->error);
    file->document = checkpoint->safetensors;
    folder->folder->checkpoint = checkpoint;
    folder->closed = true;
    return companions_place(build, checkpoint->folder, folder, weights);
}

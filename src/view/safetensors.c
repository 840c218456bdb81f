#include "view/safetensors.h"

#include <stdlib.h>
#include <string.h>

#include "util/checked.h"
#include "util/json_writer.h"
#include "util/text.h"

#define STATE_DICT "state_dict."
#define METADATA_KEY "__metadata__"

enum {
    ALIGNMENT = 8,
    LEADING_PARTS = 4, /* the gate, and the three of the header */
};

struct placed_entry {
    const struct safetensors_entry *entry;
    uint64_t start;
};

/* A training checkpoint gives its state_dict alone. */
static const char *prefix_for(const struct checkpoint *checkpoint)
{
    const tensor_list *list = &checkpoint->params.list;

    for (size_t i = 0; i < list->count && !checkpoint->selected && !checkpoint->like; i++) {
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
static struct safetensors_entry entry_at(const struct tensor_set *set, size_t index, size_t skip)
{
    const struct tensor *tensor = &set->list.items[index];
    const char *stem = set->stems[index], *name = tensor->name + skip, *mark = strrchr(stem, '~');
    const struct tensor *first = mark ? tensor_set_find(set, stem, (size_t)(mark - stem)) : NULL;
    bool repeated = first && first->name_length == tensor->name_length &&
                    memcmp(first->name, tensor->name, tensor->name_length) == 0;

    if (strcmp(name, METADATA_KEY) == 0 && !repeated)
        name = "%5F_metadata__";
    else if (repeated || !utf8_valid(tensor->name, tensor->name_length))
        name = stem + skip;
    return (struct safetensors_entry){tensor, stored_type(tensor), name,
                                      name == tensor->name + skip ? tensor->name_length - skip
                                                                  : strlen(name)};
}

bool safetensors_each(const struct checkpoint *checkpoint,
                      bool (*visit)(void *context, const struct safetensors_entry *entry),
                      void *context)
{
    const tensor_list *list = &checkpoint->params.list;
    const char *prefix = prefix_for(checkpoint);

    for (size_t i = 0; i < list->count; i++) {
        if (!starts_with(list->items[i].name, prefix))
            continue;
        struct safetensors_entry entry = entry_at(&checkpoint->params, i, strlen(prefix));
        if (entry.type != DTYPE_COUNT && !visit(context, &entry))
            return false;
    }
    return true;
}

static const struct reader *refuse(struct arena *arena, const struct checkpoint *checkpoint,
                                   const char *why)
{
    struct error reason;

    error_set(&reason, EINVAL, "%s: has no safetensors view, since %s", checkpoint->path, why);
    return why ? reader_broken(arena, 0, reason.text) : NULL;
}

/* A loader fills what a file lacks with random values, so part of a model is never served. */
const struct reader *safetensors_gate(struct arena *arena, const struct checkpoint *checkpoint)
{
    const tensor_list *list = &checkpoint->params.list;
    const char *prefix = prefix_for(checkpoint);

    if (checkpoint->misfit)
        return reader_broken(arena, 0, checkpoint->misfit);
    if (checkpoint->incomplete)
        return refuse(arena, checkpoint, "some of its tensors or shards cannot be read");
    for (size_t i = 0; i < list->count; i++) {
        const struct tensor *tensor = &list->items[i];

        if (stored_type(tensor) == DTYPE_COUNT && starts_with(tensor->name, prefix))
            return refuse(arena, checkpoint,
                          arena_printf(arena,
                                       "%.300s is %s, which safetensors cannot hold; exclude= "
                                       "leaves it out",
                                       tensor->name, dtype_info(tensor->type)->name));
    }
    return reader_concat(arena, checkpoint->conditions.items, checkpoint->conditions.count);
}

static void put_row(const void *context, size_t row, struct buf *out)
{
    const struct placed_entry *placed = (const struct placed_entry *)context + row;
    const struct safetensors_entry *entry = placed->entry;
    struct json_writer json = {.out = out};

    buf_putc(out, ',');
    json_put_text(out, entry->name, entry->name_length);
    buf_putc(out, ':');
    json_begin_object(&json, NULL, JSON_COMPACT);
    json_write_string(&json, "dtype", dtype_info(entry->type)->safetensors);
    tensor_put_shape(json_write_key(&json, "shape"), entry->tensor);
    json_begin_array(&json, "data_offsets", JSON_COMPACT);
    json_write_u64(&json, NULL, placed->start);
    json_write_u64(&json, NULL, placed->start + tensor_bytes_as(entry->tensor, entry->type));
    json_end(&json);
    json_end(&json);
}

static unsigned alignment_of(enum dtype type)
{
    const struct dtype_info *info = dtype_info(type);

    return info->block_elements > 1 ? 1 : info->block_bytes;
}

/* Wider types go first, so that every tensor is aligned in a mapping. parts gets their readers. */
static bool order_tensors(struct arena *arena, const struct safetensors_shard *shard,
                          struct placed_entry *placed, const struct reader **parts)
{
    uint64_t start = 0;

    for (unsigned width = ALIGNMENT; width > 0; width /= 2) {
        for (size_t i = 0; i < shard->count; i++) {
            const struct safetensors_entry *entry = &shard->entries[i];

            if (alignment_of(entry->type) != width)
                continue;
            *parts++ = tensor_reader_as(arena, entry->tensor, entry->type);
            *placed++ = (struct placed_entry){entry, start};
            if (!add_u64(start, tensor_bytes_as(entry->tensor, entry->type), &start) ||
                start > INT64_MAX / 2)
                return false;
        }
    }
    return true;
}

/* Fills in three parts. */
static void make_header(struct arena *arena, const struct placed_entry *placed, size_t count,
                        const struct reader **parts)
{
    static const char opening[] = "{\"" METADATA_KEY "\":{\"format\":\"pt\"}";
    uint8_t head[sizeof(uint64_t) + sizeof opening - 1];

    parts[1] = reader_rows(arena, count, put_row, placed);
    if (!parts[1])
        return;
    uint64_t text = sizeof opening - 1 + parts[1]->size;
    uint64_t length = (text / ALIGNMENT + 1) * ALIGNMENT;
    memcpy(head, &length, sizeof length);
    memcpy(head + sizeof length, opening, sizeof opening - 1);
    parts[0] = reader_memory(arena, head, sizeof head);
    parts[2] = reader_memory(arena, "}       ", (size_t)(length - text));
}

const struct reader *safetensors_lay_out(struct document *document)
{
    const struct safetensors_shard *shard = document->context;
    struct arena *arena = &document->arena;
    struct placed_entry *placed = arena_array(arena, shard->count, sizeof *placed);
    const struct reader **parts = calloc(shard->count + LEADING_PARTS, sizeof(void *));
    const struct reader *reader = NULL;

    if (placed && parts && order_tensors(arena, shard, placed, parts + LEADING_PARTS)) {
        parts[0] = shard->gate;
        make_header(arena, placed, shard->count, parts + 1);
        reader = reader_bundle(arena, parts, shard->count + LEADING_PARTS);
    } else if (placed && parts) {
        reader = refuse(arena, document->checkpoint, "it would be larger than any file");
    }
    free(parts);
    return reader;
}

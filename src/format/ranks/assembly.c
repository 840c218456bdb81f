#include "format/ranks/assembly.h"

#include <stdlib.h>

#include "util/checked.h"
#include "util/text.h"

enum {
    ASSEMBLY_BYTES_MAX = 256 << 20
};

static void describe(const struct whole *whole, struct entry *entry)
{
    *entry = (struct entry){.name = whole->name,
                            .name_length = whole->name_length,
                            .type = whole->type,
                            .rank = whole->boxes.rank,
                            .source = whole->source};
    memcpy(entry->shape, whole->boxes.shape,
           min_u64(entry->rank, TENSOR_RANK_MAX) * sizeof *entry->shape);
    if (entry->rank > 0 && entry->rank <= TENSOR_RANK_MAX &&
        entry->shape[entry->rank - 1] <= TENSOR_SIZE_MAX)
        entry->shape[entry->rank - 1] *= dtype_info(whole->type)->block_elements;
}

static int admit(struct assembly *assembly, struct whole *whole, const char *refusal)
{
    struct entry entry;

    describe(whole, &entry);
    int result = refusal ? entry_drop(assembly->parse, &entry, "%s", refusal)
                         : entry_measure(assembly->parse, &entry);
    whole->dropped = result == 0;
    return result;
}

static struct whole *add_whole(struct assembly *assembly, const struct entry *entry,
                               struct source *header, const char *refusal)
{
    size_t rank = (size_t)min_u64(entry->rank, TENSOR_RANK_MAX);
    struct whole first = {
        .name = arena_text(&assembly->arena, entry->name, entry->name_length),
        .name_length = entry->name_length,
        .type = entry->type,
        .header = header,
        .source = header,
        .boxes = {.element_bytes = dtype_info(entry->type)->block_bytes,
                  .rank = entry->rank,
                  .join_equal = reader_replicated,
                  .shape = arena_copy(&assembly->arena, entry->shape, rank * sizeof *entry->shape)},
    };
    first.boxes.name = first.name;
    struct whole *whole = arena_copy(&assembly->arena, &first, sizeof first);

    if (!whole || !first.name || !first.boxes.shape || !VEC_PUSH(&assembly->wholes, whole) ||
        !map_put(&assembly->by_name, whole->name, whole->name_length, whole))
        return fail_memory_null(assembly->parse->error);
    if (assembly->arena.total > ASSEMBLY_BYTES_MAX)
        return fail_null(assembly->parse->error,
                         "is part of a checkpoint whose names and shapes pass the limit of %s",
                         human_size(ASSEMBLY_BYTES_MAX).text);
    return admit(assembly, whole, refusal) < 0 ? NULL : whole;
}

static bool same_form(const struct whole *whole, const struct entry *entry)
{
    return whole->type == entry->type && whole->boxes.rank == entry->rank &&
           memcmp(whole->boxes.shape, entry->shape, entry->rank * sizeof *entry->shape) == 0;
}

struct whole *assembly_find(struct assembly *assembly, const struct entry *entry,
                            struct source *header, const char *refusal)
{
    struct whole *whole = map_get(&assembly->by_name, entry->name, entry->name_length);

    if (folder_count_pieces(&assembly->mentions, 1, assembly->parse->error) < 0)
        return NULL;
    if (!whole)
        whole = add_whole(assembly, entry, header, refusal);
    else if (!whole->dropped && (refusal || !same_form(whole, entry)) &&
             assembly_break(assembly, whole, "has another type or shape in %s than in %s",
                            source_path(header), source_path(whole->header)) < 0)
        return NULL;
    if (whole)
        whole->mentions++;
    return whole;
}

int assembly_add(struct assembly *assembly, struct whole *whole, const struct piece *piece)
{
    bool first = true;

    if (!whole_is_sound(whole))
        return 0;
    for (size_t axis = 0; axis < whole->boxes.rank; axis++)
        first = first && piece->offsets[axis] == 0;
    if (first && whole->source == whole->header)
        whole->source = piece->source;
    (piece->lost ? boxes_add_lost : boxes_add)(&whole->boxes, piece->offsets, piece->sizes,
                                               piece->data);
    return folder_count_pieces(&assembly->pieces, 1, assembly->parse->error);
}

int assembly_break(struct assembly *assembly, struct whole *whole, const char *format, ...)
{
    char text[ERROR_TEXT_MAX];

    if (whole->fault)
        return 0;
    PRINT_ARGUMENTS(text, format);
    whole->fault = arena_string(&assembly->arena, text);
    return whole->fault ? 0 : fail_memory(assembly->parse->error);
}

static int list_whole(struct assembly *assembly, struct whole *whole)
{
    struct parse *parse = assembly->parse;
    const char *fault = whole->fault;
    struct entry entry;

    describe(whole, &entry);
    if (entry_measure(parse, &entry) < 0)
        return -1;
    const struct reader *data = fault ? NULL
                                : whole->unknown
                                    ? reader_broken(parse->arena, entry.bytes, whole->unknown)
                                    : reader_boxes(parse->arena, &whole->boxes, &fault);
    /* A lost file has been reported once, for all the holes that it leaves. */
    if (fault && !whole->fault && assembly->lost) {
        data = reader_broken(parse->arena, entry.bytes, assembly->lost);
        fault = NULL;
    }
    /* Where no file says how many ranks there are, a hole is the only sign of one still to come. */
    parse->incomplete |= fault != NULL;
    int result = fault ? entry_broken(parse, &entry, "%s", fault) : entry_add(parse, &entry, data);
    if (result == 0)
        parse->tensors->items[parse->tensors->count - 1].header = whole->header;
    return result;
}

int assembly_list(struct assembly *assembly)
{
    for (size_t i = 0; i < assembly->wholes.count; i++) {
        struct whole *whole = assembly->wholes.items[i];

        if (!whole->dropped && list_whole(assembly, whole) < 0)
            return -1;
    }
    return 0;
}

void assembly_free(struct assembly *assembly)
{
    for (size_t i = 0; i < assembly->wholes.count; i++)
        boxes_free(&assembly->wholes.items[i]->boxes);
    free(assembly->wholes.items);
    map_free(&assembly->by_name);
    arena_free(&assembly->arena);
}

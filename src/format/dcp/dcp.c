/* torch.distributed.checkpoint: a .metadata, or one for each rank, and .distcp files of chunks. */
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "format/bounds.h"
#include "format/dcp/chunk.h"
#include "format/dcp/index.h"
#include "format/ranks/assembly.h"
#include "format/ranks/saved.h"
#include "util/checked.h"
#include "util/text.h"
#include "verify/parts.h"

#define INDEX_NAME ".metadata"

enum {
    PICKLE_MAGIC = 0x80
};

struct dcp {
    struct assembly assembly;
    struct lazy_group *group;
    const uint64_t *last_sizes; /* the chunks of a tensor mostly have one shape, and share it */
    size_t last_rank;
    size_t files;

    /* What the folder's names say. */
    bool has_index;
    bool has_rank_indexes;
    bool has_data;
    VEC(uint64_t) ranks;
    struct rank_count count;
};

static bool marks_folder(const char *name)
{
    uint64_t rank;

    return strcmp(name, INDEX_NAME) == 0 || name_fits(name, "__#" INDEX_NAME, &rank) ||
           (ends_with(name, ".distcp") && !starts_with(name, "._"));
}

static int note_rank(void *context, const char *name, struct error *error)
{
    struct dcp *dcp = context;
    uint64_t numbers[2];

    if ((name_fits(name, "__#" INDEX_NAME, numbers) || name_fits(name, "__#_#.distcp", numbers)) &&
        !VEC_PUSH(&dcp->ranks, numbers[0]))
        return fail_memory(error);
    return 0;
}

static int note_name(void *context, const char *name, struct error *error)
{
    struct dcp *dcp = context;

    dcp->has_index |= strcmp(name, INDEX_NAME) == 0;
    dcp->has_rank_indexes |= name_fits(name, "__#" INDEX_NAME, &(uint64_t){0});
    dcp->has_data |= ends_with(name, ".distcp");
    return note_rank(dcp, name, error);
}

static int find_file(struct dcp *dcp, struct dcp_name *path)
{
    if (path->file.source)
        return 0;
    if (++dcp->files > SIBLINGS_MAX)
        return fail(dcp->assembly.parse->error, "names more than the limit of %s files",
                    grouped(SIBLINGS_MAX).text);
    return rank_file_find(dcp->assembly.parse, path->text, &path->file);
}

/* dcp.save leaves the old index in place until every rank has written over its files. */
static int review_file(struct dcp *dcp, const struct source *index, struct dcp_name *path)
{
    struct parse *parse = dcp->assembly.parse;
    struct parse own = rank_file_parse(parse, &path->file, NULL);
    uint64_t extent = path->extent;

    path->extent = 0;
    if (path->file.lost)
        return 0;
    if (own.end < extent)
        parse_cut_short(&own, extent);
    path->saved_over = source_is_saved_over(own.source, index, own.end >= extent);
    if (!path->saved_over)
        return 0;
    parse->incomplete = true;
    error_set(parse->error, EINVAL, SAVED_OVER, source_path(index));
    return rank_file_lose(parse, &path->file);
}

/* Items that are not tensors count too: a step is whole only once they have been written. */
static int find_files(struct dcp *dcp, const struct value *items, const struct source *index)
{
    for (size_t i = 1; i < items->count; i += 2) {
        const struct dcp_item *item = dcp_item(items->items[i]);

        if (item && find_file(dcp, item->path) < 0)
            return -1;
        if (item)
            item->path->extent = max_u64(item->path->extent, item->offset + item->length);
    }
    for (size_t i = 1; i < items->count; i += 2) {
        const struct dcp_item *item = dcp_item(items->items[i]);

        if (item && item->path->extent && review_file(dcp, index, item->path) < 0)
            return -1;
    }
    return 0;
}

static const uint64_t *keep_sizes(struct dcp *dcp, const uint64_t *sizes, size_t rank)
{
    if (!dcp->last_sizes || dcp->last_rank != rank ||
        memcmp(dcp->last_sizes, sizes, rank * sizeof *sizes) != 0) {
        dcp->last_sizes = arena_copy(dcp->assembly.parse->arena, sizes, rank * sizeof *sizes);
        dcp->last_rank = rank;
    }
    return dcp->last_sizes;
}

static int add_chunk(struct dcp *dcp, struct whole *whole, const struct dcp_box *box,
                     const struct dcp_item *item)
{
    struct assembly *assembly = &dcp->assembly;
    struct arena *arena = assembly->parse->arena;
    const uint64_t *sizes = box->numbers + box->rank;
    uint64_t count;

    if (!shape_elements(sizes, box->rank, &count))
        return assembly_break(assembly, whole, "has a chunk that passes its edge");
    if (count == 0)
        return 0;
    if (!item)
        return assembly_break(assembly, whole, "has a chunk that is in no file");
    if (item->transform && item->transform != DCP_ZSTD)
        return assembly_break(assembly, whole,
                              "is stored with the transform %s, which is not supported",
                              item->transform);
    uint64_t bytes = count * whole->boxes.element_bytes;
    /* Then the length leaves no room for a zip, and the offset is not that of the bytes. */
    if (!item->transform && item->length == bytes)
        return fail(assembly->parse->error,
                    "was saved with serialization_format=SAFETENSORS, which records "
                    "wrong offsets; save it with HuggingFaceStorageWriter");
    const struct rank_file *file = &item->path->file;
    struct chunk_form form = {
        file->source,       item->offset,         keep_sizes(dcp, sizes, box->rank),
        (uint8_t)box->rank, (uint8_t)whole->type, item->transform != NULL};
    struct piece piece = {
        .offsets = box->numbers,
        .sizes = sizes,
        .data = item->path->saved_over ? reader_broken(arena, bytes, file->lost)
                                       : dcp_chunk(arena, dcp->group, &form, item->length, bytes),
        .source = file->source,
        .lost =
            file->lost || !range_fits(item->offset, item->length, source_found_size(file->source)),
    };
    return assembly_add(assembly, whole, &piece);
}

static int add_chunks(struct dcp *dcp, const struct dcp_index *index, struct whole *whole,
                      const struct dcp_name *name, const struct value *chunks)
{
    struct assembly *assembly = &dcp->assembly;
    int result =
        folder_count_pieces(&assembly->mentions, value_length(chunks), assembly->parse->error);

    for (size_t i = 0; i < value_length(chunks) && result == 0 && whole_is_sound(whole); i++) {
        const struct dcp_box *box = dcp_box(chunks->items[i]);

        if (box && box->rank == whole->boxes.rank)
            result = add_chunk(dcp, whole, box, dcp_index_find(index, name, box));
        else
            result = assembly_break(assembly, whole, "has a malformed chunk");
    }
    return result;
}

static int add_tensor(struct dcp *dcp, const struct dcp_index *index, struct source *header,
                      const struct value *name, const struct value *tensor)
{
    const struct value *properties = attribute(tensor, "properties");
    const struct value *type = attribute(properties, "dtype");
    struct entry entry = {.name = name->text, .name_length = name->count};
    const char *refusal = NULL;

    if (!type && value_is(properties, VALUE_OBJECT))
        type = value_item(properties->object->state, 0);
    if (!torch_find_type(value_global(type, "torch"), &entry.type))
        refusal = "has a type that is not supported";
    else if (!torch_read_shape(attribute(tensor, "size"), &entry))
        refusal = "has a malformed shape";
    struct whole *whole = assembly_find(&dcp->assembly, &entry, header, refusal);
    if (!whole)
        return -1;
    return add_chunks(dcp, index, whole, dcp_index_name(index, name), attribute(tensor, "chunks"));
}

/* Megatron keeps the settings of its run in a bytes item. */
static int attach(struct dcp *dcp, const struct dcp_index *index, const struct value *name)
{
    struct parse *parse = dcp->assembly.parse;
    const struct dcp_item *item =
        value_is(name, VALUE_TEXT) && starts_with(name->text, "common_state")
            ? dcp_index_find(index, dcp_index_name(index, name), &(struct dcp_box){0})
            : NULL;

    if (!item)
        return 0;
    struct attachment attachment = {parse->attachments, arena_string(parse->arena, name->text),
                                    item->path->file.source, item->offset, item->length};
    parse->attachments = arena_copy(parse->arena, &attachment, sizeof attachment);
    return attachment.name && parse->attachments ? 0 : fail_memory(parse->error);
}

static int add_tensors(struct dcp *dcp, const struct dcp_index *index, struct source *header)
{
    struct value *const *pairs = index->tensors->items;
    int result = find_files(dcp, index->items, header);

    for (size_t i = 0; i < index->tensors->count && result == 0; i += 2) {
        if (value_is_call(pairs[i + 1], "torch", "BytesStorageMetadata")) {
            result = attach(dcp, index, pairs[i]);
            continue;
        }
        if (!value_is(pairs[i], VALUE_TEXT) || pairs[i]->count > TENSOR_NAME_MAX)
            return fail(dcp->assembly.parse->error,
                        "has a name that is not text, or is past the limit of %s bytes",
                        grouped(TENSOR_NAME_MAX).text);
        result = add_tensor(dcp, index, header, pairs[i], pairs[i + 1]);
    }
    return result;
}

/* Other programs keep files named .metadata too, and those must stay free to change. */
static bool is_pickle(struct source *source)
{
    struct error ignored;
    uint8_t first;

    return source_read_unverified(source, 0, 1, &first, &ignored) == 0 && first == PICKLE_MAGIC;
}

static int read_index(struct dcp *dcp, const char *name)
{
    struct assembly *assembly = &dcp->assembly;
    struct parse *parse = assembly->parse;
    struct dcp_index index = {0};
    struct rank_file file;

    if (rank_file_find(parse, name, &file) < 0)
        return -1;
    dcp->count.unlisted |= !dcp->has_index && !file.lost && !source_in_manifest(file.source);
    struct parse own = rank_file_parse(parse, &file, NULL);
    int result = file.lost || !is_pickle(file.source) ? 0 : dcp_index_read(&index, &own);

    if (result == 0 && index.root)
        result = add_tensors(dcp, &index, file.source);
    else if (result == 0 && !file.lost && dcp->has_data)
        result = fail_unfinished(
            &own, "is not the index of a torch.distributed checkpoint; " DOWNLOAD_AGAIN);
    /* One rank's index can be done without, unless some of it has been used. */
    if (result < 0 && !dcp->has_index && !index.root)
        result = rank_file_lose(parse, &file);
    parse->unfinished = own.unfinished;
    parse->incomplete |= file.lost != NULL;
    if (!assembly->lost)
        assembly->lost = file.lost;
    dcp_index_free(&index);
    return result;
}

static int compare_ranks(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;

    return (a > b) - (a < b);
}

/* With use_collectives=False each rank describes its own chunks, and none knows of the others. */
static int read_rank_indexes(struct dcp *dcp)
{
    uint64_t given = source_options(dcp->assembly.parse->source)->ranks;
    size_t missing = 0, next = 0;

    if (given > 0 && !VEC_PUSH(&dcp->ranks, given - 1))
        return fail_memory(dcp->assembly.parse->error);
    VEC_SORT(&dcp->ranks, compare_ranks);
    dcp->count.ranks = min_u64(dcp->ranks.items[dcp->ranks.count - 1], RANKS_MAX) + 1;
    for (uint64_t rank = 0; next < dcp->ranks.count && dcp->count.ranks <= RANKS_MAX; rank++) {
        char name[NAME_MAX];

        if (dcp->ranks.items[next] != rank && ++missing > MISSING_NAMED_MAX)
            continue;
        while (next < dcp->ranks.count && dcp->ranks.items[next] == rank)
            next++;
        snprintf(name, sizeof name, "__%" PRIu64 INDEX_NAME, rank);
        if (read_index(dcp, name) < 0)
            return -1;
    }
    return folder_settle_ranks(dcp->assembly.parse, &dcp->count);
}

static int read_folder(struct dcp *dcp)
{
    struct parse *parse = dcp->assembly.parse;
    struct error *error = parse->error;

    if (folder_visit(parse, note_name, dcp) < 0)
        return -1;
    if (!dcp->has_index && !dcp->has_rank_indexes)
        return fail_unfinished(
            parse, "is a piece of a torch.distributed checkpoint whose " INDEX_NAME
                   " is missing; that hidden file is written last, and must be copied too");
    if (!dcp->has_index && source_each_lost_sibling(parse->source, note_rank, dcp, error) < 0)
        return -1;
    if (!(dcp->group = dcp_chunk_group(parse->arena)))
        return fail_memory(error);
    if ((dcp->has_index ? read_index(dcp, INDEX_NAME) : read_rank_indexes(dcp)) < 0)
        return -1;
    if (dcp->assembly.wholes.count == 0 && !dcp->has_data)
        parse_pass_over(parse, NULL);
    return assembly_list(&dcp->assembly);
}

static int parse_dcp(struct parse *parse)
{
    struct dcp dcp = {.assembly = {.parse = parse}};
    int result = read_folder(&dcp);

    free(dcp.ranks.items);
    assembly_free(&dcp.assembly);
    return result;
}

const struct format format_dcp = {
    .name = "dcp",
    .rank = 100,
    .marks_folder = marks_folder,
    .parse = parse_dcp,
};

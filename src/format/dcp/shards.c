/*
 * What HuggingFaceStorageWriter leaves before it consolidates: safetensors files whose metadata
 * gives each tensor's place in a larger one. Nothing records that one's shape, or the number of
 * ranks.
 */
#include <inttypes.h>
#include <stdlib.h>

#include "format/ranks/assembly.h"
#include "format/record.h"
#include "reader/chunks/piece.h"
#include "util/checked.h"
#include "util/text.h"
#include "verify/parts.h"

#define PATTERN "shard-#-model-#-of-#.safetensors"

/* The numbers in a name. Shards, which are ranks, and files both count from 1. */
enum {
    SHARD,
    FILE_NUMBER,
    FILES,
    NUMBERS
};

extern const struct format format_safetensors;

/* A tensor's shape, as far as the pieces so far show it. */
struct outline {
    size_t rank;
    uint64_t shape[];
};

struct placed {
    struct tensor tensor;
    const uint64_t *offsets; /* NULL if they are not given */
    struct outline *outline;
    struct file_set *set;
};

/* The files that have one number. All pieces of a tensor are in one such set. */
struct file_set {
    uint64_t shards_in_a_row; /* from the first on */
    bool seen;
    const char *lost; /* NULL, or why one of them cannot be used */
};

struct shards {
    struct assembly assembly;
    struct arena arena;
    VEC(struct placed) pieces;
    struct map outlines;
    struct file_set *sets; /* by number, from 1 */
    uint64_t set_count;
    struct file_set *set; /* of the file at hand */
    struct rank_count count;
    bool stamped; /* some file has the metadata */
    bool plain;   /* some file lacks it */
};

static bool marks_folder(const char *name)
{
    uint64_t numbers[NUMBERS];

    return name_fits(name, PATTERN, numbers);
}

static int add_piece(struct shards *shards, const struct tensor *tensor, const struct entry *place)
{
    size_t bytes = tensor->rank * sizeof(uint64_t);
    struct placed piece = {
        *tensor, NULL, map_get(&shards->outlines, tensor->name, tensor->name_length), shards->set};

    if (!piece.outline) {
        piece.outline = arena_alloc(&shards->arena, sizeof *piece.outline + bytes);
        if (!piece.outline ||
            !map_put(&shards->outlines, tensor->name, tensor->name_length, piece.outline))
            return fail_memory(shards->assembly.parse->error);
        piece.outline->rank = tensor->rank;
    }
    if (place && place->rank == tensor->rank && piece.outline->rank == tensor->rank &&
        !(piece.offsets = arena_copy(&shards->arena, place->shape, bytes)))
        return fail_memory(shards->assembly.parse->error);
    for (size_t axis = 0; piece.offsets && axis < tensor->rank; axis++)
        piece.outline->shape[axis] =
            max_u64(piece.outline->shape[axis], piece.offsets[axis] + tensor->shape[axis]);
    return VEC_PUSH(&shards->pieces, piece) ? 0 : fail_memory(shards->assembly.parse->error);
}

/* Maps each name to its array of offsets. */
static bool map_places(struct json_span document, struct arena *arena, struct map *places)
{
    struct json_span key, value, offsets;
    struct buf name = {0};
    bool fine = true;

    for (struct json_iter iter = json_iterate(document); fine && json_next(&iter, &key, &value);) {
        struct entry entry;

        if (!json_member(value, "saved_offsets", &offsets))
            continue;
        fine = record_name(key, &name, &entry);
        const char *text = fine ? arena_text(arena, entry.name, entry.name_length) : NULL;
        struct json_span *kept = arena_copy(arena, &offsets, sizeof offsets);
        fine = text && kept && map_put(places, text, entry.name_length, kept);
    }
    buf_free(&name);
    return fine;
}

static int add_pieces(struct shards *shards, const tensor_list *tensors, struct json_span document)
{
    struct error *error = shards->assembly.parse->error;
    struct arena arena = {0};
    struct map places = {0};
    int result = map_places(document, &arena, &places) ? 0 : fail_memory(error);

    for (size_t i = 0; i < tensors->count && result == 0; i++) {
        const struct tensor *tensor = &tensors->items[i];
        const struct json_span *offsets = map_get(&places, tensor->name, tensor->name_length);
        struct entry place = {0};

        result =
            add_piece(shards, tensor, offsets && record_shape(*offsets, &place) ? &place : NULL);
    }
    map_free(&places);
    arena_free(&arena);
    return result;
}

/* The metadata holds a string, which holds JSON. */
static int read_file(struct shards *shards, struct parse *own)
{
    struct error *error = shards->assembly.parse->error;
    struct buf text = {0};

    if (format_parse_as(&format_safetensors, own) < 0)
        return -1;
    struct json_span metadata = {own->metadata.data, own->metadata.length};
    struct json_span string = json_find(metadata, "DCP_SHARDING_INFO");
    if (!json_is_string(string)) {
        shards->plain = true;
        return 0;
    }
    shards->stamped = true;
    shards->assembly.parse->incomplete |= own->incomplete;
    json_unquote(&text, string);
    struct json_span document = {buf_text(&text), text.length};
    int result = text.failed ? fail_memory(error) : json_validate(&document, error);

    if (result == 0 && !json_is_object(document))
        result = fail(error, "has a malformed DCP_SHARDING_INFO");
    if (result == 0)
        result = add_pieces(shards, own->tensors, document);
    buf_free(&text);
    return result;
}

static int find_set(struct shards *shards, const uint64_t *numbers, struct error *error)
{
    if (numbers[FILE_NUMBER] < 1 || numbers[FILE_NUMBER] > numbers[FILES] ||
        numbers[FILES] > RANKS_MAX)
        return fail(error, "lies with a shard whose number is not from 1 to its total, or whose "
                           "total is past the limit");
    if (shards->sets && shards->set_count != numbers[FILES])
        return fail(error,
                    "lies with the files of two saves, in %s and %s parts; remove one of them",
                    grouped(shards->set_count).text, grouped(numbers[FILES]).text);
    if (!shards->sets) {
        shards->set_count = numbers[FILES];
        shards->sets =
            arena_array(&shards->arena, (size_t)numbers[FILES] + 1, sizeof *shards->sets);
    }
    if (!shards->sets)
        return fail_memory(error);
    shards->set = &shards->sets[numbers[FILE_NUMBER]];
    shards->set->shards_in_a_row += numbers[SHARD] == shards->set->shards_in_a_row + 1;
    shards->set->seen = true;
    shards->count.ranks = max_u64(shards->count.ranks, numbers[SHARD]);
    return 0;
}

static int visit_file(void *context, const char *name, struct error *error)
{
    struct shards *shards = context;
    struct parse *parse = shards->assembly.parse;
    uint64_t numbers[NUMBERS];
    tensor_list tensors = {0};
    struct rank_file file;
    int result = 0;

    if (!name_fits(name, PATTERN, numbers))
        return 0;
    if (find_set(shards, numbers, error) < 0 || rank_file_find(parse, name, &file) < 0)
        return -1;
    struct parse own = rank_file_parse(parse, &file, &tensors);
    if (!file.lost && read_file(shards, &own) < 0)
        result = rank_file_lose(parse, &file);
    if (file.lost)
        shards->assembly.lost = shards->set->lost = file.lost;
    shards->count.unlisted |= !source_in_manifest(file.source);
    buf_free(&own.metadata);
    free(tensors.items);
    if (result == 0 && shards->pieces.count > PIECES_MAX)
        return folder_count_pieces(&(uint64_t){0}, shards->pieces.count, error);
    return result;
}

/* The file by itself serves nothing while it is short, but a piece needs only its own bytes. */
static const struct reader *as_piece(struct arena *arena, const struct reader *data)
{
    struct place place;

    if (reader_locate(data, LOCATE_KNOWN, &place) != LOCATE_FOUND)
        return data;
    return reader_piece(arena, place.source, place.offset, data->size);
}

static int place_piece(struct shards *shards, const struct placed *piece)
{
    struct assembly *assembly = &shards->assembly;
    const struct tensor *tensor = &piece->tensor;
    struct entry entry = {.name = tensor->name,
                          .name_length = tensor->name_length,
                          .type = tensor->type,
                          .rank = piece->outline->rank};
    bool packed = dtype_info(entry.type)->block_elements > 1;

    memcpy(entry.shape, piece->outline->shape, entry.rank * sizeof *entry.shape);
    struct whole *whole = assembly_find(
        assembly, &entry, tensor->source,
        packed ? "has a type of less than a byte, which is not supported here" : NULL);
    if (!whole)
        return -1;
    if (!piece->offsets)
        return assembly_break(assembly, whole, "has no offsets that fit it in %s",
                              source_path(tensor->source));
    /* No hole need show that a lost file held more of it. */
    const char *doubt = piece->set->lost ? piece->set->lost : shards->count.doubt;
    if (doubt && entry.rank > 0) {
        whole->unknown = doubt;
        return 0;
    }
    return assembly_add(assembly, whole,
                        &(struct piece){piece->offsets, tensor->shape,
                                        as_piece(assembly->parse->arena, tensor->data),
                                        tensor->source, false});
}

/* A rank that holds nothing of a set writes no file for it, which only a manifest can tell. */
static int report_gaps(struct shards *shards)
{
    struct parse *parse = shards->assembly.parse;
    bool vouched = !shards->count.unlisted || source_options(parse->source)->shapes_checked;

    for (uint64_t number = 1; number <= shards->set_count; number++) {
        struct file_set *set = &shards->sets[number];

        if (set->lost || set->shards_in_a_row >= shards->count.ranks ||
            (vouched && !shards->count.given && set->seen))
            continue;
        set->lost = arena_printf(parse->arena,
                                 "shard-%05" PRIu64 "-model-%05" PRIu64 "-of-%05" PRIu64
                                 ".safetensors is missing, so tensors may lack rows or be absent",
                                 set->shards_in_a_row + 1, number, shards->set_count);
        if (!set->lost)
            return fail_memory(parse->error);
        parse_unfinished(parse, "%s", set->lost);
    }
    return 0;
}

static int read_folder(struct shards *shards)
{
    struct assembly *assembly = &shards->assembly;

    if (folder_visit(assembly->parse, visit_file, shards) < 0)
        return -1;
    if (!shards->stamped)
        return shards->plain ? parse_pass_over(assembly->parse, NULL) : 0;
    if (shards->plain)
        return fail(assembly->parse->error,
                    "is one of several shards, of which some lack DCP_SHARDING_INFO");
    if (source_each_lost_sibling(assembly->parse->source, visit_file, shards,
                                 assembly->parse->error) < 0 ||
        folder_settle_ranks(assembly->parse, &shards->count) < 0 || report_gaps(shards) < 0)
        return -1;
    assembly->parse->incomplete |= assembly->lost != NULL;
    for (size_t i = 0; i < shards->pieces.count; i++)
        if (place_piece(shards, &shards->pieces.items[i]) < 0)
            return -1;
    return assembly_list(assembly);
}

static int parse_shards(struct parse *parse)
{
    struct shards shards = {.assembly = {.parse = parse}};
    int result = read_folder(&shards);

    assembly_free(&shards.assembly);
    free(shards.pieces.items);
    map_free(&shards.outlines);
    arena_free(&shards.arena);
    return result;
}

const struct format format_dcp_safetensors = {
    .name = "dcp-safetensors",
    .rank = 101,
    .marks_folder = marks_folder,
    .parse = parse_shards,
};

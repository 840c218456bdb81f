/* Reads the document of a zarr array. */
#include "format/orbax/zarr.h"

#include <stdio.h>

#include "format/numpy/npy.h"
#include "format/numpy/types.h"
#include "util/checked.h"

struct description {
    struct entry *entry;
    struct zarr *zarr;
    uint64_t cell_shape[TENSOR_RANK_MAX];
    uint64_t chunk_shape[TENSOR_RANK_MAX];
    char unsupported[80]; /* what made it fail, unless it is malformed */
};

static bool refuse(struct description *found, const char *what, const char *name)
{
    snprintf(found->unsupported, sizeof found->unsupported, "%s %.40s", what,
             name ? name : "that it names");
    return false;
}

static bool is_text(const char *text, const char *expected)
{
    return text && strcmp(text, expected) == 0;
}

static bool is_absent(const cJSON *item)
{
    return !item || cJSON_IsNull(item) || (cJSON_IsArray(item) && !item->child);
}

static bool read_shape(const cJSON *list, struct entry *entry)
{
    const cJSON *item;
    uint64_t size;

    cJSON_ArrayForEach (item, list) {
        if (!json_u64(item, &size))
            return false;
        entry_add_dimension(entry, size);
    }
    return cJSON_IsArray(list);
}

/* A box has the array's rank, and is not empty. */
static bool read_box(const cJSON *list, size_t rank, uint64_t *shape)
{
    struct entry box = {0};
    uint64_t count;

    if (!read_shape(list, &box) || box.rank != rank || rank > TENSOR_RANK_MAX)
        return false;
    memcpy(shape, box.shape, sizeof box.shape);
    return shape_elements(shape, rank, &count) && count > 0;
}

static bool read_separator(const char *separator, char usual, struct zarr *zarr)
{
    zarr->separator = usual;
    if (separator)
        zarr->separator = separator[0];
    return !separator || is_text(separator, ".") || is_text(separator, "/");
}

/* TensorStore reads null as zero. A complex number is a pair. */
static bool is_zero(const cJSON *value)
{
    if (cJSON_IsArray(value))
        return value->child && is_zero(value->child) && is_zero(value->child->next);
    return !value || cJSON_IsNull(value) || cJSON_IsFalse(value) ||
           (cJSON_IsNumber(value) && load_le64(&value->valuedouble) == 0);
}

static bool read_version_2(const cJSON *root, struct description *found)
{
    const char *type = json_get_string(root, "dtype"), *order = json_get_string(root, "order");
    const cJSON *compressor = json_get(root, "compressor");
    struct zarr *zarr = found->zarr;
    struct npy plain = {0};

    if (type)
        npy_read_type(type, strlen(type), &plain, found->entry);
    if (plain.content != NPY_NUMBERS && !(type && numpy_type_named(type, &found->entry->type)))
        return refuse(found, "type", type);
    zarr->big_endian = plain.big_endian;
    zarr->compressed = !is_absent(compressor);
    if (zarr->compressed && !is_text(json_get_string(compressor, "id"), "zstd"))
        return refuse(found, "compressor", json_get_string(compressor, "id"));
    if (!is_absent(json_get(root, "filters")))
        return refuse(found, "filter", NULL);
    zarr->fortran_order = is_text(order, "F");
    return (zarr->fortran_order || is_text(order, "C")) &&
           read_separator(json_get_string(root, "dimension_separator"), '.', zarr) &&
           read_box(json_get(root, "chunks"), found->entry->rank, found->cell_shape);
}

/* Version 3 gives each choice as {"name": ..., "configuration": {...}}, or as its name alone. */
static const char *name_of(const cJSON *choice)
{
    return cJSON_IsString(choice) ? choice->valuestring : json_get_string(choice, "name");
}

static const cJSON *setting(const cJSON *choice, const char *name)
{
    return json_get(json_get(choice, "configuration"), name);
}

static const cJSON *first_of(const cJSON *list)
{
    return cJSON_IsArray(list) ? list->child : NULL;
}

static bool is_big_endian(const cJSON *codec)
{
    return is_text(cJSON_GetStringValue(setting(codec, "endian")), "big");
}

static bool read_codecs(const cJSON *codec, struct description *found)
{
    if (!is_text(name_of(codec), "bytes"))
        return refuse(found, "codec", name_of(codec));
    found->zarr->big_endian = is_big_endian(codec);
    found->zarr->compressed = is_text(name_of(codec->next), "zstd");
    codec = found->zarr->compressed ? codec->next->next : codec->next;
    return !codec || refuse(found, "codec", name_of(codec));
}

static bool read_sharding(const cJSON *codec, struct description *found)
{
    const cJSON *index = first_of(setting(codec, "index_codecs"));

    if (codec->next)
        return refuse(found, "codec", name_of(codec->next));
    if (!is_text(name_of(index), "bytes") || is_big_endian(index) ||
        !is_text(name_of(index->next), "crc32c") || index->next->next ||
        is_text(cJSON_GetStringValue(setting(codec, "index_location")), "start"))
        return refuse(found, "shard index", NULL);
    found->zarr->sharded = true;
    return read_box(setting(codec, "chunk_shape"), found->entry->rank, found->chunk_shape) &&
           read_codecs(first_of(setting(codec, "codecs")), found);
}

static bool read_version_3(const cJSON *root, struct description *found)
{
    const char *type = json_get_string(root, "data_type");
    const cJSON *grid = json_get(root, "chunk_grid"), *keys = json_get(root, "chunk_key_encoding");
    const cJSON *codec = first_of(json_get(root, "codecs"));
    struct zarr *zarr = found->zarr;

    if (!type || !numpy_type_named(type, &found->entry->type))
        return refuse(found, "type", type);
    if (!is_text(name_of(grid), "regular"))
        return refuse(found, "grid", name_of(grid));
    if (!is_absent(json_get(root, "storage_transformers")))
        return refuse(found, "storage transformer", NULL);
    if (is_text(name_of(keys), "default"))
        zarr->key_start = "c";
    else if (!is_text(name_of(keys), "v2"))
        return refuse(found, "key encoding", name_of(keys));
    return read_separator(cJSON_GetStringValue(setting(keys, "separator")),
                          zarr->key_start ? '/' : '.', zarr) &&
           read_box(setting(grid, "chunk_shape"), found->entry->rank, found->cell_shape) &&
           (is_text(name_of(codec), "sharding_indexed") ? read_sharding(codec, found)
                                                        : read_codecs(codec, found));
}

static bool read_document(const cJSON *root, struct description *found)
{
    uint64_t version = 0;

    json_get_u64(root, "zarr_format", &version);
    found->zarr->fills_with_zero = is_zero(json_get(root, "fill_value"));
    if (!read_shape(json_get(root, "shape"), found->entry) ||
        !(version == 2 ? read_version_2(root, found) : version == 3 && read_version_3(root, found)))
        return false;
    if (!found->zarr->sharded)
        memcpy(found->chunk_shape, found->cell_shape, sizeof found->cell_shape);
    for (size_t i = 0; i < found->entry->rank; i++) {
        if (found->chunk_shape[i] == 0 || found->cell_shape[i] % found->chunk_shape[i] != 0)
            return false;
        found->zarr->chunks_per_cell *= found->cell_shape[i] / found->chunk_shape[i];
    }
    return true;
}

static int keep_shapes(struct arena *arena, const struct description *found, struct error *error)
{
    const struct entry *entry = found->entry;
    struct zarr *zarr = found->zarr;

    zarr->rank = entry->rank;
    zarr->element_bytes = dtype_info(entry->type)->block_bytes;
    for (size_t i = 0; i < entry->rank; i++)
        zarr->cells *= divide_up(entry->shape[i], found->cell_shape[i]);
    zarr->cell_shape = arena_copy(arena, found->cell_shape, entry->rank * sizeof(uint64_t));
    zarr->chunk_shape = arena_copy(arena, found->chunk_shape, entry->rank * sizeof(uint64_t));
    return zarr->cell_shape && zarr->chunk_shape ? 1 : fail_memory(error);
}

int zarr_describe(struct parse *parse, struct json_span document, struct entry *entry,
                  struct zarr *zarr)
{
    struct description found = {.entry = entry, .zarr = zarr};
    cJSON *root = json_load(document.text, document.length, parse->error);

    if (!root && parse->error->code != EINVAL)
        return -1;
    *zarr = (struct zarr){.cells = 1, .chunks_per_cell = 1};
    bool sound = root && read_document(root, &found);
    cJSON_Delete(root);
    if (!sound && found.unsupported[0])
        return entry_drop(parse, entry, "has the zarr %s, which is not supported",
                          found.unsupported);
    if (!sound)
        return entry_drop(parse, entry, "has a malformed .zarray or zarr.json");
    int result = entry_measure(parse, entry);
    return result > 0 ? keep_shapes(parse->arena, &found, parse->error) : result;
}

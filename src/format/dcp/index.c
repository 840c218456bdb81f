/* Each chunk takes three Python objects, which are folded into records as they are built. */
#include "format/dcp/index.h"

#include <string.h>

#include "format/ranks/saved.h"
#include "util/text.h"

#define MODULE "torch.distributed"
#define INDEX_BYTES_MAX ((uint64_t)1 << 30)

enum {
    /* A smaller index takes so little memory that a second reading would not pay. */
    SKIM_FROM_BYTES = 2 << 20,
    RECORD_BYTES_MAX = 512 << 20,
};

enum record_kind {
    RECORD_BOX,
    RECORD_PLACE,
    RECORD_ITEM
};

/* The key of an item, which is compared as bytes. */
struct place_key {
    uint64_t name; /* the address of its dcp_name */
    uint64_t rank;
    uint64_t offsets[];
};

const char DCP_ZSTD[] = "stream.zstd/1";

static size_t key_bytes(uint64_t rank)
{
    return sizeof(struct place_key) + (size_t)rank * sizeof(uint64_t);
}

static const void *record_of(const struct value *value, enum record_kind kind)
{
    return value_is(value, VALUE_FOLDED) && value->count == kind ? value->record : NULL;
}

const struct dcp_box *dcp_box(const struct value *value)
{
    return record_of(value, RECORD_BOX);
}

const struct dcp_item *dcp_item(const struct value *value)
{
    return record_of(value, RECORD_ITEM);
}

static struct dcp_name *keep_name(struct dcp_index *index, const struct value *text)
{
    struct dcp_name *name = map_get(&index->names, text->text, text->count);

    if (name)
        return name;
    name = arena_alloc(&index->records, sizeof *name + text->count + 1);
    if (!name)
        return NULL;
    name->length = text->count;
    memcpy(name->text, text->text, text->count);
    return map_put(&index->names, name->text, name->length, name) ? name : NULL;
}

static bool is_name(const struct value *value)
{
    return value_is(value, VALUE_TEXT) && value->count <= PIECE_NAME_MAX;
}

static int set_record(struct value *value, enum record_kind kind, const void *record,
                      struct error *error)
{
    if (!record)
        return fail_memory(error);
    value->kind = VALUE_FOLDED;
    value->count = kind;
    value->record = record;
    return 0;
}

static int fold_box(struct dcp_index *index, struct value *value, struct error *error)
{
    struct entry offsets;
    uint64_t sizes[TENSOR_RANK_MAX];

    offsets.rank = 0;
    if (!torch_read_shape(attribute(value, "offsets"), &offsets) ||
        !read_numbers(attribute(value, "sizes"), offsets.rank, sizes))
        return 0;
    size_t bytes = offsets.rank * sizeof *sizes;
    struct dcp_box *box = arena_alloc(&index->records, sizeof *box + 2 * bytes);
    if (box) {
        box->rank = offsets.rank;
        memcpy(box->numbers, offsets.shape, bytes);
        memcpy(box->numbers + box->rank, sizes, bytes);
    }
    return set_record(value, RECORD_BOX, box, error);
}

static int fold_place(struct dcp_index *index, struct value *value, struct error *error)
{
    const struct value *name = attribute(value, "fqn"), *offset = attribute(value, "offset");
    struct entry offsets;

    offsets.rank = 0;
    /* A bytes item has no offset, and so the place of a scalar. */
    if (!is_name(name) ||
        (offset && !value_is(offset, VALUE_NONE) && !torch_read_shape(offset, &offsets)) ||
        offsets.rank > TENSOR_RANK_MAX)
        return 0;
    struct place_key *key = arena_alloc(&index->records, key_bytes(offsets.rank));
    if (!key || !(key->name = (uintptr_t)keep_name(index, name)))
        return fail_memory(error);
    key->rank = offsets.rank;
    memcpy(key->offsets, offsets.shape, offsets.rank * sizeof *offsets.shape);
    return set_record(value, RECORD_PLACE, key, error);
}

/* False when memory runs out. */
static bool read_transform(struct dcp_index *index, const struct value *list,
                           const char **transform)
{
    const struct value *last = value_item(list, value_length(list) - 1);

    if (!list || value_is(list, VALUE_NONE) || (value_is(list, VALUE_LIST) && !last))
        *transform = NULL;
    else if (value_length(list) == 1 && value_is_text(last, DCP_ZSTD))
        *transform = DCP_ZSTD;
    else
        return (*transform = arena_printf(&index->records, "%s%.100s",
                                          value_length(list) > 1 ? "a chain that ends in " : "",
                                          value_is(last, VALUE_TEXT) ? last->text : "?"));
    return true;
}

static int fold_item(struct dcp_index *index, struct value *value, struct error *error)
{
    const struct value *path = attribute(value, "relative_path");
    struct dcp_item item;

    if (!is_name(path) || path->count == 0 || strlen(path->text) != path->count ||
        !value_u64(attribute(value, "offset"), &item.offset) ||
        !value_u64(attribute(value, "length"), &item.length))
        return 0;
    if (!(item.path = keep_name(index, path)) ||
        !read_transform(index, attribute(value, "transform_descriptors"), &item.transform))
        return fail_memory(error);
    return set_record(value, RECORD_ITEM, arena_copy(&index->records, &item, sizeof item), error);
}

static int fold(void *context, struct value *value, struct error *error)
{
    struct dcp_index *index = context;
    const char *class = value_global(value->object->callable, MODULE);

    if (index->records.total > RECORD_BYTES_MAX)
        return fail(error, "has records of chunks that pass the limit of %s",
                    human_size(RECORD_BYTES_MAX).text);
    if (strcmp(class, "ChunkStorageMetadata") == 0)
        return fold_box(index, value, error);
    if (strcmp(class, "MetadataIndex") == 0)
        return fold_place(index, value, error);
    return strcmp(class, "_StorageInfo") == 0 ? fold_item(index, value, error) : 0;
}

static struct value *read_pickle(struct dcp_index *index, struct parse *parse)
{
    struct cursor cursor = cursor_open(parse->source, 0, parse->end, parse->error);
    struct cursor ahead = cursor_over(fetch_unverified, parse->source, 0, parse->end, parse->error);
    struct value *root = pickle_read_folded(
        &index->pickle, &cursor, parse->end < SKIM_FROM_BYTES ? NULL : &ahead, fold, index);

    parse->unfinished = cursor.overran;
    cursor_close(&ahead);
    cursor_close(&cursor);
    return root;
}

static int map_places(struct dcp_index *index, struct error *error)
{
    for (size_t i = 0; i < index->items->count; i += 2) {
        const struct place_key *key = record_of(index->items->items[i], RECORD_PLACE);
        const struct dcp_item *item = dcp_item(index->items->items[i + 1]);

        if (key && item && !map_put(&index->places, key, key_bytes(key->rank), (void *)item))
            return fail_memory(error);
    }
    return 0;
}

int dcp_index_read(struct dcp_index *index, struct parse *parse)
{
    if (parse->end > INDEX_BYTES_MAX)
        return fail(parse->error, "is larger than the limit of %s",
                    human_size(INDEX_BYTES_MAX).text);
    struct value *root = read_pickle(index, parse);

    if (!value_is_call(root, MODULE, "Metadata") &&
        !value_is_call(root, "megatron", "MCoreMetadata"))
        return root ? 0 : -1;
    index->root = root;
    index->tensors = value_dict(attribute(root, "state_dict_metadata"));
    index->items = value_dict(attribute(root, "storage_data"));
    if (!index->tensors || !index->items)
        return fail(parse->error,
                    "does not say where its chunks lie; only what FileSystemWriter and its "
                    "like have written is supported");
    return map_places(index, parse->error);
}

const struct dcp_name *dcp_index_name(const struct dcp_index *index, const struct value *text)
{
    return map_get(&index->names, text->text, text->count);
}

const struct dcp_item *dcp_index_find(const struct dcp_index *index, const struct dcp_name *name,
                                      const struct dcp_box *box)
{
    uint64_t key[2 + TENSOR_RANK_MAX] = {(uintptr_t)name, box->rank};

    memcpy(key + 2, box->numbers, box->rank * sizeof *box->numbers);
    return map_get(&index->places, key, key_bytes(box->rank));
}

void dcp_index_free(struct dcp_index *index)
{
    pickle_free(&index->pickle);
    arena_free(&index->records);
    map_free(&index->names);
    map_free(&index->places);
}

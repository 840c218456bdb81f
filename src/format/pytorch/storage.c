/* Storages: the runs of elements that a checkpoint keeps outside its pickle. */
#include "format/pytorch/pytorch.h"
#include "format/readers.h"
#include "util/checked.h"

enum {
    KEY_BYTES_MAX = 255,
    COUNT_BYTES = 8, /* before each storage of the legacy layout */
};

/* Quantised storages are here for their sizes, which say where later ones lie. */
static const struct {
    const char *name;
    enum dtype type;
} classes[] = {
    {"FloatStorage", DTYPE_F32},        {"BFloat16Storage", DTYPE_BF16},
    {"HalfStorage", DTYPE_F16},         {"DoubleStorage", DTYPE_F64},
    {"LongStorage", DTYPE_I64},         {"IntStorage", DTYPE_I32},
    {"ShortStorage", DTYPE_I16},        {"CharStorage", DTYPE_I8},
    {"ByteStorage", DTYPE_U8},          {"BoolStorage", DTYPE_BOOL},
    {"ComplexFloatStorage", DTYPE_C64}, {"ComplexDoubleStorage", DTYPE_C128},
    {"UntypedStorage", DTYPE_U8},       {"_UntypedStorage", DTYPE_U8},
    {"QInt8Storage", DTYPE_I8},         {"QUInt8Storage", DTYPE_U8},
    {"QInt32Storage", DTYPE_I32},       {"QUInt4x2Storage", DTYPE_U8},
    {"QUInt2x4Storage", DTYPE_U8},
};

static bool is_key(const struct value *key)
{
    return value_is(key, VALUE_TEXT) && key->count <= KEY_BYTES_MAX;
}

/* The id is ("storage", class, key, device, count), and in the legacy layout a view follows. */
bool torch_storage(const struct value *persistent, struct storage *storage)
{
    const struct value *id = value_is(persistent, VALUE_PERSISTENT) ? persistent->items[0] : NULL;
    const struct value *class = value_item(id, 1);

    storage->key = value_item(id, 2);
    storage->view = value_is(value_item(id, 5), VALUE_NONE) ? NULL : value_item(id, 5);
    if (!value_is_text(value_item(id, 0), "storage") || !value_is(class, VALUE_GLOBAL) ||
        !is_key(storage->key) || !value_u64(value_item(id, 4), &storage->count))
        return false;
    for (size_t i = 0; i < COUNT_OF(classes); i++) {
        if (strcmp(class->text + class->count + 1, classes[i].name) == 0) {
            storage->type = classes[i].type;
            return dtype_bytes(storage->type, storage->count, &storage->bytes) &&
                   storage->bytes <= TENSOR_SIZE_MAX;
        }
    }
    return false;
}

bool torch_storage_unused(const struct torch *torch, const struct storage *storage)
{
    return storage->bytes > 0 && !map_get(&torch->used, storage->key->text, storage->key->count);
}

bool torch_storage_use(struct torch *torch, const struct storage *storage)
{
    return map_put(&torch->used, storage->key->text, storage->key->count, torch);
}

struct zip_entry *torch_member(const struct torch *torch, const char *name)
{
    return map_find(&torch->members, name);
}

static const struct reader *zipped_reader(struct torch *torch, const struct storage *storage,
                                          const char **fault)
{
    buf_truncate(&torch->key, 0);
    buf_puts(&torch->key, "data/");
    buf_add(&torch->key, storage->key->text, storage->key->count);
    if (torch->key.failed)
        return NULL;
    struct zip_entry *entry = map_get(&torch->members, torch->key.data, torch->key.length);
    *fault = entry ? zip_fault(entry) : "is missing from the zip";
    return entry && !*fault ? zip_reader(torch->parse->arena, &torch->zip, entry) : NULL;
}

const struct reader *torch_storage_reader(struct torch *torch, const struct storage *storage,
                                          const char **fault)
{
    uint64_t element = dtype_info(storage->type)->block_bytes, first = 0, count = 0;
    const struct reader *whole;

    *fault = NULL;
    if (torch->zip.source)
        whole = zipped_reader(torch, storage, fault);
    else if (!(whole = map_get(&torch->placed, storage->key->text, storage->key->count)))
        *fault = "cannot be found in the file";
    if (!whole)
        return NULL;
    if (whole->size / element != storage->count)
        *fault = "is not of the size that the pickle gives";
    else if (storage->view && !(value_u64(value_item(storage->view, 1), &first) &&
                                value_u64(value_item(storage->view, 2), &count) &&
                                range_fits(first, count, storage->count)))
        *fault = "is a view that does not fit";
    if (*fault)
        return NULL;
    return storage->view
               ? reader_window(torch->parse->arena, whole, first * element, count * element)
               : whole;
}

/* As in torch.load, the first id to name a key gives its type. */
static int index_ids(struct torch *torch, struct map *ids)
{
    for (size_t i = torch->pickle.persistent.count; i-- > 0;) {
        struct value *id = torch->pickle.persistent.items[i];
        struct storage storage;

        if (torch_storage(id, &storage) && !map_put(ids, storage.key->text, storage.key->count, id))
            return fail_memory(torch->parse->error);
    }
    return 0;
}

int torch_place_storages(struct torch *torch, const struct value *keys, uint64_t offset)
{
    struct parse *parse = torch->parse;
    struct map ids = {0};
    int result = index_ids(torch, &ids);

    for (size_t i = 0; i < keys->count && result == 0; i++) {
        const struct value *key = keys->items[i];
        struct storage storage;

        /* Without its type a storage has no known size, and those after it have no known place. */
        if (!is_key(key) || !torch_storage(map_get(&ids, key->text, key->count), &storage) ||
            map_get(&torch->placed, key->text, key->count) || offset > INT64_MAX / 2)
            break;
        offset += COUNT_BYTES;
        const struct reader *reader =
            reader_counted(parse->arena, parse->source, offset, storage.bytes, storage.count);
        if (!reader || !map_put(&torch->placed, key->text, key->count, (void *)reader))
            result = fail_memory(parse->error);
        offset += storage.bytes;
    }
    map_free(&ids);
    if (result == 0 && offset > parse->end)
        parse_cut_short(parse, offset);
    return result;
}

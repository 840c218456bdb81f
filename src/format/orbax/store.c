#include "format/orbax/store.h"

#include "format/bounds.h"
#include "format/numpy/types.h"
#include "format/readers.h"
#include "util/checked.h"
#include "util/text.h"

enum {
    ZARR_DOCUMENT_BYTES_MAX = 64 * 1024,
    ZARR_CHUNKS_MAX = 4000000,    /* in one checkpoint */
    ZARR_KEY_BYTES_MAX = 1 << 30, /* the names in those chunks' keys */
};

int array_store_open(struct array_store *store)
{
    struct parse *parse = store->parse;
    const source_list *files = &store->ocdbt.index_files;

    if (!(store->shards = cells_shard_group(parse->arena)))
        return fail_memory(parse->error);
    if (!store->in_ocdbt)
        return 0;
    struct source *manifest = parse->sibling(parse->context, OCDBT_MANIFEST);
    if (!manifest)
        return fail_memory(parse->error);
    if (ocdbt_read(&store->ocdbt, parse, manifest) < 0)
        return fail_within(parse->error, "its index cannot be read");
    store->index_files =
        arena_copy(parse->arena, files->items, files->count * sizeof(struct source *));
    return store->index_files ? 0 : fail_memory(parse->error);
}

void array_store_close(struct array_store *store)
{
    ocdbt_free(&store->ocdbt);
}

bool array_store_has(const struct array_store *store, const char *key)
{
    const struct neighbours *neighbours = store->parse->neighbours;

    return store->in_ocdbt ? map_find(&store->ocdbt.by_key, key) != NULL
                           : neighbours->find(neighbours->context, key) != NULL;
}

/* Nothing tells a file that was never written from one that is lost, so none stands for zeros. */
static int find_file(struct array_store *store, const char *key, struct ocdbt_value *value)
{
    struct parse *parse = store->parse;
    bool there = array_store_has(store, key);
    struct source *source = parse->sibling(parse->context, key);

    if (!source)
        return fail_memory(parse->error);
    if (!there)
        return fail(parse->error, "needs %.400s, which is missing%s", source_path(source),
                    store->omits_zeros ? ", or was left out for being all zeros" : "");
    value->file->source = source;
    value->size = source_found_size(source);
    return 1;
}

/* Returns 1, 0 if there is no such key, or -1. value->file comes pointing to room for one. */
static int find_value(struct array_store *store, const char *key, struct ocdbt_value *value)
{
    if (!store->in_ocdbt)
        return find_file(store, key, value);
    const struct ocdbt_value *found = map_find(&store->ocdbt.by_key, key);

    if (found)
        *value = *found;
    return found != NULL;
}

static int find_cell(void *context, const char *key, struct cell_value *cell)
{
    struct array_store *store = context;
    struct parse *parse = store->parse;
    struct ocdbt_value value = {.file = &(struct data_file){0}};
    int found = find_value(store, key, &value);

    if (found <= 0)
        return found;
    if (!store->first_file)
        store->first_file = value.file->source;
    cell->file = source_path(value.file->source);
    cell->bytes = value.bytes ? reader_memory(parse->arena, value.bytes, (size_t)value.size)
                              : data_file_slice(parse, value.file, value.offset, value.size);
    return cell->bytes ? 1 : fail_memory(parse->error);
}

/* Gives the file that it came from. An EINVAL is worded to follow the tensor's name. */
static struct source *read_document(struct array_store *store, const char *key, struct buf *text)
{
    struct ocdbt_value value = {.file = &(struct data_file){0}};
    int found = find_value(store, key, &value);

    if (found == 0)
        error_set(store->parse->error, EINVAL, "is not in the OCDBT store");
    if (found <= 0)
        return NULL;
    struct source *source = value.file->source;
    struct cursor cursor =
        value.bytes ? cursor_over_memory(value.bytes, (size_t)value.size, store->parse->error)
                    : cursor_open(source, value.offset, UINT64_MAX, store->parse->error);

    cursor.overrun = "has its .zarray or zarr.json in a file that is missing or cut short";
    if (value.size > ZARR_DOCUMENT_BYTES_MAX)
        cursor_refuse(&cursor, "has a .zarray or zarr.json larger than the limit of %s",
                      human_size(ZARR_DOCUMENT_BYTES_MAX).text);
    cursor_append(&cursor, text, value.size);
    cursor_close(&cursor);
    return cursor.failed ? NULL : source;
}

static int count_chunks(struct array_store *store, const struct zarr *zarr,
                        const struct entry *entry)
{
    uint64_t limit = store->in_ocdbt ? ZARR_CHUNKS_MAX : SIBLINGS_MAX, chunks;

    if (!mul_u64(zarr->cells, zarr->chunks_per_cell, &chunks) || chunks > limit - store->chunks)
        return fail(store->parse->error, "has more than the limit of %s chunks",
                    grouped(limit).text);
    store->chunks += chunks;
    store->key_bytes += zarr->cells * entry->name_length;
    if (store->key_bytes > ZARR_KEY_BYTES_MAX)
        return fail(store->parse->error, "has more than the limit of %s of chunk keys",
                    human_size(ZARR_KEY_BYTES_MAX).text);
    return 0;
}

static int add_array(struct array_store *store, struct entry *entry, struct zarr *zarr,
                     struct source *described_by)
{
    struct parse *parse = store->parse;
    struct cells cells = {parse->arena, store->shards, find_cell, store};
    struct source **document = arena_copy(parse->arena, &described_by, sizeof(struct source *));

    if (!document)
        return fail_memory(parse->error);
    if (count_chunks(store, zarr, entry) < 0)
        return -1;
    zarr->fills_with_zero = zarr->fills_with_zero && store->omits_zeros &&
                            expansion_allowed(store->ocdbt.stored_bytes, entry->bytes);
    store->first_file = NULL;
    const struct reader *data = cells_join(&cells, zarr, entry, parse->error);
    entry->source = store->first_file;
    if (!data && parse->error->code != EINVAL)
        return -1;
    if (!data) {
        parse->incomplete = true;
        return entry_broken(parse, entry, "%s", parse->error->text);
    }
    data = reader_placed_by(parse->arena, data, store->index_files, store->ocdbt.index_files.count);
    data = reader_placed_by(parse->arena, data, document, 1);
    return entry_add(parse, entry, numpy_packed(parse->arena, data, entry->type));
}

int array_store_add(struct array_store *store, const char *key, size_t name_length)
{
    struct parse *parse = store->parse;
    struct entry entry = {.name = key, .name_length = name_length};
    struct zarr *zarr = arena_alloc(parse->arena, sizeof *zarr);
    struct buf text = {0};
    int result;

    if (!zarr)
        return fail_memory(parse->error);
    struct source *source = read_document(store, key, &text);
    if (source)
        result =
            zarr_describe(parse, (struct json_span){buf_text(&text), text.length}, &entry, zarr);
    else if (parse->error->code == EINVAL)
        result = entry_drop(parse, &entry, "%s", parse->error->text);
    else
        result = -1;
    store->document_bytes += text.length;
    buf_free(&text);
    if (result >= 0 && store->document_bytes > HEADER_BYTES_MAX)
        return fail(parse->error, "has more than the limit of %s of zarr documents",
                    human_size(HEADER_BYTES_MAX).text);
    return result > 0 ? add_array(store, &entry, zarr, source) : result;
}

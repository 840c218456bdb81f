/* Orbax: a folder in which _METADATA describes a tree, and each array of the tree is a zarr. */
#include <string.h>

#include "format/orbax/store.h"
#include "format/record.h"
#include "util/text.h"

#define UNCOMMITTED ".orbax-checkpoint-tmp"

enum {
    TREE,
    USE_OCDBT,
    USE_ZARR3,
    STORES_ZEROS,
    CUSTOM,
    FIELDS
};

static const char *const field_names[FIELDS] = {"tree_metadata", "use_ocdbt", "use_zarr3",
                                                "store_array_data_equal_to_fill_value",
                                                "custom_metadata"};

static bool marks_folder(const char *name)
{
    return strcmp(name, "_METADATA") == 0;
}

static bool is_true(struct json_span value)
{
    return value.length > 0 && value.text[0] == 't';
}

/* Empty if there is none. */
static struct json_span member(struct json_span object, const char *name)
{
    struct json_span value;

    return json_member(object, name, &value) ? value : (struct json_span){"", 0};
}

/* A leaf's name is its keys, joined with dots. */
static void put_name(struct buf *out, struct json_span leaf)
{
    struct json_span part;
    const char *joint = "";

    for (struct json_iter parts = json_iterate(member(leaf, "key_metadata"));
         json_next(&parts, NULL, &part); joint = ".") {
        buf_puts(out, joint);
        json_unquote(out, member(part, "key"));
    }
}

/* In OCDBT the arrays have been listed already, and this finds those that the store lacks. */
static int add_leaf(struct array_store *store, struct json_span leaf, const char *document,
                    struct buf *key, struct error *error)
{
    struct json_span value = member(leaf, "value_metadata"), type = member(value, "value_type");
    bool array = json_string_equals(type, "jax.Array") || json_string_equals(type, "np.ndarray");

    buf_truncate(key, 0);
    put_name(key, leaf);
    size_t name_length = key->length;
    buf_puts(key, document);
    if (key->failed)
        return fail_memory(error);
    struct entry entry = {.name = key->data, .name_length = name_length};

    if (strlen(key->data) != key->length)
        return entry_drop(store->parse, &entry, error, "has a NUL in its name");
    if (array_store_has(store, key->data))
        return store->in_ocdbt ? 0 : array_store_add(store, key->data, name_length, error);
    if (is_true(member(value, "skip_deserialize")))
        return array ? entry_drop(store->parse, &entry, error,
                                  "is kept apart, in the file named \"checkpoint\"")
                     : 0;
    /* This reports what is missing. */
    return array || json_string_equals(type, "scalar")
               ? array_store_add(store, key->data, name_length, error)
               : 0;
}

static int add_leaves(struct array_store *store, const struct json_span *fields,
                      struct error *error)
{
    const char *document = is_true(fields[USE_ZARR3]) ? ZARR_3_DOCUMENT : ZARR_2_DOCUMENT;
    struct json_span leaf;
    struct buf key = {0};
    int result = 0;

    for (struct json_iter leaves = json_iterate(fields[TREE]);
         result == 0 && json_next(&leaves, NULL, &leaf);)
        result = add_leaf(store, leaf, document, &key, error);
    buf_free(&key);
    return result;
}

static int add_ocdbt_arrays(struct array_store *store, struct error *error)
{
    for (size_t i = 0; i < store->ocdbt.values.count; i++) {
        const char *key = store->ocdbt.values.items[i]->key.bytes;

        if ((ends_with(key, ZARR_2_DOCUMENT) || ends_with(key, ZARR_3_DOCUMENT)) &&
            array_store_add(store, key, (size_t)(strrchr(key, '/') - key), error) < 0)
            return -1;
    }
    return 0;
}

static int read_checkpoint(struct parse *parse, const struct json_span *fields, struct error *error)
{
    const struct neighbours *neighbours = parse->neighbours;
    struct array_store store = {
        .parse = parse,
        .in_ocdbt =
            is_true(fields[USE_OCDBT]) || neighbours->find(neighbours->context, OCDBT_MANIFEST),
        .omits_zeros = !is_true(fields[STORES_ZEROS]),
    };
    bool read = array_store_open(&store, error) == 0 && add_ocdbt_arrays(&store, error) == 0 &&
                add_leaves(&store, fields, error) == 0;

    array_store_close(&store);
    if (json_is_object(fields[CUSTOM]))
        metadata_json(parse, fields[CUSTOM]);
    if (read && strstr(source_path(parse->source), UNCOMMITTED)) {
        parse->incomplete = true;
        parse_unfinished(parse, "is in a folder that Orbax has not finished saving");
    }
    return read ? 0 : -1;
}

static int parse_orbax(struct parse *parse, struct error *error)
{
    struct json_span fields[FIELDS];
    struct buf text = {0};
    int result = source_read_text(parse->source, HEADER_BYTES_MAX, &text, error);
    struct json_span document = {buf_text(&text), text.length};

    if (result == 0)
        result = json_validate(&document, error);
    if (result == 0 && record_fields(document, field_names, FIELDS, fields) &&
        json_is_object(fields[TREE]))
        result = read_checkpoint(parse, fields, error);
    else if (result == 0)
        result = fail(error, "has no tree_metadata, so Orbax did not write it");
    buf_free(&text);
    return result;
}

const struct format format_orbax = {
    .name = "orbax",
    .rank = RANK_LAST + 10,
    .marks_folder = marks_folder,
    .parse = parse_orbax,
};

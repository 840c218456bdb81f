/* Orbax: a folder in which _METADATA describes a tree, and each array of the tree is a zarr. */
#include <string.h>

#include "format/flax/flax.h"
#include "format/orbax/store.h"
#include "format/record.h"
#include "util/text.h"

#define METADATA "_METADATA"
#define AGGREGATE "checkpoint" /* Flax's format, for the leaves that are no zarrs */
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

struct orbax {
    struct array_store store;
    struct buf key;
    bool aggregate_read;
    struct map aggregated; /* the names of its tensors */
};

static bool marks_folder(const char *name)
{
    return strcmp(name, METADATA) == 0;
}

static bool is_true(struct json_span value)
{
    return value.length > 0 && value.text[0] == 't';
}

/* A leaf's name is its keys, joined with dots. */
static void put_name(struct buf *out, struct json_span leaf)
{
    struct json_span part;
    const char *joint = "";

    for (struct json_iter parts = json_iterate(json_find(leaf, "key_metadata"));
         json_next(&parts, NULL, &part); joint = ".") {
        buf_puts(out, joint);
        json_unquote(out, json_find(part, "key"));
    }
}

static int skip_placeholder(void *context, const struct buf *name, struct error *error)
{
    (void)context, (void)name, (void)error;
    return 0;
}

/* If the file cannot be read, that is reported, and then each array that it should have held. */
static int read_aggregate(struct orbax *orbax)
{
    struct parse *outer = orbax->store.parse, parse = parse_of_member(outer, AGGREGATE, 0, 0);
    tensor_list *tensors = outer->tensors;

    orbax->aggregate_read = true;
    if (!(parse.source = outer->sibling(outer->context, AGGREGATE)))
        return fail_memory(orbax->store.parse->error);
    parse.end = source_found_size(parse.source);
    parse.first_tensor = tensors->count;
    if (flax_read(&parse, skip_placeholder, NULL) < 0) {
        if (orbax->store.parse->error->code != EINVAL)
            return -1;
        tensors->count = parse.first_tensor;
        parse_unfinished(&parse, "%s", orbax->store.parse->error->text);
    }
    outer->incomplete |= parse.incomplete;
    for (size_t i = parse.first_tensor; i < tensors->count; i++) {
        if (!map_put(&orbax->aggregated, tensors->items[i].name, tensors->items[i].name_length,
                     orbax))
            return fail_memory(orbax->store.parse->error);
    }
    return 0;
}

/* A Python number is there as a number, which is no tensor. */
static int add_aggregated(struct orbax *orbax, const struct entry *entry, bool array)
{
    struct parse *parse = orbax->store.parse;

    if (!orbax->aggregate_read && (array || parse_has_beside(parse, AGGREGATE)) &&
        read_aggregate(orbax) < 0)
        return -1;
    if (!array || map_get(&orbax->aggregated, entry->name, entry->name_length))
        return 0;
    return entry_drop(parse, entry, "should be in the file named \"" AGGREGATE "\", and is not");
}

/* In OCDBT the arrays have been listed already, and this finds those that the store lacks. */
static int add_leaf(struct orbax *orbax, struct json_span leaf, const char *document)
{
    struct array_store *store = &orbax->store;
    struct buf *key = &orbax->key;
    struct json_span value = json_find(leaf, "value_metadata"),
                     type = json_find(value, "value_type");
    bool array = json_string_equals(type, "jax.Array") || json_string_equals(type, "np.ndarray");

    buf_truncate(key, 0);
    put_name(key, leaf);
    size_t name_length = key->length;
    buf_puts(key, document);
    if (key->failed)
        return fail_memory(orbax->store.parse->error);
    struct entry entry = {.name = key->data, .name_length = name_length};

    if (strlen(key->data) != key->length)
        return entry_drop(store->parse, &entry, "has a NUL in its name");
    if (array_store_has(store, key->data))
        return store->in_ocdbt ? 0 : array_store_add(store, key->data, name_length);
    if (is_true(json_find(value, "skip_deserialize")))
        return add_aggregated(orbax, &entry, array);
    /* This reports what is missing. */
    return array || json_string_equals(type, "scalar")
               ? array_store_add(store, key->data, name_length)
               : 0;
}

static int add_leaves(struct orbax *orbax, const struct json_span *fields)
{
    const char *document = is_true(fields[USE_ZARR3]) ? ZARR_3_DOCUMENT : ZARR_2_DOCUMENT;
    struct json_span leaf;
    int result = 0;

    for (struct json_iter leaves = json_iterate(fields[TREE]);
         result == 0 && json_next(&leaves, NULL, &leaf);)
        result = add_leaf(orbax, leaf, document);
    return result;
}

static int add_ocdbt_arrays(struct array_store *store)
{
    for (size_t i = 0; i < store->ocdbt.values.count; i++) {
        const char *key = store->ocdbt.values.items[i]->key.bytes;

        if ((ends_with(key, ZARR_2_DOCUMENT) || ends_with(key, ZARR_3_DOCUMENT)) &&
            array_store_add(store, key, (size_t)(strrchr(key, '/') - key)) < 0)
            return -1;
    }
    return 0;
}

static int finish(struct orbax *orbax, int result)
{
    struct parse *parse = orbax->store.parse;

    array_store_close(&orbax->store);
    buf_free(&orbax->key);
    map_free(&orbax->aggregated);
    if (result == 0 && parse->format && strstr(source_path(parse->source), UNCOMMITTED))
        parse_unfinished(parse, "is in a folder that Orbax has not finished saving");
    return result;
}

static int read_checkpoint(struct parse *parse, const struct json_span *fields)
{
    struct orbax orbax = {
        .store = {
            .parse = parse,
            .in_ocdbt = is_true(fields[USE_OCDBT]) || parse_has_beside(parse, OCDBT_MANIFEST),
            .omits_zeros = !is_true(fields[STORES_ZEROS]),
        }};
    bool read = array_store_open(&orbax.store) == 0 && add_ocdbt_arrays(&orbax.store) == 0 &&
                add_leaves(&orbax, fields) == 0;

    if (json_is_object(fields[CUSTOM]))
        metadata_json(parse, fields[CUSTOM]);
    return finish(&orbax, read ? 0 : -1);
}

static int parse_orbax(struct parse *parse)
{
    struct json_span fields[FIELDS];
    struct buf text = {0};
    int result = source_read_text(parse->source, HEADER_BYTES_MAX, &text, parse->error);
    struct json_span document = {buf_text(&text), text.length};

    if (result == 0)
        result = json_validate(&document, parse->error);
    if (result == 0 && record_fields(document, field_names, FIELDS, fields) &&
        json_is_object(fields[TREE]))
        result = read_checkpoint(parse, fields);
    else if (result == 0)
        result = fail(parse->error, "has no tree_metadata, so Orbax did not write it");
    buf_free(&text);
    return result;
}

const struct format format_orbax = {
    .name = "orbax",
    .rank = 110,
    .marks_folder = marks_folder,
    .parse = parse_orbax,
};

/* ---- Before _METADATA, the aggregate was the tree, with a placeholder for each zarr ---- */

static bool sniff_early(const struct parse *parse, const uint8_t *head, size_t length)
{
    return parse->start == 0 && strcmp(parse->name, AGGREGATE) == 0 &&
           format_flax.sniff(parse, head, length);
}

static int add_placeholder(void *context, const struct buf *name, struct error *error)
{
    struct orbax *orbax = context;

    buf_truncate(&orbax->key, 0);
    buf_printf(&orbax->key, "%s" ZARR_2_DOCUMENT, buf_text(name));
    return orbax->key.failed
               ? fail_memory(error)
               : array_store_add(&orbax->store, orbax->key.data, strlen(buf_text(name)));
}

static int parse_early(struct parse *parse)
{
    if (parse_has_beside(parse, METADATA))
        return parse_pass_over(parse, "is part of an Orbax checkpoint; give its folder");
    struct orbax orbax = {.store = {.parse = parse,
                                    .in_ocdbt = parse_has_beside(parse, OCDBT_MANIFEST),
                                    .omits_zeros = true}};
    int result = array_store_open(&orbax.store);

    if (result == 0)
        result = flax_read(parse, add_placeholder, &orbax);
    /* Without a placeholder, nothing tells it from a file of Flax's own. */
    if (parse->format && orbax.key.length == 0)
        parse->format = &format_flax;
    return finish(&orbax, result);
}

const struct format format_early_orbax = {
    .name = "orbax-early",
    .rank = 110,
    .sniff = sniff_early,
    .parse = parse_early,
};

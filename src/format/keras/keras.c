/* Keras's three containers: an HDF5 file, a zip round one, and an index of several. */
#include <string.h>

#include "format/keras/hdf5.h"
#include "format/record.h"
#include "format/zip/zip.h"
#include "util/map.h"
#include "util/path.h"
#include "util/text.h"

#define WEIGHTS "model.weights.h5"
#define INDEX_SUFFIX ".weights.json"

enum {
    KERAS_SHARDS_MAX = 10000
};

static bool named_as_archive(const struct parse *parse)
{
    return is_one_of(path_extension(parse->name), "keras");
}

/* Keras starts an archive with its metadata. */
static bool sniff(const struct parse *parse, const uint8_t *head, size_t length)
{
    static const char metadata[] = "metadata.json";
    size_t first_length;

    if (!zip_sniff(head, length))
        return head_has_at(head, length, 0, HDF5_MAGIC);
    const char *first = zip_first_name(head, length, &first_length);
    return (named_as_archive(parse) && !zip_first_name_has(head, length, "/data.pkl") &&
            !zip_first_name_has(head, length, ".npy")) ||
           (first_length == strlen(metadata) && memcmp(first, metadata, first_length) == 0);
}

static int read_plain(struct parse *parse, struct source *source, uint64_t start, uint64_t end)
{
    struct hdf5_file file = {source, start, reader_slice(parse->arena, source, start, end - start)};

    return hdf5_read(parse, &file);
}

/* ---- .keras ---- */

static struct zip_entry *find_member(const struct zip *zip, const char *name)
{
    for (size_t i = zip->entries.count; i-- > 0;) {
        if (strcmp(zip->entries.items[i].name, name) == 0)
            return &zip->entries.items[i];
    }
    return NULL;
}

static int read_member(struct parse *parse, const struct zip *zip, struct zip_entry *member)
{
    if (member->method == ZIP_DEFLATED)
        return fail(parse->error, "has been zipped again with compression, which is not supported; "
                                  "unzip its " WEIGHTS);
    if (zip_find_start(zip, member, parse->error) < 0)
        return -1;
    const struct reader *bytes = zip_reader(parse->arena, zip, member);
    return hdf5_read(parse, &(struct hdf5_file){parse->source, member->start, bytes});
}

static int read_archive(struct parse *parse)
{
    struct zip zip;
    int result = zip_open(&zip, parse->source, parse->start, parse->end, parse->error);
    struct zip_entry *member = result == 0 ? find_member(&zip, WEIGHTS) : NULL;

    parse->unfinished = zip.cut;
    if (member)
        result = read_member(parse, &zip, member);
    else if (result == 0 && named_as_archive(parse))
        result = fail(parse->error, "is a zip with no " WEIGHTS " at its top; unzip its weights");
    else if (result == 0)
        parse_pass_over(parse, NULL);
    zip_close(&zip);
    return result;
}

/* ---- Shards ---- */

static enum file_role role(const char *name)
{
    return ends_with(name, INDEX_SUFFIX) ? ROLE_INDEX : ROLE_NONE;
}

static bool matches(const struct parse *parse)
{
    return role(parse->name) == ROLE_INDEX && json_find(parse->json, "weight_map").length > 0;
}

/* A shard that cannot be read leaves the others. "seen" has the shards as they are spelt. */
static int read_shard(struct parse *parse, struct json_span name, struct map *seen)
{
    struct source *shard;
    size_t before = parse->tensors->count;

    if (map_get(seen, name.text, name.length))
        return 0;
    int found = record_sibling(parse, name, &shard);
    if (found <= 0)
        return found < 0 ? -1
                         : fail(parse->error, "has %.*s for the name of a shard", SPAN_SHOWN(name));
    if (!map_put(seen, name.text, name.length, shard))
        return fail_memory(parse->error);
    if (seen->count > KERAS_SHARDS_MAX)
        return fail(parse->error, "lists more than the limit of %s shards",
                    grouped(KERAS_SHARDS_MAX).text);
    if (!source_present(shard))
        error_set(parse->error, EINVAL, "is missing");
    else if (read_plain(parse, shard, 0, source_found_size(shard)) == 0)
        return 0;
    if (parse->error->code != EINVAL)
        return -1;
    parse->tensors->count = before;
    parse->incomplete = true;
    parse_unfinished(parse, "needs %.300s, which %.400s", source_path(shard), parse->error->text);
    return 0;
}

/* The index gives each layer a shard, or a list of them. */
static int read_shards(struct parse *parse)
{
    struct json_span table = json_find(parse->json, "weight_map"), shards, name;
    struct map seen = {0};
    int result = 0;

    for (struct json_iter layers = json_iterate(table);
         result == 0 && json_next(&layers, NULL, &shards);) {
        if (!json_is_array(shards))
            result = read_shard(parse, shards, &seen);
        for (struct json_iter list = json_iterate(shards);
             result == 0 && json_next(&list, NULL, &name);)
            result = read_shard(parse, name, &seen);
    }
    map_free(&seen);
    return result;
}

static int parse_keras(struct parse *parse)
{
    char first;

    if (parse->json.length > 0)
        return read_shards(parse);
    if (source_read_header(parse->source, parse->start, 1, &first, parse->error) < 0)
        return -1;
    return first == 'P' ? read_archive(parse)
                        : read_plain(parse, parse->source, parse->start, parse->end);
}

const struct format format_keras = {
    .name = "keras",
    .rank = 121,
    .extensions = "keras h5 hdf5",
    .role = role,
    .promise = "a Keras archive or an HDF5 file",
    .shard_extension = "h5",
    .index_renames = true,
    .nests = true,
    .sniff = sniff,
    .matches = matches,
    .parse = parse_keras,
};

/* TVM's tensor cache, as MLC and WebLLM use it: a JSON index of shards and the records in them. */
#include "format/numpy/types.h"
#include "format/readers.h"
#include "format/record.h"
#include "reader/convert.h"
#include "util/checked.h"
#include "util/text.h"

enum {
    SHARDS_UNCOUNTED = 10000 /* an index of fewer is spared a second pass over its text */
};

/* Shards, their records, and the flat records of early 2023 all draw on one set of names. */
enum field {
    NAME,
    SHAPE,
    TYPE,
    FORMAT,
    NBYTES,
    OFFSET,
    PATH,
    RECORDS,
    MD5,
    FIELDS
};

static const char *const field_names[FIELDS] = {
    "name", "shape", "dtype", "format", "nbytes", "byteOffset", "dataPath", "records", "md5sum",
};

/* What TVM has besides NumPy's names. */
static const struct {
    const char *name;
    enum dtype type;
} types[] = {
    {"float", DTYPE_F32},
    {"bfloat", DTYPE_BF16},
    {"int", DTYPE_I32},
    {"uint", DTYPE_U32},
    {"e4m3_float8", DTYPE_F8_E4M3FN},
    {"e5m2_float8", DTYPE_F8_E5M2},
    {"float6_e2m3fn", DTYPE_F6_E2M3},
    {"float6_e3m2fn", DTYPE_F6_E3M2},
};

struct shard {
    struct parse *parse;
    struct buf *scratch;
    struct source *source;
    bool flat; /* the shard is its one record */
    bool has_size;
    uint64_t size;
    bool unusable;
    struct error reason;
};

static bool is_own_name(const char *name)
{
    return is_one_of(name, "tensor-cache.json ndarray-cache.json tensor-cache-b16.json "
                           "ndarray-cache-b16.json");
}

/* The twin lists the same shards again, with the narrowed records as they are stored. */
static enum file_role role(const char *name)
{
    if (ends_with(name, "-cache-b16.json"))
        return ROLE_SPARE;
    return is_own_name(name) ? ROLE_INDEX : ROLE_NONE;
}

static const char *remark(const char *name)
{
    if (!starts_with(name, "params_shard_") || !ends_with(name, ".bin"))
        return NULL;
    return "is a shard with no tensor-cache.json or ndarray-cache.json that says what is in it; "
           "fetch that index, or convert the model again";
}

static bool lists_shards(struct json_span document)
{
    struct json_span records = json_find(document, "records"), first;
    struct json_iter iter = json_iterate(records);

    return json_is_array(records) && json_next(&iter, NULL, &first) &&
           json_find(first, "dataPath").length > 0;
}

static bool matches(const struct parse *parse)
{
    return is_own_name(parse->name) || lists_shards(parse->json);
}

/* A vector type such as float16x4 adds a last dimension, as it does in NumPy. */
static bool read_type(struct json_span string, struct entry *entry)
{
    if (!json_is_string(string))
        return false;
    const char *name = string.text + 1;
    size_t length = string.length - 2;
    const char *cross = memrchr(name, 'x', length);
    uint64_t lanes = 1;
    char element[32];

    if (cross && !starts_with(name, "complex")) {
        if (!parse_u64(cross + 1, length - (size_t)(cross + 1 - name), &lanes) || lanes == 0)
            return false;
        length = (size_t)(cross - name);
    }
    if (lanes > 1)
        entry_add_dimension(entry, lanes);
    if (length >= sizeof element)
        return false;
    memcpy(element, name, length);
    element[length] = '\0';
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        if (strcmp(element, types[i].name) == 0) {
            entry->type = types[i].type;
            return true;
        }
    }
    return numpy_type_named(element, &entry->type);
}

/* The writer labels every record f32-to-bf16, but narrows only those that are exactly float32. */
static bool is_narrowed(const struct json_span *fields)
{
    return json_string_equals(fields[FORMAT], "f32-to-bf16") &&
           json_string_equals(fields[TYPE], "float32");
}

static bool is_four_bit(enum dtype type)
{
    return type == DTYPE_I4 || type == DTYPE_U4 || type == DTYPE_F4;
}

static bool is_sub_byte(enum dtype type)
{
    return dtype_info(type)->block_elements > 1;
}

/* TVM packs 4-bit values high nibble first, unless NumPy has given each a byte on the way out. */
static const struct reader *decode(struct arena *arena, const struct entry *entry,
                                   const struct reader *stored, bool narrowed)
{
    if (narrowed)
        return reader_f32(arena, stored, DTYPE_BF16, entry->count);
    if (stored && is_sub_byte(entry->type) && stored->size == entry->count)
        return reader_low_bits(arena, stored, entry->type);
    return is_four_bit(entry->type) ? reader_nibbles_swapped(arena, stored) : stored;
}

static int claim_size(struct shard *shard, uint64_t size)
{
    struct claim claim = {
        .origin = source_path(shard->parse->source), .has_size = true, .size = size};

    shard->has_size = true;
    shard->size = size;
    return source_claim(shard->source, &claim, shard->parse->error);
}

static int place_record(struct shard *shard, const struct json_span *fields,
                        const struct entry *entry)
{
    struct parse *parse = shard->parse;
    bool narrowed = is_narrowed(fields);
    uint64_t needed = narrowed ? entry->bytes / 2 : entry->bytes, stored = needed, offset = 0;

    if (fields[FORMAT].length && !json_string_equals(fields[FORMAT], "raw") &&
        !json_string_equals(fields[FORMAT], "f32-to-bf16"))
        return entry_broken(parse, entry, "has the unsupported format %.*s",
                            SPAN_SHOWN(fields[FORMAT]));
    if ((!shard->flat || fields[NBYTES].length) && !record_u64(fields[NBYTES], &stored))
        return entry_broken(parse, entry, "has no valid nbytes");
    if ((!shard->flat || fields[OFFSET].length) && !record_u64(fields[OFFSET], &offset))
        return entry_broken(parse, entry, "has no valid byteOffset");
    if (stored != needed && !(is_sub_byte(entry->type) && stored == entry->count))
        return entry_broken(parse, entry,
                            "has nbytes %s, but its shape needs %s; convert the model again",
                            grouped(stored).text, grouped(needed).text);
    if (shard->flat && claim_size(shard, stored) < 0)
        return -1;
    if (!range_fits(offset, stored, shard->has_size ? shard->size : INT64_MAX))
        return entry_broken(parse, entry,
                            "(%s bytes at %s) ends past the end of %s; convert the model again",
                            grouped(stored).text, grouped(offset).text, source_path(shard->source));
    if (!shard->has_size)
        source_expect_extent(shard->source, offset + stored);
    const struct reader *slice = reader_slice(parse->arena, shard->source, offset, stored);
    return entry_add(parse, entry, decode(parse->arena, entry, slice, narrowed));
}

static int read_record(struct shard *shard, struct json_span record)
{
    struct parse *parse = shard->parse;
    struct json_span fields[FIELDS];
    struct entry entry = {.source = shard->source};
    bool sound = record_fields(record, field_names, FIELDS, fields);

    if (!record_name(fields[NAME], shard->scratch, &entry))
        return fail_memory(parse->error);
    if (!sound || !json_is_string(fields[NAME]))
        return entry_drop(parse, &entry, "has a malformed record");
    if (!record_shape(fields[SHAPE], &entry))
        return entry_drop(parse, &entry, "has a malformed shape");
    if (!read_type(fields[TYPE], &entry))
        return entry_drop(parse, &entry, "has the unsupported type %.*s", SPAN_SHOWN(fields[TYPE]));
    int result = entry_measure(parse, &entry);
    if (result <= 0)
        return result;
    if (shard->unusable)
        return entry_unreadable(parse, &entry, shard->reason.text);
    return place_record(shard, fields, &entry);
}

static void refuse_shard(struct shard *shard, const char *field, struct json_span value)
{
    if (shard->unusable)
        return;
    shard->unusable = true;
    error_set(&shard->reason, EINVAL, "shard %s has the unsupported or malformed %s %.*s",
              shard->source ? source_path(shard->source) : "entry", field, SPAN_SHOWN(value));
    parse_problem(shard->parse, "%s", shard->reason.text);
}

static int claim_digest(struct shard *shard, struct json_span md5)
{
    struct claim claim = {.origin = source_path(shard->parse->source)};

    if (md5.length == 0 || json_string_equals(md5, ""))
        return 0;
    if (json_is_string(md5) &&
        digest_parse(md5.text + 1, md5.length - 2, DIGEST_MD5, &claim.digest))
        return source_claim(shard->source, &claim, shard->parse->error);
    refuse_shard(shard, "md5sum", md5);
    return 0;
}

static int open_shard(struct shard *shard, const struct json_span *fields)
{
    uint64_t size;
    int found = record_sibling(shard->parse, fields[PATH], &shard->source);

    if (found == 0)
        refuse_shard(shard, "dataPath", fields[PATH]);
    if (found <= 0)
        return found;
    if (claim_digest(shard, fields[MD5]) < 0)
        return -1;
    if (shard->flat)
        return 0;
    if (fields[FORMAT].length && !json_string_equals(fields[FORMAT], "raw-shard"))
        refuse_shard(shard, "format", fields[FORMAT]);
    if (record_u64(fields[NBYTES], &size))
        return claim_size(shard, size);
    if (fields[NBYTES].length)
        refuse_shard(shard, "nbytes", fields[NBYTES]);
    return 0;
}

static int read_shard(struct parse *parse, struct json_span object, struct buf *scratch)
{
    struct json_span fields[FIELDS], record;
    bool sound = record_fields(object, field_names, FIELDS, fields);
    struct shard shard = {.parse = parse, .scratch = scratch, .flat = fields[NAME].length > 0};

    if (!sound || shard.flat == json_is_array(fields[RECORDS]))
        return fail(parse->error, "has an entry that is not a shard, or repeats a key: %.*s",
                    SPAN_SHOWN(object));
    if (open_shard(&shard, fields) < 0)
        return -1;
    if (shard.flat)
        return read_record(&shard, object);
    for (struct json_iter iter = json_iterate(fields[RECORDS]); json_next(&iter, NULL, &record);) {
        if (read_record(&shard, record) < 0)
            return -1;
    }
    return 0;
}

static int parse_tensor_cache(struct parse *parse)
{
    static const char *const names[] = {"records", "metadata"};
    struct json_span fields[COUNT_OF(names)], shard;
    struct buf scratch = {0};
    int result = 0;

    if (is_own_name(parse->name) && !lists_shards(parse->json))
        return fail(parse->error, "lists no shards under \"records\"; convert the model again");
    if (!record_fields(parse->json, names, COUNT_OF(names), fields))
        return fail(parse->error, "repeats the key \"records\" or \"metadata\"");
    metadata_json(parse, fields[1]);
    struct json_iter iter = json_iterate(fields[0]);
    for (size_t count = 1; result == 0 && json_next(&iter, NULL, &shard); count++) {
        result = read_shard(parse, shard, &scratch);
        if (result == 0 && count == SHARDS_UNCOUNTED) {
            parse->siblings = count;
            result = record_count_files(parse, iter);
        }
    }
    buf_free(&scratch);
    return result;
}

const struct format format_tensor_cache = {
    .name = "tensor-cache",
    .rank = 0,
    .role = role,
    .remark = remark,
    .stems = "tensor-cache ndarray-cache",
    .any_stem = true,
    .matches = matches,
    .parse = parse_tensor_cache,
};

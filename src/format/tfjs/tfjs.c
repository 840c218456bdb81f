/* TensorFlow.js: a manifest of groups, each a list of files and the weights that fill them. */
#include <stdlib.h>

#include "format/bounds.h"
#include "format/record.h"
#include "format/tfjs/files.h"
#include "reader/convert.h"
#include "util/checked.h"
#include "util/text.h"

#define SIZE_UNKNOWN UINT64_MAX

struct type_name {
    const char *name;
    enum dtype type;
};

static const struct type_name value_types[] = {
    {"float32", DTYPE_F32}, {"int32", DTYPE_I32}, {"bool", DTYPE_BOOL}, {"complex64", DTYPE_C64}};
static const struct type_name code_types[] = {
    {"uint8", DTYPE_U8}, {"uint16", DTYPE_U16}, {"float16", DTYPE_F16}};

struct weight {
    struct json_span name;
    struct entry entry;
    const char *fault;
    bool strings;
    enum dtype stored; /* differs from the entry's type if it is quantised */
    double scale;
    double minimum;
};

struct group {
    struct parse *parse;
    struct json_span weights;
    struct tfjs_files files;
    VEC(uint64_t) sizes; /* what each weight takes in the files, as far as that is known */
    struct buf name;
};

/* model.json has the list of groups as a member. Older exports keep it in a file of its own. */
static bool find_groups(struct json_span document, struct json_span *groups)
{
    struct json_span first, member;

    *groups = document;
    if (json_is_object(document))
        return json_member(document, "weightsManifest", groups) && json_is_array(*groups);
    struct json_iter iter = json_iterate(document);
    return json_next(&iter, NULL, &first) && json_member(first, "paths", &member) &&
           json_member(first, "weights", &member);
}

static enum file_role role(const char *name)
{
    return strcmp(name, "model.json") == 0 || ends_with(name, "weights_manifest.json") ? ROLE_INDEX
                                                                                       : ROLE_NONE;
}

static bool matches(const struct parse *parse)
{
    struct json_span groups;

    return find_groups(parse->json, &groups);
}

static bool find_type(const struct type_name *types, size_t count, struct json_span name,
                      enum dtype *type)
{
    for (size_t i = 0; i < count; i++) {
        if (json_string_equals(name, types[i].name)) {
            *type = types[i].type;
            return true;
        }
    }
    return false;
}

static bool read_quantisation(struct json_span object, struct weight *weight)
{
    enum {
        TYPE,
        SCALE,
        MINIMUM,
        FIELDS
    };
    static const char *const names[FIELDS] = {"dtype", "scale", "min"};
    struct json_span fields[FIELDS];
    enum dtype type = weight->entry.type;

    if (!record_fields(object, names, FIELDS, fields) ||
        !find_type(code_types, COUNT_OF(code_types), fields[TYPE], &weight->stored))
        return false;
    if (weight->stored == DTYPE_F16)
        return type == DTYPE_F32;
    return (type == DTYPE_F32 || type == DTYPE_I32) &&
           record_double(fields[SCALE], &weight->scale) &&
           record_double(fields[MINIMUM], &weight->minimum);
}

static void read_weight(struct json_span object, struct weight *weight)
{
    enum {
        NAME,
        SHAPE,
        TYPE,
        QUANTISATION,
        FIELDS
    };
    static const char *const names[FIELDS] = {"name", "shape", "dtype", "quantization"};
    struct json_span fields[FIELDS];
    bool sound = record_fields(object, names, FIELDS, fields);

    *weight = (struct weight){.name = fields[NAME],
                              .strings = json_string_equals(fields[TYPE], "string")};
    if (!sound || !json_is_string(fields[NAME]) || !record_shape(fields[SHAPE], &weight->entry))
        weight->fault = "has a malformed record";
    else if (!weight->strings &&
             !find_type(value_types, COUNT_OF(value_types), fields[TYPE], &weight->entry.type))
        weight->fault = "has an unsupported type";
    weight->stored = weight->entry.type;
    if (!weight->fault && fields[QUANTISATION].length &&
        !read_quantisation(fields[QUANTISATION], weight))
        weight->fault = "has an unsupported or malformed quantization";
}

/* Each string is a 32-bit length and its bytes, so only the data says how much they take. */
static uint64_t stored_size(struct parse *parse, const struct weight *weight, struct cursor *data,
                            uint64_t offset)
{
    const struct entry *entry = &weight->entry;
    uint64_t count, size;

    if (weight->fault || entry->rank > TENSOR_RANK_MAX ||
        !shape_elements(entry->shape, entry->rank, &count))
        return SIZE_UNKNOWN;
    if (!weight->strings)
        return dtype_bytes(weight->stored, count, &size) ? size : SIZE_UNKNOWN;
    parse->strings += count;
    if (parse->strings > TFJS_STRINGS_MAX)
        return SIZE_UNKNOWN;
    cursor_seek(data, offset);
    for (uint64_t i = 0; i < count && !data->failed; i++)
        cursor_skip(data, cursor_number(data, 4));
    return data->failed ? SIZE_UNKNOWN : data->position - offset;
}

static int measure_group(struct group *group)
{
    struct cursor data = tfjs_files_cursor(&group->files, group->parse->error);
    struct json_iter iter = json_iterate(group->weights);
    struct json_span object;
    struct weight weight;
    uint64_t total = 0;
    bool known = true;

    while (known && json_next(&iter, NULL, &object)) {
        read_weight(object, &weight);
        uint64_t size = stored_size(group->parse, &weight, &data, total);

        known = range_fits(total, size, INT64_MAX);
        if (known && !VEC_PUSH(&group->sizes, size)) {
            cursor_out_of_memory(&data);
            break;
        }
        total += size;
    }
    cursor_close(&data);
    if (data.failed && group->parse->error->code != EINVAL)
        return -1;
    if (group->parse->strings > TFJS_STRINGS_MAX)
        return fail(group->parse->error, "has more than the limit of %s strings",
                    grouped(TFJS_STRINGS_MAX).text);
    return tfjs_files_settle(&group->files, known ? &total : NULL);
}

static const struct reader *decode(struct arena *arena, const struct weight *weight,
                                   const struct reader *stored)
{
    if (weight->stored == weight->entry.type)
        return stored;
    if (weight->stored == DTYPE_F16)
        return reader_f32(arena, stored, DTYPE_F16, weight->entry.count);
    return reader_affine(arena, stored, weight->stored, weight->entry.type, weight->scale,
                         weight->minimum);
}

static int add_weight(struct group *group, struct json_span object, uint64_t offset, uint64_t size)
{
    struct parse *parse = group->parse;
    struct weight weight;
    struct entry *entry = &weight.entry;

    read_weight(object, &weight);
    if (!record_name(weight.name, &group->name, entry))
        return fail_memory(parse->error);
    if (weight.fault)
        return entry_drop(parse, entry, "%s", weight.fault);
    if (weight.strings)
        return entry_not_numbers(parse, entry);
    int result = entry_measure(parse, entry);
    if (result <= 0)
        return result;
    if (!range_fits(offset, size, group->files.trusted))
        return entry_unreadable(parse, entry, group->files.doubt.text);
    const struct reader *stored = tfjs_files_reader(&group->files, offset, size, &entry->source);
    return entry_add(parse, entry, decode(parse->arena, &weight, stored));
}

static int add_weights(struct group *group)
{
    struct json_iter iter = json_iterate(group->weights);
    struct json_span object;
    uint64_t offset = 0;

    for (size_t i = 0; json_next(&iter, NULL, &object); i++) {
        bool known = i < group->sizes.count;

        if (add_weight(group, object, offset, known ? group->sizes.items[i] : SIZE_UNKNOWN) < 0)
            return -1;
        offset += known ? group->sizes.items[i] : 0;
    }
    return 0;
}

static int read_group(struct parse *parse, struct json_span object)
{
    static const char *const names[] = {"paths", "weights"};
    struct json_span fields[COUNT_OF(names)];

    if (!record_fields(object, names, COUNT_OF(names), fields) || !json_is_array(fields[0]) ||
        !json_is_array(fields[1]))
        return fail(parse->error, "has a group of weights without its \"paths\" or \"weights\"");
    struct group group = {.parse = parse, .weights = fields[1]};
    int result = tfjs_files_open(&group.files, parse, fields[0]);

    if (result == 0)
        result = measure_group(&group);
    if (result == 0)
        result = add_weights(&group);
    free(group.files.starts);
    free(group.sizes.items);
    buf_free(&group.name);
    return result;
}

static void read_metadata(struct parse *parse)
{
    static const char *const names[] = {"format", "generatedBy", "convertedBy", "signature",
                                        "userDefinedMetadata"};
    struct json_span fields[COUNT_OF(names)];

    record_fields(parse->json, names, COUNT_OF(names), fields);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (fields[i].length && metadata_key(parse, names[i], strlen(names[i])))
            metadata_json(parse, fields[i]);
    }
}

static int parse_tfjs(struct parse *parse)
{
    struct json_span groups, group, paths;

    find_groups(parse->json, &groups);
    for (struct json_iter iter = json_iterate(groups); json_next(&iter, NULL, &group);) {
        record_fields(group, (const char *const[]){"paths"}, 1, &paths);
        if (record_count_files(parse, json_iterate(paths)) < 0)
            return -1;
    }
    read_metadata(parse);
    for (struct json_iter iter = json_iterate(groups); json_next(&iter, NULL, &group);) {
        if (read_group(parse, group) < 0)
            return -1;
    }
    return 0;
}

const struct format format_tfjs = {
    .name = "tfjs",
    .rank = 5,
    .role = role,
    .matches = matches,
    .parse = parse_tfjs,
};

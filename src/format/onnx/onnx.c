/* ONNX: the initializers and Constant nodes of a model's graph, its subgraphs and its functions. */
#include "format/onnx/onnx.h"

#include <inttypes.h>

#include "format/bounds.h"
#include "reader/layout.h"
#include "util/checked.h"
#include "util/text.h"

/* Field numbers, from onnx.proto. */
enum {
    MODEL_IR_VERSION = 1,
    MODEL_VERSION = 5,
    MODEL_GRAPH = 7,
    MODEL_METADATA = 14,
    MODEL_TRAINING = 20,
    MODEL_FUNCTION = 25,
    TRAINING_START = 1,
    TRAINING_STEP = 2,
    GRAPH_NODE = 1,
    GRAPH_INITIALIZER = 5,
    GRAPH_SPARSE = 15,
    FUNCTION_NODE = 7,
    NODE_OUTPUT = 2,
    NODE_OPERATOR = 4,
    ATTRIBUTE_FLOAT = 2,
    ATTRIBUTE_TENSOR = 5,
    ATTRIBUTE_GRAPH = 6,
    ATTRIBUTE_FLOATS = 7,
    ATTRIBUTE_INTS = 8,
    ATTRIBUTE_TENSORS = 10,
    ATTRIBUTE_GRAPHS = 11,
    ATTRIBUTE_REFERENCE = 21,
    ATTRIBUTE_SPARSE = 22,
};

enum {
    OPERATOR_BYTES_MAX = 64,
    SETTING_BYTES_MAX =
        64, /* a tensor in an attribute that is no longer is an operator's setting */
};

static const char *const model_strings[] = {
    [2] = "producer_name", [3] = "producer_version", [4] = "domain", [6] = "doc_string"};

/* There is no magic. A model starts with its ir_version, unless its writer is unusual. */
static bool sniff(const struct parse *parse, const uint8_t *head, size_t length)
{
    static const char tags[] = "\x08\x12\x1a\x22\x28\x32\x3a\x42\x72";

    if (length < 4 || !head[0] || !strchr(tags, head[0]))
        return false;
    if (ends_with_any_case(parse->name, ".onnx"))
        return true;
    /* Under another name it must also name a producer or hold its graph next. */
    return head[0] == 0x08 && head[1] < 0x20 && (head[2] == 0x12 || head[2] == 0x3a);
}

static int read_graph(struct onnx *onnx, struct message graph, int depth);

static uint64_t count_varints(struct onnx *onnx, struct values *values)
{
    uint64_t count = 0;

    /* An empty last piece makes a copy of the rest, to count in. */
    onnx_gather(onnx, values, &(struct field){.number = values->field});
    for (size_t i = 0; i < values->copy.length; i++)
        count += (uint8_t)values->copy.data[i] < 0x80;
    return count;
}

static int add_zero(struct parse *parse, struct entry *entry)
{
    static const uint64_t zero;
    int result = entry_measure(parse, entry);

    if (result <= 0)
        return result;
    return entry_add(parse, entry, reader_memory(parse->arena, &zero, (size_t)entry->bytes));
}

/* A Constant may give value_float, value_floats, value_int or value_ints in place of a tensor. */
static int add_numbers(struct onnx *onnx, struct values *values, struct message name)
{
    struct parse *parse = onnx->parse;
    struct cursor *cursor = &onnx->protobuf.cursor;
    bool real = values->field == ATTRIBUTE_FLOAT || values->field == ATTRIBUTE_FLOATS;
    struct entry entry = {.type = real ? DTYPE_F32 : DTYPE_I64};
    bool scalar = values->field == ATTRIBUTE_FLOAT || values->field == ATTRIBUTE_INT;

    /* Writers of proto3 leave a zero out. */
    if (scalar && values->pieces == 0) {
        onnx_name(onnx, name, &entry);
        return cursor->failed ? -1 : add_zero(parse, &entry);
    }
    uint64_t count = real ? 0 : count_varints(onnx, values);

    onnx_name(onnx, name, &entry);
    if (cursor->failed)
        return -1;
    const struct reader *data = onnx_values_reader(onnx, values);
    if (data && real)
        count = data->size / sizeof(float);
    if (!scalar)
        entry_add_dimension(&entry, count);
    int result = entry_measure(parse, &entry);
    if (result <= 0)
        return result;
    if (!real)
        data =
            reader_varints(parse->arena, data, count, sizeof(int64_t), source_path(parse->source));
    if (data && data->size != entry.bytes)
        return entry_broken(parse, &entry, "has malformed values");
    return entry_add(parse, &entry, data);
}

/* The field that a Constant's attribute keeps its value in, which its name says; or 0. */
static uint64_t constant_field(struct onnx *onnx, struct message attribute)
{
    static const char *const names[] = {
        [ATTRIBUTE_FLOAT] = "value_float", [ATTRIBUTE_INT] = "value_int",
        [ATTRIBUTE_TENSOR] = "value",      [ATTRIBUTE_FLOATS] = "value_floats",
        [ATTRIBUTE_INTS] = "value_ints",   [ATTRIBUTE_SPARSE] = "sparse_value",
    };
    struct field field = {0};

    while (!field_is(&field, ATTRIBUTE_NAME, WIRE_BYTES)) {
        if (!protobuf_next(&onnx->protobuf, &attribute, &field))
            return 0;
    }
    protobuf_text(&onnx->protobuf, field.value, sizeof "sparse_value", &onnx->key);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (names[i] && strcmp(names[i], buf_text(&onnx->key)) == 0)
            return i;
    }
    return 0;
}

static int read_constant(struct onnx *onnx, struct message attribute, struct message name)
{
    struct values values = {.field = constant_field(onnx, attribute)};
    bool numbers = values.field != ATTRIBUTE_TENSOR && values.field != ATTRIBUTE_SPARSE;
    struct field field;

    while (values.field && protobuf_next(&onnx->protobuf, &attribute, &field)) {
        /* In a function it can stand for an attribute of the caller. */
        if (field_is(&field, ATTRIBUTE_REFERENCE, WIRE_BYTES) &&
            field.value.end > field.value.start)
            values.field = 0;
        else if (numbers && field.number == values.field)
            onnx_gather(onnx, &values, &field);
        else if (field_is(&field, values.field, WIRE_BYTES))
            return values.field == ATTRIBUTE_TENSOR ? onnx_add_tensor(onnx, field.value, &name)
                                                    : onnx_refuse_sparse(onnx, field.value, &name);
    }
    int result = values.field && numbers ? add_numbers(onnx, &values, name) : 0;
    buf_free(&values.copy);
    return result;
}

static int read_constant_node(struct onnx *onnx, struct message attribute, struct message name)
{
    tensor_list *tensors = onnx->parse->tensors;
    size_t index = tensors->count;
    int result = read_constant(onnx, attribute, name);

    if (index < tensors->count)
        tensors->items[index].incidental =
            tensor_elements(&tensors->items[index]) <= INCIDENTAL_ELEMENTS_MAX;
    return result;
}

static int read_subgraphs(struct onnx *onnx, struct message attribute, int depth)
{
    struct field field;

    while (protobuf_next(&onnx->protobuf, &attribute, &field)) {
        uint64_t bytes = field.value.end - field.value.start;

        if ((field.number == ATTRIBUTE_TENSOR || field.number == ATTRIBUTE_TENSORS) &&
            bytes > SETTING_BYTES_MAX)
            onnx->in_attributes += bytes;
        if ((field_is(&field, ATTRIBUTE_GRAPH, WIRE_BYTES) ||
             field_is(&field, ATTRIBUTE_GRAPHS, WIRE_BYTES)) &&
            read_graph(onnx, field.value, depth + 1) < 0)
            return -1;
    }
    return 0;
}

static int read_node(struct onnx *onnx, struct message node, int depth)
{
    struct message output = {0}, rest = node, attributes = {0};
    bool constant = false, noted = false;
    struct field field;

    /* Fields may come in any order, so attributes wait until the operator is known. */
    for (uint64_t at = rest.start; protobuf_next(&onnx->protobuf, &rest, &field); at = rest.start) {
        if (field_is(&field, NODE_OUTPUT, WIRE_BYTES)) {
            output = field.value;
        } else if (field_is(&field, NODE_OPERATOR, WIRE_BYTES)) {
            protobuf_text(&onnx->protobuf, field.value, OPERATOR_BYTES_MAX, &onnx->key);
            constant = strcmp(buf_text(&onnx->key), "Constant") == 0;
            if (!noted && onnx_note_quantizer(onnx, node, buf_text(&onnx->key)) < 0)
                return -1;
            noted = true;
        } else if (field_is(&field, NODE_ATTRIBUTE, WIRE_BYTES)) {
            attributes = (struct message){attributes.end ? attributes.start : at, rest.start};
        }
    }
    while (protobuf_next(&onnx->protobuf, &attributes, &field)) {
        if (field_is(&field, NODE_ATTRIBUTE, WIRE_BYTES) &&
            (constant ? read_constant_node(onnx, field.value, output)
                      : read_subgraphs(onnx, field.value, depth)) < 0)
            return -1;
    }
    return 0;
}

static int read_graph(struct onnx *onnx, struct message graph, int depth)
{
    struct field field;
    int result = 0;

    if (depth > ONNX_DEPTH_MAX)
        return cursor_fail(&onnx->protobuf.cursor, "has graphs nested deeper than the limit of %d",
                           ONNX_DEPTH_MAX);
    while (result == 0 && protobuf_next(&onnx->protobuf, &graph, &field)) {
        if (field_is(&field, GRAPH_NODE, WIRE_BYTES))
            result = read_node(onnx, field.value, depth);
        else if (field_is(&field, GRAPH_INITIALIZER, WIRE_BYTES))
            result = onnx_add_tensor(onnx, field.value, NULL);
        else if (field_is(&field, GRAPH_SPARSE, WIRE_BYTES))
            result = onnx_refuse_sparse(onnx, field.value, NULL);
    }
    return result;
}

static int read_function(struct onnx *onnx, struct message function)
{
    struct field field;

    while (protobuf_next(&onnx->protobuf, &function, &field)) {
        if (field_is(&field, FUNCTION_NODE, WIRE_BYTES) && read_node(onnx, field.value, 1) < 0)
            return -1;
    }
    return 0;
}

static int read_training(struct onnx *onnx, struct message training)
{
    struct field field;

    while (protobuf_next(&onnx->protobuf, &training, &field)) {
        if ((field_is(&field, TRAINING_START, WIRE_BYTES) ||
             field_is(&field, TRAINING_STEP, WIRE_BYTES)) &&
            read_graph(onnx, field.value, 1) < 0)
            return -1;
    }
    return 0;
}

static void add_string(struct onnx *onnx, const char *key, size_t length, struct message value)
{
    if (!metadata_key(onnx->parse, key, length))
        return;
    protobuf_text(&onnx->protobuf, value, METADATA_BYTES_MAX, &onnx->text);
    json_put_text(&onnx->parse->metadata, buf_text(&onnx->text), onnx->text.length);
}

static void read_property(struct onnx *onnx, struct message pair)
{
    if (onnx->parse->metadata_dropped)
        return;
    const char *key = onnx_key(onnx, pair, PAIR_KEY, METADATA_BYTES_MAX);

    add_string(onnx, key, onnx->key.length,
               protobuf_find(&onnx->protobuf, pair, PAIR_VALUE, WIRE_BYTES).value);
}

static void read_metadata(struct onnx *onnx, const struct field *field)
{
    if (field_is(field, MODEL_IR_VERSION, WIRE_VARINT) ||
        field_is(field, MODEL_VERSION, WIRE_VARINT)) {
        const char *key = field->number == MODEL_VERSION ? "model_version" : "ir_version";

        if (metadata_key(onnx->parse, key, strlen(key)))
            buf_printf(&onnx->parse->metadata, "%" PRId64, (int64_t)field->integer);
    } else if (field_is(field, MODEL_METADATA, WIRE_BYTES)) {
        read_property(onnx, field->value);
    } else if (field->wire == WIRE_BYTES && field->number < COUNT_OF(model_strings) &&
               model_strings[field->number]) {
        const char *key = model_strings[field->number];

        add_string(onnx, key, strlen(key), field->value);
    }
}

static int read_model(struct onnx *onnx)
{
    struct cursor *cursor = &onnx->protobuf.cursor;
    struct message model = {0, cursor->end};
    struct field field;
    bool has_graph = false;
    int result = 0;

    while (result == 0 && protobuf_next(&onnx->protobuf, &model, &field)) {
        if (field_is(&field, MODEL_GRAPH, WIRE_BYTES)) {
            has_graph = true;
            result = read_graph(onnx, field.value, 0);
        } else if (field_is(&field, MODEL_FUNCTION, WIRE_BYTES)) {
            result = read_function(onnx, field.value);
        } else if (field_is(&field, MODEL_TRAINING, WIRE_BYTES)) {
            result = read_training(onnx, field.value);
        } else {
            read_metadata(onnx, &field);
        }
    }
    onnx->parse->unfinished =
        cursor->overran || (cursor_status(cursor) == 0 && result == 0 && !has_graph);
    if (result == 0 && !has_graph)
        return cursor_fail(cursor, "is cut short, or is not an ONNX model: it has no graph");
    return result < 0 ? -1 : cursor_status(cursor);
}

static int parse_onnx(struct parse *parse)
{
    struct onnx onnx = {
        .parse = parse,
        .protobuf.cursor = cursor_open(parse->source, 0, UINT64_MAX, parse->error),
    };
    int result = read_model(&onnx);

    parse->incomplete |= onnx.in_attributes > 0;
    if (result == 0 && onnx.in_attributes > 0)
        parse_problem(parse,
                      "holds %s of tensors as attributes of its operators, which are not shown",
                      human_size(onnx.in_attributes).text);
    /* Many a protobuf starts as a model does. */
    if (result < 0 && parse->error->code == EINVAL && format_promised(parse->name) != parse->format)
        result = parse_pass_over(parse, NULL);
    cursor_close(&onnx.protobuf.cursor);
    buf_free(&onnx.name);
    buf_free(&onnx.key);
    buf_free(&onnx.text);
    return result;
}

const struct format format_onnx = {
    .name = "onnx",
    .rank = 4,
    .extensions = "onnx",
    .promise = "an ONNX model",
    .external_data = true,
    .sniff = sniff,
    .parse = parse_onnx,
};

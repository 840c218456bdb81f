/* The nodes that say which initializers are quantised, and how. */
#include "format/onnx/onnx.h"
#include "util/checked.h"
#include "util/text.h"

#define CODES_SUFFIX "_quantized"
/* Operators that take codes as they are, and leave the scale to a later node. */
#define INTEGER_OPERATORS                                                                          \
    "MatMulInteger ConvInteger MatMulIntegerToFloat DynamicQuantizeMatMul QAttention Gather"

enum {
    NODE_INPUT = 1,
};

static const char *const operators[] = {
    [QUANTIZE_LINEAR] = "QuantizeLinear",
    [DEQUANTIZE_LINEAR] = "DequantizeLinear",
    [MATMUL_NBITS] = "MatMulNBits",
};

static void read_attribute(struct onnx *onnx, struct message attribute, struct quantizer *node)
{
    int64_t *const values[] = {&node->axis, &node->block_size, &node->bits, &node->k, &node->n};
    int place = word_place(onnx_key(onnx, attribute, ATTRIBUTE_NAME, sizeof "block_size"),
                           "axis block_size bits K N");

    if (place >= 0)
        *values[place] =
            (int64_t)protobuf_find(&onnx->protobuf, attribute, ATTRIBUTE_INT, WIRE_VARINT).integer;
}

static int read_quantizer(struct onnx *onnx, struct message message, enum quantizer_kind kind)
{
    struct parse *parse = onnx->parse;
    struct quantizer node = {.next = parse->quantizers, .kind = kind, .axis = 1, .bits = 4};
    struct field field;
    size_t inputs = 0;

    while (protobuf_next(&onnx->protobuf, &message, &field)) {
        if (field_is(&field, NODE_ATTRIBUTE, WIRE_BYTES))
            read_attribute(onnx, field.value, &node);
        if (!field_is(&field, NODE_INPUT, WIRE_BYTES) || inputs == COUNT_OF(node.inputs))
            continue;
        const char **input = &node.inputs[inputs++];
        protobuf_text(&onnx->protobuf, field.value, TENSOR_NAME_MAX + 1, &onnx->text);
        if (onnx->text.length > 0 && !(*input = arena_string(parse->arena, onnx->text.data)))
            return fail_memory(onnx->protobuf.cursor.error);
    }
    parse->quantizers = arena_copy(parse->arena, &node, sizeof node);
    return parse->quantizers ? 0 : fail_memory(onnx->protobuf.cursor.error);
}

/* quantize_dynamic names the parts of a weight X, and these stand for a node that joins them. */
static int read_integer_inputs(struct onnx *onnx, struct message message, int64_t axis)
{
    struct parse *parse = onnx->parse;
    struct field field;

    while (protobuf_next(&onnx->protobuf, &message, &field)) {
        if (!field_is(&field, NODE_INPUT, WIRE_BYTES))
            continue;
        protobuf_text(&onnx->protobuf, field.value, TENSOR_NAME_MAX + 1, &onnx->text);
        const char *name = buf_text(&onnx->text);
        if (!ends_with(name, CODES_SUFFIX))
            continue;
        int stem = (int)(strlen(name) - strlen(CODES_SUFFIX));
        struct quantizer node = {
            .next = parse->quantizers,
            .kind = DEQUANTIZE_LINEAR,
            .inputs = {arena_string(parse->arena, name),
                       arena_printf(parse->arena, "%.*s_scale", stem, name),
                       arena_printf(parse->arena, "%.*s_zero_point", stem, name)},
            .axis = axis};
        if (!node.inputs[0] || !node.inputs[1] || !node.inputs[2] ||
            !(parse->quantizers = arena_copy(parse->arena, &node, sizeof node)))
            return fail_memory(onnx->protobuf.cursor.error);
    }
    return 0;
}

int onnx_note_quantizer(struct onnx *onnx, struct message node, const char *operator_name)
{
    for (enum quantizer_kind kind = 0; kind < COUNT_OF(operators); kind++) {
        if (strcmp(operator_name, operators[kind]) == 0)
            return read_quantizer(onnx, node, kind);
    }
    if (!is_one_of(operator_name, INTEGER_OPERATORS))
        return 0;
    return read_integer_inputs(onnx, node, starts_with(operator_name, "Conv") ? 0 : -1);
}

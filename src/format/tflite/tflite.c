/* TensorFlow Lite: the tensors of each subgraph that have data, and how they are quantised. */
#include <stdlib.h>

#include "format/entry.h"
#include "format/tflite/flatbuffer.h"
#include "util/checked.h"
#include "util/text.h"

/* Field numbers and constants, from its schema.fbs. */
enum {
    MODEL_OPERATOR_CODES = 1,
    MODEL_SUBGRAPHS = 2,
    MODEL_DESCRIPTION = 3,
    MODEL_BUFFERS = 4,
    CODE_BUILTIN = 0,
    SUBGRAPH_TENSORS = 0,
    SUBGRAPH_OPERATORS = 3,
    BUFFER_DATA = 0,
    BUFFER_OFFSET = 1,
    BUFFER_SIZE = 2,
    TENSOR_SHAPE = 0,
    TENSOR_TYPE = 1,
    TENSOR_BUFFER = 2,
    TENSOR_NAME = 3,
    TENSOR_QUANTIZATION = 4,
    TENSOR_SPARSITY = 6,
    TENSOR_EXTERNAL_BUFFER = 10,
    QUANTIZATION_SCALE = 2,
    QUANTIZATION_ZERO_POINT = 3,
    QUANTIZATION_DETAILS_TYPE = 4,
    QUANTIZATION_DETAILS = 5,
    QUANTIZATION_DIMENSION = 6,
    BLOCKWISE_SCALES = 0,
    BLOCKWISE_ZERO_POINTS = 1,
    BLOCKWISE_SIZE = 2,
    BLOCKWISE_SHAPE = 3,
    OPERATOR_CODE = 0,
    OPERATOR_INPUTS = 1,
    OPERATOR_OUTPUTS = 2,
    OPERATOR_CUSTOM_OPTIONS = 5,
    OPERATOR_LARGE_OPTIONS_SIZE = 10,

    BUILTIN_CUSTOM = 32,
    DETAILS_BLOCKWISE = 2,
    TYPE_FLOAT32 = 0,
    TYPE_STRING = 5,
};

enum {
    ITEM_BYTES = 4,                /* of a vector of tables or of ints */
    OPTIONS_BYTES_MAX = 16 * 1024, /* a custom operator with more is taken to hold weights */
    DESCRIPTION_BYTES_MAX = 4096,
};

/* By their numbers. The gaps are strings, resources, variants and 2-bit integers. */
static const enum dtype types[] = {
    DTYPE_F32,  DTYPE_F16,   DTYPE_I32,   DTYPE_U8,        DTYPE_I64,     DTYPE_COUNT,
    DTYPE_BOOL, DTYPE_I16,   DTYPE_C64,   DTYPE_I8,        DTYPE_F64,     DTYPE_C128,
    DTYPE_U64,  DTYPE_COUNT, DTYPE_COUNT, DTYPE_U32,       DTYPE_U16,     DTYPE_I4,
    DTYPE_BF16, DTYPE_COUNT, DTYPE_U4,    DTYPE_F8_E4M3FN, DTYPE_F8_E5M2,
};

/* What became of one tensor of a subgraph. */
struct constant {
    const struct tensor *tensor; /* a copy of what was listed, or NULL */
    struct quantizer *quantizer; /* may be NULL */
};

struct tflite {
    struct parse *parse;
    struct flatbuffer flat;
    struct flat_vector buffers;
    struct flat_vector operator_codes;
    bool has_custom_operator;
    uint64_t option_bytes; /* of the operators that hold weights */
    struct buf text;

    /* The subgraph at hand. */
    struct flat_vector tensors;
    VEC(struct constant) constants;
    bool has_unsigned_codes;
};

static bool sniff(const struct parse *parse, const uint8_t *head, size_t length)
{
    (void)parse;
    return head_has_at(head, length, 4, "TFL3");
}

static const struct reader *slice(const struct tflite *tflite, uint64_t start, uint64_t size)
{
    return reader_slice(tflite->parse->arena, tflite->parse->source, start, size);
}

/* A model past 2 GiB keeps its data after the FlatBuffer. An offset of 1 is a stand-in. */
static struct flat_vector find_data(struct tflite *tflite, const struct flat_table *tensor)
{
    struct flatbuffer *flat = &tflite->flat;
    uint64_t index = flat_number(flat, tensor, TENSOR_BUFFER, 4);

    if (index == 0)
        return (struct flat_vector){0};
    struct flat_table buffer = flat_table_item(flat, tflite->buffers, index);
    struct flat_vector outside = {flat_number(flat, &buffer, BUFFER_OFFSET, 8),
                                  flat_number(flat, &buffer, BUFFER_SIZE, 8)};

    if (outside.start <= 1)
        return flat_vector(flat, &buffer, BUFFER_DATA, 1);
    cursor_seek(&flat->cursor, outside.start);
    cursor_holds(&flat->cursor, outside.count, 1);
    return outside;
}

/* Lists a tensor if it has data. A negative size is a huge one to entry_measure. */
static int add_tensor(struct tflite *tflite, const struct flat_table *tensor)
{
    struct parse *parse = tflite->parse;
    struct flatbuffer *flat = &tflite->flat;
    bool external = flat_number(flat, tensor, TENSOR_EXTERNAL_BUFFER, 4) != 0;
    uint64_t type = flat_number(flat, tensor, TENSOR_TYPE, 1);
    struct flat_vector data = find_data(tflite, tensor);

    if ((data.count == 0 && !external) || type == TYPE_STRING)
        return cursor_status(&flat->cursor);
    flat_text(flat, flat_vector(flat, tensor, TENSOR_NAME, 1), TENSOR_NAME_MAX + 1, &tflite->text);
    struct entry entry = {.name = buf_text(&tflite->text),
                          .name_length = tflite->text.length,
                          .type = type < COUNT_OF(types) ? types[type] : DTYPE_COUNT};
    struct flat_vector shape = flat_vector(flat, tensor, TENSOR_SHAPE, ITEM_BYTES);

    while (entry.rank < shape.count && entry.rank <= TENSOR_RANK_MAX)
        entry_add_dimension(&entry, (uint64_t)flat_int_item(flat, shape, entry.rank));
    if (flat->cursor.failed)
        return -1;
    if (external)
        return entry_drop(parse, &entry, "is kept in another file, which is not supported");
    if (tensor->fields[TENSOR_SPARSITY])
        return entry_drop(
            parse, &entry,
            "is sparse, which is not supported; convert the model without EXPERIMENTAL_SPARSITY");
    if (entry.type == DTYPE_COUNT)
        return entry_drop(parse, &entry, "has the unsupported type %s", grouped(type).text);
    int result = entry_measure(parse, &entry);
    if (result <= 0)
        return result;
    if (data.count != entry.bytes)
        return entry_missized(parse, &entry, data.count, entry.bytes);
    return entry_add(parse, &entry, slice(tflite, data.start, data.count));
}

/* ---- Quantisation ---- */

/* Fails the cursor when memory runs out. */
static void *keep(struct tflite *tflite, const void *bytes, size_t size)
{
    void *kept = arena_copy(tflite->parse->arena, bytes, size);

    if (!kept)
        cursor_out_of_memory(&tflite->flat.cursor);
    return kept;
}

/* A vector of numbers as a tensor that is not listed, or NULL if it is empty. */
static const struct tensor *vector_tensor(struct tflite *tflite, struct flat_vector vector,
                                          enum dtype type, const char *name)
{
    if (vector.count == 0)
        return NULL;
    struct tensor tensor = {
        .name = name,
        .name_length = (uint32_t)strlen(name),
        .type = (uint8_t)type,
        .rank = 1,
        .shape = keep(tflite, &vector.count, sizeof vector.count),
        .data = slice(tflite, vector.start, vector.count * dtype_info(type)->block_bytes),
        .source = tflite->parse->source,
        .header = tflite->parse->source,
    };

    if (!tensor.data)
        cursor_out_of_memory(&tflite->flat.cursor);
    return keep(tflite, &tensor, sizeof tensor);
}

static struct constant constant_at(const struct tflite *tflite, int32_t index)
{
    return index >= 0 && (size_t)index < tflite->constants.count ? tflite->constants.items[index]
                                                                 : (struct constant){0};
}

/* Blocks lie along the last axis, and their scales are a tensor of the subgraph. */
static void read_blockwise(struct tflite *tflite, const struct flat_table *details,
                           struct quantizer *node)
{
    struct flatbuffer *flat = &tflite->flat;
    int32_t zeros = (int32_t)flat_number(flat, details, BLOCKWISE_ZERO_POINTS, 4);

    node->axis = -1;
    node->block_size = (int32_t)flat_number(flat, details, BLOCKWISE_SIZE, 4);
    node->zeros = constant_at(tflite, zeros).tensor;
    if (details->start && node->block_size > 0 && (zeros < 0 || node->zeros) &&
        flat_vector(flat, details, BLOCKWISE_SHAPE, ITEM_BYTES).count == 0)
        node->scales =
            constant_at(tflite, (int32_t)flat_number(flat, details, BLOCKWISE_SCALES, 4)).tensor;
}

/* NULL if the tensor is not quantised. One that is, in a way that is not known, gets no scales. */
static struct quantizer *read_quantization(struct tflite *tflite, const struct flat_table *table,
                                           const struct tensor *codes)
{
    struct flatbuffer *flat = &tflite->flat;
    const struct dtype_info *type = dtype_info(codes->type);
    struct flat_table settings = flat_table(flat, table, TENSOR_QUANTIZATION);
    struct flat_vector scales = flat_vector(flat, &settings, QUANTIZATION_SCALE, sizeof(float));
    uint64_t details_type = flat_number(flat, &settings, QUANTIZATION_DETAILS_TYPE, 1);
    struct quantizer node = {
        .next = tflite->parse->quantizers, .kind = DEQUANTIZE_LINEAR, .codes = codes};

    if (details_type == DETAILS_BLOCKWISE) {
        struct flat_table details = flat_table(flat, &settings, QUANTIZATION_DETAILS);

        read_blockwise(tflite, &details, &node);
    } else if (details_type == 0) {
        /* Converters leave a scale on some floats, and one of 0 on integers that are no codes. */
        if (scales.count == 0 || (type->class == CLASS_FLOAT && type->block_bytes > 1) ||
            (scales.count == 1 && flat_int_item(flat, scales, 0) == 0))
            return NULL;
        node.scales = vector_tensor(tflite, scales, DTYPE_F32, "scale");
        node.zeros = vector_tensor(
            tflite, flat_vector(flat, &settings, QUANTIZATION_ZERO_POINT, sizeof(int64_t)),
            DTYPE_I64, "zero_point");
        /* Early converters gave a bias the dimension of its filter. */
        node.axis =
            codes->rank == 1 ? 0 : (int32_t)flat_number(flat, &settings, QUANTIZATION_DIMENSION, 4);
    }
    struct quantizer *kept = keep(tflite, &node, sizeof node);

    tflite->has_unsigned_codes |= codes->type == DTYPE_U8;
    tflite->parse->quantizers = kept;
    return kept;
}

/* ---- Operators ---- */

static bool is_custom(struct tflite *tflite, uint64_t code_index)
{
    struct flat_table code = flat_table_item(&tflite->flat, tflite->operator_codes, code_index);

    return flat_number(&tflite->flat, &code, CODE_BUILTIN, 1) == BUILTIN_CUSTOM;
}

/*
 * Before it had int8, the converter called signed codes uint8. The operators that take weights as
 * codes, and give floats, read them as signed and with no zero point.
 */
static void correct_hybrid_codes(struct tflite *tflite, const struct flat_table *op)
{
    struct flatbuffer *flat = &tflite->flat;
    struct flat_vector inputs = flat_vector(flat, op, OPERATOR_INPUTS, ITEM_BYTES);
    struct flat_vector outputs = flat_vector(flat, op, OPERATOR_OUTPUTS, ITEM_BYTES);

    if (inputs.count < 2 || outputs.count == 0)
        return;
    struct flat_table output =
        flat_table_item(flat, tflite->tensors, (uint64_t)flat_int_item(flat, outputs, 0));
    if (flat_number(flat, &output, TENSOR_TYPE, 1) != TYPE_FLOAT32)
        return;
    for (uint64_t i = 0; i < inputs.count && !flat->cursor.failed; i++) {
        struct quantizer *node = constant_at(tflite, flat_int_item(flat, inputs, i)).quantizer;
        struct tensor *codes =
            node && node->codes->type == DTYPE_U8 ? keep(tflite, node->codes, sizeof *codes) : NULL;

        if (!codes)
            continue;
        codes->type = DTYPE_I8;
        node->codes = codes;
        node->zeros = NULL;
    }
}

static void read_operators(struct tflite *tflite, struct flat_vector operators)
{
    struct flatbuffer *flat = &tflite->flat;

    for (uint64_t i = 0; i < operators.count && !flat->cursor.failed; i++) {
        struct flat_table op = flat_table_item(flat, operators, i);
        uint64_t options = max_u64(flat_vector(flat, &op, OPERATOR_CUSTOM_OPTIONS, 1).count,
                                   flat_number(flat, &op, OPERATOR_LARGE_OPTIONS_SIZE, 8));

        if (options > OPTIONS_BYTES_MAX)
            tflite->option_bytes += min_u64(options, flat->cursor.end);
        if (tflite->has_unsigned_codes &&
            !is_custom(tflite, flat_number(flat, &op, OPERATOR_CODE, 4)))
            correct_hybrid_codes(tflite, &op);
    }
}

/* ---- The model ---- */

static void read_subgraph(struct tflite *tflite, const struct flat_table *subgraph)
{
    struct flatbuffer *flat = &tflite->flat;
    struct cursor *cursor = &flat->cursor;
    tensor_list *listed = tflite->parse->tensors;
    size_t next = listed->count;

    tflite->tensors = flat_vector(flat, subgraph, SUBGRAPH_TENSORS, ITEM_BYTES);
    tflite->constants.count = 0;
    tflite->has_unsigned_codes = false;
    for (uint64_t i = 0; i < tflite->tensors.count && !cursor->failed; i++) {
        struct flat_table tensor = flat_table_item(flat, tflite->tensors, i);
        struct constant constant = {0};
        size_t before = listed->count;

        cursor->failed |= add_tensor(tflite, &tensor) < 0;
        if (listed->count > before)
            constant.tensor = keep(tflite, &listed->items[before], sizeof *listed->items);
        if (!VEC_PUSH(&tflite->constants, constant))
            cursor_out_of_memory(cursor);
    }
    /* Scales may come after their codes. */
    for (size_t i = 0; i < tflite->constants.count && !cursor->failed; i++) {
        struct constant *constant = &tflite->constants.items[i];

        if (!constant->tensor)
            continue;
        struct flat_table tensor = flat_table_item(flat, tflite->tensors, i);
        constant->quantizer = read_quantization(tflite, &tensor, constant->tensor);
        /* Such as the shape that a RESHAPE is given. */
        listed->items[next++].incidental =
            !constant->quantizer && constant->tensor->type == DTYPE_I32 &&
            tensor_elements(constant->tensor) <= INCIDENTAL_ELEMENTS_MAX;
    }
    if (tflite->has_custom_operator || tflite->has_unsigned_codes)
        read_operators(tflite, flat_vector(flat, subgraph, SUBGRAPH_OPERATORS, ITEM_BYTES));
}

static void read_model(struct tflite *tflite)
{
    struct flatbuffer *flat = &tflite->flat;
    struct flat_table model = flat_table_at(flat, 0);
    struct flat_vector subgraphs = flat_vector(flat, &model, MODEL_SUBGRAPHS, ITEM_BYTES);

    tflite->buffers = flat_vector(flat, &model, MODEL_BUFFERS, ITEM_BYTES);
    tflite->operator_codes = flat_vector(flat, &model, MODEL_OPERATOR_CODES, ITEM_BYTES);
    for (uint64_t i = 0; i < tflite->operator_codes.count && !flat->cursor.failed; i++)
        tflite->has_custom_operator |= is_custom(tflite, i);
    for (uint64_t i = 0; i < subgraphs.count && !flat->cursor.failed; i++) {
        struct flat_table subgraph = flat_table_item(flat, subgraphs, i);

        read_subgraph(tflite, &subgraph);
    }
    flat_text(flat, flat_vector(flat, &model, MODEL_DESCRIPTION, 1), DESCRIPTION_BYTES_MAX,
              &tflite->text);
    if (tflite->text.length > 0 &&
        metadata_key(tflite->parse, "description", strlen("description")))
        json_put_text(&tflite->parse->metadata, tflite->text.data, tflite->text.length);
}

static int parse_tflite(struct parse *parse)
{
    struct tflite tflite = {.parse = parse};
    struct cursor *cursor = &tflite.flat.cursor;

    flat_open(&tflite.flat, parse->source, parse->error);
    read_model(&tflite);
    parse->unfinished = cursor->overran;
    if (!cursor->failed && tflite.option_bytes > 0) {
        parse->incomplete = true;
        parse_problem(
            parse,
            "holds %s in custom operators, as a model that was compiled for an accelerator does, "
            "and weights there are not shown; use the model from before that step",
            human_size(tflite.option_bytes).text);
    }
    flat_close(&tflite.flat);
    buf_free(&tflite.text);
    free(tflite.constants.items);
    return cursor_status(cursor);
}

const struct format format_tflite = {
    .name = "tflite",
    .rank = 125,
    .extensions = "tflite",
    .promise = "a TensorFlow Lite model",
    .sniff = sniff,
    .parse = parse_tflite,
};

/* ONNX: initializers that the graph gives to DequantizeLinear or MatMulNBits. */
#include <ctype.h>

#include "derive/schemes/linear.h"

enum {
    WORD_BITS = 32
};

/* Which input of a node is which. MatMulNBits has the activations before them all. */
enum input {
    INPUT_CODES,
    INPUT_SCALES,
    INPUT_ZEROS,
    INPUT_GROUPS,
};

static const char *input_name(const struct quantizer *node, enum input input)
{
    return node->inputs[input + (node->kind == MATMUL_NBITS)];
}

static const struct tensor *input_of(struct unpacking *all, const struct quantizer *node,
                                     enum input input)
{
    const char *name = input_name(node, input);

    return name ? map_find(&all->by_name, name) : NULL;
}

/* False if one is computed by the graph, or is missing. */
static bool find_parts(struct module *module, struct linear_parts *parts)
{
    const struct quantizer *node = module->context;

    parts->codes = module_adopt(module, input_of(module->all, node, INPUT_CODES));
    parts->scales = module_adopt(module, input_of(module->all, node, INPUT_SCALES));
    parts->zeros = module_adopt(module, input_of(module->all, node, INPUT_ZEROS));
    module->type = parts->scales && dtype_is_plain_float(parts->scales->type) ? parts->scales->type
                                                                              : DTYPE_F32;
    return parts->scales && holds_floats(parts->scales) && module_is_whole(module) &&
           (parts->zeros || !input_name(node, INPUT_ZEROS));
}

/* ---- DequantizeLinear ---- */

static int unpack_linear(struct module *module)
{
    struct linear_parts parts;
    bool found = find_parts(module, &parts);

    module_is_like(module, parts.codes, 1, 1);
    if (!found || (parts.zeros && parts.zeros->type != parts.codes->type))
        return module_misfit(module);
    return linear_unpack(module, &parts, module->context);
}

/* ---- MatMulNBits ---- */

static bool is_size(int64_t size)
{
    return size > 0 && (uint64_t)size <= TENSOR_SIZE_MAX;
}

static bool nbits_fit(const struct quantizer *node, const struct linear_parts *parts)
{
    uint64_t bits = (uint64_t)node->bits, block = (uint64_t)node->block_size,
             outputs = (uint64_t)node->n;
    uint64_t groups = divide_up((uint64_t)node->k, block), blocks, bytes;

    return block * bits % WORD_BITS == 0 && parts->codes->type == DTYPE_U8 &&
           mul_u64(outputs, groups, &blocks) && tensor_elements(parts->scales) == blocks &&
           mul_u64(blocks, block * bits / 8, &bytes) && parts->codes->data->size == bytes &&
           (!parts->zeros || parts->zeros->data->size == outputs * divide_up(groups * bits, 8));
}

static int refuse_nbits(const struct module *module, const char *what)
{
    return fail_code(module->all->error, ENOTSUP,
                     "MatMulNBits with %s, as for %.300s, is not supported", what,
                     module->parts[0]->name);
}

/* Everything is stored for each output, and the result is [in, out]. */
static int unpack_nbits(struct module *module)
{
    const struct quantizer *node = module->context;
    struct arena *arena = module->arena;
    struct linear_parts parts;
    bool found = find_parts(module, &parts);

    if (input_name(node, INPUT_GROUPS))
        return refuse_nbits(module, "g_idx");
    if (parts.zeros && parts.zeros->type != DTYPE_U8)
        return refuse_nbits(module, "zero points that are not packed");
    if (node->bits != 2 && node->bits != 4 && node->bits != 8)
        return refuse_nbits(module, "other than 2, 4 or 8 bits");
    if (!is_size(node->k) || !is_size(node->n) || !is_size(node->block_size))
        return module_misfit(module);
    uint64_t inputs = (uint64_t)node->k, outputs = (uint64_t)node->n;
    module_is_matrix(module, inputs, outputs);
    if (!found || !nbits_fit(node, &parts))
        return module_misfit(module);

    unsigned bits = (unsigned)node->bits;
    struct grid grid = {inputs, outputs, (uint64_t)node->block_size, 1, false, NULL};
    uint64_t groups = divide_up(inputs, grid.block_rows);
    const struct reader *words =
        reader_transposed(arena, parts.codes->data, sizeof(uint32_t), outputs,
                          parts.codes->data->size / sizeof(uint32_t) / outputs);
    const struct reader *values =
        reader_codes_down_columns(arena, words,
                                  (struct packed){.bits = bits,
                                                  .rows = inputs,
                                                  .columns = outputs,
                                                  .lowest = parts.zeros ? 0 : -(1 << (bits - 1))});
    if (parts.zeros) {
        const struct reader *zeros = reader_codes_along_rows(
            arena, parts.zeros->data,
            (struct packed){.bits = bits, .rows = outputs, .columns = groups});

        values =
            reader_combined(arena, values, OPERATION_SUBTRACT,
                            reader_transposed(arena, zeros, sizeof(float), outputs, groups), grid);
    }
    struct tensor scales = *parts.scales;
    scales.rank = 2;
    scales.shape = (uint64_t[]){outputs, groups};
    module->values = reader_combined(arena, values, OPERATION_MULTIPLY,
                                     tensor_floats_transposed(arena, &scales), grid);
    return 0;
}

/* ---- The graph ---- */

/* The length of a name without what ONNX Runtime's quantisers add to it. */
static size_t original_length(const struct tensor *codes)
{
    size_t length = codes->name_length;

    while (length > 0 && isdigit((unsigned char)codes->name[length - 1]))
        length--;
    length =
        length_before(codes->name, length, length < codes->name_length ? "_DQ_Q _Q" : "_quantized");
    return length == NO_MODULE ? codes->name_length : length;
}

static bool same_input(const struct quantizer *a, const struct quantizer *b, enum input input)
{
    const char *first = input_name(a, input), *second = input_name(b, input);

    return first && second ? strcmp(first, second) == 0 : first == second;
}

static int unpack_disputed(struct module *module)
{
    return fail(module->all->error, "two nodes dequantise it differently");
}

/* An initializer may feed several nodes. readers has the first of them for each. */
static int unpack_node(struct unpacking *all, const struct quantizer *node, struct map *readers)
{
    const struct tensor *codes =
        node->kind == QUANTIZE_LINEAR ? NULL : input_of(all, node, INPUT_CODES);
    const struct quantizer *first = codes ? map_find(readers, codes->name) : NULL;
    module_unpack how = node->kind == MATMUL_NBITS ? unpack_nbits : unpack_linear;

    for (enum input input = INPUT_SCALES; input <= INPUT_ZEROS; input++) {
        if (input_of(all, node, input))
            fate_of(all, input_of(all, node, input))->folded = true;
    }
    if (!codes ||
        (first && same_input(first, node, INPUT_SCALES) && same_input(first, node, INPUT_ZEROS)))
        return 0;
    if (!first && !map_add(readers, codes->name, (void *)node))
        return fail_memory(all->error);
    return unpack_module(all, codes, original_length(codes), first ? unpack_disputed : how, node);
}

static int unpack(struct unpacking *all)
{
    struct map readers = {0};
    int result = 0;

    for (const struct quantizer *node = all->base->variant; node && result == 0; node = node->next)
        result = unpack_node(all, node, &readers);
    map_free(&readers);
    return result;
}

const struct scheme scheme_onnx = {.title = "ONNX's node", .format = "onnx", .unpack = unpack};

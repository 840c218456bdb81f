/* bitsandbytes: 4-bit codes into a table, in blocks of the flattened weight; and LLM.int8. */
#include "derive/schemes/keys.h"
#include "derive/schemes/scheme.h"

#define NF4_STATE ".quant_state.bitsandbytes__nf4"
#define FP4_STATE ".quant_state.bitsandbytes__fp4"

enum {
    INT8_RANGE = 127
};

/* ---- Four bits ---- */

struct parts {
    const struct tensor *packed; /* bytes, whatever type they are stored as */
    const struct tensor *meanings;
    const struct tensor *scales;
    /* With double quantisation the scales are codes too. */
    const struct tensor *nested_meanings;
    const struct tensor *nested_scales;
    const struct tensor *state; /* JSON text */
};

struct state {
    uint64_t block;
    uint64_t nested_block;
    float nested_offset;
};

static bool read_shape(struct module *module, const cJSON *axes)
{
    uint64_t shape[TENSOR_RANK_MAX], count;
    size_t rank = 0;
    const cJSON *axis;

    cJSON_ArrayForEach (axis, axes) {
        if (rank == TENSOR_RANK_MAX || !json_u64(axis, &shape[rank++]))
            return false;
    }
    if (!cJSON_IsArray(axes) || !shape_elements(shape, rank, &count))
        return false;
    module->rank = rank;
    memcpy(module->shape, shape, rank * sizeof *shape);
    return true;
}

static int read_state(struct module *module, const struct parts *parts, const char *text,
                      struct state *state)
{
    struct error *error = module->all->error;
    cJSON *root = json_load(text, (size_t)parts->state->data->size, error);
    const cJSON *offset = json_get(root, "nested_offset");

    if (!root)
        return fail_within(error, "its quant_state");
    state->block = setting_count(root, "blocksize", 0);
    state->nested_block = setting_count(root, "nested_blocksize", 0);
    state->nested_offset = cJSON_IsNumber(offset) ? (float)offset->valuedouble : 0;
    bool whole = read_shape(module, json_get(root, "shape")) && state->block > 0 &&
                 (!parts->nested_scales || (state->nested_block > 0 && cJSON_IsNumber(offset)));
    cJSON_Delete(root);
    return whole ? 0 : fail(error, "its quant_state lacks a shape, a block size or an offset");
}

static bool is_floats(const struct tensor *tensor, uint64_t count)
{
    return holds_floats(tensor) && tensor_elements(tensor) == count;
}

static bool parts_fit(const struct parts *parts, const struct state *state, uint64_t count)
{
    uint64_t blocks = divide_up(count, state->block);

    if (parts->packed->data->size != divide_up(count, 2) || !is_floats(parts->meanings, 1 << 4))
        return false;
    if (!parts->nested_scales)
        return is_floats(parts->scales, blocks);
    return parts->scales->type == DTYPE_U8 && parts->scales->data->size == blocks &&
           is_floats(parts->nested_meanings, 1 << 8) &&
           is_floats(parts->nested_scales, divide_up(blocks, state->nested_block));
}

static const struct reader *looked_up(struct arena *arena, const struct tensor *codes,
                                      const struct tensor *meanings, unsigned bits, uint64_t count)
{
    struct packed packed = {.bits = bits,
                            .rows = 1,
                            .columns = count,
                            .meanings = reader_kept(arena, tensor_floats(arena, meanings)),
                            .high_first = bits == 4};

    return packed.meanings ? reader_codes_along_rows(arena, codes->data, packed) : NULL;
}

static const struct reader *scales_of(struct arena *arena, const struct parts *parts,
                                      const struct state *state)
{
    if (!parts->nested_scales)
        return tensor_floats(arena, parts->scales);
    const struct reader *scales =
        looked_up(arena, parts->scales, parts->nested_meanings, 8, parts->scales->data->size);
    scales = reader_combined_runs(arena, scales, OPERATION_MULTIPLY,
                                  tensor_floats(arena, parts->nested_scales), state->nested_block);
    return reader_combined_all(arena, scales, OPERATION_ADD,
                               reader_constant(arena, state->nested_offset));
}

static int unpack_four_bits(struct module *module)
{
    struct parts parts = {.packed = module_need(module, "")};
    struct arena *arena = module->arena;
    struct state state;

    parts.meanings = module_need(module, ".quant_map");
    parts.scales = module_need(module, ".absmax");
    parts.nested_scales = module_part(module, ".nested_absmax");
    parts.nested_meanings =
        (parts.nested_scales ? module_need : module_part)(module, ".nested_quant_map");
    parts.state = module_part(module, FP4_STATE);
    if (!parts.state && !(parts.state = module_need(module, NF4_STATE)))
        return module_misfit(module);
    const char *text = module_read_unverified(module, parts.state);
    if (!text || read_state(module, &parts, text, &state) < 0)
        return -1;
    uint64_t count = module_rows(module) * module_columns(module);
    if (!module_is_whole(module) || !parts_fit(&parts, &state, count))
        return module_misfit(module);
    const struct reader *values =
        reader_combined_runs(arena, looked_up(arena, parts.packed, parts.meanings, 4, count),
                             OPERATION_MULTIPLY, scales_of(arena, &parts, &state), state.block);
    module->values = reader_expecting(arena, values, parts.state, text);
    return 0;
}

/* ---- Eight bits ---- */

static int unpack_eight_bits(struct module *module)
{
    const struct tensor *weight = module_need(module, ".weight");
    const struct tensor *scales = module_need(module, ".SCB");
    const struct tensor *layout = module_part(module, ".weight_format");
    struct arena *arena = module->arena;
    const uint8_t *tiled = NULL;

    module->suffix = ".weight";
    module_is_like(module, weight, 1, 1);
    if (!module_is_whole(module) || !is_matrix(weight, DTYPE_I8) ||
        !is_floats(scales, weight->shape[0]) || (layout && layout->data->size != 1))
        return module_misfit(module);
    if (layout && !(tiled = module_read_unverified(module, layout)))
        return -1;
    if (tiled && *tiled)
        return fail(module->all->error, "it is tiled for a GPU (weight_format %u)", *tiled);
    const struct reader *values =
        reader_combined_runs(arena, tensor_floats(arena, weight), OPERATION_MULTIPLY,
                             tensor_floats(arena, scales), weight->shape[1]);
    values =
        reader_combined_all(arena, values, OPERATION_DIVIDE, reader_constant(arena, INT8_RANGE));
    module->values = layout ? reader_expecting(arena, values, layout, tiled) : values;
    return 0;
}

/* ---- Both ---- */

static size_t claim_four_bits(struct unpacking *all, const struct tensor *tensor)
{
    (void)all;
    return name_before(tensor, NF4_STATE " " FP4_STATE
                                         " .absmax .quant_map .nested_absmax .nested_quant_map");
}

static size_t claim_eight_bits(struct unpacking *all, const struct tensor *tensor)
{
    (void)all;
    return name_before(tensor, tensor->type == DTYPE_I8 ? ".weight" : ".SCB .weight_format");
}

/* Packed bytes that no other part has claimed, because the shard with the rest is missing. */
static size_t claim_bare_bytes(struct unpacking *all, const struct tensor *tensor)
{
    (void)all;
    return is_matrix(tensor, DTYPE_U8) && tensor->shape[1] == 1 &&
                   name_before(tensor, ".weight") != NO_MODULE
               ? tensor->name_length
               : NO_MODULE;
}

static int unpack_weight(struct module *module)
{
    bool eight_bits = claim_eight_bits(module->all, module->claimed) != NO_MODULE;
    int result = (eight_bits ? unpack_eight_bits : unpack_four_bits)(module);

    if (module_is_conv1d(module))
        module_transpose(module);
    return result;
}

static int unpack(struct unpacking *all)
{

    if (unpack_modules(all, claim_four_bits, unpack_weight, NULL) < 0 ||
        unpack_modules(all, claim_eight_bits, unpack_weight, NULL) < 0)
        return -1;
    return unpack_modules(all, claim_bare_bytes, unpack_weight, NULL);
}

const struct scheme scheme_bitsandbytes = {
    .title = "bitsandbytes",
    .methods = "bitsandbytes bitsandbytes_4bit bitsandbytes_8bit",
    .keys = COMMON_KEYS "load_in_4bit load_in_8bit _load_in_4bit _load_in_8bit "
                        "bnb_4bit_compute_dtype bnb_4bit_quant_storage bnb_4bit_quant_type "
                        "bnb_4bit_use_double_quant llm_int8_enable_fp32_cpu_offload "
                        "llm_int8_has_fp16_weight llm_int8_skip_modules llm_int8_threshold",
    .unpack = unpack};

/* compressed-tensors: packed or plain integers, 8-bit and 4-bit floats, in any mixture. */
#include "derive/schemes/keys.h"
#include "derive/schemes/scheme.h"
#include "dtype/decode.h"

#define PACKED_FORMAT "pack-quantized"
#define FORMATS                                                                                    \
    PACKED_FORMAT " int-quantized float-quantized naive-quantized nvfp4-pack-quantized "           \
                  "mxfp4-pack-quantized mxfp8-quantized"
#define GROUP_KEYS "targets weights format input_activations output_activations"
#define WEIGHT_KEYS                                                                                \
    "num_bits type symmetric group_size strategy block_structure dynamic actorder scale_dtype "    \
    "zp_dtype observer observer_kwargs"

enum {
    WORD_BITS = 32
};

/* What the groups of the configuration allow. The tensors tell which a module has. */
struct groups {
    unsigned widths; /* of packed integers: 2, 4 and 8, or-ed together */
    struct block_sizes sizes;
};

struct parts {
    const struct tensor *weight;
    const struct tensor *scales;
    const struct tensor *zeros;
    const struct tensor *indices;
    unsigned bits; /* 0 unless the weight is packed */
};

static size_t claim(struct unpacking *all, const struct tensor *tensor)
{
    return claim_scaled(all, tensor, "_packed _shape _global_scale _scale _zero_point _g_idx");
}

/* Packed integers are offset, not two's complement. */
static struct packed offset_codes(unsigned bits, uint64_t rows, uint64_t columns)
{
    return (struct packed){
        .bits = bits, .rows = rows, .columns = columns, .lowest = -(1 << (bits - 1))};
}

static bool zeros_are_packed(const struct parts *parts)
{
    return parts->bits > 0 && parts->zeros->type == DTYPE_I32;
}

static bool zeros_fit(const struct parts *parts)
{
    const struct tensor *scales = parts->scales;

    if (!zeros_are_packed(parts))
        return dtype_decodable(parts->zeros->type) && tensor_same_shape(parts->zeros, scales);
    return scales->rank == 2 &&
           has_shape(parts->zeros, divide_up(scales->shape[0] * parts->bits, WORD_BITS),
                     scales->shape[1]);
}

static const struct reader *zeros_of(struct arena *arena, const struct parts *parts)
{
    const uint64_t *shape = parts->scales->shape;

    if (!zeros_are_packed(parts))
        return tensor_floats(arena, parts->zeros);
    return reader_codes_down_columns(arena, parts->zeros->data,
                                     offset_codes(parts->bits, shape[0], shape[1]));
}

static bool indices_fit(const struct module *module, const struct parts *parts)
{
    const struct tensor *scales = parts->scales, *indices = parts->indices;

    return module->rank == 2 && indices->type == DTYPE_I32 && indices->rank == 1 &&
           indices->shape[0] == module->shape[1] && scales->rank == 2 &&
           scales->shape[0] == module->shape[0] && scales->shape[1] <= GROUPS_MAX;
}

static int apply_scales(struct module *module, const struct parts *parts,
                        const struct reader *codes)
{
    const struct groups *groups = module->context;
    struct arena *arena = module->arena;
    struct grid grid;

    if (!parts->scales || !holds_floats(parts->scales) ||
        !module_grid(module, parts->scales, &groups->sizes, &grid) ||
        (parts->zeros && !zeros_fit(parts)) || (parts->indices && !indices_fit(module, parts)))
        return module_misfit(module);
    if (parts->indices &&
        !(grid.grouping = module_grouping(module, parts->indices, parts->scales->shape[1],
                                          grid.block_columns, true)))
        return fail_memory(module->all->error);
    if (parts->zeros)
        codes = reader_combined(arena, codes, OPERATION_SUBTRACT, zeros_of(arena, parts), grid);
    module->values = reader_combined(arena, codes, OPERATION_MULTIPLY,
                                     tensor_floats(arena, parts->scales), grid);
    return 0;
}

/* The one configured width that fits, or 0. */
static unsigned packed_width(const struct module *module, const struct tensor *packed)
{
    const struct groups *groups = module->context;
    unsigned found = 0;

    for (unsigned bits = 2; bits <= 8; bits *= 2) {
        if (!(groups->widths & bits) ||
            !has_shape(packed, module->shape[0], divide_up(module->shape[1] * bits, WORD_BITS)))
            continue;
        if (found)
            return 0;
        found = bits;
    }
    return found;
}

static int unpack_words(struct module *module, struct parts *parts)
{
    const struct tensor *shape = module_need(module, "_shape");
    double sizes[2];

    if (!shape || (shape->type != DTYPE_I64 && shape->type != DTYPE_I32) ||
        tensor_elements(shape) != 2)
        return module_misfit(module);
    const void *parsed = module_read_unverified(module, shape);
    if (!parsed)
        return -1;
    decode_doubles(shape->type, parsed, 2, sizes);
    if (sizes[0] < 1 || sizes[1] < 1 || sizes[0] * sizes[1] > (double)TENSOR_SIZE_MAX)
        return module_misfit(module);
    module_is_matrix(module, (uint64_t)sizes[0], (uint64_t)sizes[1]);
    if (!module_is_whole(module) || parts->weight->type != DTYPE_I32 ||
        !(parts->bits = packed_width(module, parts->weight)))
        return module_misfit(module);
    const struct reader *codes =
        reader_codes_along_rows(module->arena, parts->weight->data,
                                offset_codes(parts->bits, module->shape[0], module->shape[1]));
    return apply_scales(module, parts, reader_expecting(module->arena, codes, shape, parsed));
}

static int unpack_weight(struct module *module)
{
    const struct tensor *packed = module_part(module, "_packed");
    struct parts parts = {.weight = packed ? packed : module_need(module, "")};

    parts.scales = module_need(module, "_scale");
    parts.zeros = module_part(module, "_zero_point");
    parts.indices = module_part(module, "_g_idx");
    module_part(module, "_shape");
    const struct tensor *global = module_part(module, "_global_scale");
    /* The MX formats keep powers of two, as bytes. */
    bool powers = parts.scales && !global && !parts.zeros && !parts.indices &&
                  (parts.scales->type == DTYPE_U8 || parts.scales->type == DTYPE_F8_E8M0);
    if (packed && packed->type == DTYPE_U8 && !parts.indices)
        return powers ? unpack_mxfp4(module, packed, parts.scales)
                      : unpack_nvfp4(module, packed, parts.scales, OPERATION_DIVIDE,
                                     module_need(module, "_global_scale"));
    if (powers && !packed)
        return unpack_float8(module, parts.weight, parts.scales, OPERATION_MULTIPLY, NULL);
    if (packed && !global)
        return unpack_words(module, &parts);
    module_is_like(module, parts.weight, 1, 1);
    if (!module_is_whole(module) || global ||
        !(parts.weight->type == DTYPE_I8 || holds_float8(parts.weight)))
        return module_misfit(module);
    return apply_scales(module, &parts, tensor_floats(module->arena, parts.weight));
}

static int read_group(struct unpacking *all, const cJSON *group, struct groups *groups)
{
    const cJSON *weights = json_get(group, "weights");
    const char *format = json_get_string(group, "format");
    uint64_t bits = setting_count(weights, "num_bits", 8);
    uint64_t size = setting_count(weights, "group_size", 0);

    if (check_keys(all, group, GROUP_KEYS) < 0 || check_keys(all, weights, WEIGHT_KEYS) < 0)
        return -1;
    if (!cJSON_IsObject(weights))
        return 0;
    if (!setting_allows(group, "format", FORMATS))
        return refuse_setting(all, group, "format");
    if (!block_sizes_read(&groups->sizes, json_get(weights, "block_structure")))
        return refuse_setting(all, weights, "block_structure");
    if (size > 0 && !block_sizes_add(&groups->sizes, (struct block_size){1, size}))
        return refuse_setting(all, weights, "group_size");
    if (!setting_allows(weights, "type", "int") ||
        !setting_allows(format ? group : all->settings, "format", PACKED_FORMAT " mixed-precision"))
        return 0;
    /* The layout of the other widths has changed between the library's versions. */
    if (bits != 2 && bits != 4 && bits != 8)
        return refuse_setting(all, weights, "num_bits");
    groups->widths |= (unsigned)bits;
    return 0;
}

static int unpack(struct unpacking *all)
{
    const cJSON *settings = all->settings, *sparsity = json_get(settings, "sparsity_config");
    const cJSON *transforms = json_get(settings, "transform_config"), *group;
    const cJSON *listed = json_get(settings, "config_groups");
    struct groups groups = {0};

    if (!setting_allows(sparsity, "format", "dense"))
        return refuse_setting(all, sparsity, "format");
    if (!setting_allows(settings, "format", FORMATS " mixed-precision"))
        return refuse_setting(all, settings, "format");
    if (transforms && transforms->child)
        return refuse_setting(all, settings, "transform_config");
    cJSON_ArrayForEach (group, listed) {
        if (read_group(all, group, &groups) < 0)
            return -1;
    }
    fold_activation_scales(all);
    return unpack_modules(all, claim, unpack_weight, &groups);
}

const struct scheme scheme_compressed_tensors = {
    .title = "compressed-tensors",
    .methods = "compressed-tensors compressed_tensors",
    .keys = COMMON_KEYS
    "config_groups format sparsity_config transform_config quantization_status version provider "
    "global_compression_ratio run_compressed use_optimized_inference",
    .unpack = unpack};

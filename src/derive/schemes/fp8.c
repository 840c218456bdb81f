/* FP8: weights of 8-bit floats, with a scale for the tensor, for each row or for each block. */
#include "derive/schemes/keys.h"
#include "derive/schemes/scheme.h"

struct settings {
    struct block_sizes sizes;
    enum operation operation;
};

/* DeepSeek V4 calls the scale of M.weight M.scale. */
static const struct tensor *scale_of(struct module *module)
{
    size_t length = length_before(module->name, module->name_length, ".weight");
    const struct tensor *scales = module_part(module, "_scale_inv"); /* which multiplies too */

    if (!scales && length != NO_SUFFIX)
        scales = module_adopt(module, stored_tensor(module->all, module->name, length, ".scale"));
    return scales ? scales : module_need(module, "_scale");
}

static int unpack_weight(struct module *module)
{
    const struct settings *settings = module->context;
    const struct tensor *weight = module_need(module, ""), *scales = scale_of(module);

    if (weight && weight->type == DTYPE_I8)
        return unpack_mxfp4(module, weight, scales);
    return unpack_float8(module, weight, scales, settings->operation, &settings->sizes);
}

static size_t claim(struct unpacking *all, const struct tensor *tensor)
{
    return claim_scaled(all, tensor, "_scale_inv _scale");
}

static int unpack(struct unpacking *all)
{
    static const char semantics[] = "weight_scale_semantics";
    struct settings settings = {.operation = json_get_string(all->settings, semantics)
                                                 ? OPERATION_DIVIDE
                                                 : OPERATION_MULTIPLY};

    if (!block_sizes_read(&settings.sizes, json_get(all->settings, "weight_block_size")))
        return refuse_setting(all, all->settings, "weight_block_size");
    if (!setting_allows(all->settings, semantics, "inverse"))
        return refuse_setting(all, all->settings, semantics);
    fold_activation_scales(all);
    return unpack_modules(all, claim, unpack_weight, &settings);
}

const struct scheme scheme_fp8 = {
    .title = "FP8",
    .methods = "fp8 fbgemm_fp8",
    .keys = COMMON_KEYS GPTQMODEL_KEYS AUTOROUND_KEYS
    "weight_block_size weight_scale_semantics weight_scale_method fmt scale_fmt expert_dtype "
    "activation_scale_ub store_dtype weight_per_tensor act_per_tensor",
    .unpack = unpack};

/* ---- One file that lists its layers in its header, as ComfyUI reads it ---- */

/* A float8 tensor without a scale was merely cast. */
static size_t claim_by_scale(struct unpacking *all, const struct tensor *tensor)
{
    return name_before(tensor, "_scale") == NO_MODULE ? NO_MODULE : claim(all, tensor);
}

static int unpack_listed(struct unpacking *all)
{
    static const struct settings settings = {.operation = OPERATION_MULTIPLY};
    const cJSON *layers = json_get(all->settings, "layers"), *layer;

    cJSON_ArrayForEach (layer, layers) {
        const char *format =
            cJSON_IsString(layer) ? layer->valuestring : json_get_string(layer, "format");

        if (!format || !is_one_of(format, "float8_e4m3fn float8_e5m2"))
            return fail_code(all->error, ENOTSUP, "%s with the format \"%.100s\" is not supported",
                             all->title, format ? format : "");
        if (check_keys(all, layer, "format full_precision_matrix_mult") < 0)
            return -1;
    }
    fold_activation_scales(all);
    return unpack_modules(all, claim_by_scale, unpack_weight, &settings);
}

const struct scheme scheme_header = {
    .title = HEADER_SETTINGS, .keys = "format_version layers", .unpack = unpack_listed};

/* NVIDIA's Model Optimizer: NVFP4 and FP8, mixed too. A module's tensors tell which it has. */
#include "derive/schemes/keys.h"
#include "derive/schemes/scheme.h"

#define ALGORITHMS "nvfp4 w4a16_nvfp4 fp8"
#define KEYS                                                                                       \
    COMMON_KEYS "quantization quant_algo quantized_layers config_groups group_size producer "      \
                "kv_cache_quant_algo kv_cache_quantized_layers kv_cache_schema_version "           \
                "kv_cache_deployment_supported quant_type"

/* Experts that are one parameter X have X_weight_scale where a layer has M.weight_scale. */
static size_t claim(struct unpacking *all, const struct tensor *tensor)
{
    return claim_scaled(all, tensor, "_weight_scale_2 _weight_scale _scale_2 _scale");
}

static int unpack_weight(struct module *module)
{
    bool fused = stored_tensor(module->all, module->name, module->name_length, "_weight_scale");
    const struct tensor *weight = module_need(module, "");
    const struct tensor *scales = module_need(module, fused ? "_weight_scale" : "_scale");

    if (weight && holds_float8(weight))
        return unpack_float8(module, weight, scales, OPERATION_MULTIPLY, NULL);
    return unpack_nvfp4(module, weight, scales, OPERATION_MULTIPLY,
                        module_need(module, fused ? "_weight_scale_2" : "_scale_2"));
}

static int check_algorithm(struct unpacking *all, const cJSON *settings, const char *algorithms)
{
    if (!json_get_string(settings, "quant_algo") ||
        !setting_allows(settings, "quant_algo", algorithms))
        return refuse_setting(all, settings, "quant_algo");
    return check_keys(all, settings, KEYS);
}

static int unpack(struct unpacking *all)
{
    const cJSON *inner = json_get(all->settings, "quantization"), *layer;
    const cJSON *settings = cJSON_IsObject(inner) ? inner : all->settings;
    const cJSON *layers = json_get(settings, "quantized_layers");

    if (check_algorithm(all, settings, ALGORITHMS " mixed_precision") < 0)
        return -1;
    cJSON_ArrayForEach (layer, layers) {
        if (check_algorithm(all, layer, ALGORITHMS) < 0)
            return -1;
    }
    for (size_t i = 0; i < all->tensors->count; i++) {
        if (name_before(&all->tensors->items[i], "pre_quant_scale") != NO_MODULE)
            return fail_code(all->error, ENOTSUP,
                             "ModelOpt with a factor for each input, as %.300s, is not supported",
                             all->tensors->items[i].name);
    }
    fold_activation_scales(all);
    return unpack_modules(all, claim, unpack_weight, NULL);
}

const struct scheme scheme_modelopt = {
    .title = "ModelOpt", .methods = "modelopt", .keys = KEYS, .unpack = unpack};

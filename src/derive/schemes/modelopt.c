/* NVIDIA's Model Optimizer: NVFP4 and FP8. */
#include "derive/schemes/scheme.h"

static size_t claim(struct unpacking *all, const struct tensor *tensor)
{
    return claim_scaled(all, tensor, "_scale_2 _scale");
}

static int unpack_four_bits(struct module *module)
{
    const struct tensor *packed = module_need(module, "");
    const struct tensor *scales = module_need(module, "_scale");
    const struct tensor *global = module_need(module, "_scale_2");

    return unpack_nvfp4(module, packed, scales, OPERATION_MULTIPLY, global);
}

static int unpack(struct unpacking *all)
{
    const cJSON *inner = json_get(all->settings, "quantization");
    const cJSON *settings = cJSON_IsObject(inner) ? inner : all->settings;
    const char *algorithm = json_get_string(settings, "quant_algo");

    if (!algorithm || !is_one_of(algorithm, "nvfp4 fp8"))
        return refuse_setting(all, settings, "quant_algo");
    for (size_t i = 0; i < all->tensors->count; i++) {
        if (name_before(&all->tensors->items[i], ".pre_quant_scale") != NO_MODULE)
            return fail_code(all->error, ENOTSUP,
                             "ModelOpt with a factor for each input, as %.300s, is not supported",
                             all->tensors->items[i].name);
    }
    fold_activation_scales(all);
    return unpack_modules(all, claim,
                          is_one_of(algorithm, "fp8") ? unpack_float8 : unpack_four_bits, NULL);
}

const struct scheme scheme_modelopt = {
    .title = "ModelOpt", .methods = "modelopt", .unpack = unpack};

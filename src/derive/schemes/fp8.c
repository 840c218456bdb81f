/* FP8: weights of 8-bit floats, with a scale for the tensor, for each row or for each block. */
#include "derive/schemes/scheme.h"

static size_t claim(struct unpacking *all, const struct tensor *tensor)
{
    return claim_scaled(all, tensor, "_scale_inv _scale");
}

/* DeepSeek V4 names its scales otherwise, and keeps pairs of 4-bit floats in tensors of i8. */
static int refuse_other_layout(struct unpacking *all)
{
    for (size_t i = 0; i < all->tensors->count; i++) {
        const struct tensor *scale = &all->tensors->items[i];
        size_t length = name_before(scale, ".scale");
        const struct tensor *weight =
            length == NO_MODULE ? NULL : stored_tensor(all, scale->name, length, ".weight");

        if (weight && (holds_float8(weight) || weight->type == DTYPE_I8))
            return fail_code(all->error, ENOTSUP,
                             "FP8 with a scale named as %.300s is not supported", scale->name);
    }
    return 0;
}

static int unpack(struct unpacking *all)
{
    struct block_sizes sizes = {0};

    if (!block_sizes_read(&sizes, json_get(all->settings, "weight_block_size")))
        return refuse_setting(all, all->settings, "weight_block_size");
    if (refuse_other_layout(all) < 0)
        return -1;
    fold_activation_scales(all);
    return unpack_modules(all, claim, unpack_float8, &sizes);
}

const struct scheme scheme_fp8 = {.title = "FP8", .methods = "fp8 fbgemm_fp8", .unpack = unpack};

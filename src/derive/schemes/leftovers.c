/* Codes that no scheme has decoded, known by a scale that is named after them. */
#include "derive/schemes/scheme.h"

enum {
    LEAF_MAX = 64 /* of the last component of a scale's name */
};

bool holds_codes(const struct tensor *tensor)
{
    const struct dtype_info *info = dtype_info(tensor->type);

    if (info->class == CLASS_SIGNED || info->class == CLASS_UNSIGNED)
        return info->block_bytes < sizeof(uint64_t);
    return info->class == CLASS_FLOAT && !dtype_is_plain_float(tensor->type);
}

/* The last component of a scale's name, or NULL. */
static const char *leaf_of_scale(const struct tensor *tensor)
{
    const char *dot = strrchr(tensor->name, '.'), *leaf = dot ? dot + 1 : tensor->name;

    return strlen(leaf) <= LEAF_MAX &&
                   (strstr(leaf, "scale") || strstr(leaf, "absmax") || strcmp(leaf, "SCB") == 0)
               ? leaf
               : NULL;
}

/* The codes whose name starts as the scale's does, up to its last dot or an underscore after it. */
static const struct tensor *codes_of(struct unpacking *all, const struct tensor *scale)
{
    static const char *const endings[] = {"",        ".weight", ".qweight",   "_weight",
                                          "_packed", "_blocks", "_quantized", "_Q4"};
    const char *leaf = leaf_of_scale(scale);

    for (const char *at = leaf ? leaf - (leaf > scale->name) : NULL; at; at = strchr(at + 1, '_')) {
        for (size_t i = 0; i < COUNT_OF(endings); i++) {
            const struct tensor *codes =
                stored_tensor(all, scale->name, (size_t)(at - scale->name), endings[i]);

            /* A weight that was decoded without a scale of its own name is no better. */
            if (codes && codes != scale && holds_codes(codes) &&
                (!fate_of(all, codes)->folded || (i == 0 && !fate_of(all, scale)->folded)))
                return codes;
        }
    }
    return NULL;
}

bool has_scaled_codes(struct unpacking *all)
{
    for (size_t i = 0; i < all->tensors->count; i++) {
        if (codes_of(all, &all->tensors->items[i]))
            return true;
    }
    return false;
}

static int refuse_scale(const struct unpacking *all, const struct tensor *scale)
{
    return fail(all->error, "%s has no use for %.300s, which is named after it", all->title,
                scale->name);
}

static int unpack_leftover(struct module *module)
{
    module_is_like(module, module->claimed, 1, 1);
    return refuse_scale(module->all, module->context);
}

int break_leftover_codes(struct unpacking *all)
{
    int result = 0;

    for (size_t i = 0; result == 0 && i < all->tensors->count; i++) {
        const struct tensor *scale = &all->tensors->items[i], *codes = codes_of(all, scale);
        struct weight *owner = codes ? fate_of(all, codes)->owner : NULL;

        if (codes && !fate_of(all, codes)->folded) {
            result = unpack_module(all, codes, codes->name_length, unpack_leftover, scale);
        } else if (owner && !owner->why_broken) {
            refuse_scale(all, scale);
            result = weight_break(all, owner);
        }
    }
    return result;
}

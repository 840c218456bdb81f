/* TensorFlow Lite: constants whose records have scales. */
#include "derive/schemes/linear.h"

struct match {
    const struct quantizer *node;
    const struct map *by_data; /* the stored tensors */
};

/* The stored tensor that this is a copy of, or NULL. */
static const struct tensor *stored_as(const struct map *by_data, const struct tensor *copy)
{
    return copy ? map_get(by_data, &copy->data, sizeof(struct reader *)) : NULL;
}

static int unpack_constant(struct module *module)
{
    const struct match *match = module->context;
    const struct quantizer *node = match->node;

    module_is_like(module, module_adopt(module, module->claimed), 1, 1);
    module_adopt(module, stored_as(match->by_data, node->scales));
    module_adopt(module, stored_as(match->by_data, node->zeros));
    module->type = DTYPE_F32;
    if (!node->scales)
        return fail(module->all->error,
                    "it has a custom or multi-axis quantisation, which is not supported");
    if (!module_is_whole(module))
        return module_misfit(module);
    return linear_unpack(module, &(struct linear_parts){node->codes, node->scales, node->zeros},
                         node);
}

static int unpack(struct unpacking *all)
{
    struct map by_data = {0};
    int result = 0;

    for (size_t i = 0; i < all->tensors->count && result == 0; i++) {
        const struct tensor *tensor = &all->tensors->items[i];

        if (!map_put(&by_data, &tensor->data, sizeof(struct reader *), (void *)tensor))
            result = fail_memory(all->error);
    }
    for (const struct quantizer *node = all->base->variant; node && result == 0;
         node = node->next) {
        const struct tensor *codes = stored_as(&by_data, node->codes);

        if (codes)
            result = unpack_module(all, codes, codes->name_length, unpack_constant,
                                   &(struct match){node, &by_data});
    }
    map_free(&by_data);
    return result;
}

const struct scheme scheme_tflite = {.title = "TensorFlow Lite's quantisation",
                                     .format = "tflite",

                                     .unpack = unpack};

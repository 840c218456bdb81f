#include "derive/schemes/gguf.h"

#include "derive/model_config.h"
#include "derive/naming.h"
#include "derive/values/values.h"
#include "util/text.h"

#define ROTATION_KEYS "prism.hadamard."

int gguf_refuse_rotated(const struct checkpoint *checkpoint, struct error *error)
{
    struct json_iter members = json_iterate(checkpoint_metadata(checkpoint));
    struct json_span key, value;

    while (json_next(&members, &key, &value)) {
        if (starts_with(key.text, "\"" ROTATION_KEYS))
            return fail(error, "its weights are rotated (" ROTATION_KEYS "*), and are right only "
                               "after a Hadamard transform of their inputs");
    }
    return 0;
}

int gguf_scale_weight(struct arena *arena, struct tensor *weight, const struct tensor *scale,
                      struct error *error)
{
    uint64_t count = tensor_elements(weight), scales = tensor_elements(scale);
    bool nvfp4 = weight->type == DTYPE_NVFP4;

    if (count == 0 || !dtype_decodable(weight->type) || !dtype_is_plain_float(scale->type) ||
        (scales != 1 && !(nvfp4 && weight->rank == 3 && scales == weight->shape[0])))
        return nvfp4 ? fail(error, "%.300s is not one scale for each matrix", scale->name) : 0;
    weight->data = reader_combined_runs(arena, tensor_floats(arena, weight), OPERATION_MULTIPLY,
                                        tensor_floats(arena, scale), count / scales);
    weight->data = reader_resting_on(arena, weight->data, &scale, 1);
    weight->type = DTYPE_F32;
    return weight->data ? 1 : fail_memory(error);
}

/* by_module has each X.weight under X. 1 if the tensor is a scale that is not needed any more. */
static int spend(struct arena *arena, const struct map *by_module, const struct tensor *tensor,
                 struct error *error)
{
    size_t length = length_before(tensor->name, tensor->name_length, ".scale .input_scale");
    struct tensor *weight = length == NO_SUFFIX ? NULL : map_get(by_module, tensor->name, length);

    if (!weight || ends_with(tensor->name, ".input_scale"))
        return weight != NULL;
    return gguf_scale_weight(arena, weight, tensor, error);
}

int gguf_fold_scales(const struct derivation *job, const struct checkpoint *checkpoint,
                     tensor_list *list, struct error *error)
{
    struct map by_module = {0};
    int result = gguf_refuse_rotated(checkpoint, error);
    size_t kept = 0;

    for (size_t i = 0; result == 0 && i < list->count; i++) {
        struct tensor *tensor = &list->items[i];
        size_t length = length_before(tensor->name, tensor->name_length, ".weight");

        if (length != NO_SUFFIX && !map_put(&by_module, tensor->name, length, tensor))
            result = fail_memory(error);
    }
    for (size_t i = 0; result >= 0 && i < list->count; i++) {
        if ((result = spend(job->arena, &by_module, &list->items[i], error)) > 0)
            list->items[i].data = NULL;
    }
    for (size_t i = 0; i < list->count; i++) {
        if (list->items[i].data)
            list->items[kept++] = list->items[i];
    }
    list->count = kept;
    map_free(&by_module);
    return result < 0 ? -1 : 0;
}

/* The checkpoint that is a base plus its adapters. */
#include "derive/lora/merge.h"

#include <stdlib.h>

#include "derive/schemes/gguf.h"

static bool apply_changes(const struct merge *merge, const struct target *target,
                          struct tensor *tensor)
{
    const struct derive_options *options = merge->job->options;

    if (!target->by)
        return apply_dtype(merge->job, tensor);
    if (holds_weights(tensor) && (options->has_dtype || !dtype_is_plain_float(tensor->type)))
        tensor->type = (uint8_t)(options->has_dtype ? options->dtype : DTYPE_F32);
    if (target->whole) {
        tensor->source = target->whole->source;
        tensor->header = target->whole->header;
    }
    tensor->data = target->whole && target->whole->type == tensor->type
                       ? target->whole->data
                       : reader_rounded(merge->arena, target->values, tensor->type);
    return tensor->data != NULL;
}

static int list_tensors(const struct merge *merge)
{
    for (size_t i = 0; i < merge->targets.count; i++) {
        const struct target *target = merge->targets.items[i];
        struct tensor tensor = target->tensor;

        if (!target->hidden &&
            (!apply_changes(merge, target, &tensor) || !VEC_PUSH(&merge->out->params.list, tensor)))
            return fail_memory(merge->error);
    }
    return tensor_set_index(&merge->out->params, merge->arena, merge->error);
}

static int add_adapter(struct merge *merge)
{
    const struct checkpoint *adapter = merge->adapter->checkpoint;

    if (!adapter || !adapter->format || adapter->incomplete)
        return fail(merge->error, "is missing, or cannot be read whole");
    if (checkpoint_draw_on(merge->out, adapter, merge->error) < 0)
        return -1;
    /* Its header says which tensors stay as they are, so those rest on it too. */
    if (sources_append(&merge->out->indexes, &adapter->headers, merge->error) < 0)
        return -1;
    if ((checkpoint_is_gguf(adapter) ? merge_gguf(merge) : merge_peft(merge)) < 0)
        return -1;
    return vocabulary_finish(merge);
}

static int read_config(struct merge *merge)
{

    if (config_file_read(merge->base, MODEL_CONFIG, &merge->config, merge->error) < 0)
        return fail_within(merge->error, "%s", source_path(merge->config.source));
    merge->has_own_code = json_is_object(json_find(merge->config.document, "auto_map"));
    merge->model_type = json_word(merge->config.document, "model_type");
    merge->architecture = json_word(merge->config.document, "architectures");
    return 0;
}

static int start(struct merge *merge)
{
    const struct checkpoint *base = merge->base;
    struct error *error = merge->error;

    if (!base->format)
        return fail(error, "%s: cannot be read, so nothing can be merged into it", base->path);
    if (base->packed)
        return fail(error, "%s: nothing can be merged into it, since it is still quantised: %s",
                    base->path, base->packed);
    if (checkpoint_is_gguf(base) && gguf_refuse_rotated(base, error) < 0)
        return fail_within(error, "%s: nothing can be merged into it", base->path);
    if (read_config(merge) < 0 || checkpoint_inherit(merge->out, base, error) < 0 ||
        checkpoint_rest_on(merge->out, merge->config.source, error) < 0)
        return -1;
    for (size_t i = 0; i < base->params.list.count; i++) {
        const struct tensor *tensor = &base->params.list.items[i];

        if (!target_new(merge, tensor, tensor->name))
            return fail_memory(error);
    }
    return vocabulary_find(merge) < 0 ? -1 : targets_add_aliases(merge);
}

int derive_merged(const struct derivation *job, const struct checkpoint *base,
                  const struct member *adapters, size_t count, struct checkpoint *out,
                  struct error *error)
{
    struct merge merge = {
        .job = job, .arena = job->arena, .base = base, .out = out, .error = error};
    int result = start(&merge);

    for (size_t i = 0; result == 0 && i < count; i++) {
        merge.adapter = &adapters[i];
        if (add_adapter(&merge) < 0)
            result = fail_within(error, "%s", adapters[i].label);
    }
    if (result == 0 && (result = list_tensors(&merge)) == 0)
        out->name = out->format = "merged";
    model_config_free(&merge.config);
    map_free(&merge.by_name);
    map_free(&merge.by_alias);
    map_free(&merge.top_modules);
    map_free(&merge.fused_experts);
    free(merge.targets.items);
    return result;
}

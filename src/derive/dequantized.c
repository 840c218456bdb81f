/* The checkpoint that a quantised one stands for. */
#include <stdlib.h>

#include "derive/naming.h"
#include "derive/schemes/configuration.h"
#include "format/names.h"
#include "util/path.h"

static enum dtype configured_type(const struct model_config *model)
{
    static const char *const keys[] = {"dtype", "torch_dtype"};
    static const struct {
        const char *name;
        enum dtype type;
    } types[] = {{"float16", DTYPE_F16}, {"bfloat16", DTYPE_BF16}, {"float32", DTYPE_F32}};
    struct json_span value;

    for (size_t key = 0; key < COUNT_OF(keys); key++) {
        for (size_t i = 0; i < COUNT_OF(types) && model_config_get(model, keys[key], &value); i++) {
            if (json_string_equals(value, types[i].name))
                return types[i].type;
        }
    }
    return DTYPE_COUNT;
}

/* That of the configuration, or else of the largest tensor that passes through. */
static enum dtype model_type(const struct unpacking *all, const struct model_config *model)
{
    enum dtype type = configured_type(model), fallback = DTYPE_F32;
    uint64_t largest = 0;

    for (size_t i = 0; type == DTYPE_COUNT && i < all->tensors->count; i++) {
        const struct tensor *tensor = &all->tensors->items[i];

        if (all->fates[i].folded || !dtype_is_plain_float(tensor->type) ||
            tensor->type == DTYPE_F64 || tensor_elements(tensor) <= largest)
            continue;
        largest = tensor_elements(tensor);
        fallback = tensor->type;
    }
    return type == DTYPE_COUNT ? fallback : type;
}

static struct tensor finish_weight(const struct derivation *job, const struct weight *weight,
                                   enum dtype usual)
{
    struct tensor tensor = weight->tensor;

    if (job->options->has_dtype)
        tensor.type = (uint8_t)job->options->dtype;
    else if (tensor.type == DTYPE_COUNT)
        tensor.type = (uint8_t)usual;
    uint64_t size = tensor_elements(&tensor) * dtype_info(tensor.type)->block_bytes;
    tensor.data = weight->why_broken ? reader_broken(job->arena, size, weight->why_broken)
                                     : reader_rounded(job->arena, tensor.data, tensor.type);
    return tensor;
}

static int list_tensors(const struct unpacking *all, enum dtype usual, tensor_list *out)
{
    const struct derivation *job = all->job;

    for (size_t i = 0; i < all->tensors->count; i++) {
        const struct fate *fate = &all->fates[i];
        struct tensor tensor = all->tensors->items[i];

        if (fate->weight)
            tensor = finish_weight(job, fate->weight, usual);
        else if (fate->folded)
            continue;
        if (!tensor.data || !apply_dtype(job, &tensor) || !VEC_PUSH(out, tensor))
            return fail_memory(all->error);
    }
    return 0;
}

/*
 * A shard that fails takes with it the weights that have a part in it, and no more: index.json goes
 * on listing them, as the folders do. A file with tensors is checked for those tensors' sake.
 */
static bool shards_stand_alone(const struct unpacking *all)
{
    for (size_t i = 0; i < all->tensors->count; i++) {
        if (all->tensors->items[i].header != all->tensors->items[i].source)
            return false;
    }
    return all->base->headers.count > 1 && store_options(all->job->store)->verify != VERIFY_REQUIRE;
}

static int fill_checkpoint(const struct unpacking *all, const struct configuration *configuration,
                           struct checkpoint *out)
{
    const struct derivation *job = all->job;
    struct error *error = all->error;

    if (checkpoint_inherit(out, all->base, error) < 0 ||
        (configuration->scheme &&
         configuration_strip(job->arena, configuration, all->base, out, error) < 0) ||
        checkpoint_rest_on(out, configuration->model.source, error) < 0 ||
        checkpoint_rest_on(out, configuration->source, error) < 0 ||
        checkpoint_rest_on(out, all->base->scheme_source, error) < 0 ||
        list_tensors(all, model_type(all, &configuration->model), &out->params.list) < 0)
        return -1;
    if (shards_stand_alone(all))
        out->headers.count = 0;
    /* The parts were found by their stored names, so only now do the options apply. */
    naming_select(job, all->base->selected, &out->params.list);
    if (naming_rename(job, &out->params.list, error) < 0 ||
        tensor_set_index(&out->params, job->arena, error) < 0)
        return -1;
    out->name = out->format = "dequantized";
    return 0;
}

static int run_scheme(struct unpacking *all, const struct scheme *scheme)
{
    const tensor_list *tensors = all->tensors;

    all->title = scheme->title;
    if (!(all->fates = calloc(tensors->count + 1, sizeof *all->fates)))
        return fail_memory(all->error);
    if (map_tensors(&all->by_name, tensors, all->error) < 0)
        return -1;
    int result = scheme->unpack(all);
    return all->name.failed ? fail_memory(all->error) : result;
}

/* 1 if the configuration in its folder is surely its own, as it is not an optimiser's. */
static int stands_for_folder(const struct unpacking *all)
{
    struct name_parts parts;

    if (!format_split_name(all->job->arena, path_name(all->base->path), &parts))
        return fail_memory(all->error);
    return format_stem_is_conventional(parts.stem);
}

/* 1 if there is something to show. */
static int unpack_as_configured(struct unpacking *all, struct configuration *configuration)
{
    if (configuration_read(all->base, configuration, all->error) < 0) {
        all->error->code = all->error->code == ENOMEM ? ENOMEM : ENOTSUP;
        return -1;
    }
    if (!configuration->scheme)
        return 0;
    all->settings = configuration->settings;
    all->gpt2 = model_config_is_gpt2(&configuration->model);
    if (run_scheme(all, configuration->scheme) < 0)
        return -1;
    return all->weights > 0 ? 1 : stands_for_folder(all);
}

static int unpack_as_format(struct unpacking *all, const struct scheme *scheme)
{
    if (!all->base->variant)
        return 0;
    return run_scheme(all, scheme) < 0 ? -1 : all->weights > 0;
}

int derive_dequantized(const struct derivation *job, const struct checkpoint *base,
                       struct checkpoint *out, struct error *error)
{
    const tensor_list *stored = base->stored.count > 0 ? &base->stored : &base->params.list;
    struct unpacking all = {.job = job, .base = base, .tensors = stored, .error = error};
    struct configuration configuration = {.model.document = {"{}", 2}};

    if (!base->format || base->adapter || checkpoint_is_gguf(base))
        return 0;
    const struct scheme *own = scheme_of_format(base->format);
    int result = own ? unpack_as_format(&all, own) : unpack_as_configured(&all, &configuration);
    if (result > 0) {
        result = fill_checkpoint(&all, &configuration, out);
    } else if (result < 0 && error->code == ENOTSUP) {
        store_problem(job->store, PROBLEM_NOTE,
                      configuration.source ? source_path(configuration.source) : base->path,
                      "%s; there is no dequantized/", error->text);
        result = 0;
    }
    configuration_free(&configuration);
    map_free(&all.by_name);
    buf_free(&all.name);
    free(all.fates);
    return result;
}

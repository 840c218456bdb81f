#include "derive/dequantized.h"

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

static int list_tensors(const struct unpacking *all, enum dtype usual, struct tensor_set *out)
{
    const struct derivation *job = all->job;

    for (size_t i = 0; i < all->tensors->count; i++) {
        const struct fate *fate = &all->fates[i];

        if (fate->folded && !fate->weight)
            continue;
        struct tensor tensor =
            fate->weight ? finish_weight(job, fate->weight, usual) : all->tensors->items[i];
        if (!tensor.data || !apply_dtype(job, &tensor) || !VEC_PUSH(&out->list, tensor))
            return fail_memory(all->error);
    }
    /* The parts were found by their stored names, so only now do the options apply. */
    naming_select(job, all->base->selected, &out->list);
    if (naming_rename(job, &out->list, all->error) < 0)
        return -1;
    return tensor_set_index(out, job->arena, all->error);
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
        (configuration->scheme && configuration_strip(job->arena, out, error) < 0) ||
        checkpoint_rest_on(out, configuration->model.source, error) < 0 ||
        checkpoint_rest_on(out, configuration->source, error) < 0 ||
        checkpoint_rest_on(out, all->base->scheme_source, error) < 0 ||
        list_tensors(all, model_type(all, &configuration->model), &out->params) < 0)
        return -1;
    if (shards_stand_alone(all))
        out->headers.count = 0;
    out->name = out->format = "dequantized";
    return 0;
}

static int index_tensors(struct unpacking *all)
{
    if (all->fates)
        return 0;
    if (!(all->fates = calloc(all->tensors->count + 1, sizeof *all->fates)))
        return fail_memory(all->error);
    return map_tensors(&all->by_name, all->tensors, all->error);
}

static int run_scheme(struct unpacking *all, const struct scheme *scheme)
{
    all->title = scheme->title;
    if (index_tensors(all) < 0 ||
        (scheme->keys && check_keys(all, all->settings, scheme->keys) < 0) ||
        scheme->unpack(all) < 0)
        return -1;
    return break_leftover_codes(all);
}

/* 1 if it has codes with scales. Most models have no codes, and then need no index. */
static int looks_packed(struct unpacking *all)
{
    for (size_t i = 0; i < all->tensors->count; i++) {
        if (holds_codes(&all->tensors->items[i]))
            return index_tensors(all) < 0 ? -1 : has_scaled_codes(all);
    }
    return 0;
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
static int unpack_as_configured(struct unpacking *all, struct configuration *configuration,
                                const char **packed)
{
    int has_codes = looks_packed(all);

    if (has_codes < 0 || configuration_read(all->base, has_codes, configuration, all->error) < 0) {
        all->error->code = all->error->code == ENOMEM ? ENOMEM : ENOTSUP;
        return -1;
    }
    if (!configuration->scheme) {
        *packed =
            has_codes ? "it holds codes and scales, but no configuration names their scheme" : NULL;
        return 0;
    }
    all->settings = configuration->settings;
    all->conv1d = model_config_type_is(all->model, CONV1D_TYPES);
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

static int note_refusal(const struct unpacking *all, const struct configuration *configuration,
                        struct checkpoint *base)
{
    const char *path = configuration->source ? source_path(configuration->source) : base->path;

    store_problem(all->job->store, PROBLEM_NOTE, path, "%s; there is no dequantized/",
                  all->error->text);
    base->packed = arena_printf(all->job->arena, "%s: %s", path, all->error->text);
    return base->packed ? 0 : fail_memory(all->error);
}

int dequantize(const struct derivation *job, struct checkpoint *base, struct checkpoint *out,
               struct error *error)
{
    struct configuration configuration = {.model.document = {"{}", 2}};
    struct unpacking all = {.job = job,
                            .base = base,
                            .tensors = base->stored.count > 0 ? &base->stored : &base->params.list,
                            .model = &configuration.model,
                            .error = error};

    if (!base->format || base->adapter || checkpoint_is_gguf(base))
        return 0;
    const struct scheme *own = scheme_of_format(base->format);
    int result = own ? unpack_as_format(&all, own)
                     : unpack_as_configured(&all, &configuration, &base->packed);
    if (all.name.failed)
        result = fail_memory(error);
    else if (result > 0)
        result = fill_checkpoint(&all, &configuration, out);
    else if (result < 0 && error->code == ENOTSUP)
        result = note_refusal(&all, &configuration, base);
    if (out->format && own && own->in_f32)
        base->unpacked = out;
    configuration_free(&configuration);
    map_free(&all.by_name);
    buf_free(&all.name);
    free(all.fates);
    return result;
}

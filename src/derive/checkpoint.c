/* From a model to a checkpoint: which tensors are kept, and under what names. */
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "derive/derive.h"
#include "derive/mlc.h"
#include "format/format.h"
#include "manifest/manifest.h"
#include "util/text.h"

#define MLC_CONFIG "mlc-chat-config.json"

static bool excluded(const struct store_options *options, const struct tensor *tensor)
{
    for (size_t i = 0; i < options->exclude_count; i++) {
        if (fnmatch(options->excludes[i], tensor->name, 0) == 0)
            return true;
    }
    return false;
}

static void apply_options(const struct derivation *job, struct checkpoint *checkpoint)
{
    const struct derive_options *options = job->options;
    tensor_list *list = &checkpoint->params.list;
    size_t kept = 0;

    checkpoint->selected = options->select && !options->select_optional;
    for (size_t i = 0; options->select && !checkpoint->selected && i < list->count; i++)
        checkpoint->selected = starts_with(list->items[i].name, options->select);
    const char *prefix = options->select && checkpoint->selected ? options->select : "";
    for (size_t i = 0; i < list->count; i++) {
        struct tensor tensor = list->items[i];

        if (!starts_with(tensor.name, prefix) || excluded(store_options(job->store), &tensor))
            continue;
        tensor.name += strlen(prefix);
        tensor.name_length -= (uint32_t)strlen(prefix);
        list->items[kept++] = tensor;
    }
    list->count = kept;
}

struct merging {
    struct store *store;
    const char *path;
};

static void note_refusal(void *context, const char *reason)
{
    const struct merging *merging = context;

    store_problem(merging->store, PROBLEM_NOTE, merging->path, "%s", reason);
}

/* Sets *scheme to the one that quant= or the configuration names, if either does. */
static int find_scheme(const struct derivation *job, struct checkpoint *checkpoint,
                       const struct mlc_scheme **scheme, struct error *error)
{
    if (job->options->quant)
        return (*scheme = mlc_scheme_named(job->options->quant, error)) ? 0 : -1;
    struct source *config =
        checkpoint->neighbours->find(checkpoint->neighbours->context, MLC_CONFIG);
    if (!config)
        return 0;
    cJSON *root = manifest_load(config, error);
    const char *name = json_get_string(root, "quantization");
    *scheme = name ? mlc_scheme_named(name, error) : NULL;
    bool faulty = !root || (name && !*scheme);
    cJSON_Delete(root);
    checkpoint->scheme_source = config;
    if (faulty && error->code == ENOMEM)
        return -1;
    if (faulty)
        store_problem(job->store, PROBLEM_NOTE, source_path(config), "%s", error->text);
    return 0;
}

int derive_checkpoint(const struct derivation *job, struct model *model,
                      struct checkpoint *checkpoint, struct error *error)
{
    const struct mlc_scheme *scheme = NULL;
    bool tensor_cache = model->format->rank == 0;

    checkpoint->format = model->format->name;
    checkpoint->metadata = model->metadata;
    checkpoint->params.list = model->tensors;
    checkpoint->decoded = &checkpoint->params;
    checkpoint->incomplete = model->incomplete;
    checkpoint->indexes = model->indexes;
    checkpoint->headers = model->headers;
    checkpoint->files = model->files;
    *model = (struct model){.format = model->format};
    apply_options(job, checkpoint);
    if (tensor_set_index(&checkpoint->params, job->arena, error) < 0 ||
        (tensor_cache && find_scheme(job, checkpoint, &scheme, error) < 0))
        return -1;
    if (!scheme)
        return 0;
    struct merging merging = {job->store, source_path(checkpoint->files.items[0])};
    checkpoint->decoded = &checkpoint->merged;
    if (mlc_merge(job->arena, scheme, &checkpoint->params.list, &checkpoint->merged.list,
                  note_refusal, &merging, error) < 0)
        return -1;
    return tensor_set_index(&checkpoint->merged, job->arena, error);
}

void checkpoint_free(struct checkpoint *checkpoint)
{
    if (!checkpoint)
        return;
    tensor_set_free(&checkpoint->params);
    tensor_set_free(&checkpoint->merged);
    free(checkpoint->indexes.items);
    free(checkpoint->headers.items);
    free(checkpoint->files.items);
}

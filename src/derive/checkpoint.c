/* From a model to a checkpoint: which tensors are kept, and under what names. */
#include <stdlib.h>
#include <string.h>

#include "derive/dequantized.h"
#include "derive/like/like.h"
#include "derive/model_config.h"
#include "derive/naming.h"
#include "derive/schemes/scheme.h"
#include "derive/values/values.h"
#include "format/format.h"

enum {
    COMPANION_BYTES_MAX = 16 << 20
};

static bool options_change_names(const struct derivation *job, const struct checkpoint *checkpoint)
{
    return checkpoint->selected || job->options->rename_count > 0 ||
           store_options(job->store)->exclude_count > 0;
}

static int choose_tensors(const struct derivation *job, struct checkpoint *checkpoint,
                          struct error *error)
{
    tensor_list *list = &checkpoint->params.list;
    bool matched = naming_selects_any(job, list);

    checkpoint->selected = job->options->select && (matched || !job->options->select_optional);
    if (list->count == 0 || !options_change_names(job, checkpoint))
        return 0;
    struct tensor *copy = arena_copy(job->arena, list->items, list->count * sizeof *copy);
    if (!copy)
        return fail_memory(error);
    checkpoint->stored = (tensor_list){copy, list->count, list->count};
    if (checkpoint->selected && !matched)
        checkpoint->passed_over = checkpoint->stored;
    naming_select(job, checkpoint->selected, list);
    return 0;
}

int derive_checkpoint(const struct derivation *job, struct model *model,
                      struct checkpoint *checkpoint, struct error *error)
{
    const struct scheme *own = scheme_of_format(model->format->name);

    checkpoint->options = arena_copy(job->arena, job->options, sizeof *job->options);
    checkpoint->format = model->format->name;
    checkpoint->metadata = model->metadata;
    checkpoint->params.list = model->tensors;
    checkpoint->incomplete = model->incomplete;
    checkpoint->attachments = model->attachments;
    checkpoint->indexes = model->indexes;
    checkpoint->headers = model->headers;
    checkpoint->files = model->files;
    checkpoint->variant = model->quantizers;
    *model = (struct model){.format = model->format};
    if (!checkpoint->options)
        return fail_memory(error);
    if ((job->options->hf_names && checkpoint_is_gguf(checkpoint) &&
         naming_translate(job, checkpoint, error) < 0) ||
        choose_tensors(job, checkpoint, error) < 0 ||
        (own && own->recognise && own->recognise(job, checkpoint, error) < 0) ||
        naming_rename(job, &checkpoint->params.list, error) < 0)
        return -1;
    return tensor_set_index(&checkpoint->params, job->arena, error);
}

static int retype_floats(const struct derivation *job, struct checkpoint *checkpoint,
                         struct error *error)
{
    tensor_list *list = &checkpoint->params.list;

    for (size_t i = 0; i < list->count; i++) {
        struct tensor *tensor = &list->items[i];
        bool blocks = dtype_info(tensor->type)->class == CLASS_BLOCK;

        if ((blocks || dtype_is_plain_float(tensor->type)) &&
            !tensor_convert(job->arena, tensor, job->options->dtype))
            return fail_memory(error);
    }
    checkpoint->follows_dtype = true;
    return 0;
}

int derive_finish(const struct derivation *job, struct finishing with, struct checkpoint *own,
                  struct checkpoint *dequantized, struct error *error)
{
    const struct derive_options *options = job->options;

    if (dequantize(job, own, dequantized, error) < 0)
        return -1;
    struct checkpoint *last = dequantized->format ? dequantized : own;
    if (with.like && !own->training_state && last->params.list.count > 0)
        return derive_like(job, with.like, last, error);
    bool is_input = dequantized->format || own->packed || with.averaged ||
                    options->average_count > 0 || options->lora_count > 0;

    return options->has_dtype && !is_input ? retype_floats(job, own, error) : 0;
}

const struct tensor_set *checkpoint_values(const struct checkpoint *checkpoint)
{
    return &(checkpoint->unpacked ? checkpoint->unpacked : checkpoint)->params;
}

bool checkpoint_value(const struct checkpoint *checkpoint, const struct tensor *listed,
                      struct tensor *exact)
{
    *exact = *listed;
    if (!checkpoint->unpacked)
        return true;
    const struct tensor_set *set = &checkpoint->unpacked->params;
    const char *stem = set->stems[listed - set->list.items];
    const struct tensor *stored = tensor_set_find(&checkpoint->params, stem, strlen(stem));
    /* One that was never packed shares its shape with the stored one, whatever dtype= has done. */
    bool passed_through = stored && stored->shape == listed->shape;

    *exact = passed_through ? *stored : tensor_unrounded(*listed);
    return passed_through || !reader_is_broken(listed->data);
}

int companion_read(const struct companion *companion, struct buf *text, struct error *error)
{
    if (!companion->text)
        return source_read_text(companion->source, COMPANION_BYTES_MAX, text, error);
    buf_puts(text, companion->text);
    return text->failed ? fail_memory(error) : 0;
}

const struct companion *checkpoint_companion(const struct checkpoint *checkpoint, const char *path)
{
    for (size_t i = 0; i < checkpoint->companion_count; i++) {
        if (strcmp(checkpoint->companions[i].path, path) == 0)
            return &checkpoint->companions[i];
    }
    return NULL;
}

int sources_append(source_list *to, const source_list *from, struct error *error)
{
    for (size_t i = 0; i < from->count; i++) {
        if (!VEC_PUSH(to, from->items[i]))
            return fail_memory(error);
    }
    return 0;
}

int checkpoint_draw_on(struct checkpoint *out, const struct checkpoint *input, struct error *error)
{
    out->incomplete |= input->incomplete;
    out->misfit = out->misfit ? out->misfit : input->misfit;
    for (size_t i = 0; i < input->conditions.count; i++) {
        if (!VEC_PUSH(&out->conditions, input->conditions.items[i]))
            return fail_memory(error);
    }
    if (sources_append(&out->indexes, &input->indexes, error) < 0)
        return -1;
    return sources_append(&out->headers, &input->headers, error);
}

int checkpoint_inherit(struct checkpoint *out, const struct checkpoint *base, struct error *error)
{
    out->path = base->path;
    out->metadata = base->metadata;
    out->selected = base->selected;
    out->adapter = base->adapter;
    out->follows_dtype = true;
    out->options = base->options;
    out->like = base->like;
    out->all_companions = base->all_companions;
    out->companions = base->companions;
    out->companion_count = base->companion_count;
    out->neighbours = base->neighbours;
    return checkpoint_draw_on(out, base, error);
}

int checkpoint_rest_on(struct checkpoint *out, struct source *source, struct error *error)
{
    return !source || VEC_PUSH(&out->indexes, source) ? 0 : fail_memory(error);
}

void checkpoint_free(struct checkpoint *checkpoint)
{
    if (!checkpoint)
        return;
    tensor_set_free(&checkpoint->params);
    free(checkpoint->conditions.items);
    free(checkpoint->indexes.items);
    free(checkpoint->headers.items);
    free(checkpoint->files.items);
}

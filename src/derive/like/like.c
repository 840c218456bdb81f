#include "derive/like/like.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "derive/like/fit.h"
#include "derive/naming.h"
#include "derive/values/values.h"
#include "util/checked.h"
#include "util/text.h"

struct likening {
    const struct derivation *job;
    const struct checkpoint *model;
    struct checkpoint *checkpoint;
    struct source *header; /* one of its files */
    struct model_config config;
    struct fit fit;
    VEC(const struct tensor *) wanted; /* MODEL's, file by file */
    tensor_list found; /* for each; no data if it is at fault, and no source if missing */
};

static int compare_by_file(const void *left, const void *right)
{
    const struct tensor *a = *(const struct tensor *const *)left;
    const struct tensor *b = *(const struct tensor *const *)right;

    return a->source != b->source ? natural_compare(source_path(a->source), source_path(b->source))
                                  : (a > b) - (a < b);
}

/* Notes what makes MODEL or the checkpoint unfit, whatever their tensors. */
static int start(struct likening *all, struct error *error)
{
    const tensor_list *list = &all->model->params.list;
    struct settings_check *check = &all->fit.check;
    int result = config_file_read(all->model, MODEL_CONFIG, &all->config, error);
    bool has_head = false;

    for (size_t i = 0; i < list->count; i++) {
        has_head |= is_output_layer(&list->items[i]);
        if (!VEC_PUSH(&all->wanted, &list->items[i]))
            return fail_memory(error);
    }
    VEC_SORT(&all->wanted, compare_by_file);
    settings_check_start(check, &all->config, has_head);
    if (result < 0 && error->code != EINVAL)
        return fail_within(error, "MODEL's " MODEL_CONFIG);
    if (result < 0 || !all->config.source)
        note_fault(&check->differences, "MODEL's " MODEL_CONFIG " %s",
                   result < 0 ? error->text : "is missing");
    else if (all->job && !checkpoint_companion(all->model, MODEL_CONFIG))
        note_fault(&check->differences, "MODEL is a file; name its folder");
    else if (all->model->incomplete)
        note_fault(&check->differences, "some of MODEL's shards cannot be read");
    else if (all->checkpoint->packed)
        note_fault(&check->differences, "it cannot be dequantised: %s", all->checkpoint->packed);
    return 0;
}

/* An error that is a verdict on the checkpoint becomes a difference. */
static int heed(struct fit *fit, int result)
{
    if (result < 0 && fit->error->code != EINVAL)
        return -1;
    if (result < 0)
        note_fault(&fit->check.differences, "%s", fit->error->text);
    return 0;
}

static int survey(struct likening *all)
{
    const struct derivation *job = all->job;
    struct checkpoint *checkpoint = all->checkpoint;
    struct fit *fit = &all->fit;
    const struct neighbours *beside = checkpoint->neighbours;
    bool gguf = checkpoint_is_gguf(checkpoint);

    if (gguf && heed(fit, compare_gguf(&fit->check, checkpoint, fit->error)) < 0)
        return -1;
    if (gguf && !job->options->hf_names && fit->check.differences.count == 0 &&
        heed(fit, naming_translate(job, checkpoint, fit->error)) < 0)
        return -1;
    if (fit_survey(fit, &checkpoint->params.list, &all->model->params.list) < 0)
        return -1;
    const struct trainer_layout *layout = fit->layout;
    if (layout->model_types && !is_one_of(fit->check.model_type.text, layout->model_types))
        note_fault(&fit->check.differences, "like= reads %s's layout for %s, but not for \"%s\"",
                   layout->name, layout->model_types, fit->check.model_type.text);
    /* Losing a file of settings must not pass for having none. */
    for (size_t i = 0; i < COUNT_OF(layout->records) && layout->records[i] && !gguf; i++) {
        struct source *lost = beside->find_lost(beside->context, layout->records[i]);

        fit->check.heads_recorded |= lost != NULL;
        if (checkpoint_rest_on(checkpoint, lost, fit->error) < 0)
            return -1;
    }
    return layout->compare && !gguf
               ? heed(fit, layout->compare(&fit->check, checkpoint, fit->error))
               : 0;
}

static bool can_become(enum dtype stored, enum dtype wanted)
{
    enum dtype_class class = dtype_info(stored)->class;

    return stored == wanted || (dtype_is_plain_float(wanted) && dtype_decodable(stored) &&
                                (class == CLASS_FLOAT || class == CLASS_BLOCK));
}

static void note_misshapen(struct fit *fit, const struct tensor *stored,
                           const struct tensor *wanted)
{
    note_fault(&fit->misshapen, "%.100s as %s %s for MODEL's %.100s of %s %s", stored->name,
               dtype_info(stored->type)->name, shape_text(stored).text, wanted->name,
               dtype_info(wanted->type)->name, shape_text(wanted).text);
}

/* Buffers that the run did not save leave the wanted tensors. */
static int find_each(struct likening *all)
{
    struct fit *fit = &all->fit;

    for (size_t i = 0; i < all->wanted.count; i++) {
        const struct tensor *wanted = all->wanted.items[i];
        struct tensor found = {0};
        struct stored *from;

        if (fit_find(fit, wanted, &from, &found) < 0)
            return -1;
        bool fits = from && found.data && tensor_same_shape(&found, wanted) &&
                    can_become(found.type, wanted->type);
        if (!fits && is_computed_buffer(wanted))
            continue;
        if (!fits && from)
            note_misshapen(fit, from->tensor, wanted);
        if (!fits)
            found = (struct tensor){
                .shape = wanted->shape, .rank = wanted->rank, .source = from ? found.source : NULL};
        found.name = wanted->name;
        found.name_length = wanted->name_length;
        note_tieable(fit, &found);
        all->wanted.items[all->found.count] = wanted;
        if (!VEC_PUSH(&all->found, found))
            return fail_memory(fit->error);
    }
    all->wanted.count = all->found.count;
    return 0;
}

/* A tied MODEL may store its output layer too: that is the run's embedding, or must equal it. */
static int settle_missing(struct likening *all)
{
    struct fit *fit = &all->fit;
    struct json_span value;
    bool tied = model_config_get(&all->config, "tie_word_embeddings", &value) &&
                fit->check.facts[FACT_TIED] != 0;

    for (size_t i = 0; i < all->found.count; i++) {
        struct tensor *tensor = &all->found.items[i];
        const struct tensor *twin =
            tied && (is_output_layer(tensor) || !tensor->source) ? tied_to(fit, tensor) : NULL;

        if (twin && tensor->data && require_equal(fit, all->checkpoint, tensor, twin) < 0)
            return -1;
        if (twin && !tensor->source) {
            struct tensor copy = *twin;

            copy.name = tensor->name;
            copy.name_length = tensor->name_length;
            *tensor = copy;
        }
        if (!tensor->source)
            note_fault(&fit->missing, "%.100s", tensor->name);
    }
    return 0;
}

/* Gives each tensor its type. After a misfit they are still listed, and fail with it. */
static int finish_tensors(struct likening *all, struct error *error)
{
    const struct derive_options *options = all->job->options;
    const struct checkpoint *checkpoint = all->checkpoint;
    struct arena *arena = all->job->arena;
    const struct reader *broken =
        checkpoint->misfit ? reader_broken(arena, TENSOR_SIZE_MAX, checkpoint->misfit) : NULL;

    for (size_t i = 0; i < all->wanted.count; i++) {
        const struct tensor *wanted = all->wanted.items[i];
        struct tensor tensor = *wanted;
        bool floats = dtype_is_plain_float(wanted->type);

        if (checkpoint->misfit) {
            tensor.data = reader_window(arena, broken, 0, wanted->data->size);
            tensor.source = tensor.header = all->header;
        } else {
            tensor = all->found.items[i];
        }
        if (!tensor.data ||
            (floats &&
             !tensor_convert(arena, &tensor, options->has_dtype ? options->dtype : wanted->type)) ||
            (i == all->found.count && !VEC_PUSH(&all->found, tensor)))
            return fail_memory(error);
        all->found.items[i] = tensor;
    }
    return 0;
}

static int adopt(struct likening *all, struct error *error)
{
    struct checkpoint *checkpoint = all->checkpoint;

    tensor_set_free(&checkpoint->params);
    checkpoint->params = (struct tensor_set){.list = all->found};
    all->found = (tensor_list){0};
    checkpoint->like = all->model;
    checkpoint->follows_dtype = checkpoint->all_companions = true;
    checkpoint->companions = all->model->companions;
    checkpoint->companion_count = all->model->companion_count;
    if (checkpoint_rest_on(checkpoint, all->config.source, error) < 0)
        return -1;
    return tensor_set_index(&checkpoint->params, all->job->arena, error);
}

static void report(const struct likening *all)
{
    static atomic_flag said = ATOMIC_FLAG_INIT;
    const struct checkpoint *checkpoint = all->checkpoint;
    const struct settings_check *check = &all->fit.check;

    if (checkpoint->misfit)
        store_problem(all->job->store, PROBLEM_NOTE, checkpoint->path, "%s",
                      checkpoint->misfit + strlen(checkpoint->path) + strlen(": "));
    else if (!check->heads_recorded && !atomic_flag_test_and_set(&said))
        store_log(all->job->store,
                  "%s: records no settings, so like= assumes that it was trained with MODEL's "
                  "heads, norms and positions",
                  checkpoint->path);
}

static int match(struct likening *all, struct error *error)
{
    struct fit *fit = &all->fit;

    if (start(all, error) < 0)
        return -1;
    if (fit->check.differences.count > 0)
        return 0;
    if (survey(all) < 0)
        return -1;
    /* Names that could not be translated would all be listed as faults. */
    if (fit->check.differences.count > 0 && checkpoint_is_gguf(all->checkpoint))
        return 0;
    return find_each(all) < 0 || settle_missing(all) < 0 ? -1
                                                         : settle_left_over(fit, all->checkpoint);
}

static void likening_free(struct likening *all)
{
    fit_free(&all->fit);
    model_config_free(&all->config);
    free(all->wanted.items);
    free(all->found.items);
}

int derive_like(const struct derivation *job, const struct checkpoint *model,
                struct checkpoint *checkpoint, struct error *error)
{
    struct likening all = {job, model, checkpoint, checkpoint->params.list.items[0].header,
                           .fit = {.arena = job->arena, .error = error}};
    bool done = match(&all, error) == 0 &&
                fit_explain(&all.fit, checkpoint, job->options->like) == 0 &&
                finish_tensors(&all, error) == 0 && adopt(&all, error) == 0;

    if (done)
        report(&all);
    likening_free(&all);
    return done ? 0 : -1;
}

bool like_would_match(const struct checkpoint *checkpoint, const struct checkpoint *model)
{
    struct error error;
    struct likening all = {.model = model, .checkpoint = (struct checkpoint *)checkpoint};
    size_t found = 0;

    all.fit = (struct fit){.arena = &all.fit.scratch, .error = &error};
    if (start(&all, &error) == 0 && all.fit.check.differences.count == 0 &&
        fit_survey(&all.fit, &checkpoint->params.list, &model->params.list) == 0 &&
        find_each(&all) == 0) {
        for (size_t i = 0; i < all.found.count; i++)
            found += all.found.items[i].source != NULL;
    }
    likening_free(&all);
    return found > all.wanted.count / 2;
}

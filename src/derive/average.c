/* The checkpoint that is the mean of others. */
#include <math.h>
#include <string.h>

#include "derive/naming.h"
#include "derive/values/values.h"
#include "util/map.h"

struct mean {
    const struct derivation *derivation;
    const struct averaging *plan;
    const char *origin; /* what problems are said of */
    struct error *error;
    struct checkpoint *average;
    /* These two have room for one tensor of each member. */
    const struct tensor **tensors;
    struct term *terms;
};

static bool takes_dtype(const struct mean *job, const struct tensor *tensor)
{
    return job->derivation->options->has_dtype && dtype_has_mean(tensor->type) &&
           dtype_info(tensor->type)->block_elements == 1;
}

/* Why this member's tensor cannot be averaged with the model; NULL if it can. */
static const char *misfit(const struct mean *job, const struct tensor *own,
                          const struct tensor *model)
{
    if (!tensor_same_shape(own, model))
        return "has it in another shape";
    if (takes_dtype(job, own) && takes_dtype(job, model))
        return NULL;
    return own->type != model->type || own->data->size != model->data->size
               ? "has it in another type"
               : NULL;
}

static const struct reader *no_average(struct mean *job, const char *name, uint64_t size,
                                       size_t member, const char *why)
{
    struct error reason;

    error_set(&reason, EINVAL, "%.200s has no average: the member %.400s %s", name,
              job->plan->members[member].label, why);
    if (job->plan->members[member].checkpoint)
        store_problem(job->derivation->store, PROBLEM_NOTE, job->origin, "%s", reason.text);
    error_prefix(&reason, "%s", job->origin);
    return reader_broken(job->derivation->arena, size, reason.text);
}

static const struct reader *average_of(struct mean *job, const struct tensor *model,
                                       const char *stem, enum dtype type)
{
    const struct averaging *plan = job->plan;
    struct arena *arena = job->derivation->arena;
    const struct reader *result = model->data;
    uint64_t size =
        type == model->type ? result->size : tensor_elements(model) * dtype_info(type)->block_bytes;

    for (size_t i = 0; i < plan->count; i++) {
        const struct checkpoint *member = plan->members[i].checkpoint;
        const struct tensor *own =
            member ? tensor_set_find(&member->params, stem, strlen(stem)) : NULL;

        if (!own)
            return no_average(job, model->name, size, i,
                              member ? "lacks it" : "is missing or cannot be read");
        const char *why = misfit(job, own, model);
        if (why)
            return no_average(job, model->name, size, i, why);
        job->tensors[i] = own;
        job->terms[i] = (struct term){own->data, own->type, plan->members[i].weight};
    }
    if (dtype_info(type)->class == CLASS_BLOCK)
        store_problem(job->derivation->store, PROBLEM_NOTE, job->origin,
                      "quantised tensors are not averaged: in average/ they are the last member's");
    if (dtype_has_mean(type))
        result = reader_average(arena, job->terms, plan->count,
                                plan->has_decay ? &plan->decay : NULL, type);
    /* It rests on that tensor of every member, even where it is just the last's. */
    return reader_resting_on(arena, result, job->tensors, plan->count);
}

/* Adds the member's tensors that no later member has. */
static int add_tensors(struct mean *job, const struct checkpoint *member, struct map *seen)
{
    for (size_t i = 0; i < member->params.list.count; i++) {
        const struct tensor *model = &member->params.list.items[i];
        const char *stem = member->params.stems[i];
        struct tensor tensor = *model;

        if (map_find(seen, stem))
            continue;
        if (takes_dtype(job, model))
            tensor.type = (uint8_t)job->derivation->options->dtype;
        tensor.data = average_of(job, model, stem, tensor.type);
        if (job->plan->record)
            tensor.source = tensor.header = job->plan->record;
        if (!tensor.data || !map_add(seen, stem, job) ||
            !VEC_PUSH(&job->average->params.list, tensor))
            return fail_memory(job->error);
    }
    return 0;
}

static int add_members(struct mean *job)
{
    struct map seen = {0};
    bool first = true;
    int result = 0;

    for (size_t i = job->plan->count; i-- > 0 && result == 0;) {
        const struct checkpoint *member = job->plan->members[i].checkpoint;

        if (!member)
            continue;
        /* Its configuration, and whether it is an adapter, are those of the last member. */
        result =
            (first ? checkpoint_inherit : checkpoint_draw_on)(job->average, member, job->error);
        if (result == 0)
            result = add_tensors(job, member, &seen);
        first = false;
    }
    map_free(&seen);
    return result;
}

/* Why these weights give no mean; NULL if they give one. */
static const char *fault_in_weights(const struct averaging *plan)
{
    double sum = 0;

    for (size_t i = 0; i < plan->count; i++) {
        if (plan->has_decay && plan->members[i].weight != 1)
            return "a decay cannot be combined with weights";
        sum += plan->members[i].weight;
    }
    return plan->count > 0 && !isnormal(sum) ? "the weights cannot be divided by their sum" : NULL;
}

int derive_average(const struct derivation *derivation, const struct averaging *plan,
                   struct checkpoint *average, struct error *error)
{
    struct mean job = {derivation,
                       plan,
                       plan->record ? source_path(plan->record) : "average=",
                       error,
                       average,
                       arena_array(derivation->arena, plan->count + 1, sizeof(void *)),
                       arena_array(derivation->arena, plan->count + 1, sizeof(struct term))};
    const char *fault = fault_in_weights(plan);

    if (fault) {
        store_problem(derivation->store, PROBLEM_NOTE, job.origin, "%s; there is no average/",
                      fault);
        return 0;
    }
    if (!job.tensors || !job.terms)
        return fail_memory(error);
    if (checkpoint_rest_on(average, plan->record, error) < 0 || add_members(&job) < 0)
        return -1;
    average->name = average->format = "average";
    average->path = job.origin;
    average->metadata = plan->metadata;
    average->decoded = &average->params;
    return tensor_set_index(&average->params, derivation->arena, error);
}

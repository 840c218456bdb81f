/* The checkpoint that is the mean of others. */
#include <stdlib.h>
#include <string.h>

#include "derive/derive.h"
#include "reader/convert.h"
#include "util/checked.h"
#include "util/map.h"
#include "util/text.h"

/* An averaged tensor rests on that tensor of every member, even where it is just the last's. */
struct averaged {
    struct reader reader;
    const struct reader *result;
    size_t count;
    const struct tensor *members[];
};

struct mean {
    const struct derivation *derivation;
    const struct averaging *plan;
    const char *origin; /* what problems are said of */
    struct error *error;
    const struct reader **readers;
    struct checkpoint *average;
};

static int read_averaged(const struct reader *self, struct read_ctx *ctx, uint64_t offset,
                         size_t length, uint8_t *out, struct error *error)
{
    return reader_read(((const struct averaged *)self)->result, ctx, offset, length, out, error);
}

static int visit_members(const struct reader *self, uint64_t offset, uint64_t length,
                         reader_visit visit, void *context, struct error *error)
{
    const struct averaged *averaged = (const struct averaged *)self;

    (void)offset;
    (void)length;
    for (size_t i = 0; i < averaged->count; i++) {
        if (visit(context, averaged->members[i]->data, 0, self->size, error) < 0)
            return -1;
    }
    return 0;
}

static int need_headers(const struct reader *self, uint64_t offset, uint64_t length,
                        need_list *needs, struct error *error)
{
    const struct averaged *averaged = (const struct averaged *)self;

    (void)offset;
    (void)length;
    for (size_t i = 0; i < averaged->count; i++) {
        if (need_add(needs, averaged->members[i]->header, NEED_INDEX, 0, 0, error) < 0)
            return -1;
    }
    return 0;
}

static const struct reader_ops averaged_ops = {
    .read = read_averaged, .parts = visit_members, .needs = need_headers};

/* Why this member's tensor cannot be averaged with the model; NULL if it can. */
static const char *misfit(const struct checkpoint *member, const struct tensor *own,
                          const struct tensor *model)
{
    if (!member)
        return "is missing or cannot be read";
    if (!own)
        return "lacks it";
    if (!tensor_same_shape(own, model))
        return "has it in another shape";
    return own->type != model->type || own->data->size != model->data->size
               ? "has it in another type"
               : NULL;
}

static const struct reader *no_average(struct mean *job, const struct tensor *model, size_t member,
                                       const char *why)
{

    struct error reason;

    error_set(&reason, EINVAL, "%.200s has no average: the member %.400s %s", model->name,
              job->plan->members[member].label, why);
    if (job->plan->members[member].checkpoint)
        store_problem(job->derivation->store, PROBLEM_NOTE, job->origin, "%s", reason.text);
    error_prefix(&reason, "%s", job->origin);
    return reader_broken(job->derivation->arena, model->data->size, reason.text);
}

static const struct reader *average_of(struct mean *job, const struct tensor *model,
                                       const char *stem)
{
    struct arena *arena = job->derivation->arena;
    size_t count = job->plan->count;
    struct averaged *averaged = arena_alloc(arena, sizeof *averaged + count * sizeof(void *));

    if (!averaged)
        return NULL;
    for (size_t i = 0; i < count; i++) {
        const struct checkpoint *member = job->plan->members[i].checkpoint;
        const struct tensor *own =
            member ? tensor_set_find(&member->params, stem, strlen(stem)) : NULL;
        const char *why = misfit(member, own, model);

        if (why)
            return no_average(job, model, i, why);
        averaged->members[i] = own;
        job->readers[i] = own->data;
    }
    if (dtype_info(model->type)->class == CLASS_BLOCK)
        store_problem(job->derivation->store, PROBLEM_NOTE, job->origin,
                      "quantised tensors are not averaged: in average/ they are the last member's");
    averaged->reader = (struct reader){&averaged_ops, model->data->size};
    averaged->count = count;
    averaged->result = dtype_averageable(model->type)
                           ? reader_mean(arena, job->readers, count, model->type)
                           : model->data;
    return averaged->result ? &averaged->reader : NULL;
}

/* Adds the member's tensors that no later member has. */
static int add_tensors(struct mean *job, const struct checkpoint *member, struct map *seen)
{
    struct checkpoint *average = job->average;

    for (size_t i = 0; i < member->params.list.count; i++) {
        struct tensor tensor = member->params.list.items[i];
        const char *stem = member->params.stems[i];

        if (map_find(seen, stem))
            continue;
        tensor.data = average_of(job, &tensor, stem);
        if (job->plan->record)
            tensor.source = tensor.header = job->plan->record;
        if (!tensor.data || !map_add(seen, stem, job) || !VEC_PUSH(&average->params.list, tensor))
            return fail_memory(job->error);
    }
    return 0;
}

static bool append_sources(source_list *to, const source_list *from)
{
    for (size_t i = 0; i < from->count; i++) {
        if (!VEC_PUSH(to, from->items[i]))
            return false;
    }
    return true;
}

int derive_average(const struct derivation *derivation, const struct averaging *plan,
                   struct checkpoint *average, struct error *error)
{
    struct mean mean = {derivation,
                        plan,
                        plan->record ? source_path(plan->record) : "average=",
                        error,
                        arena_array(derivation->arena, plan->count, sizeof(void *)),
                        average},
                *job = &mean;
    struct map seen = {0};

    average->name = average->format = "average";
    average->path = job->origin;
    average->metadata = plan->metadata;
    average->decoded = &average->params;
    int result = job->readers && (!plan->record || VEC_PUSH(&average->indexes, plan->record))
                     ? 0
                     : fail_memory(error);
    for (size_t i = job->plan->count; i-- > 0 && result == 0;) {
        const struct checkpoint *member = job->plan->members[i].checkpoint;

        if (!member)
            continue;
        /* Its configuration, and whether it is an adapter, are those of the last member. */
        if (average->params.list.count == 0) {
            average->companions = member->companions;
            average->companion_count = member->companion_count;
            average->neighbours = member->neighbours;
            average->adapter = member->adapter;
            average->selected = member->selected;
        }
        average->incomplete |= member->incomplete;
        if (!append_sources(&average->indexes, &member->indexes) ||
            !append_sources(&average->headers, &member->headers))
            result = fail_memory(error);
        else
            result = add_tensors(job, member, &seen);
    }
    map_free(&seen);

    return result < 0 ? -1 : tensor_set_index(&average->params, derivation->arena, error);
}

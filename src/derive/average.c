/* The checkpoint that is the mean of an averaging record's members. */
#include <stdlib.h>
#include <string.h>

#include "reader/convert.h"
#include "tree/internal.h"
#include "util/checked.h"
#include "util/text.h"

/* An averaged tensor rests on that tensor of every member, even where it is just the last's. */
struct averaged {
    struct reader reader;
    const struct reader *result;
    size_t count;
    const struct tensor *members[];
};

struct averaging {
    struct build *build;
    const struct average_record *record;
    struct checkpoint **members; /* NULL for one that is missing */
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

/* The checkpoint that a file is, or that a folder stands for. */
static struct checkpoint *checkpoint_at(const struct tree *tree, const char *path)
{
    struct checkpoint *only = NULL;
    size_t count = 0;

    for (size_t i = 0; path && i < tree->checkpoints.count; i++) {
        struct checkpoint *checkpoint = tree->checkpoints.items[i];
        bool inside = strcmp(checkpoint->folder, path) == 0;

        if (!checkpoint->format)
            continue;
        if (strcmp(checkpoint->path, path) == 0 || (inside && checkpoint->conventional))
            return checkpoint;
        count += inside;
        only = inside ? checkpoint : only;
    }
    return count == 1 ? only : NULL;
}

static int find_members(struct averaging *job)
{
    struct build *build = job->build;

    for (size_t i = 0; i < job->record->count; i++) {
        const struct average_member *listed = &job->record->members[i];
        const char *path = build->member_paths[i];
        struct checkpoint *member = job->members[i] = checkpoint_at(build->tree, path);

        if (!member) {
            bool absent = !path || store_path_kind(build->store, path) == PATH_ABSENT;

            store_problem(build->store, PROBLEM_NOTE, source_path(job->record->source),
                          "the member %.400s %s", listed->path,
                          absent ? "is missing; put it in SOURCE, or give map=OLD:NEW"
                                 : "is not one checkpoint that can be read");
        } else if (listed->has_step) {
            member->takes_folder = strcmp(member->folder, path) == 0 || member->takes_folder;
            member->name =
                arena_printf(&build->tree->arena, "step_%llu", (unsigned long long)listed->step);
            if (!member->name)
                return fail_memory(build->error);
        }
    }
    return 0;
}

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

static const struct reader *no_average(struct averaging *job, const struct tensor *model,
                                       size_t member, const char *why)
{
    struct build *build = job->build;
    const char *record = source_path(job->record->source);
    struct error reason;

    error_set(&reason, EINVAL, "%.200s has no average: the member %.400s %s", model->name,
              job->record->members[member].path, why);
    if (job->members[member])
        store_problem(build->store, PROBLEM_NOTE, record, "%s", reason.text);
    error_prefix(&reason, "%s", record);
    return reader_broken(&build->tree->arena, model->data->size, reason.text);
}

static const struct reader *average_of(struct averaging *job, const struct tensor *model,
                                       const char *stem)
{
    struct arena *arena = &job->build->tree->arena;
    size_t count = job->record->count;
    struct averaged *averaged = arena_alloc(arena, sizeof *averaged + count * sizeof(void *));

    if (!averaged)
        return NULL;
    for (size_t i = 0; i < count; i++) {
        const struct checkpoint *member = job->members[i];
        const struct tensor *own =
            member ? tensor_set_find(&member->params, stem, strlen(stem)) : NULL;
        const char *why = misfit(member, own, model);

        if (why)
            return no_average(job, model, i, why);
        averaged->members[i] = own;
        job->readers[i] = own->data;
    }
    if (dtype_info(model->type)->class == CLASS_BLOCK)
        store_problem(job->build->store, PROBLEM_NOTE, source_path(job->record->source),
                      "quantised tensors are not averaged: in average/ they are the last member's");
    averaged->reader = (struct reader){&averaged_ops, model->data->size};
    averaged->count = count;
    averaged->result = dtype_averageable(model->type)
                           ? reader_mean(arena, job->readers, count, model->type)
                           : model->data;
    return averaged->result ? &averaged->reader : NULL;
}

/* Adds the member's tensors that no later member has. */
static int add_tensors(struct averaging *job, const struct checkpoint *member, struct map *seen)
{
    struct checkpoint *average = job->average;

    for (size_t i = 0; i < member->params.list.count; i++) {
        struct tensor tensor = member->params.list.items[i];
        const char *stem = member->params.stems[i];

        if (map_find(seen, stem))
            continue;
        tensor.data = average_of(job, &tensor, stem);
        tensor.source = tensor.header = job->record->source;
        if (!tensor.data || !map_add(seen, stem, job) || !VEC_PUSH(&average->params.list, tensor))
            return fail_memory(job->build->error);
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

static int make_average(struct averaging *job)
{
    struct build *build = job->build;
    struct checkpoint *average = job->average =
        checkpoint_new(build, source_path(job->record->source));
    struct map seen = {0};

    if (!average)
        return -1;
    average->name = average->format = "average";
    average->metadata = job->record->json;
    int result = VEC_PUSH(&average->indexes, job->record->source) ? 0 : fail_memory(build->error);
    for (size_t i = job->record->count; i-- > 0 && result == 0;) {
        const struct checkpoint *member = job->members[i];

        if (!member)
            continue;
        /* Its configuration, and whether it is an adapter, are those of the last member. */
        if (average->params.list.count == 0) {
            average->folder = member->folder;
            average->stem = member->stem;
            average->selected = member->selected;
        }
        average->incomplete |= member->incomplete;
        if (!append_sources(&average->indexes, &member->indexes) ||
            !append_sources(&average->headers, &member->headers))
            result = fail_memory(build->error);
        else
            result = add_tensors(job, member, &seen);
    }
    map_free(&seen);
    build->tree->average = average;
    return result < 0 ? -1 : tensor_set_index(&average->params, &build->tree->arena, build->error);
}

int average_build(struct build *build)
{
    struct averaging job = {.build = build, .record = &build->findings.average};

    if (!job.record->source)
        return 0;
    job.members = arena_array(&build->arena, job.record->count, sizeof(void *));
    job.readers = arena_array(&build->arena, job.record->count, sizeof(void *));
    if (!job.members || !job.readers)
        return fail_memory(build->error);
    if (find_members(&job) < 0)
        return -1;
    return job.record->refused ? 0 : make_average(&job);
}

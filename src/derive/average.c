/* The checkpoint that is the mean of others. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "derive/model_config.h"
#include "derive/naming.h"
#include "derive/schemes/gguf.h"
#include "derive/values/values.h"
#include "util/map.h"
#include "util/text.h"

struct mean {
    const struct derivation *derivation;
    const struct averaging *plan;
    const char *origin; /* what problems are said of */
    struct error *error;
    struct checkpoint *average;
    struct tensor_set *decoded; /* for each member that is a GGUF, its tensors without blocks */
    /* These two have room for one tensor of each member. */
    const struct tensor **tensors;
    struct term *terms;
};

static const struct tensor_set *tensors_of(const struct mean *job, size_t member)
{
    return job->decoded[member].stems ? &job->decoded[member]
                                      : &job->plan->members[member].checkpoint->params;
}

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
    if (dtype_info(own->type)->class == CLASS_BLOCK)
        return "has it in blocks that cannot be decoded";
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
            member ? tensor_set_find(tensors_of(job, i), stem, strlen(stem)) : NULL;

        if (!own)
            return no_average(job, model->name, size, i,
                              member ? "lacks it" : "is missing or cannot be read");
        const char *why = misfit(job, own, model);
        if (why)
            return no_average(job, model->name, size, i, why);
        job->tensors[i] = own;
        job->terms[i] = (struct term){own->data, own->type, plan->members[i].weight};
    }
    if (dtype_has_mean(type))
        result = reader_average(arena, job->terms, plan->count,
                                plan->has_decay ? &plan->decay : NULL, type);
    /* It rests on that tensor of every member, even where it is just the last's. */
    return reader_resting_on(arena, result, job->tensors, plan->count);
}

/* Adds the member's tensors that no later member has. */
static int add_tensors(struct mean *job, const struct tensor_set *member, struct map *seen)
{
    for (size_t i = 0; i < member->list.count; i++) {
        const struct tensor *model = &member->list.items[i];
        const char *stem = member->stems[i];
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
            result = add_tensors(job, tensors_of(job, i), &seen);
        first = false;
    }
    map_free(&seen);
    return result;
}

static int decode_blocks(const struct mean *job, const struct checkpoint *member,
                         struct tensor_set *out)
{
    struct arena *arena = job->derivation->arena;

    for (size_t i = 0; i < member->params.list.count; i++) {
        if (!VEC_PUSH(&out->list, member->params.list.items[i]))
            return fail_memory(job->error);
    }
    if (gguf_fold_scales(job->derivation, member, &out->list, job->error) < 0)
        return -1;
    for (size_t i = 0; i < out->list.count; i++) {
        struct tensor *tensor = &out->list.items[i];

        if (dtype_info(tensor->type)->class == CLASS_BLOCK &&
            !tensor_convert(arena, tensor, DTYPE_F32))
            return fail_memory(job->error);
    }
    return tensor_set_index(out, arena, job->error);
}

/* PEFT's, diffusers', kohya's and llama.cpp's have this in nearly all of their names. */
static bool is_adapter(const struct checkpoint *member)
{
    const tensor_list *list = &member->params.list;
    size_t factors = 0;

    for (size_t i = 0; i < list->count; i++)
        factors += strstr(list->items[i].name, "lora_") || strstr(list->items[i].name, ".lora.");
    return member->adapter || (factors > 0 && factors == list->count);
}

/* Rows of one shape may be cut into heads differently. *heads is 0 until a member has said. */
static int check_heads(const struct mean *job, const struct member *member, uint64_t *heads)
{
    struct model_config config = {0};
    struct json_span value;
    uint64_t own = 0;
    int result = config_file_read(member->checkpoint, MODEL_CONFIG, &config, job->error);

    if (model_config_get(&config, "num_attention_heads", &value) ||
        model_config_get(&config, "n_head", &value))
        parse_u64(value.text, value.length, &own);
    model_config_free(&config);
    if (result < 0 && job->error->code == ENOMEM)
        return -1;
    if (own && *heads && own != *heads)
        return fail(job->error,
                    "the member %.200s has %" PRIu64
                    " attention heads, and those before it %" PRIu64,
                    member->label, own, *heads);
    *heads = own ? own : *heads;
    return 0;
}

/* Fails with EINVAL if they have no mean. */
static int prepare_members(const struct mean *job)
{
    const struct averaging *plan = job->plan;
    uint64_t heads = 0;
    double sum = 0;

    for (size_t i = 0; i < plan->count; i++) {
        const struct member *member = &plan->members[i];
        const struct checkpoint *own = member->checkpoint;

        if (plan->has_decay && member->weight != 1)
            return fail(job->error, "a decay cannot be combined with weights");
        sum += member->weight;
        if (own && own->packed)
            return fail(job->error, "the member %.200s is still quantised: %s", member->label,
                        own->packed);
        if (own && plan->count > 1 && is_adapter(own))
            return fail(job->error,
                        "the member %.200s is an adapter, and the mean of adapters' factors is not "
                        "the mean of their changes; give the base as SOURCE and each adapter as "
                        "lora=PATH:%g",
                        member->label, 1.0 / (double)plan->count);
        if (own && check_heads(job, member, &heads) < 0)
            return -1;
        if (own && checkpoint_is_gguf(own) && decode_blocks(job, own, &job->decoded[i]) < 0)
            return fail_within(job->error, "the member %.200s", member->label);
    }
    if (plan->count > 0 && !isnormal(sum))
        return fail(job->error, "the weights cannot be divided by their sum");
    return 0;
}

static int fill_average(struct mean *job)
{
    struct checkpoint *average = job->average;

    if (prepare_members(job) < 0) {
        if (job->error->code == ENOMEM)
            return -1;
        store_problem(job->derivation->store, PROBLEM_NOTE, job->origin, "%s; there is no average/",
                      job->error->text);
        return 0;
    }
    if (checkpoint_rest_on(average, job->plan->record, job->error) < 0 || add_members(job) < 0)
        return -1;
    average->name = average->format = "average";
    average->path = job->origin;
    average->metadata = job->plan->metadata;
    return tensor_set_index(&average->params, job->derivation->arena, job->error);
}

int derive_average(const struct derivation *derivation, const struct averaging *plan,
                   struct checkpoint *average, struct error *error)
{
    struct arena *arena = derivation->arena;
    struct mean job = {derivation,
                       plan,
                       plan->record ? source_path(plan->record) : "average=",
                       error,
                       average,
                       arena_array(arena, plan->count + 1, sizeof(struct tensor_set)),
                       arena_array(arena, plan->count + 1, sizeof(void *)),
                       arena_array(arena, plan->count + 1, sizeof(struct term))};

    if (!job.decoded || !job.tensors || !job.terms)
        return fail_memory(error);
    int result = fill_average(&job);
    for (size_t i = 0; i < plan->count; i++)
        tensor_set_free(&job.decoded[i]);
    return result;
}

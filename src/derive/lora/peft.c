/* PEFT's adapters. The tensors say what is adapted; the configuration only says how strongly. */
#include "derive/lora/merge.h"
#include "derive/lora/peft_config.h"
#include "util/checked.h"
#include "util/text.h"

#define WRAPPER "base_model.model."
#define HEAD "lm_head.weight"

enum part {
    PART_A,
    PART_B,
    PART_EMBEDDING_A,
    PART_EMBEDDING_B,
    PART_BIAS,
    PART_MAGNITUDE,
    PART_COUNT
};

static const char *const suffixes[PART_COUNT] = {
    [PART_A] = ".lora_A.weight",
    [PART_B] = ".lora_B.weight",
    [PART_EMBEDDING_A] = ".lora_embedding_A",
    [PART_EMBEDDING_B] = ".lora_embedding_B",
    [PART_BIAS] = ".lora_B.bias",
    [PART_MAGNITUDE] = ".lora_magnitude_vector .lora_magnitude_vector.weight",
};

struct adapted {
    struct adapted *next;
    const char *name;
    const struct tensor *first; /* for messages */
    const struct tensor *parts[PART_COUNT];
};

struct peft {
    struct merge *merge;
    struct peft_config config;
    bool gpt2;
    bool tied;
    struct map by_name;
    struct adapted *modules, **end;
    struct buf name; /* of the base's tensor that is wanted */
};

/* A model's published weights may lack the prefix that its class for a task adds. */
static const struct tensor *look_up(const struct peft *peft, const char *name, size_t length)
{
    const struct tensor *target = merge_find(peft->merge, name, length);
    const char *dot = memchr(name, '.', length);

    return target || !dot ? target
                          : merge_find(peft->merge, dot + 1, length - (size_t)(dot + 1 - name));
}

/* The tensor that peft->name names, for one of the adapter's own. NULL with the error set. */
static const struct tensor *find_target(struct peft *peft, const struct tensor *own)
{
    struct merge *merge = peft->merge;
    const char *name = buf_text(&peft->name);
    const struct tensor *target = look_up(peft, name, peft->name.length);
    bool head = length_before(name, peft->name.length, "." HEAD) != NO_SUFFIX;

    if (peft->name.failed)
        (void)fail_memory(merge->error);
    else if (head && (peft->tied || !target))
        error_set(merge->error, EINVAL,
                  "%.300s matches nothing: lm_head %s tied to the embedding (tie_word_embeddings), "
                  "and is no tensor of its own",
                  own->name, peft->tied ? "is" : "seems to be");
    else if (!target)
        merge_unmatched(merge, own, name);
    else
        return target;
    return NULL;
}

static const struct tensor *find_member(struct peft *peft, const struct adapted *module,
                                        const char *member)
{
    buf_truncate(&peft->name, 0);
    buf_printf(&peft->name, "%s.%s", module->name, member);
    return find_target(peft, module->first);
}

/* Where these components start in the name, or NULL. */
static const char *find_within(const char *name, size_t length, const char *components)
{
    return memmem(name, length, components, strlen(components));
}

/*
 * Trained biases are saved under the names that they have inside PEFT's wrappers. Those of a module
 * that is replaced come for its copy and for the original, which the merge discards.
 */
static int replace(struct peft *peft, const struct tensor *tensor, const char *name, size_t length)
{
    const char *wrapper = find_within(name, length, ".base_layer.");

    if (find_within(name, length, ".original_module."))
        return 0;
    if (!wrapper)
        wrapper = find_within(name, length, ".modules_to_save.");
    const char *rest = wrapper ? strchr(wrapper + 1, '.') : name;
    buf_truncate(&peft->name, 0);
    buf_add(&peft->name, name, wrapper ? (size_t)(wrapper - name) : 0);
    buf_add(&peft->name, rest, length - (size_t)(rest - name));
    const struct tensor *target = find_target(peft, tensor);
    return target ? merge_replace(peft->merge, target, tensor) : -1;
}

static int note_part(struct peft *peft, const struct tensor *tensor, enum part part,
                     const char *name, size_t length)
{
    struct arena *arena = peft->merge->arena;
    struct adapted *module = map_get(&peft->by_name, name, length);

    if (!module) {
        if (!(module = arena_alloc(arena, sizeof *module)) ||
            !(module->name = arena_text(arena, name, length)) ||
            !map_put(&peft->by_name, name, length, module))
            return fail_memory(peft->merge->error);
        module->first = tensor;
        *peft->end = module;
        peft->end = &module->next;
    }
    if (module->parts[part])
        return fail(peft->merge->error, "has %.300s twice", tensor->name);
    module->parts[part] = tensor;
    return 0;
}

/* A replacement is made at once, and so before any product is added to it. */
static int sort_tensor(struct peft *peft, const struct tensor *tensor)
{
    size_t skip = starts_with(tensor->name, WRAPPER) ? strlen(WRAPPER) : 0;
    const char *name = tensor->name + skip;

    for (enum part part = 0; part < PART_COUNT; part++) {
        size_t length = length_before(name, tensor->name_length - skip, suffixes[part]);

        if (length != NO_SUFFIX)
            return note_part(peft, tensor, part, name, length);
    }
    return replace(peft, tensor, name, tensor->name_length - skip);
}

/* PEFT goes by a layer's class, and saves as fan_in_fan_out whatever the last layer needed. */
static bool keeps_inputs_first(const struct peft *peft, const struct tensor *target)
{
    if (peft->gpt2)
        return gpt2_keeps_transposed(target->name, target->name_length);
    return peft->config.fan_in_fan_out && target->rank == 2;
}

/* A tied head that the base stores as a copy would be left behind by its embedding. */
static int check_not_copied(const struct peft *peft, const struct adapted *module,
                            const struct tensor *target)
{
    const struct tensor *head = peft->tied ? merge_find(peft->merge, HEAD, strlen(HEAD)) : NULL;

    if (!head || !tensor_same_shape(head, target))
        return 0;
    return fail(peft->merge->error,
                "%.300s is tied to lm_head, which the model stores as well; leave that out with "
                "exclude=" HEAD,
                module->name);
}

static int add_module(struct peft *peft, const struct adapted *module)
{
    struct merge *merge = peft->merge;
    const struct tensor *const *parts = module->parts;
    bool embedding = parts[PART_EMBEDDING_A] || parts[PART_EMBEDDING_B];
    const struct tensor *a = parts[embedding ? PART_EMBEDDING_A : PART_A];
    const struct tensor *b = parts[embedding ? PART_EMBEDDING_B : PART_B];

    if (!a || !b || (embedding && (parts[PART_A] || parts[PART_B])))
        return fail(merge->error, "%.300s does not have one whole pair of A and B", module->name);
    if (peft->config.dora && !parts[PART_MAGNITUDE])
        return fail(merge->error, "%.300s has no lora_magnitude_vector, though use_dora is set",
                    module->name);
    const struct tensor *target = find_member(peft, module, "weight");
    if (!target || (embedding && check_not_copied(peft, module, target) < 0))
        return -1;

    bool transposed = embedding || keeps_inputs_first(peft, target);
    double scale =
        peft_scale(&peft->config, module->name, a->rank > 0 ? max_u64(a->shape[0], 1) : 1);
    if (merge_add_product(merge, target, (struct factor){transposed ? a : b, transposed},
                          (struct factor){transposed ? b : a, transposed}, scale) < 0 ||
        (parts[PART_MAGNITUDE] &&
         merge_normalise(merge, target, parts[PART_MAGNITUDE], transposed) < 0))
        return -1;
    if (!parts[PART_BIAS])
        return 0;
    target = find_member(peft, module, "bias");
    return target ? merge_add(merge, target, parts[PART_BIAS], scale) : -1;
}

static int add_tensors(struct peft *peft)
{
    const tensor_list *list = &peft->merge->adapter->checkpoint->params.list;

    for (size_t i = 0; i < list->count; i++) {
        if (sort_tensor(peft, &list->items[i]) < 0)
            return -1;
    }
    for (const struct adapted *module = peft->modules; module; module = module->next) {
        if (add_module(peft, module) < 0)
            return -1;
    }
    return 0;
}

int merge_peft(struct merge *merge)
{
    struct peft peft = {.merge = merge, .gpt2 = model_config_type_is(&merge->config, CONV1D_TYPES)};
    struct json_span tied;
    int result = peft_config_read(merge->adapter->checkpoint, &peft.config, merge->error);

    peft.end = &peft.modules;
    peft.tied = model_config_get(&merge->config, "tie_word_embeddings", &tied) &&
                starts_with(tied.text, "true");
    if (result == 0)
        result = checkpoint_rest_on(merge->out, peft.config.source, merge->error);
    if (result == 0)
        result = add_tensors(&peft);
    peft_config_free(&peft.config);
    map_free(&peft.by_name);
    buf_free(&peft.name);
    return result;
}

/* The tensors that adapters change, and the names under which they may ask for them. */
#include "derive/hf/loaded.h"
#include "derive/lora/merge.h"
#include "util/text.h"

#define LANGUAGE_PART "model.language_model."

static struct target ambiguous; /* under an alias that two targets have */

struct target *target_new(struct merge *merge, const struct tensor *tensor, const char *name)
{
    struct target *target = name ? arena_alloc(merge->arena, sizeof *target) : NULL;

    if (!target || !VEC_PUSH(&merge->targets, target))
        return NULL;
    *target = (struct target){*tensor, .base_rows = tensor->rank > 0 ? tensor->shape[0] : 1};
    if (name != tensor->name) {
        target->tensor.name = name;
        target->tensor.name_length = (uint32_t)strlen(name);
    }
    return map_get(&merge->by_name, name, target->tensor.name_length) ||
                   map_put(&merge->by_name, name, target->tensor.name_length, target)
               ? target
               : NULL;
}

bool target_is_in(const struct target *target, const char *modules)
{
    const char *name = target->tensor.name;
    size_t length = length_before(name, target->tensor.name_length, ".weight .bias");

    return length != NO_SUFFIX && length_before(name, length, modules) != NO_SUFFIX;
}

static bool add_alias(struct merge *merge, const char *name, struct target *target)
{
    const struct target *holder = name ? map_find(&merge->by_alias, name) : NULL;

    return name &&
           map_add(&merge->by_alias, name, holder && holder != target ? &ambiguous : target);
}

static bool add_expert(struct merge *merge, const struct loaded_name *fused, struct target *target)
{
    struct expert_part part = {map_find(&merge->fused_experts, fused->name), target, fused->expert,
                               fused->part, fused->parts};
    struct expert_part *kept = arena_copy(merge->arena, &part, sizeof part);

    return kept && map_add(&merge->fused_experts, fused->name, kept);
}

/* An adapter may be for the backbone alone, or for the language model of a multimodal one. */
static bool add_aliases(struct merge *merge, struct target *target)
{
    struct loaded_name names[LOADED_NAMES_MAX];
    const char *saved = target->tensor.name, *dot = strchr(saved, '.');
    size_t count = loaded_names(merge->arena, merge->model_type.text, saved, names);

    for (size_t i = 1; i < count; i++) {
        if (!(names[i].parts ? add_expert(merge, &names[i], target)
                             : add_alias(merge, names[i].name, target)))
            return false;
    }
    if (starts_with(saved, LANGUAGE_PART) &&
        !add_alias(merge, arena_printf(merge->arena, "model.%s", saved + strlen(LANGUAGE_PART)),
                   target))
        return false;
    return count > 0 && map_put(&merge->top_modules, saved, strcspn(saved, "."), target) &&
           (!dot || !strchr(dot + 1, '.') || add_alias(merge, dot + 1, target));
}

int targets_add_aliases(struct merge *merge)
{
    for (size_t i = 0; i < merge->targets.count; i++) {
        if (!add_aliases(merge, merge->targets.items[i]))
            return fail_memory(merge->error);
    }
    return 0;
}

static struct target *look_up(const struct merge *merge, const char *name)
{
    struct target *target = map_find(&merge->by_name, name);

    return target ? target : map_find(&merge->by_alias, name);
}

struct target *target_find(const struct merge *merge, const char *name)
{
    struct loaded_name names[LOADED_NAMES_MAX];
    struct target *target = look_up(merge, name);
    /* The adapter may be the older of the two. */
    size_t count = target ? 0 : loaded_names(merge->arena, merge->model_type.text, name, names);
    const char *dot = strchr(name, '.');

    for (size_t i = 1; !target && i < count && !names[i].parts; i++)
        target = look_up(merge, names[i].name);
    /* A model's published weights may lack the prefix that its class for a task adds. */
    if (!target && dot)
        target = map_find(&merge->by_name, dot + 1);
    return target == &ambiguous ? NULL : target;
}

const struct expert_part *target_find_experts(const struct merge *merge, const char *name)
{
    return map_find(&merge->fused_experts, name);
}

/* ---- Why a name matches nothing ---- */

static const char *cause_in_options(const struct merge *merge)
{
    const struct derive_options *options = merge->job->options;
    bool translated = options->hf_names || merge->base->like;

    if (merge->base->incomplete)
        return ", some of whose tensors cannot be read";
    if (checkpoint_is_gguf(merge->base) &&
        checkpoint_is_gguf(merge->adapter->checkpoint) == translated)
        return translated ? "; a GGUF adapter does not fit names=hf or like="
                          : "; a PEFT adapter fits a GGUF model only with names=hf";
    if (merge->base->selected || options->rename_count > 0)
        return " as select= and rename= leave it";
    return NULL;
}

/* How many layers have a tensor of this name but for the layer's number, counting from 0. */
static size_t count_layers(const struct merge *merge, const char *name)
{
    const char *number = strpbrk(name, "0123456789");
    struct buf other = {0};
    size_t count = 0;

    while (number && (number == name || number[-1] != '.'))
        number = strpbrk(number + 1, "0123456789");
    for (; number; count++) {
        buf_truncate(&other, 0);
        buf_printf(&other, "%.*s%zu%s", (int)(number - name), name, count,
                   number + strspn(number, "0123456789"));
        if (other.failed || !target_find(merge, other.data))
            break;
    }
    buf_free(&other);
    return count;
}

int merge_unmatched(const struct merge *merge, const struct tensor *own, const char *wanted)
{
    const char *cause = cause_in_options(merge);
    size_t layers = cause ? 0 : count_layers(merge, wanted);

    if (!cause && merge->vocabulary.embedding &&
        length_before(wanted, strlen(wanted),
                      ".encoder.embed_tokens.weight .decoder.embed_tokens.weight") != NO_SUFFIX)
        cause = "; it is one use of an embedding that is shared, and cannot be untied in this "
                "architecture";
    if (layers > 0)
        return fail(merge->error,
                    "%.250s matches nothing: the model has that in %zu layer%s, so the adapter is "
                    "for a deeper one",
                    own->name, layers, layers == 1 ? "" : "s");
    return fail(merge->error, "%.200s matches nothing: there is no %.150s in the model%s",
                own->name, wanted,
                cause ? cause
                      : "; the adapter is for another architecture, or the model's names need "
                        "select= or rename=");
}

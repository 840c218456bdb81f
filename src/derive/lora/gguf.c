/* llama.cpp's adapters: one GGUF file, with T.lora_a and T.lora_b for a tensor T of the model. */
#include <stdlib.h>

#include "derive/lora/merge.h"
#include "derive/schemes/gguf.h"

#define EMBEDDING "token_embd.weight"

static int check_kind(const struct merge *merge, struct json_span metadata)
{
    struct json_word own = gguf_architecture(merge->adapter->checkpoint);
    struct json_word wanted = gguf_architecture(merge->base);
    struct json_span unused;

    if (strcmp(json_word(metadata, "general.type").text, "adapter") != 0 ||
        strcmp(json_word(metadata, "adapter.type").text, "lora") != 0)
        return fail(merge->error, "is a GGUF file, but no LoRA adapter");
    if (json_member(metadata, "adapter.alora.invocation_tokens", &unused))
        return fail(merge->error, "is an activated LoRA, which cannot be merged");
    if (*own.text && *wanted.text && strcmp(own.text, wanted.text) != 0)
        return fail(merge->error,
                    "is for the architecture \"%.100s\", but the model's is \"%.100s\"", own.text,
                    wanted.text);
    return 0;
}

/* llama.cpp multiplies X.weight by X.scale before it adds an adapter. */
static int fold_scale(struct merge *merge, struct target *target)
{
    const char *name = target->tensor.name;
    size_t length = length_before(name, target->tensor.name_length, ".weight");

    if (length == NO_SUFFIX || target->by)
        return 0;
    const char *own = arena_printf(merge->arena, "%.*s.scale", (int)length, name);
    const char *inputs = arena_printf(merge->arena, "%.*s.input_scale", (int)length, name);
    if (!own || !inputs)
        return fail_memory(merge->error);
    struct target *scale = map_find(&merge->by_name, own);
    int folded =
        scale ? gguf_scale_weight(merge->arena, &target->tensor, &scale->tensor, merge->error) : 0;
    if (folded <= 0)
        return folded;
    scale->hidden = true;
    if ((scale = map_find(&merge->by_name, inputs)))
        scale->hidden = true;
    return 0;
}

static int add_pair(struct merge *merge, const struct tensor *a, const struct tensor *b,
                    size_t length, double alpha)
{
    struct target *target = map_get(&merge->by_name, a->name, length);

    if (!target) {
        const char *wanted = arena_text(merge->arena, a->name, length);

        return wanted ? merge_unmatched(merge, a, wanted) : fail_memory(merge->error);
    }
    if (fold_scale(merge, target) < 0)
        return -1;
    if (b->rank != 2 || b->shape[1] == 0)
        return merge_misshapen(merge, target, b, a);
    double scale = alpha == 0 ? 1 : alpha / (double)b->shape[1];
    if (strcmp(target->tensor.name, EMBEDDING) == 0)
        return merge_add_product(merge, target, (struct factor){a, false}, (struct factor){b, true},
                                 scale);
    return merge_add_product(merge, target, (struct factor){b, false}, (struct factor){a, false},
                             scale);
}

static int add_tensor(struct merge *merge, const struct map *own, const struct tensor *tensor,
                      double alpha)
{
    size_t length = length_before(tensor->name, tensor->name_length, ".lora_a .lora_b");

    if (length == NO_SUFFIX)
        return fail(merge->error, "%.300s is neither a lora_a nor a lora_b", tensor->name);
    char *name = arena_text(merge->arena, tensor->name, tensor->name_length);
    if (!name)
        return fail_memory(merge->error);
    char *letter = &name[tensor->name_length - 1];
    bool first = *letter == 'a';
    *letter = first ? 'b' : 'a';
    const struct tensor *other = map_get(own, name, tensor->name_length);
    if (!other || map_get(own, tensor->name, tensor->name_length) != tensor)
        return fail(merge->error, "%.300s is not half of exactly one pair", tensor->name);
    return first ? add_pair(merge, tensor, other, length, alpha) : 0;
}

int merge_gguf(struct merge *merge)
{
    const tensor_list *list = &merge->adapter->checkpoint->params.list;
    struct json_span metadata = checkpoint_metadata(merge->adapter->checkpoint), value;
    double alpha =
        json_member(metadata, "adapter.lora.alpha", &value) ? strtod(value.text, NULL) : 0;
    struct map own = {0};
    int result = check_kind(merge, metadata) < 0 ? -1 : map_tensors(&own, list, merge->error);

    for (size_t i = 0; result == 0 && i < list->count; i++)
        result = add_tensor(merge, &own, &list->items[i], alpha);
    map_free(&own);
    return result;
}

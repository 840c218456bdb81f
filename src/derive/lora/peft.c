/* PEFT's adapters: what each of their tensors does to the base. */
#include "derive/lora/peft.h"

#include <stdlib.h>

#include "util/checked.h"
#include "util/text.h"

#define TOKEN_ROWS ".trainable_tokens_delta"

enum part {
    PART_A,
    PART_B,
    PART_EMBEDDING_A,
    PART_EMBEDDING_B,
    PART_BIAS,
    PART_MAGNITUDE,
    PART_ALPHA,
    PART_COUNT
};

/* With diffusers' own spellings. */
static const char *const suffixes[PART_COUNT] = {
    [PART_A] = ".lora_A.weight .lora.down.weight .lora_down.weight .lora_linear_layer.down.weight",
    [PART_B] = ".lora_B.weight .lora.up.weight .lora_up.weight .lora_linear_layer.up.weight",
    [PART_EMBEDDING_A] = ".lora_embedding_A",
    [PART_EMBEDDING_B] = ".lora_embedding_B",
    [PART_BIAS] = ".lora_B.bias",
    [PART_MAGNITUDE] = ".lora_magnitude_vector .lora_magnitude_vector.weight",
    [PART_ALPHA] = ".alpha",
};

/* In the order in which they take effect. */
enum kind {
    KIND_LOADED, /* a whole tensor that is loaded into the base's parameter, tied or not */
    KIND_ROWS,   /* those of trainable_token_indices */
    KIND_SAVED,  /* a whole tensor of a copy of the module, from modules_to_save */
    KIND_PAIR,
    KIND_COUNT
};

struct item {
    enum kind kind;
    const char *name;           /* of the model's tensor; for a pair, of its module */
    const char *parameter;      /* of a pair: the name of the tensor that it is added to */
    const struct tensor *first; /* the only one, unless it is a pair */
    const struct tensor *parts[PART_COUNT];
    double alpha;
    const char *left_out_by; /* the setting by which PEFT does not wrap a pair's module, or NULL */
    bool bypassed;           /* it is wrapped, but never called */
};

struct items {
    VEC(struct item *) list;
    struct map pairs; /* by the start of their tensors' names */
    bool conv1d;      /* the base has GPT-2's layers */
};

/* ---- Sorting the tensors ---- */

/* A name without the levels that PEFT's wrappers add. depth counts those of LoRA's. */
static const char *unwrapped(struct arena *arena, const char *name, size_t length, size_t *depth)
{
    char *out = arena_text(arena, name, length), *end = out, *rest = out;
    const char *last = "";

    *depth = 0;
    for (char *word; out && (word = strsep(&rest, "."));) {
        bool wrapper = is_one_of(word, "base_layer modules_to_save token_adapter") ||
                       (strcmp(word, "default") == 0 && *last == 'm');

        *depth += strcmp(word, "base_layer") == 0;
        last = wrapper ? word : "";
        if (wrapper)
            continue;
        if (word > out && end > out)
            *end++ = '.';
        size_t size = strlen(word);
        memmove(end, word, size + 1);
        end += size;
    }
    return out;
}

static struct item *item_new(struct peft *peft, struct items *items, enum kind kind,
                             const struct tensor *tensor, const char *name, size_t length)
{
    struct merge *merge = peft->merge;
    struct item *item = arena_alloc(merge->arena, sizeof *item);
    size_t depth;

    if (!item || !(item->name = unwrapped(merge->arena, name, length, &depth)) ||
        !VEC_PUSH(&items->list, item) ||
        (kind == KIND_PAIR && !map_put(&items->pairs, name, length, item)))
        return fail_memory_null(merge->error);
    item->kind =
        kind == KIND_LOADED && peft_saves_module(&peft->config, item->name) ? KIND_SAVED : kind;
    item->first = tensor;
    if (kind == KIND_PAIR && !(item->parameter = experts_parameter(peft, item->name, depth)))
        return NULL;
    return item;
}

static int note_part(struct peft *peft, struct items *items, const struct tensor *tensor,
                     enum part part, const char *name, size_t length)
{
    struct item *pair = map_get(&items->pairs, name, length);

    if (!pair && !(pair = item_new(peft, items, KIND_PAIR, tensor, name, length)))
        return -1;
    if (pair->parts[part])
        return fail(peft->merge->error, "has %.300s twice", tensor->name);
    pair->parts[part] = tensor;
    if (part == PART_A)
        experts_survey(peft, pair->parameter, tensor);
    return 0;
}

static int sort_tensor(struct peft *peft, struct items *items, const struct tensor *tensor)
{
    const char *name = peft_own_name(&peft->config, tensor->name);

    /* A module that is replaced may come with its original, which the model does not run. */
    if (!name || strstr(name, ".original_module."))
        return 0;
    size_t whole = tensor->name_length - (size_t)(name - tensor->name), length;
    for (enum part part = 0; part < (peft->config.source ? PART_ALPHA : PART_COUNT); part++) {
        if ((length = length_before(name, whole, suffixes[part])) != NO_SUFFIX)
            return note_part(peft, items, tensor, part, name, length);
    }
    length = length_before(name, whole, TOKEN_ROWS " " TOKEN_ROWS ".default");
    return (length == NO_SUFFIX ? item_new(peft, items, KIND_LOADED, tensor, name, whole)
                                : item_new(peft, items, KIND_ROWS, tensor, name, length))
               ? 0
               : -1;
}

/* ---- What PEFT leaves out ---- */

/* The adapter's item of this kind for the tensor, or NULL. */
static struct item *item_for(struct merge *merge, const struct items *items, enum kind kind,
                             const struct target *target)
{
    for (size_t i = 0; target && i < items->list.count; i++) {
        struct item *item = items->list.items[i];
        const char *weight =
            item->kind == kind ? arena_printf(merge->arena, "%s.weight", item->name) : NULL;

        if (weight && target_find(merge, weight) == target)
            return item;
    }
    return NULL;
}

/* A pair that matches nothing is left for add_pair to refuse. */
static int judge_pair(struct peft *peft, struct item *pair)
{
    struct merge *merge = peft->merge;
    bool by_parameter = peft_targets_parameter(&peft->config, pair->parameter);
    const struct target *target = by_parameter ? NULL : target_find(merge, pair->parameter);

    if (peft_alpha(&peft->config, by_parameter ? pair->parameter : pair->name, &pair->alpha,
                   merge->error) < 0)
        return -1;
    if (!target)
        return 0;
    pair->bypassed = module_is_bypassed(merge, target);
    return module_left_out_by(peft, pair->name, target, pair->parts[PART_EMBEDDING_A],
                              &pair->left_out_by);
}

/* ensure_weight_tying wraps the head with the embedding, and takes it out of target_modules. */
static int follow_tie(const struct peft *peft, const struct items *items)
{
    struct merge *merge = peft->merge;
    struct item *embedding = item_for(merge, items, KIND_PAIR, merge->vocabulary.embedding);
    struct item *head = item_for(merge, items, KIND_PAIR, merge->vocabulary.head);

    if (!embedding || !head || merge->vocabulary.tie == TIE_NONE)
        return 0;
    if (embedding->left_out_by &&
        (head->left_out_by || strcmp(embedding->left_out_by, "target_modules") != 0))
        return fail(merge->error, "has ensure_weight_tying, but %s leaves out %.300s",
                    embedding->left_out_by, embedding->name);
    embedding->left_out_by = head->left_out_by = NULL;
    return 0;
}

static int judge_pairs(struct peft *peft, const struct items *items)
{
    struct merge *merge = peft->merge;
    const struct item *left_out = NULL, *bypassed = NULL;
    size_t left_count = 0, bypassed_count = 0;

    for (size_t i = 0; i < items->list.count; i++) {
        if (items->list.items[i]->kind == KIND_PAIR && judge_pair(peft, items->list.items[i]) < 0)
            return -1;
    }
    if (peft->config.keeps_ties && follow_tie(peft, items) < 0)
        return -1;
    for (size_t i = items->list.count; i-- > 0;) {
        const struct item *item = items->list.items[i];

        if (item->left_out_by) {
            left_out = item;
            left_count++;
        } else if (item->bypassed) {
            bypassed = item;
            bypassed_count++;
        }
    }
    if (left_out && left_count == items->pairs.count)
        return fail(merge->error,
                    "%s leaves out every module that it has a pair for, such as %.300s",
                    left_out->left_out_by, left_out->name);
    if (left_out)
        store_problem(
            merge->job->store, PROBLEM_NOTE, merge->adapter->label,
            "%zu of its %zu pairs are not merged, as PEFT does not load them: %s leaves out %.300s",
            left_count, items->pairs.count, left_out->left_out_by, left_out->name);
    if (bypassed)
        store_problem(merge->job->store, PROBLEM_NOTE, merge->adapter->label,
                      "%zu of its %zu pairs are not merged, as they have no effect under PEFT: "
                      "transformers reads the weight of %.300s without calling that module",
                      bypassed_count, items->pairs.count, bypassed->name);
    return 0;
}

/* A module's own weight or bias is saved under its wrapper's name, and is lost with the wrapper. */
static bool lost_its_wrapper(const struct peft *peft, const struct items *items,
                             const struct item *item)
{
    const char *name = peft_own_name(&peft->config, item->first->name);
    size_t length = length_before(name, strlen(name), ".base_layer.weight .base_layer.bias");
    const struct item *pair = length == NO_SUFFIX ? NULL : map_get(&items->pairs, name, length);

    return pair && pair->left_out_by;
}

/* ---- Whole tensors and rows ---- */

static struct target *find_member(struct merge *merge, const struct item *item, const char *member)
{
    const char *name =
        member ? arena_printf(merge->arena, "%s.%s", item->name, member) : item->parameter;
    struct target *target = name ? target_find(merge, name) : NULL;

    if (!target)
        (void)(name ? merge_unmatched(merge, item->first, name) : fail_memory(merge->error));
    return target;
}

/* A head that the base lacks. Any other name that matches nothing is a sign of another model. */
static bool may_add(const struct merge *merge, const struct item *item)
{
    return task_head_has(item->name) ||
           (item->kind == KIND_SAVED && !starts_with(item->name, "model.") &&
            !map_get(&merge->top_modules, item->name, strcspn(item->name, ".")));
}

static int add_whole(struct peft *peft, const struct item *item)
{
    struct merge *merge = peft->merge;
    struct target *target = target_find(merge, item->name);

    if (!target && !may_add(merge, item))
        return merge_unmatched(merge, item->first, item->name);
    if (!target) {
        if (!(target = target_new(merge, item->first, item->name)))
            return fail_memory(merge->error);
        target->is_new = true;
    }
    struct target *twin = vocabulary_twin(merge, target);
    /* ensure_weight_tying knows an embedding by this name alone. */
    bool both =
        item->kind == KIND_LOADED || (twin && peft->config.keeps_ties &&
                                      target_is_in(merge->vocabulary.embedding, ".embed_tokens"));
    bool resizes = vocabulary_spans(merge, target) || task_head_has(item->name);
    if (!both && vocabulary_untie(merge, target) < 0)
        return -1;
    if (merge_replace(merge, target, item->first, resizes) < 0)
        return -1;
    target->hidden = false;
    task_note(peft, target);
    /* The adapter may hold the twin too, and that is then what the twin gets. */
    if (!both || !twin || (item->kind == KIND_LOADED && twin->by == merge->adapter))
        return 0;
    return merge_replace(merge, twin, item->first, true);
}

/* A tied head gets the embedding's rows, unless it has tokens of its own. */
static int add_rows(struct peft *peft, const struct items *items, const struct item *item)
{
    struct merge *merge = peft->merge;
    struct target *target = find_member(merge, item, "weight");
    const cJSON *indices = peft_token_indices(&peft->config, item->name);

    if (!target || merge_replace_rows(merge, target, item->first, indices) < 0)
        return -1;
    struct target *twin = vocabulary_twin(merge, target);
    const struct item *other = item_for(merge, items, KIND_ROWS, twin);
    if (target == merge->vocabulary.embedding && merge->vocabulary.tie == TIE_UNKNOWN)
        return fail(merge->error,
                    "trains tokens, and config.json does not say whether the head that "
                    "the model stores is tied (tie_word_embeddings)");
    if (other && cJSON_Compare(indices, peft_token_indices(&peft->config, other->name), true))
        return 0;
    if (twin && !other && target == merge->vocabulary.embedding)
        return merge_replace_rows(merge, twin, item->first, indices);
    return vocabulary_untie(merge, target);
}

/* ---- Pairs ---- */

static bool has_conv1d(const struct merge *merge)
{
    for (size_t i = 0; i < merge->targets.count; i++) {
        const struct target *target = merge->targets.items[i];

        if (target->tensor.rank == 2 && target_is_in(target, ".c_attn .c_fc") &&
            target->tensor.shape[0] < target->tensor.shape[1])
            return true;
    }
    return model_config_type_is(&merge->config, CONV1D_TYPES);
}

/* PEFT goes by a layer's class, and saves as fan_in_fan_out whatever the last layer needed. */
static bool keeps_inputs_first(const struct peft *peft, const struct items *items,
                               const struct tensor *weight, const struct tensor *a)
{
    bool named = gpt2_keeps_transposed(weight->name, weight->name_length);

    if (weight->rank != 2 || a->rank != 2 || !(named || peft->config.fan_in_fan_out))
        return false;
    if (weight->shape[0] != weight->shape[1])
        return a->shape[1] == weight->shape[0];
    if (items->conv1d)
        return named;
    /* Only a model with code of its own can have such layers under other names. */
    return peft->config.fan_in_fan_out &&
           (!*peft->merge->model_type.text || peft->merge->has_own_code);
}

static double scale_of(const struct peft *peft, const struct item *pair, const struct tensor *a)
{
    uint64_t rank = a->rank > 0 ? max_u64(a->shape[0], 1) : 1;

    return pair->parts[PART_ALPHA] ? 1 / (double)rank
                                   : peft_scale(&peft->config, pair->alpha, rank);
}

static const struct tensor *a_of(const struct item *pair)
{
    return pair->parts[pair->parts[PART_A] ? PART_A : PART_EMBEDDING_A];
}

/* Under ensure_weight_tying both sides have the same pair, each in its own layout. */
static bool twin_follows(const struct peft *peft, const struct items *items,
                         const struct item *pair, const struct target *target)
{
    const struct item *other =
        peft->config.keeps_ties && !peft->config.dora
            ? item_for(peft->merge, items, KIND_PAIR, vocabulary_twin(peft->merge, target))
            : NULL;

    return other && a_of(other) &&
           scale_of(peft, other, a_of(other)) == scale_of(peft, pair, a_of(pair));
}

/* A file without a configuration may hold a module's alpha as a tensor, which then goes into B. */
static int fold_alpha(struct merge *merge, struct tensor *b, const struct tensor *alpha)
{
    struct arena *arena = merge->arena;

    if (tensor_elements(alpha) != 1 || !dtype_decodable(alpha->type) || !holds_weights(b))
        return fail(merge->error, "%.300s is not one number", alpha->name);
    b->data = reader_combined_all(arena, tensor_floats(arena, b), OPERATION_MULTIPLY,
                                  tensor_floats(arena, alpha));
    b->type = DTYPE_F32;
    return b->data ? 0 : fail_memory(merge->error);
}

static int add_pair(struct peft *peft, const struct items *items, const struct item *pair)
{
    struct merge *merge = peft->merge;
    const struct tensor *const *parts = pair->parts, *a = a_of(pair);
    bool embedding = parts[PART_EMBEDDING_A] || parts[PART_EMBEDDING_B];
    const struct tensor *stored_b = parts[embedding ? PART_EMBEDDING_B : PART_B];

    if (!a || !stored_b || (embedding && (parts[PART_A] || parts[PART_B])))
        return fail(merge->error, "%.300s does not have one whole pair of A and B", pair->name);
    if (peft->config.dora && !parts[PART_MAGNITUDE])
        return fail(merge->error, "%.300s has no lora_magnitude_vector, though use_dora is set",
                    pair->name);
    if (peft->config.source && ((parts[PART_MAGNITUDE] && !peft->config.dora) ||
                                (parts[PART_BIAS] && !peft->config.lora_bias)))
        return fail(
            merge->error,
            "%.300s has a tensor that PEFT would ignore, since use_dora or lora_bias is not set",
            pair->name);
    struct tensor b = *stored_b;
    if (parts[PART_ALPHA] && fold_alpha(merge, &b, parts[PART_ALPHA]) < 0)
        return -1;
    int added = parts[PART_ALPHA] || parts[PART_MAGNITUDE] || parts[PART_BIAS]
                    ? 0
                    : experts_add(peft, pair->parameter, a, &b, pair->alpha);
    if (added != 0)
        return added < 0 ? -1 : 0;
    struct target *target = find_member(merge, pair, NULL);
    if (!target)
        return -1;

    bool transposed = embedding || keeps_inputs_first(peft, items, &target->tensor, a);
    struct factor left = {transposed ? a : &b, transposed},
                  right = {transposed ? &b : a, transposed};
    double scale = scale_of(peft, pair, a);
    /* A misfit is a sign of another model, even in a pair that has no effect. */
    if (pair->left_out_by || pair->bypassed)
        return merge_check_product(merge, target, left, right);
    if ((!twin_follows(peft, items, pair, target) && vocabulary_untie(merge, target) < 0) ||
        merge_add_product(merge, target, left, right, scale) < 0 ||
        (parts[PART_MAGNITUDE] &&
         merge_normalise(merge, target, parts[PART_MAGNITUDE], transposed) < 0))
        return -1;
    if (!parts[PART_BIAS])
        return 0;
    if (parts[PART_ALPHA])
        return fail(merge->error, "%.300s has both an alpha and a bias", pair->name);
    target = find_member(merge, pair, "bias");
    return target ? merge_add(merge, target, parts[PART_BIAS], scale) : -1;
}

/* ---- The adapter ---- */

static int add_tensors(struct peft *peft, struct items *items)
{
    const tensor_list *list = &peft->merge->adapter->checkpoint->params.list;
    int result = 0;

    for (size_t i = 0; result == 0 && i < list->count; i++)
        result = sort_tensor(peft, items, &list->items[i]);
    task_begin(peft);
    if (result == 0)
        result = judge_pairs(peft, items);
    for (enum kind kind = 0; kind < KIND_COUNT; kind++) {
        for (size_t i = 0; result == 0 && i < items->list.count; i++) {
            const struct item *item = items->list.items[i];

            if (item->kind == kind && !lost_its_wrapper(peft, items, item))
                result = kind == KIND_PAIR   ? add_pair(peft, items, item)
                         : kind == KIND_ROWS ? add_rows(peft, items, item)
                                             : add_whole(peft, item);
        }
    }
    return result < 0 ? -1 : task_finish(peft);
}

int merge_peft(struct merge *merge)
{
    const struct checkpoint *adapter = merge->adapter->checkpoint;
    struct peft peft = {.merge = merge};
    struct items items = {.conv1d = has_conv1d(merge)};
    int result = peft_config_read(merge, &peft.config);

    if (result == 0)
        result = checkpoint_rest_on(merge->out, peft.config.source, merge->error);
    if (result == 0)
        result = compare_bases(&peft, add_tensors(&peft, &items));
    if (result == 0 && peft.config.source)
        result = checkpoint_take_tokenizer(merge->arena, merge->out, adapter, merge->error);
    peft_config_free(&peft.config);
    map_free(&items.pairs);
    free(items.list.items);
    return result;
}

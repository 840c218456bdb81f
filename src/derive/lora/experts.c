/*
 * Pairs for a parameter that holds all of a layer's experts. With E experts, A is [E * r, n] with
 * the experts outermost, and B is [m, r * E] with them innermost. The base may store that
 * parameter, or a matrix for each expert.
 */
#include "derive/lora/peft.h"
#include "reader/layout.h"
#include "util/text.h"

#define LAST_PARAMETER ".down_proj"

enum {
    EXPERTS_MAX = 65536
};

struct stack {
    struct target *fused;
    const struct expert_part *parts;
    uint64_t count;
    uint64_t rows;
    uint64_t columns;
};

static bool exists(const struct merge *merge, const char *name)
{
    return target_find(merge, name) || target_find_experts(merge, name);
}

/* PEFT wraps a module once for each parameter, in their order, so the last is the outermost. */
const char *experts_parameter(const struct peft *peft, const char *module, size_t depth)
{
    const cJSON *keys = json_get(peft->config.root, "target_parameters"), *key;
    const char *found[2] = {NULL, NULL}; /* the last, and the other */
    struct merge *merge = peft->merge;

    cJSON_ArrayForEach (key, keys) {
        const char *text = cJSON_IsString(key) ? key->valuestring : "", *dot = strrchr(text, '.');
        struct buf name = {0};

        buf_printf(&name, "%s.%s", module, dot ? dot + 1 : text);
        const char **place = &found[!ends_with(buf_text(&name), LAST_PARAMETER)];
        bool matches =
            !name.failed && names_module(text, name.data, name.length) && exists(merge, name.data);
        bool clash = matches && *place && strcmp(*place, name.data) != 0;
        if (matches && !*place)
            *place = arena_string(merge->arena, name.data);
        bool failed = name.failed || (matches && !*place);
        buf_free(&name);
        if (failed || clash) {
            error_set(merge->error, failed ? ENOMEM : EINVAL,
                      "the order of the target_parameters of %.300s is not known", module);
            return NULL;
        }
    }
    const char *name = depth > (found[0] ? 1U : 0U) ? NULL : found[depth + !found[0]];
    if (!name && depth > 0)
        error_set(merge->error, EINVAL, "%.300s has more pairs than target_parameters", module);
    else if (!name && !(name = arena_printf(merge->arena, "%s.weight", module)))
        (void)fail_memory(merge->error);
    return name;
}

/* False unless the matrices are alike, and there is one for each part of each expert. */
static bool measure_parts(struct stack *stack)
{
    const struct tensor *first = &stack->parts->target->tensor;
    const struct expert_part *part;
    uint64_t count = 0;

    for (part = stack->parts; part; part = part->next)
        count++;
    stack->count = count / stack->parts->parts;
    for (part = stack->parts; part; part = part->next) {
        if (part->expert >= stack->count || part->parts != stack->parts->parts ||
            !holds_weights(&part->target->tensor) ||
            !tensor_same_shape(&part->target->tensor, first))
            return false;
    }
    if (first->rank != 2 || tensor_elements(first) == 0)
        return false;
    stack->rows = first->shape[0] * stack->parts->parts;
    stack->columns = first->shape[1];
    return true;
}

/* False if the parameter is no stack of experts. */
static bool find_stack(const struct merge *merge, const char *parameter, struct stack *stack)
{
    struct target *fused = target_find(merge, parameter);

    if (!fused) {
        *stack = (struct stack){.parts = target_find_experts(merge, parameter)};
        return stack->parts && measure_parts(stack);
    }
    const struct tensor *tensor = &fused->tensor;
    if (tensor->rank != 3 || !holds_weights(tensor) || tensor_elements(tensor) == 0)
        return false;
    *stack = (struct stack){fused, NULL, tensor->shape[0], tensor->shape[1], tensor->shape[2]};
    return true;
}

void experts_survey(struct peft *peft, const char *parameter, const struct tensor *a)
{
    struct stack stack;

    if (a->rank == 2 && find_stack(peft->merge, parameter, &stack) && stack.rows != stack.columns)
        peft->experts_axis = a->shape[1] == stack.rows ? AXIS_ROWS : AXIS_COLUMNS;
}

/* Since 0.19, PEFT's A spans the inputs. Until then it spanned the rows, whatever those were. */
static int spans_rows(const struct peft *peft, const struct stack *stack, const struct tensor *a)
{
    const char *version = json_get_string(peft->config.root, "peft_version");

    if (stack->rows != stack->columns)
        return a->shape[1] == stack->rows;
    if (peft->experts_axis != AXIS_UNKNOWN)
        return peft->experts_axis == AXIS_ROWS;
    if (is_one_of(peft->merge->model_type.text, "gpt_oss"))
        return 1;
    if (stack->parts && version)
        return natural_compare(version, "0.19") < 0;
    return fail(peft->merge->error,
                "%.300s is for square experts, and nothing says which axis is their input",
                a->name);
}

static int add_to_parts(struct merge *merge, const struct stack *stack, const struct reader *left,
                        const struct reader *right, uint64_t rank, double scale)
{
    uint64_t right_bytes = rank * stack->columns * sizeof(float);

    for (const struct expert_part *part = stack->parts; part; part = part->next) {
        uint64_t left_bytes = stack->rows / part->parts * rank * sizeof(float);

        if (merge_add_products(
                merge, part->target,
                reader_window(merge->arena, left,
                              (part->expert * part->parts + part->part) * left_bytes, left_bytes),
                reader_window(merge->arena, right, part->expert * right_bytes, right_bytes), 1,
                rank, scale) < 0)
            return -1;
    }
    return 0;
}

int experts_add(struct peft *peft, const char *parameter, const struct tensor *a,
                const struct tensor *b, double alpha)
{
    struct merge *merge = peft->merge;
    struct arena *arena = merge->arena;
    struct stack stack;

    if (a->rank != 2 || b->rank != 2 || !find_stack(merge, parameter, &stack))
        return 0;
    int by_rows = spans_rows(peft, &stack, a);
    uint64_t count = stack.count, rows = stack.rows, columns = stack.columns, all = a->shape[0];
    uint64_t rank = all / count;
    if (by_rows < 0)
        return -1;
    if (count > EXPERTS_MAX)
        return fail(merge->error, "%.300s has more experts than the limit of %s", parameter,
                    grouped(EXPERTS_MAX).text);
    if (!holds_weights(a) || !holds_weights(b) || rank == 0 || all % count != 0 ||
        b->shape[1] != all || a->shape[1] != (by_rows ? rows : columns) ||
        b->shape[0] != (by_rows ? columns : rows))
        return merge_misshapen(merge, stack.fused ? stack.fused : stack.parts->target, b, a);

    /* As [experts, rows, r] and [experts, r, columns]. */
    const struct reader *of_a = tensor_floats(arena, a), *of_b = tensor_floats(arena, b);
    const struct reader *left =
        by_rows ? reader_transposed(arena, of_a, sizeof(float), rank, rows)
                : reader_transposed(arena, of_b, sizeof(float), rows * rank, count);
    const struct reader *right =
        by_rows ? reader_strided(arena, of_b, sizeof(float), 0, 3,
                                 (uint64_t[]){count, rank, columns}, (uint64_t[]){1, count, all})
                : of_a;
    double scale = peft_scale(&peft->config, alpha, rank);
    int result = stack.fused
                     ? merge_add_products(merge, stack.fused, left, right, count, rank, scale)
                     : add_to_parts(merge, &stack, left, right, rank, scale);
    return result < 0 ? -1 : 1;
}

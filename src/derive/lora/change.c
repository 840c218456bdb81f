/* What an adapter can do to one tensor. */
#include <inttypes.h>
#include <stdlib.h>

#include "derive/lora/merge.h"
#include "util/checked.h"

/* Narrower floats and integers would be the codes of a scheme that was not undone. */
bool holds_weights(const struct tensor *tensor)
{
    return dtype_is_plain_float(tensor->type) || dtype_info(tensor->type)->class == CLASS_BLOCK;
}

static struct error describe(const char *before, const struct tensor *tensor)
{
    struct error text = {0};

    if (tensor)
        error_set(&text, 0, "%s%.120s (%s %s)", before, tensor->name,
                  dtype_info(tensor->type)->name, shape_text(tensor).text);
    return text;
}

static const char *cause_of_misfit(const struct merge *merge, const struct target *target,
                                   const struct tensor *own, const struct tensor *other)
{
    const struct tensor *tensor = &target->tensor;

    if (!holds_weights(tensor) || !holds_weights(own))
        return "; only floats can be merged";
    if (tensor->rank != own->rank)
        return "";
    /* The second factor has the width, so only the number of tokens is wrong. */
    if (vocabulary_spans(merge, target) && other && tensor->rank == 2 && other->rank == 2 &&
        other->shape[target == merge->vocabulary.head] == tensor->shape[1])
        return "; the adapter was trained with another vocabulary size, and its folder lacks the "
               "resized matrix (save_embedding_layers=True)";
    return "; the adapter is for a model of another width";
}

int merge_misshapen(const struct merge *merge, const struct target *target,
                    const struct tensor *own, const struct tensor *other)
{
    return fail(merge->error, "%s%s%s%s", describe("", &target->tensor).text,
                describe(" does not fit ", own).text, describe(" times ", other).text,
                cause_of_misfit(merge, target, own, other));
}

/* alone says how it is changed if that cannot be weighted or added to, and else is NULL. */
static int touch(struct merge *merge, struct target *target, const char *alone)
{
    const char *name = target->tensor.name;

    if (alone && merge->adapter->weight != 1)
        return fail(merge->error, "%s %.300s, so it can be merged only at a weight of 1", alone,
                    name);
    if (target->by && target->by != merge->adapter && (alone || target->alone))
        return fail(merge->error,
                    "changes %.300s, as %.200s does, and one of them replaces it or uses DoRA; "
                    "merge one at a time",
                    name, target->by->label);
    if (!target->by && holds_weights(&target->tensor))
        target->values = tensor_floats(merge->arena, &target->tensor);
    if (!target->by)
        target->by = merge->adapter;
    target->alone |= alone != NULL;
    target->whole = NULL;
    return 0;
}

static int set_values(struct merge *merge, struct target *target, const struct reader *values)
{
    target->values = values;
    return values ? 0 : fail_memory(merge->error);
}

/* ---- Sums ---- */

static uint64_t rows_of(struct factor factor)
{
    uint64_t first = factor.tensor->shape[0];

    return factor.transposed ? tensor_elements(factor.tensor) / first : first;
}

static uint64_t columns_of(struct factor factor)
{
    return rows_of((struct factor){factor.tensor, !factor.transposed});
}

static bool is_matrix(const struct tensor *tensor)
{
    return holds_weights(tensor) && tensor->rank >= 2 && tensor_elements(tensor) > 0;
}

static const struct reader *values_of(struct arena *arena, struct factor factor)
{
    return (factor.transposed ? tensor_floats_transposed : tensor_floats)(arena, factor.tensor);
}

/* For a convolution, the right factor has the kernel's axes. */
static bool product_fits(const struct tensor *target, struct factor left, struct factor right)
{
    if (!is_matrix(target) || !is_matrix(left.tensor) || !is_matrix(right.tensor) ||
        right.tensor->rank != target->rank || rows_of(left) != target->shape[0] ||
        columns_of(left) != rows_of(right))
        return false;
    if (target->rank == 2)
        return left.tensor->rank == 2 && columns_of(right) == target->shape[1];
    return !left.transposed && !right.transposed &&
           memcmp(right.tensor->shape + 1, target->shape + 1,
                  (target->rank - 1U) * sizeof(uint64_t)) == 0;
}

int merge_check_product(const struct merge *merge, const struct target *target, struct factor left,
                        struct factor right)
{
    return product_fits(&target->tensor, left, right)
               ? 0
               : merge_misshapen(merge, target, left.tensor, right.tensor);
}

static const struct reader *one_of(struct arena *arena, const struct reader *stack, uint64_t index,
                                   uint64_t count)
{
    return !stack || count == 1
               ? stack
               : reader_window(arena, stack, stack->size / count * index, stack->size / count);
}

int merge_add_products(struct merge *merge, struct target *target, const struct reader *left,
                       const struct reader *right, uint64_t count, uint64_t rank, double scale)
{
    struct arena *arena = merge->arena;
    const struct reader **sums = arena_array(arena, (size_t)count, sizeof(void *));

    if (!sums)
        return fail_memory(merge->error);
    if (touch(merge, target, NULL) < 0)
        return -1;
    for (uint64_t i = 0; i < count; i++)
        sums[i] = reader_low_rank_added(
            arena, one_of(arena, target->values, i, count), one_of(arena, left, i, count),
            one_of(arena, right, i, count), rank, (float)(merge->adapter->weight * scale));
    return set_values(merge, target,
                      count == 1 ? sums[0] : reader_concat(arena, sums, (size_t)count));
}

int merge_add_product(struct merge *merge, struct target *target, struct factor left,
                      struct factor right, double scale)
{
    if (merge_check_product(merge, target, left, right) < 0)
        return -1;
    return merge_add_products(merge, target, values_of(merge->arena, left),
                              values_of(merge->arena, right), 1, rows_of(right), scale);
}

int merge_add(struct merge *merge, struct target *target, const struct tensor *addend, double scale)
{
    struct arena *arena = merge->arena;

    if (!holds_weights(&target->tensor) || !holds_weights(addend) ||
        !tensor_same_shape(&target->tensor, addend))
        return merge_misshapen(merge, target, addend, NULL);
    if (touch(merge, target, NULL) < 0)
        return -1;
    const struct reader *scaled =
        reader_combined_all(arena, tensor_floats(arena, addend), OPERATION_MULTIPLY,
                            reader_constant(arena, (float)(merge->adapter->weight * scale)));
    return set_values(merge, target,
                      reader_combined_runs(arena, target->values, OPERATION_ADD, scaled, 1));
}

int merge_normalise(struct merge *merge, struct target *target, const struct tensor *lengths,
                    bool by_column)
{
    if (!is_matrix(&target->tensor) || !holds_weights(lengths) ||
        tensor_elements(lengths) != target->tensor.shape[by_column])
        return merge_misshapen(merge, target, lengths, NULL);
    if (touch(merge, target, "uses DoRA on") < 0)
        return -1;
    return set_values(merge, target,
                      reader_normalised(merge->arena, target->values,
                                        tensor_floats(merge->arena, lengths), by_column));
}

/* ---- Replacements ---- */

static bool rows_fit(const struct tensor *tensor, const struct tensor *rows)
{
    return holds_weights(tensor) && holds_weights(rows) && tensor->rank > 0 &&
           rows->rank == tensor->rank && tensor_elements(rows) > 0 &&
           memcmp(rows->shape + 1, tensor->shape + 1, (rows->rank - 1U) * sizeof(uint64_t)) == 0;
}

int merge_replace(struct merge *merge, struct target *target, const struct tensor *replacement,
                  bool may_resize)
{
    struct tensor *tensor = &target->tensor;
    bool weights = holds_weights(tensor) && holds_weights(replacement);

    if (!(may_resize && rows_fit(tensor, replacement)) &&
        (!tensor_same_shape(tensor, replacement) ||
         (!weights && tensor->type != replacement->type)))
        return merge_misshapen(merge, target, replacement, NULL);
    if (touch(merge, target, "replaces") < 0)
        return -1;
    tensor->shape = replacement->shape;
    target->whole = replacement;
    return weights ? set_values(merge, target, tensor_floats(merge->arena, replacement)) : 0;
}

struct placed_row {
    uint64_t index; /* in the target */
    uint64_t row;   /* of the adapter's */
};

static int compare_placed(const void *a, const void *b)
{
    uint64_t left = ((const struct placed_row *)a)->index;
    uint64_t right = ((const struct placed_row *)b)->index;

    return (left > right) - (left < right);
}

/* In order of index. NULL with the error set. */
static struct placed_row *place_rows(struct merge *merge, const struct tensor *rows,
                                     const cJSON *indices)
{
    size_t count = cJSON_IsArray(indices) ? (size_t)cJSON_GetArraySize(indices) : 0, found = 0;
    struct placed_row *placed = arena_array(merge->arena, count + 1, sizeof *placed);

    if (!placed)
        return fail_memory_null(merge->error);
    for (const cJSON *item = count ? indices->child : NULL;
         item && json_u64(item, &placed[found].index); item = item->next, found++)
        placed[found].row = found;
    qsort(placed, found, sizeof *placed, compare_placed);
    bool fit = found == count && count == rows->shape[0];
    for (size_t i = 1; i < found; i++)
        fit &= placed[i].index != placed[i - 1].index;
    if (!fit)
        error_set(merge->error, EINVAL,
                  "trainable_token_indices does not give one token to each row of %.300s",
                  rows->name);
    return fit ? placed : NULL;
}

int merge_replace_rows(struct merge *merge, struct target *target, const struct tensor *rows,
                       const cJSON *indices)
{
    struct arena *arena = merge->arena;
    struct tensor *tensor = &target->tensor;

    if (tensor->rank != 2 || !rows_fit(tensor, rows))
        return merge_misshapen(merge, target, rows, NULL);
    const struct placed_row *placed = place_rows(merge, rows, indices);
    if (!placed || touch(merge, target, "replaces rows of") < 0)
        return -1;
    size_t count = (size_t)rows->shape[0], used = 0;
    uint64_t had = tensor->shape[0], row_bytes = tensor->shape[1] * sizeof(float), next = 0;
    const struct reader *fresh = reader_kept(arena, tensor_floats(arena, rows));
    const struct reader **parts = arena_array(arena, 2 * count + 1, sizeof(void *));
    if (!parts)
        return fail_memory(merge->error);
    for (size_t i = 0; i <= count; i++) {
        uint64_t end = i < count ? placed[i].index : max_u64(next, had);

        if (end > max_u64(next, had))
            return fail(merge->error,
                        "trains token %" PRIu64 ", but %.200s has %" PRIu64 " rows, and the folder "
                        "lacks the resized matrix (save_embedding_layers=True)",
                        end, tensor->name, had);
        if (end > next)
            parts[used++] =
                reader_window(arena, target->values, next * row_bytes, (end - next) * row_bytes);
        if (i < count)
            parts[used++] = reader_window(arena, fresh, placed[i].row * row_bytes, row_bytes);
        next = end + (i < count);
    }
    tensor->shape = arena_copy(arena, (uint64_t[]){next, tensor->shape[1]}, 2 * sizeof(uint64_t));
    return set_values(merge, target, tensor->shape ? reader_concat(arena, parts, used) : NULL);
}

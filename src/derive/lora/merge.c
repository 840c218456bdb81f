/* The checkpoint that is a base plus its adapters. */
#include "derive/lora/merge.h"

#include <stdlib.h>

#include "util/checked.h"
#include "util/text.h"

const struct tensor *merge_find(const struct merge *merge, const char *name, size_t length)
{
    return map_get(&merge->by_name, name, length);
}

/* ---- Refusals ---- */

static const char *likely_cause(const struct merge *merge)
{
    const struct derive_options *options = merge->job->options;
    struct json_span settings;

    if (merge->base->incomplete)
        return ", some of whose tensors cannot be read";
    if (checkpoint_is_gguf(merge->base) &&
        checkpoint_is_gguf(merge->adapter->checkpoint) == options->hf_names)
        return options->hf_names ? "; a GGUF adapter does not fit names=hf"
                                 : "; a PEFT adapter fits a GGUF model only with names=hf";
    if (strcmp(merge->base->format, "dequantized") != 0 &&
        model_config_get(&merge->config, "quantization_config", &settings))
        return ", whose quantisation could not be undone";
    if (merge->base->selected || options->rename_count > 0)
        return " as select= and rename= leave it";
    return "; was the adapter trained on this model?";
}

int merge_unmatched(const struct merge *merge, const struct tensor *own, const char *wanted)
{
    return fail(merge->error, "%.250s matches nothing: there is no %.200s in the model%s",
                own->name, wanted, likely_cause(merge));
}

static void describe(struct buf *out, const struct tensor *tensor)
{
    buf_printf(out, "%.180s (%s ", tensor->name, dtype_info(tensor->type)->name);
    tensor_put_shape(out, tensor);
    buf_putc(out, ')');
}

/* Tokens that were added for training lengthen an embedding, and nothing else. */
static bool is_enlarged(const struct merge *merge, const struct tensor *target,
                        const struct tensor *own)
{
    struct json_span value;
    uint64_t vocabulary;

    return own && own->rank == 2 && target->rank == 2 &&
           model_config_get(&merge->config, "vocab_size", &value) &&
           parse_u64(value.text, value.length, &vocabulary) && target->shape[0] == vocabulary &&
           ((own->shape[0] > vocabulary && own->shape[0] != target->shape[1]) ||
            (own->shape[1] > vocabulary && own->shape[1] != target->shape[1]));
}

int merge_misshapen(const struct merge *merge, const struct tensor *target,
                    const struct tensor *own, const struct tensor *other)
{
    struct buf text = {0};

    describe(&text, target);
    buf_puts(&text, " does not fit the shape or type of ");
    describe(&text, own);
    if (other) {
        buf_puts(&text, " times ");
        describe(&text, other);
    }
    if (is_enlarged(merge, target, own) || is_enlarged(merge, target, other))
        buf_puts(&text, "; the adapter was trained with an enlarged vocabulary");
    error_set(merge->error, text.failed ? ENOMEM : EINVAL, "%s", buf_text(&text));
    buf_free(&text);
    return -1;
}

/* ---- Changes ---- */

/* Narrower floats and integers would be the codes of a scheme that was not undone. */
static bool holds_weights(const struct tensor *tensor)
{
    return dtype_is_plain_float(tensor->type) || dtype_info(tensor->type)->class == CLASS_BLOCK;
}

/* alone says how the adapter changes it if that cannot be weighted or added to, and else is NULL.
 */
static struct change *touch(struct merge *merge, const struct tensor *target, const char *alone)
{
    struct change *change = &merge->changes[target - merge->base->params.list.items];

    if (alone && merge->adapter->weight != 1) {
        error_set(merge->error, EINVAL, "%s %.300s, so it can be merged only at a weight of 1",
                  alone, target->name);
        return NULL;
    }
    if (change->by && change->by != merge->adapter && (alone || change->alone)) {
        error_set(merge->error, EINVAL,
                  "changes %.300s, as %.200s does, and one of them replaces it or uses DoRA; merge "
                  "one at a time",
                  target->name, change->by->label);
        return NULL;
    }
    if (!change->by && holds_weights(target))
        change->values = tensor_floats(merge->arena, target);
    if (!change->by)
        change->by = merge->adapter;
    change->alone |= alone != NULL;
    change->whole = NULL;
    return change;
}

static int set_values(struct merge *merge, struct change *change, const struct reader *values)
{
    change->values = values;
    return values ? 0 : fail_memory(merge->error);
}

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

int merge_add_product(struct merge *merge, const struct tensor *target, struct factor left,
                      struct factor right, double scale)
{
    struct arena *arena = merge->arena;

    if (!product_fits(target, left, right))
        return merge_misshapen(merge, target, left.tensor, right.tensor);
    struct change *change = touch(merge, target, NULL);
    if (!change)
        return -1;
    return set_values(merge, change,
                      reader_low_rank_added(arena, change->values, values_of(arena, left),
                                            values_of(arena, right), rows_of(right),
                                            (float)(merge->adapter->weight * scale)));
}

int merge_add(struct merge *merge, const struct tensor *target, const struct tensor *addend,
              double scale)
{
    struct arena *arena = merge->arena;

    if (!holds_weights(target) || !holds_weights(addend) || !tensor_same_shape(target, addend))
        return merge_misshapen(merge, target, addend, NULL);
    struct change *change = touch(merge, target, NULL);
    if (!change)
        return -1;
    const struct reader *scaled =
        reader_combined_all(arena, tensor_floats(arena, addend), OPERATION_MULTIPLY,
                            reader_constant(arena, (float)(merge->adapter->weight * scale)));
    return set_values(merge, change,
                      reader_combined_runs(arena, change->values, OPERATION_ADD, scaled, 1));
}

int merge_replace(struct merge *merge, const struct tensor *target,
                  const struct tensor *replacement)
{
    bool weights = holds_weights(target) && holds_weights(replacement);

    if (!tensor_same_shape(target, replacement) || (!weights && target->type != replacement->type))
        return merge_misshapen(merge, target, replacement, NULL);
    struct change *change = touch(merge, target, "replaces");
    if (!change)
        return -1;
    change->whole = replacement;
    return weights ? set_values(merge, change, tensor_floats(merge->arena, replacement)) : 0;
}

int merge_normalise(struct merge *merge, const struct tensor *target, const struct tensor *lengths,
                    bool by_column)
{
    if (!is_matrix(target) || !holds_weights(lengths) ||
        tensor_elements(lengths) != target->shape[by_column])
        return merge_misshapen(merge, target, lengths, NULL);
    struct change *change = touch(merge, target, "uses DoRA on");
    if (!change)
        return -1;
    return set_values(merge, change,
                      reader_normalised(merge->arena, change->values,
                                        tensor_floats(merge->arena, lengths), by_column));
}

/* ---- The result ---- */

static bool apply_change(const struct merge *merge, const struct change *change,
                         struct tensor *tensor)
{
    const struct derive_options *options = merge->job->options;

    if (!change->by)
        return apply_dtype(merge->job, tensor);
    if (holds_weights(tensor) && (options->has_dtype || !dtype_is_plain_float(tensor->type)))
        tensor->type = (uint8_t)(options->has_dtype ? options->dtype : DTYPE_F32);
    if (change->whole) {
        tensor->source = change->whole->source;
        tensor->header = change->whole->header;
    }
    tensor->data = change->whole && change->whole->type == tensor->type
                       ? change->whole->data
                       : reader_rounded(merge->arena, change->values, tensor->type);
    return tensor->data != NULL;
}

static int list_tensors(const struct merge *merge)
{
    const tensor_list *list = &merge->base->params.list;

    for (size_t i = 0; i < list->count; i++) {
        struct tensor tensor = list->items[i];

        if (!apply_change(merge, &merge->changes[i], &tensor) ||
            !VEC_PUSH(&merge->out->params.list, tensor))
            return fail_memory(merge->error);
    }
    return tensor_set_index(&merge->out->params, merge->arena, merge->error);
}

static int add_adapter(struct merge *merge)
{
    const struct checkpoint *adapter = merge->adapter->checkpoint;

    if (!adapter || !adapter->format || adapter->incomplete)
        return fail(merge->error, "is missing, or cannot be read whole");
    if (checkpoint_draw_on(merge->out, adapter, merge->error) < 0)
        return -1;
    /* Its header says which tensors stay as they are, so those rest on it too. */
    for (size_t i = 0; i < adapter->headers.count; i++) {
        if (checkpoint_rest_on(merge->out, adapter->headers.items[i], merge->error) < 0)
            return -1;
    }
    return checkpoint_is_gguf(adapter) ? merge_gguf(merge) : merge_peft(merge);
}

static int start(struct merge *merge)
{
    const struct checkpoint *base = merge->base;
    struct error *error = merge->error;

    if (!base->format)
        return fail(error, "%s: cannot be read, so nothing can be merged into it", base->path);
    if (config_file_read(base, MODEL_CONFIG, &merge->config, error) < 0)
        return fail_within(error, "%s", source_path(merge->config.source));
    if (!(merge->changes = calloc(base->params.list.count + 1, sizeof *merge->changes)))
        return fail_memory(error);
    if (checkpoint_inherit(merge->out, base, error) < 0 ||
        checkpoint_rest_on(merge->out, merge->config.source, error) < 0)
        return -1;
    return map_tensors(&merge->by_name, &base->params.list, error);
}

int derive_merged(const struct derivation *job, const struct checkpoint *base,
                  const struct member *adapters, size_t count, struct checkpoint *out,
                  struct error *error)
{
    struct merge merge = {
        .job = job, .arena = job->arena, .base = base, .out = out, .error = error};
    int result = start(&merge);

    for (size_t i = 0; result == 0 && i < count; i++) {
        merge.adapter = &adapters[i];
        if (add_adapter(&merge) < 0)
            result = fail_within(error, "%s", adapters[i].label);
    }
    if (result == 0 && (result = list_tensors(&merge)) == 0)
        out->name = out->format = "merged";
    model_config_free(&merge.config);
    map_free(&merge.by_name);
    free(merge.changes);
    return result;
}

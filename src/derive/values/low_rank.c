/* Values with the product of two thin matrices added: the heart of a LoRA merge. */
#include "derive/values/patch.h"

enum {
    FACTOR_VALUES = 256 * 1024, /* the most of either factor that is in memory at once */
    RANK_STEP_MAX = 64,
};

struct low_rank {
    struct unit_reader units;
    const struct reader *values;
    const struct reader *left;
    const struct reader *right;
    uint64_t rank;
    uint64_t columns;
    float scale;
};

/* How many terms of the product are summed at once. No read may change it, or it would the sum. */
static size_t rank_step(const struct low_rank *sum)
{
    uint64_t fitting = FACTOR_VALUES / min_u64(sum->columns, BATCH_VALUES);

    return (size_t)min_u64(sum->rank, min_u64(fitting, RANK_STEP_MAX));
}

static int add_to_patch(const struct low_rank *sum, struct read_ctx *ctx, struct patch patch,
                        float *values, struct error *error)
{
    size_t step = rank_step(sum);
    float *right = read_ctx_push(ctx, step * (patch.columns + patch.rows) * sizeof(float));
    int result = 0;

    if (!right)
        return fail_memory(error);
    float *left = right + step * patch.columns;
    for (uint64_t k = 0; result == 0 && k < sum->rank; k += step) {
        size_t rank = (size_t)min_u64(step, sum->rank - k);
        struct product product = {left, right, patch.rows, rank, patch.columns, sum->scale};

        result = read_patch(sum->left, sum->rank, (struct patch){patch.row, k, patch.rows, rank},
                            ctx, left, error);
        if (result == 0)
            result =
                read_patch(sum->right, sum->columns,
                           (struct patch){k, patch.column, rank, patch.columns}, ctx, right, error);
        if (result == 0)
            arithmetic()->add_product(&product, values);
    }
    read_ctx_pop(ctx);
    return result;
}

static int fill_sum(const struct reader *self, struct read_ctx *ctx, uint64_t first, size_t count,
                    uint8_t *out, struct error *error)
{
    const struct low_rank *sum = (const struct low_rank *)self;

    if (read_words(sum->values, ctx, first, count, out, error) < 0)
        return -1;
    for (size_t done = 0; done < count;) {
        struct patch patch = first_patch(sum->columns, first + done, count - done);

        patch.rows = (size_t)min_u64(patch.rows, FACTOR_VALUES / RANK_STEP_MAX);
        if (add_to_patch(sum, ctx, patch, (float *)(void *)out + done, error) < 0)
            return -1;
        done += patch_size(patch);
    }
    return 0;
}

static int sum_parts(const struct reader *self, uint64_t offset, uint64_t length,
                     reader_visit visit, void *context, struct error *error)
{
    const struct low_rank *sum = (const struct low_rank *)self;

    if (visit(context, sum->values, offset, length, error) < 0 ||
        visit_whole(sum->left, visit, context, error) < 0)
        return -1;
    return visit_whole(sum->right, visit, context, error);
}

const struct reader *reader_low_rank_added(struct arena *arena, const struct reader *values,
                                           const struct reader *left, const struct reader *right,
                                           uint64_t rank, float scale)
{
    static const struct reader_ops ops = {.read = unit_read, .parts = sum_parts};

    if (!values || !(left = reader_kept(arena, left)) || !(right = reader_kept(arena, right)))
        return NULL;
    struct low_rank sum = {floats_reader(&ops, fill_sum, float_count(values)),
                           values,
                           left,
                           right,
                           rank,
                           float_count(right) / rank,
                           scale};
    return arena_copy(arena, &sum, sizeof sum);
}

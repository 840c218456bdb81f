/* A matrix whose rows or columns are scaled to given lengths, as DoRA does. */
#include <math.h>

#include "derive/values/patch.h"

enum {
    LANES = 8 /* partial sums of a row, which do not wait for each other */
};

struct lengths {
    struct unit_reader units;
    const struct reader *values;
    uint64_t rows;
    uint64_t columns;
    bool by_column;
};

static void add_squares(const float *restrict values, size_t count, double *restrict sums)
{
    for (size_t i = 0; i < count; i++)
        sums[i] += (double)values[i] * values[i];
}

static double sum_of_squares(const float *values, size_t count)
{
    double sums[LANES] = {0}, total = 0;
    size_t i = 0;

    for (; i + LANES <= count; i += LANES)
        add_squares(values + i, LANES, sums);
    add_squares(values + i, count - i, sums);
    for (size_t lane = 0; lane < LANES; lane++)
        total += sums[lane];
    return total;
}

/* Adds the squares in a rectangle of the matrix to the sums of its rows or of its columns. */
static int add_area(const struct lengths *lengths, struct read_ctx *ctx, struct patch area,
                    double *sums, struct error *error)
{
    float *values = read_ctx_push(ctx, BATCH_VALUES * sizeof *values);
    size_t width = (size_t)min_u64(area.columns, BATCH_VALUES), height = BATCH_VALUES / width;
    int result = 0;

    if (!values)
        return fail_memory(error);
    for (size_t row = 0; result == 0 && row < area.rows; row += height) {
        for (size_t column = 0; result == 0 && column < area.columns; column += width) {
            struct patch patch = {area.row + row, area.column + column,
                                  (size_t)min_u64(height, area.rows - row),
                                  (size_t)min_u64(width, area.columns - column)};

            result = read_patch(lengths->values, lengths->columns, patch, ctx, values, 0, error);
            for (size_t i = 0; result == 0 && i < patch.rows; i++) {
                if (lengths->by_column)
                    add_squares(values + i * patch.columns, patch.columns, sums + column);
                else
                    sums[row + i] += sum_of_squares(values + i * patch.columns, patch.columns);
            }
        }
    }
    read_ctx_pop(ctx);
    return result;
}

static int fill_lengths(const struct reader *self, struct read_ctx *ctx, uint64_t first,
                        size_t count, uint8_t *out, struct error *error)
{
    const struct lengths *lengths = (const struct lengths *)self;
    struct patch area = lengths->by_column
                            ? (struct patch){0, first, (size_t)lengths->rows, count}
                            : (struct patch){first, 0, count, (size_t)lengths->columns};
    double *sums = read_ctx_push(ctx, count * sizeof *sums);

    if (!sums)
        return fail_memory(error);
    memset(sums, 0, count * sizeof *sums);
    int result = add_area(lengths, ctx, area, sums, error);
    for (size_t i = 0; i < count; i++)
        ((float *)(void *)out)[i] = (float)sqrt(sums[i]);
    read_ctx_pop(ctx);
    return result;
}

static int lengths_parts(const struct reader *self, uint64_t offset, uint64_t length,
                         reader_visit visit, void *context, struct error *error)
{
    (void)offset, (void)length;
    return visit_whole(((const struct lengths *)self)->values, visit, context, error);
}

const struct reader *reader_normalised(struct arena *arena, const struct reader *values,
                                       const struct reader *targets, bool by_column)
{
    static const struct reader_ops ops = {.read = unit_read, .parts = lengths_parts};

    if (!values || !targets)
        return NULL;
    uint64_t count = float_count(targets), across = float_count(values) / count;
    struct lengths lengths = {floats_reader(&ops, fill_lengths, count), values,
                              by_column ? across : count, by_column ? count : across, by_column};
    /* Lengths are kept in pieces that take one pass for columns, and about a batch for rows. */
    size_t piece = by_column ? BATCH_VALUES : (size_t)divide_up(BATCH_VALUES, across);
    const struct reader *found =
        reader_kept_in(arena, arena_copy(arena, &lengths, sizeof lengths), piece * sizeof(float));
    const struct reader *factors = reader_kept_in(
        arena, reader_combined_runs(arena, reader_kept(arena, targets), OPERATION_DIVIDE, found, 1),
        piece * sizeof(float));
    struct grid grid = {lengths.rows,
                        lengths.columns,
                        by_column ? lengths.rows : 1,
                        by_column ? 1 : lengths.columns,
                        false,
                        NULL};
    return reader_combined(arena, values, OPERATION_MULTIPLY, factors, grid);
}

/* Values with a scale, a zero point or an offset applied, block by block. */
#include <inttypes.h>

#include "derive/values/patch.h"

struct grouping {
    struct reader reader; /* the indices; preparing it checks them */
    const struct reader *indices;
    uint32_t groups;
    uint64_t block_columns;
    bool may_be_unset;
    const char *what;
    struct survey *survey;
    _Atomic bool *scattered; /* else the groups are consecutive, and the indices are not needed */
};

struct combined {
    struct unit_reader units;
    const struct reader *values;
    const struct reader *operands;
    enum operation operation;
    struct grid grid;
};

/* ---- Groupings ---- */

static int refuse_index(const struct grouping *grouping, uint32_t index, struct error *error)
{
    return fail(error, "%s names the group %" PRId32 ", but there are %" PRIu32, grouping->what,
                (int32_t)index, grouping->groups);
}

/* A file without a digest may have been rewritten since the survey, so each read looks again. */
static int read_grouping(const struct reader *self, struct read_ctx *ctx, uint64_t offset,
                         size_t length, uint8_t *out, struct error *error)
{
    const struct grouping *grouping = (const struct grouping *)self;

    if (reader_read(grouping->indices, ctx, offset, length, out, error) < 0)
        return -1;
    for (size_t at = 0; at < length; at += sizeof(uint32_t)) {
        if (load_le32(out + at) >= grouping->groups)
            return refuse_index(grouping, load_le32(out + at), error);
    }
    return 0;
}

static int survey_grouping(const struct reader *self, struct read_ctx *ctx, struct error *error)
{
    const struct grouping *grouping = (const struct grouping *)self;
    uint64_t count = self->size / sizeof(uint32_t);
    uint32_t indices[1024], highest = 0;
    bool scattered = divide_up(count, grouping->block_columns) != grouping->groups;

    bool consecutive_fits = !scattered;
    for (uint64_t first = 0; first < count; first += COUNT_OF(indices)) {
        size_t step = (size_t)min_u64(COUNT_OF(indices), count - first);

        if (read_words(grouping->indices, ctx, first, step, indices, error) < 0)
            return -1;
        for (size_t i = 0; i < step; i++) {
            highest = (uint32_t)max_u64(highest, indices[i]);
            scattered |= indices[i] != (first + i) / grouping->block_columns;
        }
    }
    bool unset = grouping->may_be_unset && consecutive_fits && (int32_t)highest == -1;
    *grouping->scattered = scattered && !unset;
    return unset || highest < grouping->groups ? 0 : refuse_index(grouping, highest, error);
}

static int prepare_grouping(const struct reader *self, struct read_ctx *ctx, struct error *error)
{
    const struct grouping *grouping = (const struct grouping *)self;

    return survey_once(grouping->survey, survey_grouping, self, ctx, error);
}

static int grouping_parts(const struct reader *self, uint64_t offset, uint64_t length,
                          reader_visit visit, void *context, struct error *error)
{
    return visit(context, ((const struct grouping *)self)->indices, offset, length, error);
}

const struct grouping *grouping_new(struct arena *arena, const struct reader *indices,
                                    uint64_t groups, uint64_t block_columns, bool may_be_unset,
                                    const char *what)
{
    static const struct reader_ops ops = {
        .read = read_grouping, .parts = grouping_parts, .prepare = prepare_grouping};
    struct grouping grouping = {
        .reader = {&ops, indices->size},
        .indices = reader_kept(arena, indices),
        .groups = (uint32_t)groups,
        .block_columns = block_columns,
        .may_be_unset = may_be_unset,
        .what = what,
        .survey = survey_new(arena),
        .scattered = arena_alloc(arena, sizeof *grouping.scattered),
    };

    if (!grouping.indices || !what || !grouping.survey || !grouping.scattered)
        return NULL;
    return arena_copy(arena, &grouping, sizeof grouping);
}

/* ---- Grids ---- */

/* A patch of one matrix, and the operands that cover it. */
struct cover {
    const struct combined *combined;
    struct patch patch;
    struct patch blocks;
    uint64_t grid_columns;
    float *operands;
};

static struct cover cover_of(const struct combined *combined, struct patch patch, bool scattered)
{
    const struct grid *grid = &combined->grid;
    uint64_t matrix = grid->shared ? 0 : patch.row / grid->rows;
    struct cover cover = {combined, patch, {0}, 0, NULL};

    cover.patch.row %= grid->rows;
    uint64_t top = cover.patch.row / grid->block_rows;
    cover.blocks.row = matrix * divide_up(grid->rows, grid->block_rows) + top;
    cover.blocks.rows = (size_t)(divide_up(cover.patch.row + patch.rows, grid->block_rows) - top);
    if (scattered) {
        cover.grid_columns = cover.blocks.columns = grid->grouping->groups;
        return cover;
    }
    cover.grid_columns = divide_up(grid->columns, grid->block_columns);
    cover.blocks.column = patch.column / grid->block_columns;
    cover.blocks.columns = (size_t)(divide_up(patch.column + patch.columns, grid->block_columns) -
                                    cover.blocks.column);
    return cover;
}

static const float *operands_of_row(const struct cover *cover, size_t row)
{
    uint64_t height = cover->combined->grid.block_rows;

    return cover->operands + (cover->patch.row % height + row) / height * cover->blocks.columns;
}

static void combine_blocks(const struct cover *cover, float *values)
{
    const struct arithmetic *kernels = arithmetic();
    enum operation operation = cover->combined->operation;
    size_t columns = cover->patch.columns;
    uint64_t width = cover->combined->grid.block_columns;
    size_t head = (size_t)min_u64(columns, (width - cover->patch.column % width) % width);

    for (size_t row = 0; row < cover->patch.rows; row++, values += columns) {
        const float *operands = operands_of_row(cover, row);

        if (head > 0)
            kernels->combine(operation, values, head, operands++, head);
        kernels->combine(operation, values + head, columns - head, operands,
                         (size_t)min_u64(width, columns));
    }
}

static int combine_scattered(const struct cover *cover, struct read_ctx *ctx, float *values,
                             struct error *error)
{
    const struct arithmetic *kernels = arithmetic();
    size_t columns = cover->patch.columns;
    uint32_t *indices = read_ctx_push(ctx, 2 * columns * sizeof *indices);

    if (!indices)
        return fail_memory(error);
    float *spread = (float *)(indices + columns);
    int result = read_words(&cover->combined->grid.grouping->reader, ctx, cover->patch.column,
                            columns, indices, error);
    for (size_t row = 0; result == 0 && row < cover->patch.rows; row++) {
        kernels->look_up(operands_of_row(cover, row), indices, columns, spread);
        kernels->combine(cover->combined->operation, values + row * columns, columns, spread, 1);
    }
    read_ctx_pop(ctx);
    return result;
}

static int combine_patch(const struct combined *combined, struct read_ctx *ctx, struct patch patch,
                         float *values, struct error *error)
{
    bool scattered = combined->grid.grouping && *combined->grid.grouping->scattered;
    struct cover cover = cover_of(combined, patch, scattered);

    cover.operands = read_ctx_push(ctx, patch_size(cover.blocks) * sizeof(float));
    if (!cover.operands)
        return fail_memory(error);
    double share = (double)patch.rows / (double)cover.blocks.rows /
                   (double)min_u64(combined->grid.block_rows, combined->grid.rows);
    int result = read_patch(combined->operands, cover.grid_columns, cover.blocks, ctx,
                            cover.operands, share, error);
    if (result == 0 && scattered)
        result = combine_scattered(&cover, ctx, values, error);
    else if (result == 0)
        combine_blocks(&cover, values);
    read_ctx_pop(ctx);
    return result;
}

static int fill_combined(const struct reader *self, struct read_ctx *ctx, uint64_t first,
                         size_t count, uint8_t *out, struct error *error)
{
    const struct combined *combined = (const struct combined *)self;
    const struct grid *grid = &combined->grid;

    if (read_words(combined->values, ctx, first, count, out, error) < 0)
        return -1;
    for (size_t done = 0; done < count;) {
        struct patch patch = first_patch(grid->columns, first + done, count - done);

        patch.rows = (size_t)min_u64(patch.rows, grid->rows - patch.row % grid->rows);
        if (combine_patch(combined, ctx, patch, (float *)(void *)out + done, error) < 0)
            return -1;
        done += patch_size(patch);
    }
    return 0;
}

static int combined_parts(const struct reader *self, uint64_t offset, uint64_t length,
                          reader_visit visit, void *context, struct error *error)
{
    const struct combined *combined = (const struct combined *)self;
    const struct grouping *grouping = combined->grid.grouping;

    if (visit(context, combined->values, offset, length, error) < 0 ||
        visit_whole(combined->operands, visit, context, error) < 0)
        return -1;
    return grouping ? visit_whole(&grouping->reader, visit, context, error) : 0;
}

const struct reader *reader_combined(struct arena *arena, const struct reader *values,
                                     enum operation operation, const struct reader *operands,
                                     struct grid grid)
{
    static const struct reader_ops ops = {.read = unit_read, .parts = combined_parts};

    if (!values || !(operands = reader_kept(arena, operands)))
        return NULL;
    struct combined combined = {floats_reader(&ops, fill_combined, float_count(values)), values,
                                operands, operation, grid};
    return arena_copy(arena, &combined, sizeof combined);
}

const struct reader *reader_combined_runs(struct arena *arena, const struct reader *values,
                                          enum operation operation, const struct reader *operands,
                                          uint64_t run)
{
    if (!values)
        return NULL;
    return reader_combined(
        arena, values, operation, operands,
        (struct grid){
            .rows = 1, .columns = float_count(values), .block_rows = 1, .block_columns = run});
}

const struct reader *reader_combined_all(struct arena *arena, const struct reader *values,
                                         enum operation operation, const struct reader *operand)
{
    return reader_combined_runs(arena, values, operation, operand, TENSOR_SIZE_MAX);
}

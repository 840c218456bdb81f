/* Values with the product of two thin matrices added: the heart of a LoRA merge. */
#include "derive/values/patch.h"
#include "reader/bands.h"

enum {
    RANK_STEP = 64, /* terms summed at once. No read may change it, or it would change the sum. */
    ROWS_MAX = 1024,
    FACTOR_BAND_BYTES = 8 * PAGE_BYTES,
    /* A larger factor comes from main memory for each read, so rows are then computed in bands. */
    CACHED_FACTOR_BYTES = 4 * 1024 * 1024,
    BAND_ROWS = 16,
};

/*
 * The right factor, which every row needs in full. It is kept as panels of RANK_STEP rows by
 * PANEL_COLUMNS, which stay in the processor's first cache and are used where they lie.
 */
struct panels {
    struct banded banded;
    const struct reader *matrix;
    uint64_t rank;
    uint64_t columns;
    uint64_t across;    /* panels */
    size_t panel_bytes; /* a power of two, so that no panel straddles two pages */
};

struct low_rank {
    struct unit_reader units;
    const struct reader *values;
    const struct reader *left;
    const struct panels *right;
    float scale;
};

/* ---- The right factor ---- */

static int fill_panels(const struct reader *self, struct read_ctx *ctx, uint64_t offset,
                       size_t length, uint8_t *out, struct error *error)
{
    const struct panels *panels = (const struct panels *)self;
    uint64_t first = offset / panels->panel_bytes;
    size_t count = length / panels->panel_bytes;
    uint64_t top = first / panels->across * RANK_STEP,
             left = first % panels->across * PANEL_COLUMNS;
    size_t width = (size_t)min_u64(count * PANEL_COLUMNS, panels->columns - left);
    float *row = read_ctx_push(ctx, count * PANEL_COLUMNS * sizeof *row);
    int result = 0;

    if (!row)
        return fail_memory(error);
    for (size_t k = 0; result == 0 && k < min_u64(RANK_STEP, panels->rank - top); k++) {
        result =
            read_words(panels->matrix, ctx, (top + k) * panels->columns + left, width, row, error);
        for (size_t i = 0; i < count; i++)
            memcpy(out + i * panels->panel_bytes + k * PANEL_COLUMNS * sizeof *row,
                   row + i * PANEL_COLUMNS, PANEL_COLUMNS * sizeof *row);
    }
    read_ctx_pop(ctx);
    return result;
}

/* A band lies within one row of panels. */
static int make_panels(const struct reader *self, struct read_ctx *ctx, struct range wanted,
                       struct page **page, struct error *error)
{
    const struct panels *panels = (const struct panels *)self;
    uint64_t row_bytes = panels->across * panels->panel_bytes, within = wanted.start % row_bytes;
    uint64_t skip = within - within % FACTOR_BAND_BYTES;
    struct range band = {wanted.start - within + skip,
                         min_u64(FACTOR_BAND_BYTES, row_bytes - skip)};

    return band_make(self, ctx, band, wanted.start, page, error);
}

static const struct panels *panels_of(struct arena *arena, const struct reader *matrix,
                                      uint64_t rank)
{
    static const struct band_ops ops = {
        {.read = banded_read}, make_panels, fill_panels, true, true};
    uint64_t columns = float_count(matrix) / rank, across = divide_up(columns, PANEL_COLUMNS);
    size_t height = 1;

    while (height < min_u64(rank, RANK_STEP))
        height *= 2;
    size_t bytes = height * PANEL_COLUMNS * sizeof(float);
    struct panels panels = {banded_of(&ops, divide_up(rank, RANK_STEP) * across * bytes),
                            matrix,
                            rank,
                            columns,
                            across,
                            bytes};
    return arena_copy(arena, &panels, sizeof panels);
}

/* ---- The sum ---- */

/* Adds the terms from k on, of which "product" has the left side, to a patch of values. */
static int add_step(const struct low_rank *sum, struct read_ctx *ctx, struct patch patch,
                    uint64_t k, struct product product, float *values, struct error *error)
{
    const struct panels *right = sum->right;
    const struct reader *self = &right->banded.reader;
    /* The factor is spent once every row has had it. */
    double use = (double)right->panel_bytes / PANEL_COLUMNS * (double)patch.rows *
                 (double)right->columns / (double)float_count(sum->values);

    for (size_t done = 0; done < patch.columns; done += product.columns) {
        uint64_t column = patch.column + done;
        uint64_t at = (k / RANK_STEP * right->across + column / PANEL_COLUMNS) * right->panel_bytes;
        struct page *page = page_find(self, ctx, at);
        size_t skip = (size_t)(column % PANEL_COLUMNS);

        if (!page && make_panels(self, ctx, (struct range){at, 1}, &page, error) < 0)
            return -1;
        struct range rest = page_range(page);
        uint64_t panels = (rest.start + rest.length - at) / right->panel_bytes;
        product.right = (const float *)(const void *)page_bytes_at(page, at) + skip;
        product.panel_values = right->panel_bytes / sizeof(float);
        product.columns =
            (size_t)min_u64(patch.columns - done, (skip ? 1 : panels) * PANEL_COLUMNS - skip);
        arithmetic()->add_product(&product, values + done);
        page_put(page, ctx, (size_t)(use * (double)product.columns) + 1);
    }
    return 0;
}

static int add_to_patch(const struct low_rank *sum, struct read_ctx *ctx, struct patch patch,
                        float *values, struct error *error)
{
    uint64_t rank = sum->right->rank;
    float *left = read_ctx_push(ctx, RANK_STEP * patch.rows * sizeof *left);
    int result = 0;

    if (!left)
        return fail_memory(error);
    for (uint64_t k = 0; result == 0 && k < rank; k += RANK_STEP) {
        struct product product = {.left = left,
                                  .rows = patch.rows,
                                  .rank = (size_t)min_u64(RANK_STEP, rank - k),
                                  .stride = patch.columns,
                                  .scale = sum->scale};

        result = read_patch(sum->left, rank, (struct patch){patch.row, k, patch.rows, product.rank},
                            ctx, left, (double)patch.columns / (double)sum->right->columns, error);
        if (result == 0)
            result = add_step(sum, ctx, patch, k, product, values, error);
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
        struct patch patch = first_patch(sum->right->columns, first + done, count - done);

        patch.rows = (size_t)min_u64(patch.rows, ROWS_MAX);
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
    return visit_whole(sum->right->matrix, visit, context, error);
}

const struct reader *reader_low_rank_added(struct arena *arena, const struct reader *values,
                                           const struct reader *left, const struct reader *right,
                                           uint64_t rank, float scale)
{
    static const struct reader_ops ops = {.read = unit_read, .parts = sum_parts};

    if (!values || !right)
        return NULL;
    struct low_rank sum = {floats_reader(&ops, fill_sum, float_count(values)), values,
                           reader_kept(arena, left), panels_of(arena, right, rank), scale};
    if (!sum.left || !sum.right)
        return NULL;
    uint64_t band = BAND_ROWS * sum.right->columns;
    if (right->size <= CACHED_FACTOR_BYTES || band <= BATCH_VALUES ||
        band * sizeof(float) > FACTOR_BAND_BYTES)
        return arena_copy(arena, &sum, sizeof sum);
    sum.units.batch = (uint32_t)band;
    return reader_in_bands(arena, arena_copy(arena, &sum, sizeof sum),
                           (size_t)band * sizeof(float));
}

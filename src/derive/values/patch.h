/* What the readers of float32 matrices share: a range of one is cut into rectangles. */
#ifndef DERIVE_VALUES_PATCH_H
#define DERIVE_VALUES_PATCH_H

#include "derive/values/values.h"
#include "reader/support.h"
#include "util/checked.h"

enum {
    /* Computed at once: each step finds the last one's results in the processor's cache. */
    BATCH_VALUES = 64 * 1024
};

struct patch {
    uint64_t row;
    uint64_t column;
    size_t rows;
    size_t columns;
};

/* The whole rows, or else the part of one, with which count elements from "first" on begin. */
static inline struct patch first_patch(uint64_t columns, uint64_t first, size_t count)
{
    struct patch patch = {first / columns, first % columns, 1, 0};

    patch.columns = (size_t)min_u64(count, columns - patch.column);
    if (patch.columns == columns)
        patch.rows = (size_t)(count / columns);
    return patch;
}

static inline size_t patch_size(struct patch patch)
{
    return patch.rows * patch.columns;
}

static inline struct unit_reader floats_reader(const struct reader_ops *ops, unit_fill fill,
                                               uint64_t count)
{
    return (struct unit_reader){{ops, count * sizeof(float)}, fill, sizeof(float), BATCH_VALUES};
}

static inline uint64_t float_count(const struct reader *reader)
{
    return reader->size / sizeof(float);
}

/* These two take elements of four bytes, of any type. */
static inline int read_words(const struct reader *reader, struct read_ctx *ctx, uint64_t first,
                             size_t count, void *out, struct error *error)
{
    return reader_read(reader, ctx, first * sizeof(float), count * sizeof(float), out, error);
}

/* share is as in reader_read_share. */
static inline int read_patch(const struct reader *matrix, uint64_t columns, struct patch patch,
                             struct read_ctx *ctx, void *out, double share, struct error *error)
{
    size_t runs = patch.columns == columns ? 1 : patch.rows;
    size_t run = (runs == 1 ? patch_size(patch) : patch.columns) * sizeof(float);

    for (size_t i = 0; i < runs; i++) {
        if (reader_read_share(matrix, ctx,
                              ((patch.row + i) * columns + patch.column) * sizeof(float), run,
                              (uint8_t *)out + i * run, share, error) < 0)
            return -1;
    }
    return 0;
}

/* reader_kept with pieces of this size. A reader that is kept already stays as it is. */
const struct reader *reader_kept_in(struct arena *arena, const struct reader *inner,
                                    size_t piece_bytes);

/* The same for values that are dear to compute, and much cheaper in bands of this size. */
const struct reader *reader_in_bands(struct arena *arena, const struct reader *inner,
                                     size_t band_bytes);

static inline int visit_whole(const struct reader *part, reader_visit visit, void *context,
                              struct error *error)
{
    return part ? visit(context, part, 0, part->size, error) : 0;
}

#endif

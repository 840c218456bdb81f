/*
 * Scales and LoRA factors are needed again for every few rows. Reading them from their source each
 * time would cost the check of a whole block for each, more than all the arithmetic.
 */
#include "derive/values/patch.h"
#include "reader/bands.h"

enum {
    PIECE_BYTES = 128 * 1024
};

struct kept {
    struct banded banded;
    const struct reader *inner;
    size_t piece_bytes;
};

static int make_piece(const struct reader *self, struct read_ctx *ctx, struct range wanted,
                      struct page **page, struct error *error)
{
    struct range piece = band_at(self, wanted.start, ((const struct kept *)self)->piece_bytes);

    return band_make(self, ctx, piece, wanted.start, page, error);
}

static int fill_piece(const struct reader *self, struct read_ctx *ctx, uint64_t offset,
                      size_t length, uint8_t *out, struct error *error)
{
    return reader_read(((const struct kept *)self)->inner, ctx, offset, length, out, error);
}

/* A piece may reach beyond any range. */
static int kept_parts(const struct reader *self, uint64_t offset, uint64_t length,
                      reader_visit visit, void *context, struct error *error)
{
    const struct kept *kept = (const struct kept *)self;
    struct range first = band_at(self, offset, kept->piece_bytes);
    uint64_t end = divide_up(offset + length, kept->piece_bytes) * kept->piece_bytes;

    return visit(context, kept->inner, first.start, min_u64(end, self->size) - first.start, error);
}

static const struct reader *kept_new(struct arena *arena, const struct band_ops *ops,
                                     const struct reader *inner, size_t piece_bytes)
{
    if (!inner || inner->ops == &ops->reader)
        return inner;
    struct kept kept = {banded_of(ops, inner->size), inner, piece_bytes};
    return arena_copy(arena, &kept, sizeof kept);
}

const struct reader *reader_kept_in(struct arena *arena, const struct reader *inner,
                                    size_t piece_bytes)
{
    static const struct band_ops ops = {
        {.read = banded_read, .parts = kept_parts}, make_piece, fill_piece, true, true};

    return kept_new(arena, &ops, inner, piece_bytes);
}

const struct reader *reader_in_bands(struct arena *arena, const struct reader *inner,
                                     size_t band_bytes)
{
    static const struct band_ops ops = {
        {.read = banded_read, .parts = kept_parts}, make_piece, fill_piece, false, false};

    return kept_new(arena, &ops, inner, band_bytes);
}

const struct reader *reader_kept(struct arena *arena, const struct reader *inner)
{
    return reader_kept_in(arena, inner, PIECE_BYTES);
}

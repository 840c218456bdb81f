#include "reader/chunks/piece.h"

struct piece {
    struct reader reader;
    struct place place;
};

static int piece_read(const struct reader *self, struct read_ctx *ctx, uint64_t offset,
                      size_t length, uint8_t *out, struct error *error)
{
    const struct place *place = &((const struct piece *)self)->place;

    return source_read(place->source, read_ctx_io(ctx), place->offset + offset, length, out, error);
}

static int piece_needs(const struct reader *self, uint64_t offset, uint64_t length,
                       need_list *needs, struct error *error)
{
    const struct place *place = &((const struct piece *)self)->place;

    return need_add(needs, place->source, NEED_PIECE, place->offset + offset, length, error);
}

const struct reader *reader_piece(struct arena *arena, struct source *source, uint64_t offset,
                                  uint64_t size)
{
    static const struct reader_ops ops = {.read = piece_read, .needs = piece_needs};
    struct piece piece = {{&ops, size}, {source, offset}};

    return source ? arena_copy(arena, &piece, sizeof piece) : NULL;
}

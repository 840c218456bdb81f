/*
 * Scales and LoRA factors are needed again for every few rows. Reading them from their source each
 * time would cost the check of a whole block for each, more than all the arithmetic.
 */
#include "derive/values/patch.h"
#include "reader/cache.h"

enum {
    PIECE_BYTES = 128 * 1024
};

struct kept {
    struct reader reader;
    const struct reader *inner;
    uint64_t owner;
    size_t piece_bytes;
};

/* The piece is read before an entry is claimed, since reading it may need entries of its own. */
static struct cache_entry *load_piece(const struct kept *kept, struct read_ctx *ctx,
                                      const struct cache_key *key, struct error *error)
{
    size_t size = (size_t)key->length;
    void *bytes = read_ctx_push(ctx, size);
    struct cache_entry *entry = NULL;
    bool fresh = false;

    if (!bytes) {
        (void)fail_memory(error);
        return NULL;
    }
    if (reader_read(kept->inner, ctx, key->start, size, bytes, error) == 0 &&
        !(entry = cache_claim(ctx, POOL_CHUNKS, key, size, &fresh)))
        (void)fail_memory(error);
    if (entry && fresh) {
        memcpy(entry->data, bytes, size);
        cache_publish(entry);
    }
    read_ctx_pop(ctx);
    return entry;
}

static int read_kept(const struct reader *self, struct read_ctx *ctx, uint64_t offset,
                     size_t length, uint8_t *out, struct error *error)
{
    const struct kept *kept = (const struct kept *)self;

    while (length > 0) {
        size_t skip = (size_t)(offset % kept->piece_bytes);
        struct cache_key key = {.owner = kept->owner,
                                .start = offset - skip,
                                .length = min_u64(kept->piece_bytes, self->size - (offset - skip))};
        struct cache_entry *entry = cache_find(ctx->cache, POOL_CHUNKS, &key);
        size_t step = (size_t)min_u64(length, key.length - skip);

        if (!entry && !(entry = load_piece(kept, ctx, &key, error)))
            return -1;
        memcpy(out, (const uint8_t *)entry->data + skip, step);
        cache_release(entry, 0); /* however much it has served, it is not spent */
        offset += step;
        out += step;
        length -= step;
    }
    return 0;
}

static int kept_parts(const struct reader *self, uint64_t offset, uint64_t length,
                      reader_visit visit, void *context, struct error *error)
{
    (void)offset, (void)length;
    return visit_whole(((const struct kept *)self)->inner, visit, context, error);
}

const struct reader *reader_kept_in(struct arena *arena, const struct reader *inner,
                                    size_t piece_bytes)
{
    static const struct reader_ops ops = {.read = read_kept, .parts = kept_parts};

    if (!inner || inner->ops == &ops)
        return inner;
    struct kept kept = {{&ops, inner->size}, inner, cache_owner(), piece_bytes};
    return arena_copy(arena, &kept, sizeof kept);
}

const struct reader *reader_kept(struct arena *arena, const struct reader *inner)
{
    return reader_kept_in(arena, inner, PIECE_BYTES);
}

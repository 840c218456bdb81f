#include "reader/support.h"

#include <stdlib.h>

#include "reader/cache.h"
#include "util/checked.h"

enum {
    SCRATCH_ALIGNMENT = 64,
    SCRATCH_MIN = 4096,
};

struct read_ctx *read_ctx_new(struct read_cache *cache)
{
    struct read_ctx *ctx = calloc(1, sizeof *ctx);

    if (!ctx)
        return NULL;
    ctx->cache = cache;
    ctx->purpose.share = 1;
    ctx->io = store_io_new();
    if (!ctx->io) {
        free(ctx);
        return NULL;
    }
    return ctx;
}

void read_ctx_free(struct read_ctx *ctx)
{
    if (!ctx)
        return;
    for (size_t i = 0; i < COUNT_OF(ctx->scratch); i++)
        free(ctx->scratch[i].bytes);
    free(ctx->needs.items);
    store_io_free(ctx->io);
    free(ctx);
}

void read_ctx_set_checkpoint_key(struct read_ctx *ctx, const void *checkpoint_key)
{
    ctx->checkpoint_key = checkpoint_key;
}

struct store_io *read_ctx_io(struct read_ctx *ctx)
{
    return ctx->io;
}

void *read_ctx_push(struct read_ctx *ctx, size_t size)
{
    if (ctx->depth == COUNT_OF(ctx->scratch) || size > SIZE_MAX / 2)
        return NULL;
    if (!ctx->scratch[ctx->depth].bytes || ctx->scratch[ctx->depth].size < size) {
        size_t room = SCRATCH_MIN;

        while (room < size)
            room *= 2;
        void *bytes = aligned_alloc(SCRATCH_ALIGNMENT, room);
        if (!bytes)
            return NULL;
        free(ctx->scratch[ctx->depth].bytes);
        ctx->scratch[ctx->depth].bytes = bytes;
        ctx->scratch[ctx->depth].size = room;
    }
    return ctx->scratch[ctx->depth++].bytes;
}

void read_ctx_pop(struct read_ctx *ctx)
{
    ctx->depth--;
}

/* Computes the units that hold the range in scratch memory, and copies the range out. */
static int fill_aside(const struct unit_reader *units, struct read_ctx *ctx, uint64_t offset,
                      size_t length, uint8_t *out, struct error *error)
{
    size_t skip = (size_t)(offset % units->unit_bytes);
    size_t count = (size_t)divide_up(skip + length, units->unit_bytes);
    uint8_t *aside = read_ctx_push(ctx, count * units->unit_bytes);

    if (!aside)
        return fail_memory(error);
    int result = units->fill(&units->reader, ctx, offset / units->unit_bytes, count, aside, error);
    if (result == 0)
        memcpy(out, aside + skip, length);
    read_ctx_pop(ctx);
    return result;
}

int unit_read(const struct reader *self, struct read_ctx *ctx, uint64_t offset, size_t length,
              uint8_t *out, struct error *error)
{
    const struct unit_reader *units = (const struct unit_reader *)self;
    size_t unit = units->unit_bytes;

    while (length) {
        size_t skip = (size_t)(offset % unit);
        size_t step = (size_t)min_u64(length, units->batch * unit - skip);
        bool aligned = unit % sizeof(float) != 0 || (uintptr_t)out % sizeof(float) == 0;
        /* A ragged piece is copied whole: its ends alone would each cost the source a block. */
        int result = skip == 0 && step % unit == 0 && aligned
                         ? units->fill(self, ctx, offset / unit, step / unit, out, error)
                         : fill_aside(units, ctx, offset, step, out, error);

        if (result < 0)
            return -1;
        offset += step;
        out += step;
        length -= step;
    }
    return 0;
}

int unit_visit(const struct unit_reader *self, uint64_t offset, uint64_t length,
               const struct reader *part, size_t part_bytes, reader_visit visit, void *context,
               struct error *error)
{
    uint64_t start = min_u64(offset / self->unit_bytes * part_bytes, part->size);
    uint64_t end = min_u64(divide_up(offset + length, self->unit_bytes) * part_bytes, part->size);

    return visit(context, part, start, end - start, error);
}

struct survey *survey_new(struct arena *arena)
{
    struct survey *survey = arena_alloc(arena, sizeof *survey);

    if (!survey)
        return NULL;
    lock_init(&survey->lock, LOCK_READER);
    survey->owner = cache_owner();
    return survey;
}

static bool recall_fault(struct read_cache *cache, const struct cache_key *key, struct error *error)
{
    struct cache_entry *fault = cache_find(cache, POOL_FAULTS, key);

    if (fault) {
        *error = *(const struct error *)fault->data;
        cache_release(fault);
    }
    return fault != NULL;
}

/* One that cannot be kept costs only time. */
static void keep_fault(struct read_ctx *ctx, const struct cache_key *key, const struct error *error)
{
    bool fresh;
    struct cache_entry *fault = cache_claim(ctx, POOL_FAULTS, key, sizeof *error, &fresh);

    if (!fault)
        return;
    if (fresh) {
        *(struct error *)fault->data = *error;
        cache_publish(fault);
    }
    cache_release(fault);
}

int survey_once(struct survey *survey, survey_work work, const struct reader *self,
                struct read_ctx *ctx, struct error *error)
{
    int result = 0;

    if (survey->passed)
        return 0;
    lock_acquire(&survey->lock);
    struct cache_key key = {.owner = survey->owner};
    if (!survey->passed) {
        result = recall_fault(ctx->cache, &key, error) ? -1 : work(self, ctx, error);
        if (result < 0 && error->code == EINVAL)
            keep_fault(ctx, &key, error);
    }
    if (result == 0)
        survey->passed = true;
    lock_release(&survey->lock);
    return result;
}

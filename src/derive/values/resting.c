/* Readers that change no byte, but make an open check more than the bytes came from. */
#include "derive/values/patch.h"

struct support {
    const struct reader *data;
    struct source *header;
};

struct resting {
    struct reader reader;
    const struct reader *inner;
    size_t count;
    struct support supports[];
};

static int read_resting(const struct reader *self, struct read_ctx *ctx, uint64_t offset,
                        size_t length, uint8_t *out, struct error *error)
{
    return reader_read(((const struct resting *)self)->inner, ctx, offset, length, out, error);
}

static int resting_parts(const struct reader *self, uint64_t offset, uint64_t length,
                         reader_visit visit, void *context, struct error *error)
{
    const struct resting *resting = (const struct resting *)self;

    for (size_t i = 0; i < resting->count; i++) {
        if (visit_whole(resting->supports[i].data, visit, context, error) < 0)
            return -1;
    }
    return visit(context, resting->inner, offset, length, error);
}

static int resting_needs(const struct reader *self, uint64_t offset, uint64_t length,
                         need_list *needs, struct error *error)
{
    const struct resting *resting = (const struct resting *)self;

    (void)offset, (void)length;
    for (size_t i = 0; i < resting->count; i++) {
        if (need_add(needs, resting->supports[i].header, NEED_INDEX, 0, 0, error) < 0)
            return -1;
    }
    return 0;
}

const struct reader *reader_resting_on(struct arena *arena, const struct reader *inner,
                                       const struct tensor *const *tensors, size_t count)
{
    static const struct reader_ops ops = {
        .read = read_resting, .parts = resting_parts, .needs = resting_needs};
    struct resting *resting =
        inner ? arena_alloc(arena, sizeof *resting + count * sizeof(struct support)) : NULL;

    if (!resting)
        return NULL;
    resting->reader = (struct reader){&ops, inner->size};
    resting->inner = inner;
    resting->count = count;
    for (size_t i = 0; i < count; i++)
        resting->supports[i] = (struct support){tensors[i]->data, tensors[i]->header};
    return &resting->reader;
}

/*
 * The store compares a header with the checked bytes at the same place. But in a zip archive the
 * place itself came from a header that nobody had checked.
 */
struct expecting {
    struct reader reader;
    const struct reader *inner;
    const struct reader *data;
    struct source *source;
    const void *parsed;
};

static int read_expecting(const struct reader *self, struct read_ctx *ctx, uint64_t offset,
                          size_t length, uint8_t *out, struct error *error)
{
    return reader_read(((const struct expecting *)self)->inner, ctx, offset, length, out, error);
}

static int expecting_parts(const struct reader *self, uint64_t offset, uint64_t length,
                           reader_visit visit, void *context, struct error *error)
{
    const struct expecting *expecting = (const struct expecting *)self;

    if (visit_whole(expecting->data, visit, context, error) < 0)
        return -1;
    return visit(context, expecting->inner, offset, length, error);
}

static int prepare_comparison(const struct reader *self, struct read_ctx *ctx, struct error *error)
{
    const struct expecting *expecting = (const struct expecting *)self;
    size_t size = (size_t)expecting->data->size;
    void *bytes = read_ctx_push(ctx, size);

    if (!bytes)
        return fail_memory(error);
    int result = reader_read(expecting->data, ctx, 0, size, bytes, error);
    if (result == 0 && memcmp(bytes, expecting->parsed, size) != 0)
        result = fail(error, "%s: has changed since it was parsed", source_path(expecting->source));
    read_ctx_pop(ctx);
    return result;
}

const struct reader *reader_expecting(struct arena *arena, const struct reader *inner,
                                      const struct tensor *tensor, const void *parsed)
{
    static const struct reader_ops ops = {
        .read = read_expecting, .parts = expecting_parts, .prepare = prepare_comparison};

    if (!inner)
        return NULL;
    struct expecting expecting = {{&ops, inner->size}, inner, tensor->data, tensor->source, parsed};
    return arena_copy(arena, &expecting, sizeof expecting);
}

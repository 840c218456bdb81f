/* Reading from any reader, and the walks over its parts. */
#include "reader/reader.h"

#include "reader/crew.h"
#include "reader/prefetch.h"
#include "reader/support.h"
#include "util/checked.h"
#include "util/text.h"
#include "verify/read.h"

int reader_read(const struct reader *reader, struct read_ctx *ctx, uint64_t offset, size_t length,
                void *out, struct error *error)
{
    if (!range_fits(offset, length, reader->size))
        return fail(error, "a read of %s bytes at %s passes the end of the data (%s bytes)",
                    grouped(length).text, grouped(offset).text, grouped(reader->size).text);
    if (length == 0)
        return 0;
    return (ctx->in_tensor || reader->ops->bundles ? reader->ops->read : read_with_prefetch)(
        reader, ctx, offset, length, out, error);
}

int reader_read_share(const struct reader *reader, struct read_ctx *ctx, uint64_t offset,
                      size_t length, void *out, double share, struct error *error)
{
    double before = ctx->purpose.share;

    ctx->purpose.share *= share;
    int result = reader_read(reader, ctx, offset, length, out, error);
    ctx->purpose.share = before;
    return result;
}

struct need_walk {
    need_list *needs;
    size_t grain;
};

static int visit_needs(void *context, const struct reader *reader, uint64_t offset, uint64_t length,
                       struct error *error)
{
    struct need_walk *walk = context;
    const struct reader_ops *ops = reader->ops;

    walk->grain = (size_t)max_u64(walk->grain, ops->grain);
    if (ops->needs && ops->needs(reader, offset, length, walk->needs, error) < 0)
        return -1;
    return ops->parts ? ops->parts(reader, offset, length, visit_needs, walk, error) : 0;
}

int reader_range_needs(const struct reader *reader, uint64_t offset, uint64_t length,
                       need_list *needs, struct error *error)
{
    return visit_needs(&(struct need_walk){needs, 0}, reader, offset, length, error);
}

int reader_needs(const struct reader *reader, need_list *needs, struct error *error)
{
    return reader_range_needs(reader, 0, reader->size, needs, error);
}

int reader_grain(const struct reader *reader, struct read_ctx *ctx, size_t *grain,
                 struct error *error)
{
    struct need_walk walk = {&ctx->needs, 0};

    ctx->needs.count = 0;
    if (visit_needs(&walk, reader, 0, reader->size, error) < 0)
        return -1;
    *grain = walk.grain;
    for (size_t i = 0; i < ctx->needs.count; i++) {
        if (source_reads_dearly(ctx->needs.items[i].source))
            *grain = (size_t)max_u64(*grain, BLOCK_BYTES);
    }
    return 0;
}

/* A range of a reader. */
struct part {
    const struct reader *reader;
    uint64_t offset;
    uint64_t length;
};

/* The parts of one reader are prepared side by side, since each may have to be fetched. */
struct batch {
    struct read_ctx *ctx;
    size_t count;
    struct part parts[2 * CREW_MAX];
};

static int prepare_part(struct part part, struct read_ctx *ctx, struct error *error);

static int prepare_one(void *context, size_t index, struct read_ctx *ctx, struct error *error)
{
    return prepare_part(((const struct batch *)context)->parts[index], ctx, error);
}

static int prepare_batch(struct batch *batch, struct error *error)
{
    int result = read_together_if_slow(batch->ctx, batch->count, prepare_one, batch, error);

    batch->count = 0;
    return result;
}

static int visit_prepare(void *context, const struct reader *reader, uint64_t offset,
                         uint64_t length, struct error *error)
{
    struct batch *batch = context;

    if (reader->ops->parts || reader->ops->prepare)
        batch->parts[batch->count++] = (struct part){reader, offset, length};
    return batch->count == COUNT_OF(batch->parts) ? prepare_batch(batch, error) : 0;
}

static int prepare_part(struct part part, struct read_ctx *ctx, struct error *error)
{
    const struct reader_ops *ops = part.reader->ops;
    struct batch batch = {.ctx = ctx};

    if (ops->parts &&
        (ops->parts(part.reader, part.offset, part.length, visit_prepare, &batch, error) < 0 ||
         prepare_batch(&batch, error) < 0))
        return -1;
    return ops->prepare ? ops->prepare(part.reader, ctx, error) : 0;
}

int reader_prepare(const struct reader *reader, struct read_ctx *ctx, struct error *error)
{
    return prepare_part((struct part){reader, 0, reader->size}, ctx, error);
}

enum locate_result reader_locate(const struct reader *reader, enum locate_mode mode,
                                 struct place *place)
{
    return reader->ops->locate ? reader->ops->locate(reader, mode, place) : LOCATE_COMPUTED;
}

const struct reader *reader_in_any_order(const struct reader *reader)
{
    return reader->ops->in_any_order ? reader->ops->in_any_order(reader) : reader;
}

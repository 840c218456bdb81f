/* Readers that pass bytes on unchanged: slices, windows, concatenations and constants. */
#include "reader/reader.h"

#include "reader/support.h"
#include "util/checked.h"

/* ---- A slice of a source file ---- */

struct slice {
    struct reader reader;
    struct place place;
};

_Static_assert(sizeof(struct slice) <= 32, "there is one for each of a million tensors");

static int slice_read(const struct reader *self, struct read_ctx *ctx, uint64_t offset,
                      size_t length, uint8_t *out, struct error *error)
{
    const struct place *place = &((const struct slice *)self)->place;

    return source_read(place->source, read_ctx_io(ctx), place->offset + offset, length, out, error);
}

static int slice_needs(const struct reader *self, uint64_t offset, uint64_t length,
                       need_list *needs, struct error *error)
{
    const struct place *place = &((const struct slice *)self)->place;

    return need_add(needs, place->source, NEED_DATA, place->offset + offset, length, error);
}

static enum locate_result slice_locate(const struct reader *self, enum locate_mode mode,
                                       struct place *place)
{
    (void)mode;
    *place = ((const struct slice *)self)->place;
    return LOCATE_FOUND;
}

static const struct reader_ops slice_ops = {
    .read = slice_read,
    .needs = slice_needs,
    .locate = slice_locate,
};

const struct reader *reader_slice(struct arena *arena, struct source *source, uint64_t offset,
                                  uint64_t size)
{
    struct slice slice = {{&slice_ops, size}, {source, offset}};

    return source ? arena_copy(arena, &slice, sizeof slice) : NULL;
}

/* ---- Readers end to end ---- */

struct concat {
    struct reader reader;
    size_t count; /* at least 2 */
    struct joint {
        const struct reader *part;
        uint64_t start;
    } joints[];
};

/* The part that holds the byte at offset, or the last part for the offset of the end. */
static const struct joint *joint_at(const struct concat *concat, uint64_t offset)
{
    size_t low = 0;
    size_t high = concat->count;

    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;

        if (concat->joints[middle].start <= offset)
            low = middle;
        else
            high = middle;
    }
    return &concat->joints[low];
}

static int concat_read(const struct reader *self, struct read_ctx *ctx, uint64_t offset,
                       size_t length, uint8_t *out, struct error *error)
{
    while (length) {
        const struct joint *joint = joint_at((const struct concat *)self, offset);
        uint64_t skip = offset - joint->start;
        size_t step = (size_t)min_u64(length, joint->part->size - skip);

        if (reader_read(joint->part, ctx, skip, step, out, error) < 0)
            return -1;
        offset += step;
        out += step;
        length -= step;
    }
    return 0;
}

static int concat_parts(const struct reader *self, uint64_t offset, uint64_t length,
                        reader_visit visit, void *context, struct error *error)
{
    const struct concat *concat = (const struct concat *)self;
    /* The whole depends on the empty parts at its ends too. */
    bool whole = length == self->size;
    const struct joint *joint = whole ? concat->joints : joint_at(concat, offset);

    do {
        uint64_t skip = offset - joint->start;
        uint64_t step = min_u64(length, joint->part->size - skip);

        if (visit(context, joint->part, skip, step, error) < 0)
            return -1;
        offset += step;
        length -= step;
    } while (++joint < concat->joints + concat->count && (length || whole));
    return 0;
}

static const struct reader *concat_new(struct arena *arena, const struct reader_ops *ops,
                                       const struct reader *const *parts, size_t count)
{
    if (count < 2)
        return count ? parts[0] : reader_memory(arena, "", 0);
    struct concat *concat = arena_alloc(arena, sizeof *concat + count * sizeof(struct joint));
    if (!concat)
        return NULL;
    concat->reader.ops = ops;
    concat->count = count;
    for (size_t i = 0; i < count; i++) {
        concat->joints[i] = (struct joint){parts[i], concat->reader.size};
        if (!parts[i] || !add_u64(concat->reader.size, parts[i]->size, &concat->reader.size))
            return NULL;
    }
    return &concat->reader;
}

const struct reader *reader_concat(struct arena *arena, const struct reader *const *parts,
                                   size_t count)
{
    static const struct reader_ops ops = {.read = concat_read, .parts = concat_parts};

    return concat_new(arena, &ops, parts, count);
}

const struct reader *reader_bundle(struct arena *arena, const struct reader *const *parts,
                                   size_t count)
{
    static const struct reader_ops ops = {
        .read = concat_read, .parts = concat_parts, .bundles = true};

    return concat_new(arena, &ops, parts, count);
}

/* ---- A range of another reader ---- */

struct window {
    struct reader reader;
    const struct reader *inner;
    uint64_t offset;
};

static int window_read(const struct reader *self, struct read_ctx *ctx, uint64_t offset,
                       size_t length, uint8_t *out, struct error *error)
{
    const struct window *window = (const struct window *)self;
    struct purpose before = ctx->purpose;

    ctx->purpose.window_of = window->inner;
    ctx->purpose.window_start = window->offset;
    ctx->purpose.window_end = window->offset + self->size;
    int result = reader_read(window->inner, ctx, window->offset + offset, length, out, error);
    ctx->purpose = before;
    return result;
}

static int window_parts(const struct reader *self, uint64_t offset, uint64_t length,
                        reader_visit visit, void *context, struct error *error)
{
    const struct window *window = (const struct window *)self;

    return visit(context, window->inner, window->offset + offset, length, error);
}

static enum locate_result window_locate(const struct reader *self, enum locate_mode mode,
                                        struct place *place)
{
    const struct window *window = (const struct window *)self;
    enum locate_result result = reader_locate(window->inner, mode, place);

    if (result == LOCATE_FOUND)
        place->offset += window->offset;
    return result;
}

static const struct reader_ops window_ops = {
    .read = window_read,
    .parts = window_parts,
    .locate = window_locate,
};

const struct reader *reader_window(struct arena *arena, const struct reader *inner, uint64_t offset,
                                   uint64_t size)
{
    if (!inner || (offset == 0 && size == inner->size))
        return inner;
    if (inner->ops == &slice_ops) {
        const struct place *place = &((const struct slice *)inner)->place;

        return reader_slice(arena, place->source, place->offset + offset, size);
    }
    if (inner->ops == &window_ops) {
        const struct window *outer = (const struct window *)inner;

        return reader_window(arena, outer->inner, outer->offset + offset, size);
    }
    if (inner->ops->read == concat_read) {
        const struct joint *joint = joint_at((const struct concat *)inner, offset);

        if (range_fits(offset - joint->start, size, joint->part->size))
            return reader_window(arena, joint->part, offset - joint->start, size);
    }
    struct window window = {{&window_ops, size}, inner, offset};
    return arena_copy(arena, &window, sizeof window);
}

/* ---- Bytes in memory, and a reason in place of bytes ---- */

struct constant {
    struct reader reader;
    char bytes[];
};

static const struct reader *constant_new(struct arena *arena, struct reader reader,
                                         const void *bytes, size_t length)
{
    struct constant *constant = arena_alloc(arena, sizeof *constant + length);

    if (!constant)
        return NULL;
    constant->reader = reader;
    if (length)
        memcpy(constant->bytes, bytes, length);
    return &constant->reader;
}

static int memory_read(const struct reader *self, struct read_ctx *ctx, uint64_t offset,
                       size_t length, uint8_t *out, struct error *error)
{
    (void)ctx, (void)error;
    memcpy(out, ((const struct constant *)self)->bytes + offset, length);
    return 0;
}

const struct reader *reader_memory(struct arena *arena, const void *bytes, size_t size)
{
    static const struct reader_ops ops = {.read = memory_read};

    return constant_new(arena, (struct reader){&ops, size}, bytes, size);
}

static int broken_needs(const struct reader *self, uint64_t offset, uint64_t length,
                        need_list *needs, struct error *error)
{
    (void)offset, (void)length, (void)needs;
    return fail(error, "%s", ((const struct constant *)self)->bytes);
}

static int broken_read(const struct reader *self, struct read_ctx *ctx, uint64_t offset,
                       size_t length, uint8_t *out, struct error *error)
{
    (void)ctx, (void)out;
    return broken_needs(self, offset, length, NULL, error);
}

bool reader_is_broken(const struct reader *reader)
{
    return reader->ops->read == broken_read;
}

const struct reader *reader_broken(struct arena *arena, uint64_t size, const char *reason)
{
    static const struct reader_ops ops = {.read = broken_read, .needs = broken_needs};

    if (!reason)
        return NULL;
    return constant_new(arena, (struct reader){&ops, size}, reason, strlen(reason) + 1);
}

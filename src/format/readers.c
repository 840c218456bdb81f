#include "format/readers.h"

#include <limits.h>

#include "reader/layout.h"
#include "util/checked.h"

/* All that the three kinds need between them. */
struct wrapper {
    struct reader reader;
    const struct reader *inner;
    union {
        struct source *const *sources;
        struct source *source;
        size_t bits;
    };
    uint64_t count;
    uint64_t count_offset;
};

static struct wrapper *wrap(struct arena *arena, const struct reader_ops *ops,
                            const struct reader *inner)
{
    struct wrapper *wrapper = inner ? arena_alloc(arena, sizeof *wrapper) : NULL;

    if (wrapper)
        *wrapper = (struct wrapper){.reader = {ops, inner->size}, .inner = inner};
    return wrapper;
}

static const struct wrapper *wrapper_of(const struct reader *reader)
{
    return (const struct wrapper *)reader;
}

static int same_read(const struct reader *self, struct read_ctx *ctx, uint64_t offset,
                     size_t length, uint8_t *out, struct error *error)
{
    return reader_read(wrapper_of(self)->inner, ctx, offset, length, out, error);
}

static int same_parts(const struct reader *self, uint64_t offset, uint64_t length,
                      reader_visit visit, void *context, struct error *error)
{
    return visit(context, wrapper_of(self)->inner, offset, length, error);
}

static enum locate_result same_locate(const struct reader *self, enum locate_mode mode,
                                      struct place *place)
{
    return reader_locate(wrapper_of(self)->inner, mode, place);
}

/* The inner bytes that a range of the packed ones holds, widened to groups of eight. */
struct groups {
    uint64_t start;
    uint64_t length;
};

static struct groups groups_of(const struct wrapper *wrapper, uint64_t offset, uint64_t length)
{
    uint64_t start = min_u64(offset / wrapper->bits * CHAR_BIT, wrapper->inner->size);
    uint64_t end =
        min_u64(divide_up(offset + length, wrapper->bits) * CHAR_BIT, wrapper->inner->size);

    return (struct groups){start, end - start};
}

/* Eight values of n bits fill n bytes. This works in place, and needs room for whole groups. */
static void pack(uint8_t *bytes, size_t length, size_t bits)
{
    for (size_t group = 0; group < divide_up(length, CHAR_BIT); group++) {
        uint64_t word = 0;

        for (size_t i = 0; i < CHAR_BIT && group * CHAR_BIT + i < length; i++)
            word |= (uint64_t)(bytes[group * CHAR_BIT + i] & ((1U << bits) - 1)) << (i * bits);
        memcpy(bytes + group * bits, &word, bits);
    }
}

static int packed_read(const struct reader *self, struct read_ctx *ctx, uint64_t offset,
                       size_t length, uint8_t *out, struct error *error)
{
    const struct wrapper *wrapper = wrapper_of(self);
    uint8_t *wide = read_ctx_push(ctx, 2 * BLOCK_BYTES);
    int result = 0;

    if (!wide)
        return fail_memory(error);
    for (size_t done = 0; done < length && result == 0; done += BLOCK_BYTES / 2) {
        size_t step = (size_t)min_u64(length - done, BLOCK_BYTES / 2);
        struct groups groups = groups_of(wrapper, offset + done, step);

        result = reader_read(wrapper->inner, ctx, groups.start, (size_t)groups.length, wide, error);
        if (result == 0) {
            pack(wide, (size_t)groups.length, wrapper->bits);
            memcpy(out + done, wide + (offset + done) % wrapper->bits, step);
        }
    }
    read_ctx_pop(ctx);
    return result;
}

static int packed_parts(const struct reader *self, uint64_t offset, uint64_t length,
                        reader_visit visit, void *context, struct error *error)
{
    struct groups groups = groups_of(wrapper_of(self), offset, length);

    return visit(context, wrapper_of(self)->inner, groups.start, groups.length, error);
}

const struct reader *reader_low_bits(struct arena *arena, const struct reader *inner,
                                     enum dtype type)
{
    static const struct reader_ops ops = {.read = packed_read, .parts = packed_parts};
    const struct dtype_info *info = dtype_info(type);
    struct wrapper *wrapper = wrap(arena, &ops, inner);

    if (!wrapper)
        return NULL;
    wrapper->bits = (size_t)CHAR_BIT * info->block_bytes / info->block_elements;
    dtype_bytes(type, inner->size, &wrapper->reader.size);
    return &wrapper->reader;
}

static int placed_needs(const struct reader *self, uint64_t offset, uint64_t length,
                        need_list *needs, struct error *error)
{
    const struct wrapper *wrapper = wrapper_of(self);

    (void)offset;
    (void)length;
    for (size_t i = 0; i < wrapper->count; i++) {
        if (need_add(needs, wrapper->sources[i], NEED_INDEX, 0, 0, error) < 0)
            return -1;
    }
    return 0;
}

const struct reader *reader_placed_by(struct arena *arena, const struct reader *inner,
                                      struct source *const *sources, size_t count)
{
    static const struct reader_ops ops = {
        .read = same_read, .parts = same_parts, .needs = placed_needs, .locate = same_locate};
    struct wrapper *wrapper = wrap(arena, &ops, inner);

    if (!wrapper)
        return NULL;
    wrapper->sources = sources;
    wrapper->count = count;
    return &wrapper->reader;
}

static int counted_needs(const struct reader *self, uint64_t offset, uint64_t length,
                         need_list *needs, struct error *error)
{
    const struct wrapper *wrapper = wrapper_of(self);

    (void)offset;
    (void)length;
    return need_add(needs, wrapper->source, NEED_DATA, wrapper->count_offset, sizeof(uint64_t),
                    error);
}

static int counted_prepare(const struct reader *self, struct read_ctx *ctx, struct error *error)
{
    const struct wrapper *wrapper = wrapper_of(self);
    uint8_t count[sizeof(uint64_t)];

    if (source_read(wrapper->source, read_ctx_io(ctx), wrapper->count_offset, sizeof count, count,
                    error) < 0)
        return -1;
    if (load_le64(count) != wrapper->count)
        return fail(error, "%s: is damaged: a storage's length is not the one in its header",
                    source_path(wrapper->source));
    return 0;
}

const struct reader *reader_counted(struct arena *arena, struct source *source, uint64_t offset,
                                    uint64_t size, uint64_t count)
{
    static const struct reader_ops ops = {.read = same_read,
                                          .parts = same_parts,
                                          .needs = counted_needs,
                                          .prepare = counted_prepare,
                                          .locate = same_locate};
    struct wrapper *wrapper = wrap(arena, &ops, reader_slice(arena, source, offset, size));

    if (!wrapper)
        return NULL;
    wrapper->source = source;
    wrapper->count = count;
    wrapper->count_offset = offset - sizeof(uint64_t);
    return &wrapper->reader;
}

const struct reader *reader_little_endian(struct arena *arena, const struct reader *inner,
                                          enum dtype type, bool big_endian)
{
    return big_endian && dtype_info(type)->block_bytes > 1 ? reader_swapped(arena, inner, type)
                                                           : inner;
}

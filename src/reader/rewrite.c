/* Readers that change each element where it lies: byte order, signs and nibble order. */
#include "reader/convert.h"
#include "reader/layout.h"
#include "reader/support.h"
#include "util/checked.h"

enum {
    BATCH_BYTES = 128 * 1024
};

/* Fields of one width that follow each other within a unit. */
struct fields {
    uint16_t offset;
    uint16_t width;
    uint16_t count;
};

struct rewriter;

typedef void (*rewrite_fn)(const struct rewriter *self, uint8_t *units, size_t count);

struct rewriter {
    struct unit_reader units;
    const struct reader *inner;
    rewrite_fn rewrite;
    struct fields fields;
};

static int rewriter_fill(const struct reader *self, struct read_ctx *ctx, uint64_t first,
                         size_t count, uint8_t *out, struct error *error)
{
    const struct rewriter *rewriter = (const struct rewriter *)self;
    size_t unit = rewriter->units.unit_bytes;

    if (reader_read(rewriter->inner, ctx, first * unit, count * unit, out, error) < 0)
        return -1;
    rewriter->rewrite(rewriter, out, count);
    return 0;
}

static int rewriter_parts(const struct reader *self, uint64_t offset, uint64_t length,
                          reader_visit visit, void *context, struct error *error)
{
    const struct rewriter *rewriter = (const struct rewriter *)self;

    return unit_visit(&rewriter->units, offset, length, rewriter->inner, rewriter->units.unit_bytes,
                      visit, context, error);
}

static const struct reader *rewriter_new(struct arena *arena, const struct reader *inner,
                                         uint32_t unit, rewrite_fn rewrite, struct fields fields)
{
    static const struct reader_ops ops = {.read = unit_read, .parts = rewriter_parts};

    if (!inner || fields.count == 0)
        return inner;
    struct rewriter rewriter = {
        {{&ops, inner->size}, rewriter_fill, unit, BATCH_BYTES / unit}, inner, rewrite, fields};
    return arena_copy(arena, &rewriter, sizeof rewriter);
}

/* The one or two numbers in an element of a plain type. */
static struct fields plain_fields(const struct dtype_info *info)
{
    uint16_t count = info->class == CLASS_COMPLEX ? 2 : 1;

    return (struct fields){0, (uint16_t)(info->block_bytes / count), count};
}

/* ---- Byte order ---- */

/* Of ggml's blocks, only these have an agreed big-endian form: the one that gguf-py writes. */
static const struct {
    enum dtype type;
    struct fields scales;
} swapped_blocks[] = {
    {DTYPE_Q4_0, {0, 2, 1}},   {DTYPE_Q8_0, {0, 2, 1}}, {DTYPE_Q4_K, {0, 2, 2}},
    {DTYPE_Q6_K, {208, 2, 1}}, {DTYPE_MXFP4, {0}},      {DTYPE_NVFP4, {0}},
};

static bool swapped_fields(enum dtype type, struct fields *fields)
{
    const struct dtype_info *info = dtype_info(type);

    *fields = (struct fields){0};
    if (info->class != CLASS_BLOCK) {
        if (info->block_elements == 1 && info->block_bytes > 1)
            *fields = plain_fields(info);
        return true;
    }
    for (size_t i = 0; i < COUNT_OF(swapped_blocks); i++) {
        if (swapped_blocks[i].type == type) {
            *fields = swapped_blocks[i].scales;
            return true;
        }
    }
    return false;
}

bool dtype_swappable(enum dtype type)
{
    struct fields fields;

    return swapped_fields(type, &fields);
}

static void swap_field(uint8_t *field, size_t width)
{
    if (width == 2) {
        uint16_t value = __builtin_bswap16(load_le16(field));
        memcpy(field, &value, sizeof value);
    } else if (width == 4) {
        uint32_t value = __builtin_bswap32(load_le32(field));
        memcpy(field, &value, sizeof value);
    } else {
        uint64_t value = __builtin_bswap64(load_le64(field));
        memcpy(field, &value, sizeof value);
    }
}

static void swap_bytes(const struct rewriter *self, uint8_t *units, size_t count)
{
    const struct fields fields = self->fields;
    const size_t unit = self->units.unit_bytes;

    for (size_t field = 0; field < fields.count; field++)
        for (size_t i = 0; i < count; i++)
            swap_field(units + i * unit + fields.offset + field * fields.width, fields.width);
}

const struct reader *reader_swapped(struct arena *arena, const struct reader *inner,
                                    enum dtype type)
{
    struct fields fields;

    if (!swapped_fields(type, &fields))
        return NULL;
    return rewriter_new(arena, inner, dtype_info(type)->block_bytes, swap_bytes, fields);
}

/* ---- Signs ---- */

static void flip_signs(const struct rewriter *self, uint8_t *units, size_t count)
{
    const struct fields fields = self->fields;
    const size_t unit = self->units.unit_bytes;

    for (size_t field = 1; field <= fields.count; field++)
        for (size_t i = 0; i < count; i++)
            units[i * unit + fields.offset + field * fields.width - 1] ^= 0x80;
}

const struct reader *reader_negated(struct arena *arena, const struct reader *inner,
                                    enum dtype type, bool real, bool imaginary)
{
    const struct dtype_info *info = dtype_info(type);
    struct fields fields = plain_fields(info);

    fields.offset = real ? 0 : fields.width;
    fields.count = (uint16_t)(real + (imaginary && info->class == CLASS_COMPLEX));
    return rewriter_new(arena, inner, info->block_bytes, flip_signs, fields);
}

/* ---- Nibble order ---- */

static void swap_nibbles(const struct rewriter *self, uint8_t *units, size_t count)
{
    (void)self;
    for (size_t i = 0; i < count; i++)
        units[i] = (uint8_t)(units[i] << 4 | units[i] >> 4);
}

const struct reader *reader_nibbles_swapped(struct arena *arena, const struct reader *inner)
{
    return rewriter_new(arena, inner, 1, swap_nibbles, (struct fields){0, 1, 1});
}

/* Packed codes, as the numbers that they mean. */
#include "derive/values/patch.h"
#include "dtype/floats.h"

enum {
    CODES_MAX = 256,
    E2M1_CODES = 16,
    WORD_BITS = 32,
};

struct unpacker;

typedef int (*unpack_patch)(const struct unpacker *unpacker, struct read_ctx *ctx,
                            const struct codes *codes, struct patch patch, float *out,
                            struct error *error);

struct unpacker {
    struct unit_reader units;
    const struct reader *stored;
    struct packed packed;
    unpack_patch unpack;
    uint64_t line_bytes; /* a line is one row of what is stored ... */
    uint64_t line_rows;  /* ... and holds this many of the result */
};

static int unpack_along(const struct unpacker *unpacker, struct read_ctx *ctx,
                        const struct codes *codes, struct patch patch, float *out,
                        struct error *error)
{
    const struct arithmetic *kernels = arithmetic();
    size_t line = (size_t)unpacker->line_bytes;
    size_t skip = patch.column % 8; /* every eighth code starts a byte */
    size_t size =
        (patch.rows - 1) * line + (size_t)divide_up((skip + patch.columns) * codes->bits, 8);
    uint8_t *in = read_ctx_push(ctx, size);

    if (!in)
        return fail_memory(error);
    int result = reader_read(unpacker->stored, ctx,
                             patch.row * unpacker->line_bytes + patch.column / 8 * codes->bits,
                             size, in, error);
    for (size_t i = 0; result == 0 && i < patch.rows; i++)
        kernels->unpack(codes, in + i * line, skip, patch.columns, out + i * patch.columns);
    read_ctx_pop(ctx);
    return result;
}

static int unpack_down(const struct unpacker *unpacker, struct read_ctx *ctx,
                       const struct codes *codes, struct patch patch, float *out,
                       struct error *error)
{
    const struct arithmetic *kernels = arithmetic();
    const struct packed *packed = &unpacker->packed;
    size_t in_word = (size_t)unpacker->line_rows, skip = (size_t)(patch.row % in_word);
    struct patch lines = {patch.row / in_word, patch.column,
                          (size_t)divide_up(skip + patch.rows, in_word), patch.columns};
    uint8_t *words = read_ctx_push(ctx, patch_size(lines) * sizeof(uint32_t));

    if (!words)
        return fail_memory(error);
    int result = read_patch(unpacker->stored, packed->columns, lines, ctx, words,
                            (double)patch.rows / (double)(lines.rows * in_word), error);
    for (size_t i = 0; result == 0 && i < patch.rows; i++) {
        unsigned place = (unsigned)((skip + i) % in_word);

        kernels->pick(codes, words + (skip + i) / in_word * patch.columns * sizeof(uint32_t),
                      (packed->places ? packed->places[place] : place) * codes->bits, patch.columns,
                      out + i * patch.columns);
    }
    read_ctx_pop(ctx);
    return result;
}

static int fill_unpacked(const struct reader *self, struct read_ctx *ctx, uint64_t first,
                         size_t count, uint8_t *out, struct error *error)
{
    const struct unpacker *unpacker = (const struct unpacker *)self;
    const struct packed *packed = &unpacker->packed;
    float meanings[CODES_MAX] = {0};
    const struct codes codes = {packed->bits, packed->high_first, meanings};

    for (int code = 0; code < 1 << packed->bits; code++)
        meanings[code] = (float)(packed->lowest + code);
    if (packed->meanings &&
        read_words(packed->meanings, ctx, 0, (size_t)1 << packed->bits, meanings, error) < 0)
        return -1;
    for (size_t done = 0; done < count;) {
        struct patch patch = first_patch(packed->columns, first + done, count - done);

        if (unpacker->unpack(unpacker, ctx, &codes, patch, (float *)(void *)out + done, error) < 0)
            return -1;
        done += patch_size(patch);
    }
    return 0;
}

static int unpacked_parts(const struct reader *self, uint64_t offset, uint64_t length,
                          reader_visit visit, void *context, struct error *error)
{
    const struct unpacker *unpacker = (const struct unpacker *)self;
    uint64_t span = max_u64(1, unpacker->packed.columns * unpacker->line_rows * sizeof(float));
    uint64_t first = offset / span, end = divide_up(offset + length, span);

    if (visit_whole(unpacker->packed.meanings, visit, context, error) < 0)
        return -1;
    return visit(context, unpacker->stored, first * unpacker->line_bytes,
                 (end - first) * unpacker->line_bytes, error);
}

static const struct reader *unpacker_new(struct arena *arena, struct unpacker unpacker)
{
    static const struct reader_ops ops = {.read = unit_read, .parts = unpacked_parts};

    unpacker.units =
        floats_reader(&ops, fill_unpacked, unpacker.packed.rows * unpacker.packed.columns);
    return arena_copy(arena, &unpacker, sizeof unpacker);
}

const struct reader *reader_codes_along_rows(struct arena *arena, const struct reader *bytes,
                                             struct packed packed)
{
    if (!bytes)
        return NULL;
    return unpacker_new(arena,
                        (struct unpacker){.stored = bytes,
                                          .packed = packed,
                                          .unpack = unpack_along,
                                          .line_bytes = bytes->size / max_u64(packed.rows, 1),
                                          .line_rows = 1});
}

const struct reader *reader_codes_down_columns(struct arena *arena, const struct reader *words,
                                               struct packed packed)
{
    if (!words)
        return NULL;
    return unpacker_new(arena, (struct unpacker){.stored = words,
                                                 .packed = packed,
                                                 .unpack = unpack_down,
                                                 .line_bytes = packed.columns * sizeof(uint32_t),
                                                 .line_rows = WORD_BITS / packed.bits});
}

static int read_e2m1(const struct reader *self, struct read_ctx *ctx, uint64_t offset,
                     size_t length, uint8_t *out, struct error *error)
{
    (void)self, (void)ctx, (void)error;
    memcpy(out, (const uint8_t *)small_values(DTYPE_F4) + offset, length);
    return 0;
}

const struct reader *reader_e2m1_meanings(void)
{
    static const struct reader_ops ops = {.read = read_e2m1};
    static const struct reader meanings = {&ops, E2M1_CODES * sizeof(float)};

    return &meanings;
}

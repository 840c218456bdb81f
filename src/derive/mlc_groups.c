#include "derive/mlc_groups.h"

#include "dtype/floats.h"
#include "reader/support.h"

enum {
    BATCH_GROUPS = 2048,
    GROUP_VALUES_MAX = 40,
};

struct groups {
    struct unit_reader units;
    struct group_packing packing;
    const struct reader *words;
    const struct reader *scales;
};

static unsigned bytes_of(enum dtype type)
{
    return dtype_info(type)->block_bytes;
}

unsigned group_words(const struct group_packing *packing)
{
    return packing->values / (8 * bytes_of(packing->word_type) / packing->bits);
}

/* Codes fill each word from its low end. Three-bit codes leave its top bits unused. */
static void unpack(const struct group_packing *packing, const uint8_t *restrict words,
                   uint8_t *restrict codes)
{
    if (packing->bits == 4) {
        for (unsigned i = 0; i < 16; i++) {
            codes[2 * i] = words[i] & 15;
            codes[2 * i + 1] = words[i] >> 4;
        }
    } else if (packing->word_type == DTYPE_U32) {
        for (unsigned word = 0; word < 4; word++)
            for (unsigned i = 0; i < 10; i++)
                codes[10 * word + i] = load_le32(words + 4 * word) >> 3 * i & 7;
    } else {
        for (unsigned word = 0; word < 8; word++)
            for (unsigned i = 0; i < 5; i++)
                codes[5 * word + i] = load_le16(words + 2 * word) >> 3 * i & 7;
    }
}

static void decode_group(const struct group_packing *packing, const uint8_t *words,
                         const uint8_t *stored, float *restrict out)
{
    const int zero = (1 << (packing->bits - 1)) - 1;
    uint8_t codes[GROUP_VALUES_MAX] = {0};
    float scale = packing->scale_type == DTYPE_F16   ? load_f16(stored)
                  : packing->scale_type == DTYPE_F32 ? load_f32(stored)
                                                     : load_bf16(stored);

    unpack(packing, words, codes);
    if (packing->scale_type == DTYPE_U32) {
        float minimum = load_bf16(stored + 2);

        for (unsigned i = 0; i < packing->values; i++)
            out[i] = (float)codes[i] * scale + minimum;
    } else {
        for (unsigned i = 0; i < packing->values; i++)
            out[i] = (float)(codes[i] - zero) * scale;
    }
}

static size_t word_bytes(const struct group_packing *packing)
{
    return (size_t)group_words(packing) * bytes_of(packing->word_type);
}

static int groups_fill(const struct reader *self, struct read_ctx *ctx, uint64_t first,
                       size_t count, uint8_t *out, struct error *error)
{
    const struct groups *groups = (const struct groups *)self;
    const struct group_packing packing = groups->packing;
    size_t word_step = word_bytes(&packing);
    size_t scale_step = bytes_of(packing.scale_type);
    uint8_t *words = read_ctx_push(ctx, count * (word_step + scale_step));

    if (!words)
        return fail_memory(error);
    uint8_t *scales = words + count * word_step;
    int result =
        reader_read(groups->words, ctx, first * word_step, count * word_step, words, error);
    if (result == 0)
        result =
            reader_read(groups->scales, ctx, first * scale_step, count * scale_step, scales, error);
    for (size_t i = 0; result == 0 && i < count; i++)
        decode_group(&packing, words + i * word_step, scales + i * scale_step,
                     (float *)(void *)out + i * packing.values);
    read_ctx_pop(ctx);
    return result;
}

static int groups_parts(const struct reader *self, uint64_t offset, uint64_t length,
                        reader_visit visit, void *context, struct error *error)
{
    const struct groups *groups = (const struct groups *)self;

    if (unit_visit(&groups->units, offset, length, groups->words, word_bytes(&groups->packing),
                   visit, context, error) < 0)
        return -1;
    return unit_visit(&groups->units, offset, length, groups->scales,
                      bytes_of(groups->packing.scale_type), visit, context, error);
}

const struct reader *reader_groups(struct arena *arena, const struct group_packing *packing,
                                   const struct reader *words, const struct reader *scales)
{
    static const struct reader_ops ops = {.read = unit_read, .parts = groups_parts};
    uint32_t unit = 4 * packing->values;

    if (!words || !scales)
        return NULL;
    uint64_t size = scales->size / bytes_of(packing->scale_type) * unit;
    struct groups groups = {
        {{&ops, size}, groups_fill, unit, BATCH_GROUPS}, *packing, words, scales};
    return arena_copy(arena, &groups, sizeof groups);
}

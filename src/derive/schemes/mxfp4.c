/* MXFP4 as in gpt-oss: experts stored as [E, out, in] in blocks of 32, and used as [E, in, out]. */
#include "derive/schemes/keys.h"
#include "derive/schemes/scheme.h"
#include "reader/convert.h"

enum {
    BLOCK_VALUES = 32,
    BLOCK_SIZE = 16,
    BLOCK_WORDS = 4,
};

static int unpack_experts(struct module *module)
{
    const struct tensor *blocks = module_need(module, "_blocks");
    const struct tensor *scales = module_need(module, "_scales");
    const struct tensor *shaped = blocks ? blocks : scales;
    struct arena *arena = module->arena;

    if (!shaped || shaped->rank < 3)
        return module_misfit(module);
    uint64_t experts = shaped->shape[0], outputs = shaped->shape[1], groups = shaped->shape[2];
    module->rank = 3;
    memcpy(module->shape, (uint64_t[]){experts, groups * BLOCK_VALUES, outputs},
           3 * sizeof(uint64_t));
    if (!blocks || !module_is_whole(module) || blocks->type != DTYPE_U8 || blocks->rank != 4 ||
        blocks->shape[3] != BLOCK_SIZE ||
        (scales->type != DTYPE_U8 && scales->type != DTYPE_F8_E8M0) || scales->rank != 3 ||
        memcmp(scales->shape, blocks->shape, 3 * sizeof(uint64_t)) != 0)
        return module_misfit(module);

    /* The words are transposed, an eighth of what the values would be. */
    const struct reader *values = reader_codes_down_columns(
        arena,
        reader_transposed(arena, blocks->data, sizeof(uint32_t), outputs, groups * BLOCK_WORDS),
        (struct packed){.bits = 4,
                        .rows = module_rows(module),
                        .columns = outputs,
                        .meanings = reader_e2m1_meanings()});
    const struct reader *factors =
        reader_f32(arena, reader_transposed(arena, scales->data, 1, outputs, groups), DTYPE_F8_E8M0,
                   scales->data->size);
    module->values = reader_combined(arena, values, OPERATION_MULTIPLY, factors,
                                     (struct grid){.rows = module_rows(module),
                                                   .columns = outputs,
                                                   .block_rows = BLOCK_VALUES,
                                                   .block_columns = 1});
    return 0;
}

static size_t claim(struct unpacking *all, const struct tensor *tensor)
{
    (void)all;
    return tensor->rank >= 3 ? name_before(tensor, "_blocks _scales") : NO_MODULE;
}

static int unpack(struct unpacking *all)
{
    return unpack_modules(all, claim, unpack_experts, NULL);
}

const struct scheme scheme_mxfp4 = {
    .title = "MXFP4", .methods = "mxfp4", .keys = COMMON_KEYS, .unpack = unpack};

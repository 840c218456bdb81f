/* AWQ in its GEMM layout: codes and zeros of [in, out], each packed along the outputs. */
#include "derive/schemes/keys.h"
#include "derive/schemes/scheme.h"

enum {
    BITS = 4,
    CODES_IN_WORD = 8,
};

/* With the words transposed, the codes of each run down a column of [out, any]. */
static const struct reader *codes_of(struct arena *arena, const struct tensor *words)
{
    static const uint8_t nibble_of_output[CODES_IN_WORD] = {0, 4, 1, 5, 2, 6, 3, 7};
    const uint64_t *shape = words->shape;

    return reader_codes_down_columns(
        arena, reader_transposed(arena, words->data, sizeof(uint32_t), shape[0], shape[1]),
        (struct packed){.bits = BITS,
                        .rows = shape[1] * CODES_IN_WORD,
                        .columns = shape[0],
                        .places = nibble_of_output});
}

static int unpack_weight(struct module *module)
{
    const struct tensor *codes = module_need(module, ".qweight");
    const struct tensor *zeros = module_need(module, ".qzeros");
    const struct tensor *scales = module_need(module, ".scales");
    struct arena *arena = module->arena;

    /* A plain model has no place for the factor, and is wrong without it. */
    if (scales && scales->rank == 1 && !codes && !zeros)
        return fail_code(module->all->error, ENOTSUP,
                         "AWQ that scales an activation, as %.300s does, is not supported",
                         scales->name);
    module->suffix = ".weight";
    if (codes && codes->rank == 2)
        module_is_matrix(module, codes->shape[1] * CODES_IN_WORD, codes->shape[0]);
    uint64_t outputs = module->shape[0], inputs = module->shape[1];
    if (!codes || !zeros || !scales || !module_is_whole(module) || !is_matrix(codes, DTYPE_I32) ||
        !is_matrix(zeros, DTYPE_I32) || zeros->shape[1] != codes->shape[1] ||
        !holds_floats(scales) || !has_shape(scales, zeros->shape[0], outputs) ||
        inputs % scales->shape[0] != 0)
        return module_misfit(module);
    struct grid grid = {.rows = outputs,
                        .columns = inputs,
                        .block_rows = 1,
                        .block_columns = inputs / scales->shape[0]};
    module->values =
        reader_combined(arena,
                        reader_combined(arena, codes_of(arena, codes), OPERATION_SUBTRACT,
                                        codes_of(arena, zeros), grid),
                        OPERATION_MULTIPLY, tensor_floats_transposed(arena, scales), grid);
    return 0;
}

static size_t claim(struct unpacking *all, const struct tensor *tensor)
{
    (void)all;
    return name_before(tensor, ".qweight .qzeros .scales");
}

static int unpack(struct unpacking *all)
{
    static const char *const widths[] = {"bits", "w_bit"}, *const layouts[] = {"version", "format"};
    const cJSON *settings = all->settings;

    for (size_t i = 0; i < COUNT_OF(widths); i++) {
        if (setting_count(settings, widths[i], BITS) != BITS)
            return refuse_setting(all, settings, widths[i]);
        if (!setting_allows(settings, layouts[i], "gemm"))
            return refuse_setting(all, settings, layouts[i]);
    }
    return unpack_modules(all, claim, unpack_weight, NULL);
}

const struct scheme scheme_awq = {
    .title = "AWQ",
    .methods = "awq",
    .keys = COMMON_KEYS GPTQMODEL_KEYS CALIBRATION_KEYS AUTOROUND_KEYS
    "w_bit q_group_size version zero_point do_fuse fuse_max_seq_len modules_to_fuse",
    .unpack = unpack};

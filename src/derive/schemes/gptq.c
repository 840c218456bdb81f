/* GPTQ: codes packed down the columns of [in, out], with a zero and a scale for each group. */
#include "derive/schemes/keys.h"
#include "derive/schemes/scheme.h"
#include "reader/support.h"

#define KEYS                                                                                       \
    COMMON_KEYS GPTQMODEL_KEYS CALIBRATION_KEYS AUTOROUND_KEYS                                     \
        "fallback gptaq hessian is_marlin_format rotation"

enum {
    WORD_BITS = 32,
    BATCH_WORDS = 16 * 1024,
};

struct settings {
    unsigned bits;
    uint64_t group_size;
    bool zeros_less_one; /* the first format stores them so */
};

struct parts {
    const struct tensor *codes;
    const struct tensor *zeros;
    const struct tensor *scales;
    const struct tensor *indices;
    unsigned bits;
};

/* ---- Zeros ---- */

/* One was taken from every field of a word at once, so a zero of 0 borrowed from its neighbour. */
struct raised {
    struct unit_reader units;
    const struct reader *words;
    uint32_t ones;
};

static int fill_raised(const struct reader *self, struct read_ctx *ctx, uint64_t first,
                       size_t count, uint8_t *out, struct error *error)
{
    const struct raised *raised = (const struct raised *)self;
    uint32_t *words = (uint32_t *)(void *)out;

    if (reader_read(raised->words, ctx, first * sizeof *words, count * sizeof *words, words,
                    error) < 0)
        return -1;
    for (size_t i = 0; i < count; i++)
        words[i] += raised->ones;
    return 0;
}

static int raised_parts(const struct reader *self, uint64_t offset, uint64_t length,
                        reader_visit visit, void *context, struct error *error)
{
    const struct raised *raised = (const struct raised *)self;

    return unit_visit(&raised->units, offset, length, raised->words, sizeof(uint32_t), visit,
                      context, error);
}

static const struct reader *words_raised(struct arena *arena, const struct reader *words,
                                         unsigned bits)
{
    static const struct reader_ops ops = {.read = unit_read, .parts = raised_parts};
    struct raised raised = {{{&ops, words->size}, fill_raised, sizeof(uint32_t), BATCH_WORDS},
                            words,
                            bits == 2   ? 0x55555555
                            : bits == 4 ? 0x11111111
                                        : 0x01010101};

    return arena_copy(arena, &raised, sizeof raised);
}

/* As [out, groups]. */
static const struct reader *zeros_of(const struct module *module, const struct parts *parts)
{
    static const float next_of_eight[] = {1, 2, 3, 4, 5, 6, 7, 0};
    const struct settings *settings = module->context;
    struct arena *arena = module->arena;
    const struct reader *words = parts->zeros->data;
    struct packed packed = {
        .bits = parts->bits, .rows = parts->scales->shape[0], .columns = parts->scales->shape[1]};

    if (settings->zeros_less_one && parts->bits != 3)
        words = words_raised(arena, words, parts->bits);
    else if (settings->zeros_less_one &&
             !(packed.meanings = reader_memory(arena, next_of_eight, sizeof next_of_eight)))
        return NULL;
    return reader_transposed(arena, reader_codes_along_rows(arena, words, packed), sizeof(float),
                             packed.rows, packed.columns);
}

/* ---- Shapes. Single modules may differ from the settings, and their shapes then tell how. ---- */

static bool is_width(uint64_t bits)
{
    return bits == 2 || bits == 3 || bits == 4 || bits == 8;
}

static bool zeros_fit(const struct tensor *zeros, uint64_t outputs, unsigned bits)
{
    return zeros && zeros->rank == 2 && zeros->shape[1] == divide_up(outputs * bits, WORD_BITS);
}

static unsigned width_of(const struct parts *parts, uint64_t outputs, unsigned configured)
{
    if (zeros_fit(parts->zeros, outputs, configured))
        return configured;
    for (unsigned bits = 2; bits <= 8; bits++) {
        if (is_width(bits) && zeros_fit(parts->zeros, outputs, bits))
            return bits;
    }
    return configured;
}

static void find_shape(struct module *module, struct parts *parts)
{
    const struct settings *settings = module->context;
    const struct tensor *codes = parts->codes, *indices = parts->indices;

    if (!codes || codes->rank != 2)
        return;
    parts->bits = width_of(parts, codes->shape[1], settings->bits);
    uint64_t inputs = codes->shape[0] * WORD_BITS / parts->bits;
    module_is_matrix(module, codes->shape[1],
                     indices && indices->rank == 1 ? indices->shape[0] : inputs);
}

/* 0 if no size of consecutive groups is certain. */
static uint64_t group_size_of(const struct settings *settings, uint64_t inputs, uint64_t groups)
{
    uint64_t even = inputs / groups;

    if (divide_up(inputs, settings->group_size) == groups)
        return settings->group_size;
    return inputs % groups == 0 && (groups == 1 || (even & (even - 1)) == 0) ? even : 0;
}

static bool parts_fit(const struct module *module, const struct parts *parts)
{
    const struct tensor *scales = parts->scales, *indices = parts->indices;
    uint64_t outputs = module->shape[0], inputs = module->shape[1];

    if (!module_is_whole(module) || !is_matrix(parts->codes, DTYPE_I32) ||
        parts->codes->shape[0] != divide_up(inputs * parts->bits, WORD_BITS) ||
        !holds_floats(scales) || scales->rank != 2 || scales->shape[1] != outputs ||
        !is_matrix(parts->zeros, DTYPE_I32) || parts->zeros->shape[0] != scales->shape[0] ||
        !zeros_fit(parts->zeros, outputs, parts->bits))
        return false;
    if (!indices)
        return group_size_of(module->context, inputs, scales->shape[0]) > 0;
    return indices->type == DTYPE_I32 && indices->rank == 1 &&
           scales->shape[0] <= min_u64(inputs, GROUPS_MAX);
}

/* ---- Weights ---- */

static int make_values(struct module *module, const struct parts *parts)
{
    struct arena *arena = module->arena;
    uint64_t outputs = module->shape[0], inputs = module->shape[1],
             groups = parts->scales->shape[0];
    uint64_t size = group_size_of(module->context, inputs, groups);
    struct grid grid = {
        .rows = outputs, .columns = inputs, .block_rows = 1, .block_columns = size ? size : inputs};

    if (parts->indices && !(grid.grouping = module_grouping(module, parts->indices, groups,
                                                            grid.block_columns, false)))
        return fail_memory(module->all->error);
    const struct reader *words = reader_transposed(arena, parts->codes->data, sizeof(uint32_t),
                                                   parts->codes->shape[0], outputs);
    const struct reader *values = reader_codes_along_rows(
        arena, words, (struct packed){.bits = parts->bits, .rows = outputs, .columns = inputs});
    values = reader_combined(arena, values, OPERATION_SUBTRACT, zeros_of(module, parts), grid);
    module->values = reader_combined(arena, values, OPERATION_MULTIPLY,
                                     tensor_floats_transposed(arena, parts->scales), grid);
    return 0;
}

static int unpack_weight(struct module *module)
{
    struct parts parts = {.codes = module_need(module, ".qweight")};

    parts.zeros = module_need(module, ".qzeros");
    parts.scales = module_need(module, ".scales");
    parts.indices = module_part(module, ".g_idx");
    module->suffix = ".weight";
    find_shape(module, &parts);
    int result = parts_fit(module, &parts) ? make_values(module, &parts) : module_misfit(module);
    /* An embedding is packed with its tokens as the inputs. */
    if (module_is_conv1d(module) ||
        length_before(module->name, module->name_length, EMBEDDING_MODULES) != NO_SUFFIX)
        module_transpose(module);
    return result;
}

static size_t claim(struct unpacking *all, const struct tensor *tensor)
{
    (void)all;
    return name_before(tensor, ".qweight .qzeros .g_idx");
}

static int unpack(struct unpacking *all)
{
    const cJSON *json = all->settings, *dynamic = json_get(json, "dynamic"), *own;
    const char *format_key =
        json_get_string(json, "checkpoint_format") ? "checkpoint_format" : "format";
    uint64_t bits = setting_count(json, "bits", 0);

    if (!is_width(bits))
        return refuse_setting(all, json, "bits");
    if (!setting_allows(json, format_key, "gptq gptq_v2"))
        return refuse_setting(all, json, format_key);
    if (cJSON_IsTrue(json_get(json, "is_marlin_format")))
        return refuse_setting(all, json, "is_marlin_format");
    if (setting_is_set(json_get(json, "rotation")))
        return refuse_setting(all, json, "rotation");
    cJSON_ArrayForEach (own, dynamic) {
        if (check_keys(all, own, KEYS) < 0)
            return -1;
    }
    if (!setting_allows(json, "pack_dtype", "int32 torch.int32"))
        return refuse_setting(all, json, "pack_dtype");
    /* A group size of -1 is one group. */
    struct settings settings = {(unsigned)bits, setting_count(json, "group_size", TENSOR_SIZE_MAX),
                                setting_allows(json, format_key, "gptq")};
    return unpack_modules(all, claim, unpack_weight, &settings);
}

const struct scheme scheme_gptq = {
    .title = "GPTQ", .methods = "gptq", .keys = KEYS, .unpack = unpack};

/* MLC's group quantisation. It is the one scheme that f32/ undoes too. */
#include "derive/mlc.h"

#include <stdlib.h>

#include "derive/model_config.h"
#include "derive/schemes/mlc_pairs.h"
#include "derive/schemes/scheme.h"
#include "reader/convert.h"
#include "reader/layout.h"
#include "reader/support.h"

#define MLC_CONFIG "mlc-chat-config.json"

enum {
    BATCH_WORDS = 8 * 1024
};

static const struct mlc_scheme schemes[] = {
    {.name = "q0f16"},
    {.name = "q0bf16"},
    {.name = "q0f32"},
    {"q3f16_0", DTYPE_F16, 3, 40, .transposed = true, .floats = true},
    {"q3f16_1", DTYPE_F16, 3, 40, .floats = true},
    {"q4f16_0", DTYPE_F16, 4, 32, .transposed = true, .floats = true},
    {"q4f16_1", DTYPE_F16, 4, 32, .floats = true},
    {"q4f16_2", DTYPE_F16, 4, 32, .floats = true},
    {"q4bf16_0", DTYPE_BF16, 4, 32, .transposed = true, .floats = true},
    {"q4bf16_1", DTYPE_BF16, 4, 32, .floats = true},
    {"q4f32_0", DTYPE_F32, 4, 32, .transposed = true, .minimums = true},
    {"q4f32_1", DTYPE_F32, 4, 32, .floats = true, .minimums = true},
};

const struct mlc_scheme *mlc_scheme_named(const char *name, struct error *error)
{
    struct buf known = {0};

    for (size_t i = 0; i < COUNT_OF(schemes); i++)
        if (strcmp(name, schemes[i].name) == 0)
            return &schemes[i];
    for (size_t i = 0; i < COUNT_OF(schemes); i++)
        buf_printf(&known, "%s%s", i ? ", " : "", schemes[i].name);
    error_set(error, EINVAL,
              "the quantisation scheme \"%.100s\" is not supported; known ones are %s", name,
              buf_text(&known));
    buf_free(&known);
    return NULL;
}

/* ---- Values ---- */

/* Three-bit codes leave the top bits of each word unused, so they are no string of bits. */
struct triples {
    struct unit_reader units;
    const struct reader *words;
    unsigned width; /* of a word, in bytes */
    int lowest;
};

static inline void unpack_triples(const uint8_t *in, unsigned width, int lowest, size_t count,
                                  float *out)
{
    for (size_t word = 0; word < count; word++, in += width) {
        uint32_t codes = width == sizeof(uint32_t) ? load_le32(in) : load_le16(in);

        for (unsigned i = 0; i < 8 * width / 3; i++)
            *out++ = (float)((int)(codes >> 3 * i & 7) + lowest);
    }
}

static int fill_triples(const struct reader *self, struct read_ctx *ctx, uint64_t first,
                        size_t count, uint8_t *out, struct error *error)
{
    const struct triples *triples = (const struct triples *)self;
    uint8_t *in = read_ctx_push(ctx, count * triples->width);

    if (!in)
        return fail_memory(error);
    int result =
        reader_read(triples->words, ctx, first * triples->width, count * triples->width, in, error);
    if (result == 0)
        unpack_triples(in, triples->width, triples->lowest, count, (float *)(void *)out);
    read_ctx_pop(ctx);
    return result;
}

static int triples_parts(const struct reader *self, uint64_t offset, uint64_t length,
                         reader_visit visit, void *context, struct error *error)
{
    const struct triples *triples = (const struct triples *)self;

    return unit_visit(&triples->units, offset, length, triples->words, triples->width, visit,
                      context, error);
}

static unsigned codes_in_word(const struct mlc_scheme *scheme, const struct tensor *words)
{
    return 8U * dtype_info(words->type)->block_bytes / scheme->bits;
}

static const struct reader *in_row_order(struct arena *arena, const struct tensor *tensor,
                                         bool transposed)
{
    if (!transposed)
        return tensor->data;
    return reader_transposed(arena, tensor->data, dtype_info(tensor->type)->block_bytes,
                             tensor->shape[0], tensor->shape[1]);
}

static const struct reader *codes_of(struct arena *arena, const struct mlc_scheme *scheme,
                                     const struct tensor *words, bool transposed, int lowest)
{
    static const struct reader_ops ops = {.read = unit_read, .parts = triples_parts};
    const struct reader *stored = in_row_order(arena, words, transposed);
    uint64_t count = tensor_elements(words) * codes_in_word(scheme, words);

    if (scheme->bits != 3)
        return reader_codes_along_rows(
            arena, stored,
            (struct packed){.bits = scheme->bits, .rows = 1, .columns = count, .lowest = lowest});
    struct triples triples = {{{&ops, count * sizeof(float)},
                               fill_triples,
                               codes_in_word(scheme, words) * (unsigned)sizeof(float),
                               BATCH_WORDS},
                              stored,
                              dtype_info(words->type)->block_bytes,
                              lowest};
    return stored ? arena_copy(arena, &triples, sizeof triples) : NULL;
}

/* One of the two bf16 values in each word. */
static const struct reader *halves_of(struct arena *arena, const struct reader *words,
                                      uint64_t count, unsigned half)
{
    return reader_f32(
        arena, reader_strided(arena, words, sizeof(uint16_t), half, 1, &count, &(uint64_t){2}),
        DTYPE_BF16, count);
}

/* The product is not rounded to the scale's type, as MLC's kernels round it: so it is exact. */
static const struct reader *values_of(struct arena *arena, const struct mlc_scheme *scheme,
                                      const struct tensor *words, const struct tensor *scales,
                                      bool transposed)
{
    const struct reader *stored = in_row_order(arena, scales, transposed);
    uint64_t groups = tensor_elements(scales);

    if (scales->type != DTYPE_U32)
        return reader_combined_runs(
            arena, codes_of(arena, scheme, words, transposed, 1 - (1 << (scheme->bits - 1))),
            OPERATION_MULTIPLY, reader_f32(arena, stored, scales->type, groups), scheme->group);
    stored = reader_kept(arena, stored);
    const struct reader *scaled = reader_combined_runs(
        arena, codes_of(arena, scheme, words, transposed, 0), OPERATION_MULTIPLY,
        halves_of(arena, stored, groups, 0), scheme->group);
    return reader_combined_runs(arena, scaled, OPERATION_ADD, halves_of(arena, stored, groups, 1),
                                scheme->group);
}

/* ---- Weights ---- */

/* Whether the shapes differ only in that one axis has this many words for each scale. */
static bool packed_along(const struct tensor *words, const struct tensor *scales, size_t axis,
                         uint64_t ratio)
{
    for (size_t i = 0; i < words->rank; i++)
        if (words->shape[i] != scales->shape[i] * (i == axis ? ratio : 1))
            return false;
    return true;
}

static int refuse_pair(const struct mlc_scheme *scheme, const struct tensor *words,
                       const struct tensor *scales, struct error *error)
{
    struct buf pair = {0};

    buf_printf(&pair, "%s words ", dtype_info(words->type)->name);
    tensor_put_shape(&pair, words);
    buf_printf(&pair, " and %s scales ", dtype_info(scales->type)->name);
    tensor_put_shape(&pair, scales);
    error_set(error, EINVAL,
              "%s do not fit %s; name the model's own scheme with quant=", buf_text(&pair),
              scheme->name);
    buf_free(&pair);
    return -1;
}

/* Sets the module's suffix, shape and values, from words or scales and their role. */
static int make_weight(struct module *module, const struct mlc_scheme *scheme,
                       const struct tensor *words, const struct mlc_role *role, struct error *error)
{
    const struct tensor *scales = role->partner;

    if (role->kind == MLC_SCALES)
        return fail(error, "scales without their packed words");
    if (module->name_length < words->name_length)
        module->suffix = ".weight";
    if (!scales)
        return fail(error, "packed words without their scales");
    if (!mlc_is_word_type(scheme, words->type) || !mlc_is_scale_type(scheme, scales->type) ||
        words->rank == 0 || words->rank != scales->rank)
        return refuse_pair(scheme, words, scales, error);
    unsigned group_words = scheme->group / codes_in_word(scheme, words);
    bool transposed = !packed_along(words, scales, words->rank - 1U, group_words);
    if (transposed &&
        !(scheme->transposed && words->rank == 2 && packed_along(words, scales, 0, group_words)))
        return refuse_pair(scheme, words, scales, error);
    if (tensor_elements(scales) > TENSOR_SIZE_MAX / sizeof(float) / scheme->group)
        return fail(error, "the unpacked weight would pass the limit of %s",
                    human_size(TENSOR_SIZE_MAX).text);
    if (transposed)
        module_is_matrix(module, scales->shape[1], scales->shape[0] * scheme->group);
    else
        module_is_like(module, scales, scheme->group, 1);
    module->values = values_of(module->arena, scheme, words, scales, transposed);
    return 0;
}

/* Scales go with their words, if they have any. */
static bool starts_module(const struct mlc_role *role)
{
    return role->kind == MLC_WORDS || (role->kind == MLC_SCALES && !role->partner);
}

static size_t module_name_length(const struct tensor *words)
{
    size_t length = name_before(words, "." MLC_WORDS_LEAF);

    return length == NO_MODULE ? words->name_length : length;
}

/* Sets the checkpoint's variant to the scheme that quant= or the configuration names, if any. */
static int find_scheme(const struct derivation *job, struct checkpoint *checkpoint,
                       struct error *error)
{
    struct model_config config = {0};

    if (job->options->quant)
        return (checkpoint->variant = mlc_scheme_named(job->options->quant, error)) ? 0 : -1;
    int result = config_file_read(checkpoint, MLC_CONFIG, &config, error);
    checkpoint->scheme_source = config.source;
    struct json_word name = json_word(config.document, "quantization");
    model_config_free(&config);
    if (*name.text && !(checkpoint->variant = mlc_scheme_named(name.text, error)))
        result = -1;
    if (result == 0 || error->code == ENOMEM)
        return result;
    store_problem(job->store, PROBLEM_NOTE, source_path(config.source), "%s", error->text);
    return 0;
}

static int recognise(const struct derivation *job, const struct model *model,
                     struct checkpoint *checkpoint, struct error *error)
{
    (void)model;
    if (find_scheme(job, checkpoint, error) < 0)
        return -1;
    for (size_t i = 0; !checkpoint->variant && i < checkpoint->params.list.count; i++) {
        if (checkpoint->params.list.items[i].type == DTYPE_U32)
            checkpoint->packed = "it holds packed words, but neither " MLC_CONFIG
                                 " nor quant= names a scheme that is known";
    }
    return 0;
}

static int unpack_pair(struct module *module)
{
    const struct mlc_scheme *scheme = module->all->base->variant;
    const struct mlc_role *role = module->context;
    const struct tensor *words = module_adopt(module, module->claimed);

    module_adopt(module, role->partner);
    module->type = scheme->model_type;
    if (make_weight(module, scheme, words, role, module->all->error) < 0)
        return fail_within(module->all->error, "%.200s", words->name);
    return 0;
}

static int unpack(struct unpacking *all)
{
    struct mlc_role *roles = mlc_roles(all->base->variant, all->tensors);
    int result = roles ? 0 : fail_memory(all->error);

    for (size_t i = 0; result == 0 && i < all->tensors->count; i++) {
        const struct tensor *tensor = &all->tensors->items[i];

        if (starts_module(&roles[i]))
            result = unpack_module(all, tensor, module_name_length(tensor), unpack_pair, &roles[i]);
    }
    free(roles);
    return result;
}

const struct scheme scheme_mlc = {.title = "MLC",
                                  .format = "tensor-cache",
                                  .unpack = unpack,
                                  .in_f32 = true,
                                  .recognise = recognise};

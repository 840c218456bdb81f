/* MLC's group quantisation. It is the one scheme that f32/ undoes too. */
#include "derive/mlc.h"

#include <stdlib.h>

#include "derive/schemes/scheme.h"
#include "reader/convert.h"
#include "reader/layout.h"
#include "reader/support.h"

#define MLC_CONFIG "mlc-chat-config.json"
#define WORDS_LEAF "q_weight"
#define SCALES_LEAF "q_scale"
#define SHARD_MARK "_shard-" /* and a number: it was cut for several devices */
#define NUMBERED_PREFIX "param_"

enum {
    BATCH_WORDS = 8 * 1024
};

struct mlc_scheme {
    const char *name;
    enum dtype model_type;
    unsigned bits; /* 0 if nothing is packed */
    unsigned group;
    bool transposed; /* linear layers are stored [K, N]; embeddings and experts never are */
    bool floats;     /* a group's scale may be a float, */
    bool minimums;   /* or, as in 2023, a word with a bf16 scale and a bf16 minimum above it */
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

/* ---- Which tensors are packed words, and which their scales ---- */

struct role {
    enum {
        PLAIN,
        WORDS,
        SCALES
    } kind;
    const struct tensor *partner; /* NULL if it is missing */
};

struct numbered {
    uint64_t number;
    const char *shard; /* what follows the number: nothing, or as in _shard-1-of-2 */
    const struct tensor *tensor;
};

/* The q3f16_0 of 2023 has 16-bit words. */
static bool is_word_type(const struct mlc_scheme *scheme, enum dtype type)
{
    return type == DTYPE_U32 || (type == DTYPE_U16 && scheme->bits == 3);
}

static bool is_scale_type(const struct mlc_scheme *scheme, enum dtype type)
{
    if (type == DTYPE_U32)
        return scheme->minimums;
    return scheme->floats && (type == DTYPE_F16 || type == DTYPE_BF16 || type == DTYPE_F32);
}

/* Where the leaf starts, if it is the name's last component but for a shard's mark; else NULL. */
static const char *find_leaf(const struct tensor *tensor, const char *leaf)
{
    const char *dot = memrchr(tensor->name, '.', tensor->name_length);
    const char *last = dot ? dot + 1 : tensor->name;

    if (!starts_with(last, leaf))
        return NULL;
    const char *rest = last + strlen(leaf);
    return rest == tensor->name + tensor->name_length || starts_with(rest, SHARD_MARK) ? last
                                                                                       : NULL;
}

/* roles has one for each tensor. */
static void join(const struct unpacking *all, struct role *roles, const struct tensor *words,
                 const struct tensor *scales)
{
    roles[words - all->tensors->items] = (struct role){WORDS, scales};
    if (scales)
        roles[scales - all->tensors->items] = (struct role){SCALES, words};
}

static int pair_named(struct unpacking *all, struct role *roles)
{
    for (size_t i = 0; i < all->tensors->count; i++) {
        const struct tensor *tensor = &all->tensors->items[i];
        const char *leaf = find_leaf(tensor, WORDS_LEAF);

        if (find_leaf(tensor, SCALES_LEAF))
            roles[i].kind = SCALES;
        if (!leaf)
            continue;
        const char *scales =
            arena_printf(all->job->arena, SCALES_LEAF "%s", leaf + strlen(WORDS_LEAF));
        if (!scales)
            return fail_memory(all->error);
        join(all, roles, tensor,
             stored_tensor(all, tensor->name, (size_t)(leaf - tensor->name), scales));
    }
    return 0;
}

static int compare_numbered(const void *a, const void *b)
{
    const struct numbered *left = a, *right = b;
    int order = strcmp(left->shard, right->shard);

    return order ? order : (left->number > right->number) - (left->number < right->number);
}

static bool read_numbered(const struct tensor *tensor, struct numbered *numbered)
{
    if (!starts_with(tensor->name, NUMBERED_PREFIX))
        return false;
    const char *digits = tensor->name + strlen(NUMBERED_PREFIX);
    size_t count = strspn(digits, "0123456789");

    *numbered = (struct numbered){0, digits + count, tensor};
    return parse_u64(digits, count, &numbered->number) &&
           (!*numbered->shard || starts_with(numbered->shard, SHARD_MARK));
}

/* The scales of param_N are param_N+1, wherever the index lists them. */
static int pair_numbered(struct unpacking *all, struct role *roles)
{
    const struct mlc_scheme *scheme = all->base->variant;
    struct numbered *list = calloc(all->tensors->count + 1, sizeof *list);
    size_t count = 0;

    if (!list)
        return fail_memory(all->error);
    for (size_t i = 0; i < all->tensors->count; i++)
        count += read_numbered(&all->tensors->items[i], &list[count]);
    qsort(list, count, sizeof *list, compare_numbered);
    for (size_t i = 0; i < count; i++) {
        const struct numbered *words = &list[i];

        if (!is_word_type(scheme, words->tensor->type))
            continue;
        bool paired = i + 1 < count && words[1].number == words->number + 1 &&
                      strcmp(words[1].shard, words->shard) == 0 &&
                      is_scale_type(scheme, words[1].tensor->type);
        join(all, roles, words->tensor, paired ? words[1].tensor : NULL);
        i += paired;
    }
    free(list);
    return 0;
}

/* ---- Weights ---- */

static int refuse_pair(const struct mlc_scheme *scheme, const struct tensor *words,
                       const struct tensor *scales, struct error *error)
{
    return fail(
        error,
        "%s words %s and %s scales %s do not fit %s; name the model's own scheme with quant=",
        dtype_info(words->type)->name, shape_text(words).text, dtype_info(scales->type)->name,
        shape_text(scales).text, scheme->name);
}

/* Sets the module's suffix, shape and values, from words or scales and their role. */
static int make_weight(struct module *module, const struct mlc_scheme *scheme,
                       const struct tensor *words, const struct role *role, struct error *error)
{
    const struct tensor *scales = role->partner;

    if (role->kind == SCALES)
        return fail(error, "scales without their packed words");
    if (module->name_length < words->name_length)
        module->suffix = ".weight";
    if (!scales)
        return fail(error, "packed words without their scales");
    if (!is_word_type(scheme, words->type) || !is_scale_type(scheme, scales->type) ||
        words->rank == 0 || words->rank != scales->rank)
        return refuse_pair(scheme, words, scales, error);
    unsigned group_words = scheme->group / codes_in_word(scheme, words);
    bool transposed =
        !has_groups_of(scales, words->shape, words->rank, words->rank - 1U, group_words);
    if (transposed && !(scheme->transposed && words->rank == 2 &&
                        has_groups_of(scales, words->shape, 2, 0, group_words)))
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

static int unpack_pair(struct module *module)
{
    const struct mlc_scheme *scheme = module->all->base->variant;
    const struct role *role = module->context;
    const struct tensor *words = module_adopt(module, module->claimed);

    module_adopt(module, role->partner);
    module->type = scheme->model_type;
    if (make_weight(module, scheme, words, role, module->all->error) < 0)
        return fail_within(module->all->error, "%.200s", words->name);
    return 0;
}

/* Sets the checkpoint's variant to the scheme that quant= or the configuration names, if any. */
static int find_scheme(const struct derivation *job, struct checkpoint *checkpoint,
                       struct error *error)
{
    const struct neighbours *beside = checkpoint->neighbours;
    struct model_config config = {0};

    if (job->options->quant)
        return (checkpoint->variant = mlc_scheme_named(job->options->quant, error)) ? 0 : -1;
    int result = config_file_read(checkpoint, MLC_CONFIG, &config, error);
    /* Losing a file that the trusted manifest lists must not pass for having no scheme. */
    checkpoint->scheme_source = config.source || !store_options(job->store)->trusted_only
                                    ? config.source
                                    : beside->find_lost(beside->context, MLC_CONFIG);
    struct json_word name = json_word(config.document, "quantization");
    model_config_free(&config);
    if (*name.text && !(checkpoint->variant = mlc_scheme_named(name.text, error)))
        result = -1;
    if (result == 0 || error->code == ENOMEM)
        return result;
    store_problem(job->store, PROBLEM_NOTE, source_path(config.source), "%s", error->text);
    return 0;
}

static int recognise(const struct derivation *job, struct checkpoint *checkpoint,
                     struct error *error)
{
    if (find_scheme(job, checkpoint, error) < 0)
        return -1;
    for (size_t i = 0; !checkpoint->variant && i < checkpoint->params.list.count; i++) {
        if (checkpoint->params.list.items[i].type == DTYPE_U32)
            checkpoint->packed = "it holds packed words, but neither " MLC_CONFIG
                                 " nor quant= names a scheme that is known";
    }
    return 0;
}

static int unpack(struct unpacking *all)
{
    const struct mlc_scheme *scheme = all->base->variant;
    struct role *roles = calloc(all->tensors->count + 1, sizeof *roles);
    int result = roles ? 0 : fail_memory(all->error);

    if (roles && scheme->bits && (pair_named(all, roles) < 0 || pair_numbered(all, roles) < 0))
        result = -1;
    for (size_t i = 0; result == 0 && i < all->tensors->count; i++) {
        const struct tensor *tensor = &all->tensors->items[i];
        size_t length = min_u64(name_before(tensor, "." WORDS_LEAF), tensor->name_length);

        /* Scales go with their words, if they have any. */
        if (roles[i].kind == WORDS || (roles[i].kind == SCALES && !roles[i].partner))
            result = unpack_module(all, tensor, length, unpack_pair, &roles[i]);
    }
    free(roles);
    return result;
}

const struct scheme scheme_mlc = {.title = "MLC",
                                  .format = "tensor-cache",
                                  .unpack = unpack,
                                  .in_f32 = true,
                                  .recognise = recognise};

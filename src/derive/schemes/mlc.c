/* Finding the pairs of words and scales, and checking them against the scheme. */
#include "derive/mlc.h"

#include <stdlib.h>

#include "derive/mlc_groups.h"
#include "reader/layout.h"
#include "util/checked.h"
#include "util/map.h"
#include "util/text.h"

struct mlc_scheme {
    const char *name;
    unsigned bits; /* 0 if nothing is packed */
    unsigned group;
    bool transposed; /* linear layers are stored [K, N]; embeddings and experts never are */
    bool minimums;   /* each group has a minimum beside its scale */
};

static const struct mlc_scheme schemes[] = {
    {"q0f16", 0, 0, false, false},    {"q0bf16", 0, 0, false, false},
    {"q0f32", 0, 0, false, false},    {"q3f16_0", 3, 40, true, false},
    {"q3f16_1", 3, 40, false, false}, {"q4f16_0", 4, 32, true, false},
    {"q4f16_1", 4, 32, false, false}, {"q4f16_2", 4, 32, false, false},
    {"q4bf16_0", 4, 32, true, false}, {"q4bf16_1", 4, 32, false, false},
    {"q4f32_0", 4, 32, true, true},   {"q4f32_1", 4, 32, false, false},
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

/* ---- Pairs ---- */

#define WORDS_LEAF "q_weight"
#define SCALES_LEAF "q_scale"
#define NUMBERED_PREFIX "param_"

struct role {
    enum {
        ROLE_PLAIN,
        ROLE_WORDS,
        ROLE_SCALES
    } kind;
    const struct tensor *partner; /* NULL if it is missing */
};

struct pairing {
    const struct mlc_scheme *scheme;
    const tensor_list *tensors;
    struct role *roles; /* one for each tensor */
    struct map by_name;
    struct buf name;
};

struct numbered {
    uint64_t number;
    const struct tensor *tensor;
};

static bool has_leaf(const struct tensor *tensor, const char *leaf)
{
    size_t length = strlen(leaf);

    if (tensor->name_length < length)
        return false;
    const char *tail = tensor->name + tensor->name_length - length;
    return memcmp(tail, leaf, length) == 0 && (tail == tensor->name || tail[-1] == '.');
}

/* The name of the words, with another last component. */
static void put_sibling_name(struct buf *name, const struct tensor *words, const char *leaf)
{
    buf_truncate(name, 0);
    buf_add(name, words->name, words->name_length - strlen(WORDS_LEAF));
    buf_puts(name, leaf);
}

/* The q3f16_0 of 2023 has 16-bit words. */
static bool is_word_type(const struct mlc_scheme *scheme, enum dtype type)
{
    return type == DTYPE_U32 || (type == DTYPE_U16 && scheme->bits == 3);
}

static bool is_scale_type(const struct mlc_scheme *scheme, enum dtype type)
{
    if (scheme->minimums)
        return type == DTYPE_U32;
    return type == DTYPE_F16 || type == DTYPE_BF16 || type == DTYPE_F32;
}

static struct role *role_of(const struct pairing *pairing, const struct tensor *tensor)
{
    return &pairing->roles[tensor - pairing->tensors->items];
}

static void join(struct pairing *pairing, const struct tensor *words, const struct tensor *scales)
{
    *role_of(pairing, words) = (struct role){ROLE_WORDS, scales};
    if (scales)
        *role_of(pairing, scales) = (struct role){ROLE_SCALES, words};
}

static bool pair_named(struct pairing *pairing)
{
    const tensor_list *tensors = pairing->tensors;

    for (size_t i = 0; i < tensors->count; i++) {
        struct tensor *tensor = &tensors->items[i];

        if (!has_leaf(tensor, SCALES_LEAF))
            continue;
        pairing->roles[i].kind = ROLE_SCALES;
        if (!map_put(&pairing->by_name, tensor->name, tensor->name_length, tensor))
            return false;
    }
    for (size_t i = 0; i < tensors->count; i++) {
        if (!has_leaf(&tensors->items[i], WORDS_LEAF))
            continue;
        put_sibling_name(&pairing->name, &tensors->items[i], SCALES_LEAF);
        if (pairing->name.failed)
            return false;
        join(pairing, &tensors->items[i],
             map_get(&pairing->by_name, pairing->name.data, pairing->name.length));
    }
    return true;
}

static int compare_numbered(const void *a, const void *b)
{
    uint64_t left = ((const struct numbered *)a)->number;
    uint64_t right = ((const struct numbered *)b)->number;

    return (left > right) - (left < right);
}

/* The scales of param_N are param_N+1, wherever the index lists them. */
static bool pair_numbered(struct pairing *pairing)
{
    const size_t prefix = strlen(NUMBERED_PREFIX);
    VEC(struct numbered) list = {0};

    for (size_t i = 0; i < pairing->tensors->count; i++) {
        const struct tensor *tensor = &pairing->tensors->items[i];
        uint64_t number;

        if (starts_with(tensor->name, NUMBERED_PREFIX) &&
            parse_u64(tensor->name + prefix, tensor->name_length - prefix, &number) &&
            !VEC_PUSH(&list, (struct numbered){number, tensor})) {
            free(list.items);
            return false;
        }
    }
    VEC_SORT(&list, compare_numbered);
    for (size_t i = 0; i < list.count; i++) {
        const struct numbered *words = &list.items[i];

        if (!is_word_type(pairing->scheme, words->tensor->type))
            continue;
        bool paired = i + 1 < list.count && words[1].number == words->number + 1 &&
                      is_scale_type(pairing->scheme, words[1].tensor->type);
        join(pairing, words->tensor, paired ? words[1].tensor : NULL);
        i += paired;
    }
    free(list.items);
    return true;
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

static int check_pair(const struct mlc_scheme *scheme, const struct tensor *words,
                      const struct tensor *scales, struct group_packing *packing, bool *transposed,
                      struct error *error)
{
    *packing = (struct group_packing){scheme->bits, scheme->group, words->type, scales->type};
    if (!is_word_type(scheme, words->type) || !is_scale_type(scheme, scales->type) ||
        words->rank == 0 || words->rank != scales->rank)
        return refuse_pair(scheme, words, scales, error);
    *transposed = !packed_along(words, scales, words->rank - 1U, group_words(packing));
    if (*transposed && !(scheme->transposed && words->rank == 2 &&
                         packed_along(words, scales, 0, group_words(packing))))
        return refuse_pair(scheme, words, scales, error);
    if (tensor_elements(scales) > TENSOR_SIZE_MAX / sizeof(float) / scheme->group)
        return fail(error, "the unpacked weight would pass the limit of %s",
                    human_size(TENSOR_SIZE_MAX).text);
    return 0;
}

static const struct reader *in_row_order(struct arena *arena, const struct tensor *tensor,
                                         bool transposed)
{
    if (!transposed)
        return tensor->data;
    const uint64_t shape[] = {tensor->shape[1], tensor->shape[0]};
    const uint64_t strides[] = {1, tensor->shape[1]};
    return reader_strided(arena, tensor->data, dtype_info(tensor->type)->block_bytes, 0, 2, shape,
                          strides);
}

static int make_weight(struct arena *arena, struct pairing *pairing, const struct tensor *words,
                       const struct tensor *scales, struct tensor *weight, struct error *error)
{
    struct group_packing packing;
    bool transposed;

    if (!scales)
        return fail(error, "packed words without their scales");
    if (check_pair(pairing->scheme, words, scales, &packing, &transposed, error) < 0)
        return -1;

    uint64_t *shape = arena_copy(arena, scales->shape, scales->rank * sizeof *shape);
    if (!shape)
        return fail_memory(error);
    if (transposed) {
        shape[0] = scales->shape[1];
        shape[1] = scales->shape[0];
    }
    shape[scales->rank - 1] *= packing.values;

    *weight = *words;
    weight->type = DTYPE_F32;
    weight->shape = shape;
    weight->data = reader_groups(arena, &packing, in_row_order(arena, words, transposed),
                                 in_row_order(arena, scales, transposed));
    if (has_leaf(words, WORDS_LEAF)) {
        put_sibling_name(&pairing->name, words, "weight");
        weight->name = arena_text(arena, buf_text(&pairing->name), pairing->name.length);
        weight->name_length = (uint32_t)pairing->name.length;
    }
    return weight->data && weight->name && !pairing->name.failed ? 0 : fail_memory(error);
}

/* Adds what one tensor becomes. EINVAL means that it is refused. */
static int add_tensor(struct arena *arena, struct pairing *pairing, const struct tensor *tensor,
                      tensor_list *out, struct error *error)
{
    const struct role *role = role_of(pairing, tensor);
    struct tensor result = *tensor;

    if (role->kind == ROLE_SCALES)
        return role->partner ? 0 : fail(error, "scales without their packed words");
    if (role->kind == ROLE_WORDS &&
        make_weight(arena, pairing, tensor, role->partner, &result, error) < 0)
        return -1;
    return VEC_PUSH(out, result) ? 0 : fail_memory(error);
}

int mlc_merge(struct arena *arena, const struct mlc_scheme *scheme, const tensor_list *in,
              tensor_list *out, void (*refused)(void *context, const char *reason), void *context,
              struct error *error)
{
    struct pairing pairing = {.scheme = scheme, .tensors = in};
    int result = 0;

    pairing.roles = calloc(in->count + 1, sizeof *pairing.roles);
    if (!pairing.roles || (scheme->bits && !(pair_named(&pairing) && pair_numbered(&pairing))))
        result = fail_memory(error);
    for (size_t i = 0; result == 0 && i < in->count; i++) {
        result = add_tensor(arena, &pairing, &in->items[i], out, error);
        if (result < 0 && error->code == EINVAL) {
            error_prefix(error, "tensor \"%.200s\" is left out of f32/", in->items[i].name);
            refused(context, error->text);
            result = 0;
        }
    }
    buf_free(&pairing.name);
    map_free(&pairing.by_name);
    free(pairing.roles);
    return result;
}

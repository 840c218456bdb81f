#include "derive/schemes/mlc_pairs.h"

#include <stdlib.h>

#include "util/checked.h"
#include "util/map.h"
#include "util/text.h"

#define SCALES_LEAF "q_scale"
#define SHARD_MARK "_shard-" /* and a number: it was cut for several devices */
#define NUMBERED_PREFIX "param_"

struct pairing {
    const struct mlc_scheme *scheme;
    const tensor_list *tensors;
    struct mlc_role *roles; /* one for each tensor */
    struct map by_name;
    struct buf name;
};

struct numbered {
    uint64_t number;
    const char *shard; /* what follows the number: nothing, or as in _shard-1-of-2 */
    const struct tensor *tensor;
};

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

static void put_scales_name(struct buf *name, const struct tensor *words, const char *leaf)
{
    buf_truncate(name, 0);
    buf_add(name, words->name, (size_t)(leaf - words->name));
    buf_puts(name, SCALES_LEAF);
    buf_puts(name, leaf + strlen(MLC_WORDS_LEAF));
}

/* The q3f16_0 of 2023 has 16-bit words. */
bool mlc_is_word_type(const struct mlc_scheme *scheme, enum dtype type)
{
    return type == DTYPE_U32 || (type == DTYPE_U16 && scheme->bits == 3);
}

bool mlc_is_scale_type(const struct mlc_scheme *scheme, enum dtype type)
{
    if (type == DTYPE_U32)
        return scheme->minimums;
    return scheme->floats && (type == DTYPE_F16 || type == DTYPE_BF16 || type == DTYPE_F32);
}

static struct mlc_role *role_of(const struct pairing *pairing, const struct tensor *tensor)
{
    return &pairing->roles[tensor - pairing->tensors->items];
}

static void join(struct pairing *pairing, const struct tensor *words, const struct tensor *scales)
{
    *role_of(pairing, words) = (struct mlc_role){MLC_WORDS, scales};
    if (scales)
        *role_of(pairing, scales) = (struct mlc_role){MLC_SCALES, words};
}

static bool pair_named(struct pairing *pairing)
{
    const tensor_list *tensors = pairing->tensors;

    for (size_t i = 0; i < tensors->count; i++) {
        struct tensor *tensor = &tensors->items[i];

        if (!find_leaf(tensor, SCALES_LEAF))
            continue;
        pairing->roles[i].kind = MLC_SCALES;
        if (!map_put(&pairing->by_name, tensor->name, tensor->name_length, tensor))
            return false;
    }
    for (size_t i = 0; i < tensors->count; i++) {
        const char *leaf = find_leaf(&tensors->items[i], MLC_WORDS_LEAF);

        if (!leaf)
            continue;
        put_scales_name(&pairing->name, &tensors->items[i], leaf);
        if (pairing->name.failed)
            return false;
        join(pairing, &tensors->items[i],
             map_get(&pairing->by_name, pairing->name.data, pairing->name.length));
    }
    return true;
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
static bool pair_numbered(struct pairing *pairing)
{
    VEC(struct numbered) list = {0};

    for (size_t i = 0; i < pairing->tensors->count; i++) {
        struct numbered numbered;

        if (read_numbered(&pairing->tensors->items[i], &numbered) && !VEC_PUSH(&list, numbered)) {
            free(list.items);
            return false;
        }
    }
    VEC_SORT(&list, compare_numbered);
    for (size_t i = 0; i < list.count; i++) {
        const struct numbered *words = &list.items[i];

        if (!mlc_is_word_type(pairing->scheme, words->tensor->type))
            continue;
        bool paired = i + 1 < list.count && words[1].number == words->number + 1 &&
                      strcmp(words[1].shard, words->shard) == 0 &&
                      mlc_is_scale_type(pairing->scheme, words[1].tensor->type);
        join(pairing, words->tensor, paired ? words[1].tensor : NULL);
        i += paired;
    }
    free(list.items);
    return true;
}

struct mlc_role *mlc_roles(const struct mlc_scheme *scheme, const tensor_list *tensors)
{
    struct pairing pairing = {.scheme = scheme, .tensors = tensors};

    pairing.roles = calloc(tensors->count + 1, sizeof *pairing.roles);
    if (pairing.roles && scheme->bits && !(pair_named(&pairing) && pair_numbered(&pairing))) {
        free(pairing.roles);
        pairing.roles = NULL;
    }
    buf_free(&pairing.name);
    map_free(&pairing.by_name);
    return pairing.roles;
}

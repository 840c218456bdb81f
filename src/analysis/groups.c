#include "analysis/groups.h"

#include <stdlib.h>
#include <string.h>

#include "util/text.h"

#define SEPARATORS "./"
#define DIGITS "0123456789"

/* A number ends a component, and is all of it or follows an underscore, as in Flax's "layers_3". */
static const char *find_number(const char *name, size_t *length)
{
    for (const char *at = name; *(at += strcspn(at, DIGITS)); at += *length) {
        *length = strspn(at, DIGITS);
        if ((at == name || strchr(SEPARATORS "_", at[-1])) && strchr(SEPARATORS, at[*length]))
            return at;
    }
    return NULL;
}

static size_t module_length(const char *name)
{
    size_t length = strlen(name), start = length;

    while (start > 0 && !strchr(SEPARATORS, name[start - 1]))
        start--;
    return start > 1 && is_one_of(name + start, "weight bias kernel") ? start - 1 : length;
}

/* The 1 of GPT-2's "ln_1" counts no layer, so a number that stands alone is preferred. */
static const char *find_index(const char *name, size_t *length)
{
    const char *first = find_number(name, length), *at = first;
    size_t own = *length;

    while (at && at > name && at[-1] == '_')
        at = find_number(at + own, &own);
    *length = at ? own : *length;
    return at ? at : first;
}

void put_layer_name(struct buf *out, const char *tensor)
{
    size_t length = 0;
    const char *number = find_index(tensor, &length);

    buf_add(out, tensor, number ? (size_t)(number - tensor) + length : module_length(tensor));
}

void put_kind_name(struct buf *out, const char *tensor)
{
    const char *rest = tensor, *end = tensor + module_length(tensor);
    size_t length = 0;

    for (const char *number; (number = find_index(rest, &length)) && number < end;) {
        if (rest > tensor && number[-1] == '_')
            break;
        buf_add(out, rest, (size_t)(number - rest));
        buf_putc(out, '*');
        rest = number + length;
    }
    buf_add(out, rest, (size_t)(end - rest));
}

size_t layer_stem_length(const char *layer)
{
    size_t length = 0;
    const char *number = find_index(layer, &length);

    return number ? (size_t)(number - layer) : strlen(layer);
}

struct group *groups_get(struct groups *groups, const struct buf *name)
{
    struct group *group = map_find(&groups->by_name, buf_text(name));

    if (group || name->failed)
        return name->failed ? NULL : group;
    /* Not in the arena, which does not align long doubles. */
    if (!(group = calloc(1, sizeof *group)) || !VEC_PUSH(&groups->list, group)) {
        free(group);
        return NULL;
    }
    group->name = arena_string(&groups->arena, buf_text(name));
    if (group->name && map_add(&groups->by_name, group->name, group))
        return group;
    free(groups->list.items[--groups->list.count]);
    return NULL;
}

static int by_name(const void *a, const void *b)
{
    return natural_compare((*(struct group *const *)a)->name, (*(struct group *const *)b)->name);
}

void groups_sort_by_name(struct groups *groups)
{
    VEC_SORT(&groups->list, by_name);
}

void groups_free(struct groups *groups)
{
    for (size_t i = 0; i < groups->list.count; i++)
        free(groups->list.items[i]);
    free(groups->list.items);
    map_free(&groups->by_name);
    arena_free(&groups->arena);
}

/* Names that would match but for a prefix, as between a training checkpoint and its export. */
#include <string.h>

#include "analysis/compare.h"
#include "util/checked.h"
#include "util/map.h"

enum {
    SAMPLES = 32
};

static bool starts_component(const struct tensor *tensor, size_t at)
{
    return at == 0 || tensor->name[at - 1] == '.' || tensor->name[at - 1] == '/';
}

/* The length of the whole components that both names end in. */
static size_t common_ending(const struct tensor *a, const struct tensor *b)
{
    size_t longest = 0;

    for (size_t i = a->name_length, j = b->name_length;
         i > 0 && j > 0 && a->name[--i] == b->name[--j];) {
        if (starts_component(a, i) && starts_component(b, j))
            longest = a->name_length - i;
    }
    return longest;
}

/* The prefixes by which the tensor differs from the one of the other side that is most like it. */
static bool propose(const struct tensor *tensor, const tensor_list *others,
                    struct prefixes *prefixes)
{
    size_t longest = 0;

    for (size_t i = 0; i < others->count; i++) {
        const struct tensor *other = &others->items[i];
        size_t ending = tensor_same_shape(tensor, other) ? common_ending(tensor, other) : 0;

        if (ending > longest) {
            longest = ending;
            *prefixes =
                (struct prefixes){{tensor->name, other->name},
                                  {tensor->name_length - ending, other->name_length - ending},
                                  0};
        }
    }
    return longest > 0;
}

static bool count_matches(const tensor_list *own, const struct map *others,
                          struct prefixes *prefixes)
{
    struct buf name = {0};

    buf_add(&name, prefixes->texts[1], prefixes->lengths[1]);
    for (size_t i = 0; i < own->count; i++) {
        const struct tensor *tensor = &own->items[i];

        if (tensor->name_length < prefixes->lengths[0] ||
            memcmp(tensor->name, prefixes->texts[0], prefixes->lengths[0]) != 0)
            continue;
        buf_truncate(&name, prefixes->lengths[1]);
        buf_add(&name, tensor->name + prefixes->lengths[0],
                tensor->name_length - prefixes->lengths[0]);
        prefixes->matches += map_get(others, buf_text(&name), name.length) != NULL;
    }
    bool counted = !name.failed;
    buf_free(&name);
    return counted;
}

/* Samples come from the smaller side, since the larger may be mostly an optimiser's state. */
bool find_prefixes(const struct tensor_set *const sets[2], struct prefixes *best)
{
    bool swapped = sets[1]->list.count < sets[0]->list.count, sound = true;
    const tensor_list *own = &sets[swapped]->list, *others = &sets[!swapped]->list;
    struct map names = {0};

    for (size_t i = 0; sound && i < others->count; i++)
        sound =
            map_put(&names, others->items[i].name, others->items[i].name_length, &others->items[i]);
    *best = (struct prefixes){.texts = {"", ""}};
    sound = sound && count_matches(own, &names, best);
    for (size_t i = 0; sound && i < own->count && best->matches < own->count;
         i += (size_t)divide_up(own->count, SAMPLES)) {
        struct prefixes prefixes;

        if (propose(&own->items[i], others, &prefixes) &&
            (sound = count_matches(own, &names, &prefixes)) && prefixes.matches > best->matches)
            *best = prefixes;
    }
    map_free(&names);
    if (swapped)
        *best = (struct prefixes){
            {best->texts[1], best->texts[0]}, {best->lengths[1], best->lengths[0]}, best->matches};
    return sound && best->lengths[0] + best->lengths[1] > 0;
}

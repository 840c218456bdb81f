#include "analysis/subject.h"

#include <fnmatch.h>
#include <string.h>

#include "util/text.h"

/* As transformers, Accelerate, Lightning, DeepSpeed and Megatron name it. */
#define RANDOM_STATE "rng_state random_state rng_tracker"

const struct tensor_set *valued_tensors(const struct checkpoint *checkpoint)
{
    const struct tensor_set *values = checkpoint_values(checkpoint);
    struct tensor exact;

    /* If a pair did not fit its scheme, only the stored tensors cover everything. */
    for (size_t i = 0; checkpoint->unpacked && i < values->list.count; i++) {
        if (!checkpoint_value(checkpoint, &values->list.items[i], &exact))
            return &checkpoint->params;
    }
    return values;
}

bool subject_take(struct subject *subject, const struct tensor_set *set,
                  const struct tensor *tensor, struct arena *arena)
{
    struct tensor exact;

    subject->tensor = tensor;
    if (!tensor || set == &subject->checkpoint->params)
        return true;
    checkpoint_value(subject->checkpoint, tensor, &exact);
    return (subject->tensor = arena_copy(arena, &exact, sizeof exact));
}

bool has_values(enum dtype type)
{
    return dtype_decodable(type) || dtype_info(type)->class == CLASS_COMPLEX;
}

bool is_integer(enum dtype type)
{
    enum dtype_class class = dtype_info(type)->class;

    return class == CLASS_SIGNED || class == CLASS_UNSIGNED || class == CLASS_BOOL;
}

int subject_compare(const struct subject *a, const struct subject *b)
{
    int order = a->checkpoint == b->checkpoint
                    ? 0
                    : natural_compare(a->checkpoint->name, b->checkpoint->name);

    return order ? order : natural_compare(a->tensor->name, b->tensor->name);
}

/* A name is also tried as it is, since it may hold brackets. */
bool subject_matches(const struct subject *subject, const char *glob)
{
    const char *name = subject->tensor->name;
    struct buf path = {0};

    if (!glob || strcmp(glob, name) == 0 || fnmatch(glob, name, 0) == 0)
        return true;
    if (!strchr(glob, '/'))
        return false;
    buf_printf(&path, "%s/%s", subject->checkpoint->name, name);
    /* Without memory it is kept: a tensor that is left out might be the one with the NaN. */
    bool matches = path.failed || fnmatch(glob, buf_text(&path), 0) == 0;
    buf_free(&path);
    return matches;
}

bool subject_is_incidental(const struct subject *subject)
{
    const struct tensor *tensor = subject->tensor;

    if (tensor->incidental)
        return true;
    return is_integer(tensor->type) && (has_any_of(tensor->name, RANDOM_STATE) ||
                                        has_any_of(subject->checkpoint->name, RANDOM_STATE));
}

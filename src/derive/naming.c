#include "derive/naming.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "derive/values/values.h"
#include "util/text.h"

size_t length_before(const char *name, size_t length, const char *suffixes)
{
    for (const char *at = suffixes; *at; at += *at == ' ') {
        size_t size = strcspn(at, " ");

        if (length >= size && memcmp(name + length - size, at, size) == 0)
            return length - size;
        if (*at == '.' && length == size - 1 && memcmp(name, at + 1, length) == 0)
            return 0;
        at += size;
    }
    return NO_SUFFIX;
}

struct shape_text shape_text(const struct tensor *tensor)
{
    struct shape_text shape;
    struct buf text = {0};

    tensor_put_shape(&text, tensor);
    snprintf(shape.text, sizeof shape.text, "%s", buf_text(&text));
    buf_free(&text);
    return shape;
}

int map_tensors(struct map *by_name, const tensor_list *list, struct error *error)
{
    for (size_t i = list->count; i-- > 0;) {
        if (!map_put(by_name, list->items[i].name, list->items[i].name_length, &list->items[i]))
            return fail_memory(error);
    }
    return 0;
}

static bool excluded(const struct store_options *options, const struct tensor *tensor)
{
    for (size_t i = 0; i < options->exclude_count; i++) {
        if (fnmatch(options->excludes[i], tensor->name, 0) == 0)
            return true;
    }
    return false;
}

bool naming_selects_any(const struct derivation *job, const tensor_list *list)
{
    for (size_t i = 0; job->options->select && i < list->count; i++) {
        if (starts_with(list->items[i].name, job->options->select))
            return true;
    }
    return false;
}

void naming_select(const struct derivation *job, bool selected, tensor_list *list)
{
    const char *prefix = selected && job->options->select ? job->options->select : "";
    const struct store_options *options = store_options(job->store);
    size_t kept = 0, length = strlen(prefix);

    for (size_t i = 0; i < list->count; i++) {
        struct tensor tensor = list->items[i];

        if (!starts_with(tensor.name, prefix) || excluded(options, &tensor))
            continue;
        tensor.name += length;
        tensor.name_length -= (uint32_t)length;
        list->items[kept++] = tensor;
    }
    list->count = kept;
}

static bool rename_tensor(struct arena *arena, const struct renaming *renaming,
                          struct tensor *tensor)
{
    size_t removed = strlen(renaming->from), added = strlen(renaming->to);
    const char *found = memmem(tensor->name, tensor->name_length, renaming->from, removed);

    if (!found)
        return true;
    size_t before = (size_t)(found - tensor->name), after = tensor->name_length - before - removed;
    char *name = arena_alloc(arena, before + added + after + 1);
    if (!name)
        return false;
    memcpy(name, tensor->name, before);
    memcpy(name + before, renaming->to, added);
    memcpy(name + before + added, found + removed, after);
    tensor->name = name;
    tensor->name_length = (uint32_t)(before + added + after);
    return true;
}

int naming_rename(const struct derivation *job, tensor_list *list, struct error *error)
{
    for (size_t rule = 0; rule < job->options->rename_count; rule++) {
        for (size_t i = 0; i < list->count; i++) {
            if (!rename_tensor(job->arena, &job->options->renames[rule], &list->items[i]))
                return fail_memory(error);
        }
    }
    return 0;
}

bool tensor_convert(struct arena *arena, struct tensor *tensor, enum dtype type)
{
    if (!dtype_is_plain_float(tensor->type) && dtype_decodable(tensor->type)) {
        tensor->data = tensor_floats(arena, tensor);
        tensor->type = DTYPE_F32;
    }
    return tensor->data && tensor_retype(arena, tensor, type);
}

bool apply_dtype(const struct derivation *job, struct tensor *tensor)
{
    return !job->options->has_dtype || tensor_retype(job->arena, tensor, job->options->dtype);
}

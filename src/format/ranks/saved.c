#include "format/ranks/saved.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/text.h"

enum {
    WRAPPERS_MAX = 4,
    ATTRIBUTES_MAX = 256, /* a search is linear, and a pickle can ask for it a million times */
    MEMBER_NAME_MAX = 300,
};

int saved_read(struct saved *saved)
{
    struct value *root = torch_read_zip(&saved->torch);

    if (!root)
        return -1;
    if (saved->torch.pickle_damaged)
        return fail(saved->parse.error,
                    "has a pickle that differs from its CRC-32; " DOWNLOAD_AGAIN);
    saved->root = root;
    return 0;
}

int saved_open(struct saved *saved, struct parse *outer, struct rank_file *file)
{
    *saved = (struct saved){.torch.parse = &saved->parse,
                            .parse = rank_file_parse(outer, file, &saved->tensors)};
    if (file->lost)
        return 0;
    if (zip_open(&saved->torch.zip, file->source, 0, saved->parse.end, outer->error) < 0 ||
        saved_read(saved) < 0)
        return rank_file_lose(outer, file);
    return 0;
}

void saved_close(struct saved *saved)
{
    torch_close(&saved->torch);
    free(saved->tensors.items);
    buf_free(&saved->parse.metadata);
}

bool saved_unwrap(const struct value *value, struct object *object)
{
    for (int depth = 0; depth < WRAPPERS_MAX && value_is(value, VALUE_OBJECT); depth++) {
        *object = *torch_unwrap_type(value->object, &(struct object){0});
        if (!starts_with(value_global(object->callable, "torch"), "_rebuild_parameter"))
            return torch_is_tensor(object);
        value = value_item(object->arguments, 0);
    }
    return false;
}

int saved_object(struct saved *saved, const struct object *object, const char *name,
                 struct tensor *tensor)
{
    struct entry entry = {.name = name, .name_length = strlen(name)};
    size_t before = saved->tensors.count;

    if (torch_add_tensor(&saved->torch, object, &entry) < 0)
        return -1;
    if (saved->tensors.count == before)
        return 0;
    *tensor = saved->tensors.items[--saved->tensors.count];
    return 1;
}

int saved_tensor(struct saved *saved, const struct value *value, const char *name,
                 struct tensor *tensor)
{
    struct object object;

    return saved_unwrap(value, &object) ? saved_object(saved, &object, name, tensor) : 0;
}

struct zip_entry *saved_member(const struct saved *saved, const struct object *object)
{
    char name[MEMBER_NAME_MAX];
    struct storage storage;

    if (!torch_tensor_storage(object, &storage))
        return NULL;
    snprintf(name, sizeof name, "data/%s", storage.key->text);
    return strlen(storage.key->text) == storage.key->count ? torch_member(&saved->torch, name)
                                                           : NULL;
}

struct value *attribute(const struct value *object, const char *name)
{
    struct value *state = value_is(object, VALUE_OBJECT) ? object->object->state : NULL;

    /* A class with __slots__ has a pair, whose first is None. */
    if (value_length(state) == 2)
        state = value_item(state, 1);
    return value_is(state, VALUE_DICT) && state->count <= 2 * ATTRIBUTES_MAX
               ? value_lookup(state, name)
               : NULL;
}

bool read_numbers(const struct value *value, size_t rank, uint64_t *numbers)
{
    struct entry entry;

    entry.rank = 0;
    if (!torch_read_shape(value, &entry) || entry.rank != rank || rank > TENSOR_RANK_MAX)
        return false;
    memcpy(numbers, entry.shape, rank * sizeof *numbers);
    return true;
}

bool tensor_has_form(const struct tensor *tensor, enum dtype type, size_t rank,
                     const uint64_t *sizes)
{
    if (tensor->type != type || tensor->rank != rank)
        return false;
    for (size_t axis = 0; axis < rank; axis++) {
        uint64_t packing = axis == rank - 1 ? dtype_info(type)->block_elements : 1;

        if (tensor->shape[axis] / packing != sizes[axis])
            return false;
    }
    return true;
}

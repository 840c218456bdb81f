/*
 * Storage that no listed tensor accounts for. The walk follows state_dict(), so it passes over a
 * module's plain attributes and unsaved buffers; this search goes everywhere, once, to name them.
 */
#include <string.h>

#include "format/bounds.h"
#include "format/pytorch/pytorch.h"
#include "util/text.h"

struct search {
    struct torch *torch;
    struct buf name;
    size_t depth;
    size_t found;
    uint64_t bytes;
    struct buf names; /* of the first few */
};

enum {
    NAMES_SHOWN_MAX = 5
};

static int search_value(struct search *search, struct value *value, struct step *path);

/* False when memory runs out. */
static bool note(struct search *search, const struct storage *storage, const char *name)
{
    if (search->found++ < NAMES_SHOWN_MAX)
        buf_printf(&search->names, "%s%.80s", search->names.length ? ", " : "", name);
    search->bytes += storage->bytes;
    return torch_storage_use(search->torch, storage);
}

static int search_within(struct search *search, struct value *container, struct step *path)
{
    for (size_t i = 0; i < value_length(container); i++) {
        if (search_value(search, container->items[i], &(struct step){.parent = path, .index = i}) <
            0)
            return -1;
    }
    for (size_t i = 0; value_is(container, VALUE_DICT) && i < container->count; i += 2) {
        struct step step = {.parent = path, .key = container->items[i], .index = i / 2};
        bool unnamed = value_is_text(step.key, "_modules") || value_is_text(step.key, "_buffers") ||
                       value_is_text(step.key, "_parameters");

        if (search_value(search, container->items[i + 1], unnamed ? path : &step) < 0)
            return -1;
    }
    return 0;
}

static int search_object(struct search *search, const struct object *outer, struct step *path)
{
    struct object room;
    const struct object *object = torch_unwrap_type(outer, &room);
    struct storage storage;

    if (torch_is_tensor(object) && torch_tensor_storage(object, &storage) &&
        torch_storage_unused(search->torch, &storage)) {
        if (search->found < NAMES_SHOWN_MAX)
            torch_spell(&search->name, path);
        if (!note(search, &storage, buf_text(&search->name)))
            return fail_memory(search->torch->parse->error);
    }
    size_t arguments =
        object->arguments->mark == MARK_SEARCHED ? 0 : value_length(object->arguments);

    /* An argument has no name of its own, so a parameter's tensor goes by the parameter's. */
    object->arguments->mark = MARK_SEARCHED;
    for (size_t i = 0; i < arguments; i++) {
        if (search_value(search, object->arguments->items[i], path) < 0)
            return -1;
    }
    if (search_value(search, object->dict, path) < 0 ||
        search_value(search, object->list, path) < 0)
        return -1;
    return search_value(search, object->state, path);
}

static int search_value(struct search *search, struct value *value, struct step *path)
{
    if (!value || value->kind < VALUE_TUPLE || value->mark == MARK_SEARCHED ||
        search->depth == PICKLE_DEPTH_MAX)
        return 0;
    value->mark = MARK_SEARCHED;
    search->depth++;
    int result = value->kind == VALUE_OBJECT ? search_object(search, value->object, path)
                                             : search_within(search, value, path);
    search->depth--;
    return result;
}

/* The next storage, from *index on, that is unused. */
static bool next_unused(const struct torch *torch, size_t *index, struct storage *storage)
{
    while (*index < torch->pickle.persistent.count) {
        if (torch_storage(torch->pickle.persistent.items[(*index)++], storage) &&
            torch_storage_unused(torch, storage))
            return true;
    }
    return false;
}

static int search_pickle(struct search *search, struct value *root)
{
    struct storage storage;
    size_t index = 0;

    if (!next_unused(search->torch, &index, &storage))
        return 0;
    if (search_value(search, root, NULL) < 0)
        return -1;
    for (index = 0; next_unused(search->torch, &index, &storage);) {
        if (!note(search, &storage, "one without a name"))
            return fail_memory(search->torch->parse->error);
    }
    return search->name.failed || search->names.failed ? fail_memory(search->torch->parse->error)
                                                       : 0;
}

static void name_constants(struct torch *torch, struct value *root)
{
    uint64_t count = 0;

    for (size_t i = 0; torch->scripted && i < torch->zip.entries.count; i++) {
        const struct zip_entry *entry = &torch->zip.entries.items[i];
        const char *inner = strchr(entry->name, '/');

        count += inner && starts_with(inner, "/constants/") && entry->size > 0;
    }
    if (count == 0)
        return;
    /* Freezing makes constants of weights, and takes the module's "training" away. */
    torch->parse->incomplete |=
        value_is(root, VALUE_OBJECT) && !value_lookup(root->object->state, "training");
    parse_problem(torch->parse,
                  "holds tensors as constants of its TorchScript code (%s of them), which have no "
                  "names and are not shown",
                  grouped(count).text);
}

int torch_name_leftovers(struct torch *torch, struct value *root)
{
    struct parse *parse = torch->parse;
    struct search search = {.torch = torch};

    /* The storage of a tensor that was refused is accounted for by that problem. */
    int result = parse->incomplete ? 0 : search_pickle(&search, root);

    if (result == 0 && search.found > 0)
        parse_problem(
            parse, "holds %s of tensors that are not shown, being outside any state_dict(): %s%s",
            human_size(search.bytes).text, buf_text(&search.names),
            search.found > NAMES_SHOWN_MAX ? ", ..." : "");
    if (parse->tensors->count > parse->first_tensor)
        name_constants(torch, root);
    buf_free(&search.name);
    buf_free(&search.names);
    return result;
}

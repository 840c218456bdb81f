/*
 * Finds the tensors in a pickle's graph of values.
 *
 * A tensor is listed once for each path to it, so that tied weights keep both names, and only a
 * value on the current path counts as a cycle. Paths can be exponentially many. So a value with no
 * tensor under it is entered once, and visits to the others are drawn from a budget.
 */
#include "format/pytorch/walk.h"

#include <stdlib.h>
#include <string.h>

#include "format/bounds.h"
#include "util/text.h"

int walk_spend(struct walk *walk, uint64_t visits)
{
    walk->visits += visits;
    if (walk->visits > walk->visits_max)
        return fail(walk->torch->parse->error,
                    "has a pickle whose shared values take more than the limit of %s visits",
                    grouped(walk->visits_max).text);
    return 0;
}

/* Lists an object as a tensor or an array; or, with none, refuses what is at the path. */
__attribute__((noinline)) static int add(struct walk *walk, const struct object *object,
                                         const char *refusal, struct step *path)
{
    struct torch *torch = walk->torch;
    int result;

    torch_spell(&walk->name, path);
    if (walk->name.failed)
        return fail_memory(torch->parse->error);
    struct entry entry = {.name = buf_text(&walk->name), .name_length = walk->name.length};
    if (!object)
        result = entry_drop(torch->parse, &entry, "%s", refusal);
    else if (torch_is_tensor(object))
        result = (torch->take ? torch->take : torch_add_tensor)(torch, object, &entry);
    else
        result = torch_add_array(torch, object, &entry);
    return result < 0 ? -1 : FOUND;
}

int walk_entry(struct walk *walk, const struct value *dict, size_t at, struct step *path)
{
    struct step step = {.parent = path, .key = dict->items[at], .index = at / 2};

    return walk_visit(walk, dict->items[at + 1], &step);
}

int walk_dict(struct walk *walk, const struct value *dict, struct step *path)
{
    int result = 0;

    for (size_t i = 0; dict && i < dict->count && result >= 0; i += 2)
        result |= walk_entry(walk, dict, i, path);
    return result;
}

static int visit_items(struct walk *walk, const struct value *sequence, struct step *path)
{
    int result = 0;

    for (size_t i = 0; i < value_length(sequence) && result >= 0; i++)
        result |= walk_visit(walk, sequence->items[i], &(struct step){.parent = path, .index = i});
    return result;
}

int walk_spend_on_name(struct walk *walk, const struct value *name)
{
    return walk_spend(walk, 1 + (value_is(name, VALUE_TEXT) ? name->count / 32 : 0));
}

/* Attributes are a dict, or a pair of dicts if the class has __slots__. */
static int visit_state(struct walk *walk, struct value *state, struct step *path)
{
    const struct value *first = value_item(state, 0);

    if (value_length(state) != 2 || !value_is(state->items[1], VALUE_DICT) ||
        !(value_is(first, VALUE_DICT) || value_is(first, VALUE_NONE)))
        return walk_visit(walk, state, path);
    int result = walk_visit(walk, state->items[0], path);
    return result < 0 ? -1 : result | walk_visit(walk, state->items[1], path);
}

/* Notes each item's key, and the address of its value. */
static int collect_items(struct walk *walk, const struct value *dict, struct map *keys,
                         struct map *values)
{
    for (size_t i = 0; i < dict->count; i += 2) {
        const struct value *key = dict->items[i];

        if (walk_spend_on_name(walk, key) < 0)
            return -1;
        if ((key->kind == VALUE_TEXT && !map_put(keys, key->text, key->count, walk)) ||
            !map_put(values, &dict->items[i + 1], sizeof(struct value *), walk))
            return fail_memory(walk->torch->parse->error);
    }
    return 0;
}

/* Classes such as EasyDict hold each item as an attribute too. */
static int visit_dict_attributes(struct walk *walk, const struct object *object, struct step *path)
{
    const struct value *attributes = object->state;
    struct map keys = {0}, values = {0};

    /* Every state_dict() has _metadata, which holds only versions. */
    if (!value_is(attributes, VALUE_DICT) ||
        (attributes->count == 2 && value_is_text(attributes->items[0], "_metadata")))
        return 0;
    int result = collect_items(walk, object->dict, &keys, &values);
    for (size_t i = 0; i < attributes->count && result >= 0; i += 2) {
        result |= walk_spend_on_name(walk, attributes->items[i]);
        if (result >= 0 && !text_in(&keys, attributes->items[i]) &&
            !map_get(&values, &attributes->items[i + 1], sizeof(struct value *)))
            result |= walk_entry(walk, attributes, i, path);
    }
    map_free(&keys);
    map_free(&values);
    return result;
}

/* The argument that a call stands for, as in set(list), deque(list) and Counter(dict); or NULL. */
static struct value *wrapped_value(const struct object *object)
{
    if (is_one_of(value_global(object->callable, "torch"), "restore_type_tag Parameter"))
        return value_item(object->arguments, 0);
    return object->called && object->arguments->count == 1 ? object->arguments->items[0] : NULL;
}

static int visit_instance(struct walk *walk, const struct object *object, struct step *path)
{
    struct value *wrapped = wrapped_value(object);
    int result =
        wrapped ? walk_visit(walk, wrapped, path) : visit_items(walk, object->arguments, path);

    if (result >= 0)
        result |= walk_dict(walk, object->dict, path);
    if (result >= 0)
        result |= visit_items(walk, object->list, path);
    if (result >= 0)
        result |= object->dict && (result & FOUND) ? visit_dict_attributes(walk, object, path)
                                                   : visit_state(walk, object->state, path);
    return result;
}

/* Goes on from the visit of a tensor, which gave this result, to its attributes. */
static int visit_attributes(struct walk *walk, int result, struct value *state, struct step *path)
{
    if (result < 0 || walk->modules > 0 || walk->in_attributes)
        return result;
    walk->in_attributes = true;
    result |= visit_state(walk, state, path);
    walk->in_attributes = false;
    return result;
}

/* (data, dtype, device, requires_grad), from a device whose memory cannot be saved as it is. */
static int visit_device_tensor(struct walk *walk, const struct value *arguments, struct step *path)
{
    const tensor_list *tensors = walk->torch->parse->tensors;
    size_t before = tensors->count;
    int result = walk_visit(walk, value_item(arguments, 0), path);

    if (result >= 0 && tensors->count == before + 1)
        result |= torch_retype_last(walk->torch, value_item(arguments, 1));
    return result;
}

/* A call of one of PyTorch's _rebuild functions that has no storage among its own arguments. */
static int visit_rebuilt(struct walk *walk, const struct object *object, const char *function,
                         struct step *path)
{
    const struct value *arguments = object->arguments;

    if (starts_with(function, "_rebuild_parameter"))
        return visit_attributes(walk, walk_visit(walk, value_item(arguments, 0), path),
                                value_item(arguments, 3), path);
    if (starts_with(function, "_rebuild_device_tensor") ||
        strcmp(function, "_rebuild_xla_tensor") == 0)
        return visit_attributes(walk, visit_device_tensor(walk, arguments, path), object->state,
                                path);
    return add(walk, NULL, "is rebuilt in a way that is not supported", path);
}

/* What torch.compile returns is saved as a call with the module that it wraps. */
static int visit_compiled(struct walk *walk, const struct object *object, struct step *path)
{
    static const char name[] = "_orig_mod";
    const struct value key = {.kind = VALUE_TEXT, .count = sizeof name - 1, .text = name};

    return walk_visit(walk, value_item(object->arguments, 0),
                      &(struct step){.parent = path, .key = &key});
}

/* Its arguments are (function, class, arguments, state). */
const struct object *torch_unwrap_type(const struct object *object, struct object *room)
{
    const struct value *arguments = object->arguments;

    if (!starts_with(value_global(object->callable, "torch"), "_rebuild_from_type") ||
        !value_is(value_item(arguments, 2), VALUE_TUPLE))
        return object;
    *room = (struct object){.callable = arguments->items[0],
                            .arguments = arguments->items[2],
                            .state = value_item(arguments, 3)};
    return room;
}

static int visit_object(struct walk *walk, const struct object *outer, struct step *path)
{
    struct object room;
    const struct object *object = torch_unwrap_type(outer, &room);
    const char *function = value_global(object->callable, "torch");
    struct storage storage;

    if (!walk->torch->take && strcmp(function, "_rebuild_wrapper_subclass") == 0)
        return add(walk, object, NULL, path) < 0 ? -1
                                                 : FOUND | visit_state(walk, object->state, path);
    if (object != outer && torch_is_tensor(object) && torch_tensor_storage(object, &storage))
        return visit_attributes(walk, add(walk, object, NULL, path), object->state, path);
    if (torch_is_tensor(object) || torch_is_array(object))
        return add(walk, object, NULL, path);
    if (starts_with(function, "_rebuild_"))
        return visit_rebuilt(walk, object, function, path);
    if (strcmp(value_global(object->callable, "numpy"), "_mareconstruct") == 0)
        return add(walk, NULL, "is a masked array, which is not supported; save its filled()",
                   path);
    if (torch_is_packed_weight(object))
        return add(walk, NULL,
                   "is a quantised or prepacked weight, which is not supported; use the model from "
                   "before that step",
                   path);
    /* An array of objects: its items are the last of its state. */
    if (strcmp(value_global(object->callable, "numpy"), "_reconstruct") == 0)
        return walk_visit(walk, value_item(object->state, 4), path);
    if (!object->state &&
        strcmp(value_global(object->callable, "torch._dynamo"), "OptimizedModule") == 0)
        return visit_compiled(walk, object, path);
    int result;

    return walk_module(walk, object, path, &result) ? result : visit_instance(walk, object, path);
}

static int enter(struct walk *walk, struct value *value, struct step *path)
{
    if (value->kind == VALUE_OBJECT)
        return visit_object(walk, value->object, path);
    if (value->kind == VALUE_DICT)
        return walk_dict(walk, value, path);
    if (value->kind == VALUE_PERSISTENT)
        return add(walk, NULL, "is a bare storage, or is rebuilt in a way that is not supported",
                   path);
    return visit_items(walk, value, path);
}

/* Values that led back to a fruitful one lead to its tensors once it has left the path. */
static int leave(struct walk *walk, struct value *value, int result, size_t blocked_before)
{
    value->mark = result & FOUND ? MARK_FRESH : result & MET_CYCLE ? MARK_BLOCKED : MARK_BARREN;
    while (result & FOUND && walk->blocked.count > blocked_before)
        walk->blocked.items[--walk->blocked.count]->mark = MARK_FRESH;
    if (value->mark == MARK_BLOCKED && !VEC_PUSH(&walk->blocked, value))
        return fail_memory(walk->torch->parse->error);
    return result;
}

int walk_visit(struct walk *walk, struct value *value, struct step *path)
{
    if (walk_spend(walk, 1) < 0)
        return -1;
    if (!value || value->kind < VALUE_TUPLE || value->mark == MARK_BARREN)
        return 0;
    if (value->mark != MARK_FRESH)
        return MET_CYCLE;
    if (walk->depth == PICKLE_DEPTH_MAX)
        return fail(walk->torch->parse->error, "has a pickle nested deeper than the limit of %s",
                    grouped(PICKLE_DEPTH_MAX).text);
    size_t blocked_before = walk->blocked.count;

    value->mark = MARK_ON_PATH;
    walk->depth++;
    int result = enter(walk, value, path);
    walk->depth--;
    return leave(walk, value, result, blocked_before);
}

int torch_walk(struct torch *torch, struct value *root)
{
    struct walk walk = {
        .torch = torch,
        .visits_max = PICKLE_VISITS_BASE + PICKLE_VISITS_PER_OPCODE * torch->pickle.opcodes,
    };
    int result = walk_visit(&walk, root, NULL);

    buf_free(&walk.name);
    free(walk.blocked.items);
    return result < 0 ? -1 : 0;
}

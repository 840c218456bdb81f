/*
 * Finds the tensors in a pickle's graph of values.
 *
 * A tensor is listed once for each path to it, so that tied weights keep both names, and only a
 * value on the current path counts as a cycle. Paths can be exponentially many. So a value with no
 * tensor under it is entered once, and visits to the others are drawn from a budget.
 */
#include <stdlib.h>

#include "format/bounds.h"
#include "format/pytorch/pytorch.h"
#include "util/checked.h"
#include "util/text.h"

/* A visit returns a mixture of these, or -1, which has every bit set and so survives an "or". */
enum {
    FOUND = 1,
    MET_CYCLE = 2
};

struct walk {
    struct torch *torch;
    struct buf name;
    uint64_t visits;
    uint64_t visits_max;
    size_t depth;
    size_t modules; /* on the path: state_dict() leaves a tensor's attributes out */
    bool
        in_attributes; /* of a tensor: from there, others' attributes and modules are not entered */
    VEC(struct value *) blocked;
};

static int visit(struct walk *walk, struct value *value, struct step *path);

static int spend(struct walk *walk, uint64_t visits)
{
    walk->visits += visits;
    if (walk->visits > walk->visits_max)
        return fail(walk->torch->error,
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
        return fail_memory(torch->error);
    struct entry entry = {.name = buf_text(&walk->name), .name_length = walk->name.length};
    if (!object)
        result = entry_drop(torch->parse, &entry, torch->error, "%s", refusal);
    else if (torch_is_tensor(object))
        result = (torch->take ? torch->take : torch_add_tensor)(torch, object, &entry);
    else
        result = torch_add_array(torch, object, &entry);
    return result < 0 ? -1 : FOUND;
}

static int visit_entry(struct walk *walk, const struct value *dict, size_t at, struct step *path)
{
    struct step step = {.parent = path, .key = dict->items[at], .index = at / 2};

    return visit(walk, dict->items[at + 1], &step);
}

static int visit_dict(struct walk *walk, const struct value *dict, struct step *path)
{
    int result = 0;

    for (size_t i = 0; dict && i < dict->count && result >= 0; i += 2)
        result |= visit_entry(walk, dict, i, path);
    return result;
}

static int visit_items(struct walk *walk, const struct value *sequence, struct step *path)
{
    int result = 0;

    for (size_t i = 0; i < value_length(sequence) && result >= 0; i++)
        result |= visit(walk, sequence->items[i], &(struct step){.parent = path, .index = i});
    return result;
}

/* Hashing a long name is more work than a visit. */
static int spend_on_name(struct walk *walk, const struct value *name)
{
    return spend(walk, 1 + (value_is(name, VALUE_TEXT) ? name->count / 32 : 0));
}

static bool text_in(const struct map *texts, const struct value *value)
{
    return value->kind == VALUE_TEXT && map_get(texts, value->text, value->count);
}

static int collect_names(struct walk *walk, const struct value *set, struct map *names)
{
    /* Before protocol 4 a set is a call with a list. */
    if (value_is(set, VALUE_OBJECT))
        set = value_item(set->object->arguments, 0);
    for (size_t i = 0; i < value_length(set); i++) {
        struct value *name = set->items[i];

        if (spend_on_name(walk, name) < 0)
            return -1;
        if (name->kind == VALUE_TEXT && !map_put(names, name->text, name->count, name))
            return fail_memory(walk->torch->error);
    }
    return 0;
}

static int visit_buffers(struct walk *walk, struct value *attributes, struct step *path)
{
    const struct value *buffers = value_dict(value_lookup(attributes, "_buffers"));
    struct map unsaved = {0};
    int result =
        collect_names(walk, value_lookup(attributes, "_non_persistent_buffers_set"), &unsaved);

    for (size_t i = 0; buffers && i < buffers->count && result >= 0; i += 2) {
        const struct value *name = buffers->items[i];

        result |= spend_on_name(walk, name);
        if (result >= 0 && !text_in(&unsaved, name))
            result |= visit_entry(walk, buffers, i, path);
    }
    map_free(&unsaved);
    return result;
}

/* A quantised layer keeps its weights in an object of C++, scripted or not. */
static bool is_packed_weight(const struct object *object)
{
    static const char package[] = "__torch__.torch.classes.quantized";
    const struct value *class = value_item(object->state, 1);

    if (strcmp(value_global(object->callable, "torch"), "ScriptObject") == 0)
        return value_is(class, VALUE_TEXT) && starts_with(class->text, package);
    return *value_global(object->callable, package) != '\0';
}

static int visit_packed_weights(struct walk *walk, const struct value *attributes,
                                struct step *path)
{
    int result = 0;

    for (size_t i = 0; i < attributes->count && result >= 0; i += 2) {
        const struct value *value = attributes->items[i + 1];

        if (value->kind == VALUE_OBJECT && is_packed_weight(value->object))
            result |= visit_entry(walk, attributes, i, path);
    }
    return result;
}

static int visit_children(struct walk *walk, const struct value *modules, struct step *path)
{
    int result = 0;

    for (size_t i = 0; modules && i < modules->count && result >= 0; i += 2) {
        /* These wrappers have hooks that take them out of the names. */
        bool wrapped = value_is_text(modules->items[i], "_checkpoint_wrapped_module") ||
                       value_is_text(modules->items[i], "_fsdp_wrapped_module");

        result |= wrapped ? visit(walk, modules->items[i + 1], path)
                          : visit_entry(walk, modules, i, path);
    }
    return result;
}

/* What torch.nn.Module.state_dict() gives, in its order. */
static int visit_module(struct walk *walk, struct value *attributes, struct step *path)
{
    walk->modules++;
    int result = visit_dict(walk, value_dict(value_lookup(attributes, "_parameters")), path);

    if (result >= 0)
        result |= visit_buffers(walk, attributes, path);
    if (result >= 0)
        result |= visit_packed_weights(walk, attributes, path);
    if (result >= 0)
        result |= visit_children(walk, value_dict(value_lookup(attributes, "_modules")), path);
    walk->modules--;
    return result;
}

enum script_pass {
    PASS_PARAMETERS,
    PASS_BUFFERS,
    PASS_MODULES,
    PASSES
};

static int script_gives(struct walk *walk, const struct object *module, size_t at, int pass)
{
    const struct value *name = module->state->items[at], *value = module->state->items[at + 1];

    if (spend_on_name(walk, name) < 0)
        return -1;
    if (value->kind != VALUE_OBJECT)
        return 0;
    if (torch_is_tensor(value->object))
        return pass == PASS_MODULES
                   ? 0
                   : torch_script_declares(walk->torch, module->callable,
                                           pass == PASS_BUFFERS ? ROLE_BUFFER : ROLE_PARAMETER,
                                           name);
    if (pass != PASS_MODULES)
        return 0;
    return is_packed_weight(value->object)
               ? 1
               : torch_script_is_module(walk->torch, value->object->callable);
}

static int visit_scripted(struct walk *walk, const struct object *module, struct step *path)
{
    int result = 0;

    for (int pass = 0; pass < PASSES; pass++) {
        for (size_t i = 0; i < module->state->count && result >= 0; i += 2) {
            int given = script_gives(walk, module, i, pass);

            result |= given > 0 ? visit_entry(walk, module->state, i, path) : given;
        }
    }
    return result;
}

/* Attributes are a dict, or a pair of dicts if the class has __slots__. */
static int visit_state(struct walk *walk, struct value *state, struct step *path)
{
    const struct value *first = value_item(state, 0);

    if (value_length(state) != 2 || !value_is(state->items[1], VALUE_DICT) ||
        !(value_is(first, VALUE_DICT) || value_is(first, VALUE_NONE)))
        return visit(walk, state, path);
    int result = visit(walk, state->items[0], path);
    return result < 0 ? -1 : result | visit(walk, state->items[1], path);
}

/* Notes each item's key, and the address of its value. */
static int collect_items(struct walk *walk, const struct value *dict, struct map *keys,
                         struct map *values)
{
    for (size_t i = 0; i < dict->count; i += 2) {
        const struct value *key = dict->items[i];

        if (spend_on_name(walk, key) < 0)
            return -1;
        if ((key->kind == VALUE_TEXT && !map_put(keys, key->text, key->count, walk)) ||
            !map_put(values, &dict->items[i + 1], sizeof(struct value *), walk))
            return fail_memory(walk->torch->error);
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
        result |= spend_on_name(walk, attributes->items[i]);
        if (result >= 0 && !text_in(&keys, attributes->items[i]) &&
            !map_get(&values, &attributes->items[i + 1], sizeof(struct value *)))
            result |= visit_entry(walk, attributes, i, path);
    }
    map_free(&keys);
    map_free(&values);
    return result;
}

/* The argument that a call stands for, as in set(list), deque(list) and Counter(dict); else NULL.
 */
static struct value *wrapped_value(const struct object *object)
{
    if (is_one_of(value_global(object->callable, "torch"), "restore_type_tag Parameter"))
        return value_item(object->arguments, 0);
    return object->called && object->arguments->count == 1 ? object->arguments->items[0] : NULL;
}

static int visit_instance(struct walk *walk, const struct object *object, struct step *path)
{
    struct value *wrapped = wrapped_value(object);
    int result = wrapped ? visit(walk, wrapped, path) : visit_items(walk, object->arguments, path);

    if (result >= 0)
        result |= visit_dict(walk, object->dict, path);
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
    int result = visit(walk, value_item(arguments, 0), path);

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
        return visit_attributes(walk, visit(walk, value_item(arguments, 0), path),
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

    return visit(walk, value_item(object->arguments, 0),
                 &(struct step){.parent = path, .key = &key});
}

/* A module of torch.fx is saved as a call with its attributes. */
static struct value *attributes_of(const struct object *object)
{
    return ends_with(value_global(object->callable, "torch.fx"), "graph_module")
               ? value_item(object->arguments, 0)
               : object->state;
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
    if (is_packed_weight(object))
        return add(walk, NULL, "is a packed quantised weight, which is not supported", path);
    /* An array of objects: its items are the last of its state. */
    if (strcmp(value_global(object->callable, "numpy"), "_reconstruct") == 0)
        return visit(walk, value_item(object->state, 4), path);
    if (!object->state &&
        strcmp(value_global(object->callable, "torch._dynamo"), "OptimizedModule") == 0)
        return visit_compiled(walk, object, path);
    struct value *attributes = attributes_of(object);
    if (value_is(attributes, VALUE_DICT)) {
        int scripted =
            attributes == object->state ? torch_script_is_module(walk->torch, object->callable) : 0;

        if (scripted < 0 || spend(walk, attributes->count / 4) < 0)
            return -1;
        bool plain = !scripted && value_lookup(attributes, "_parameters") &&
                     value_lookup(attributes, "_modules");

        /* A parameter that knows its owner would list the whole model again. */
        if ((scripted || plain) && walk->in_attributes)
            return FOUND;
        if (scripted || plain)
            return plain ? visit_module(walk, attributes, path)
                         : visit_scripted(walk, object, path);
    }
    return visit_instance(walk, object, path);
}

static int enter(struct walk *walk, struct value *value, struct step *path)
{
    if (value->kind == VALUE_OBJECT)
        return visit_object(walk, value->object, path);
    if (value->kind == VALUE_DICT)
        return visit_dict(walk, value, path);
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
        return fail_memory(walk->torch->error);
    return result;
}

static int visit(struct walk *walk, struct value *value, struct step *path)
{
    if (spend(walk, 1) < 0)
        return -1;
    if (!value || value->kind < VALUE_TUPLE || value->mark == MARK_BARREN)
        return 0;
    if (value->mark != MARK_FRESH)
        return MET_CYCLE;
    if (walk->depth == PICKLE_DEPTH_MAX)
        return fail(walk->torch->error, "has a pickle nested deeper than the limit of %s",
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
    int result = visit(&walk, root, NULL);

    buf_free(&walk.name);
    free(walk.blocked.items);
    return result < 0 ? -1 : 0;
}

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

enum mark {
    MARK_FRESH,
    MARK_ON_PATH,
    MARK_BARREN,
    MARK_BLOCKED, /* barren, except by way of a value that is on the path */
};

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
        result = torch_add_tensor(torch, object, &entry);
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
        if (result >= 0 &&
            !(name->kind == VALUE_TEXT && map_get(&unsaved, name->text, name->count)))
            result |= visit_entry(walk, buffers, i, path);
    }
    map_free(&unsaved);
    return result;
}

/* What torch.nn.Module.state_dict() gives, in its order. */
static int visit_module(struct walk *walk, struct value *attributes, struct step *path)
{
    int result = visit_dict(walk, value_dict(value_lookup(attributes, "_parameters")), path);

    if (result >= 0)
        result |= visit_buffers(walk, attributes, path);
    if (result >= 0)
        result |= visit_dict(walk, value_dict(value_lookup(attributes, "_modules")), path);
    return result;
}

static bool is_packed_weight(const struct value *class)
{
    return *value_global(class, "__torch__.torch.classes.quantized") != '\0';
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
    return is_packed_weight(value->object->callable)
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

/* The argument that a call stands for, as a Parameter does for its tensor; else NULL. */
static struct value *wrapped_value(const struct object *object)
{
    static const char wrappers[] =
        "_rebuild_parameter _rebuild_parameter_with_state _rebuild_device_tensor_from_cpu_tensor "
        "_rebuild_device_tensor_from_numpy _rebuild_xla_tensor restore_type_tag Parameter";

    if (is_one_of(value_global(object->callable, "torch"), wrappers))
        return value_item(object->arguments, 0);
    /* Such as set(list), deque(list) and Counter(dict). */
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
    /* Classes such as EasyDict hold each item as an attribute too. */
    if (result >= 0 && !(object->dict && (result & FOUND)))
        result |= visit_state(walk, object->state, path);
    return result;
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

static int visit_object(struct walk *walk, const struct object *object, struct step *path)
{
    const struct value *arguments = object->arguments;
    struct object inner;

    /* A tensor of a subclass, or with attributes: (function, class, arguments, state). */
    if (starts_with(value_global(object->callable, "torch"), "_rebuild_from_type") &&
        value_is(value_item(arguments, 2), VALUE_TUPLE)) {
        inner = (struct object){.callable = arguments->items[0],
                                .arguments = arguments->items[2],
                                .state = value_item(arguments, 3)};
        object = &inner;
    }
    if (strcmp(value_global(object->callable, "torch"), "_rebuild_wrapper_subclass") == 0)
        return add(walk, object, NULL, path) < 0 ? -1
                                                 : FOUND | visit_state(walk, object->state, path);
    if (torch_is_tensor(object) || torch_is_array(object))
        return add(walk, object, NULL, path);
    if (is_packed_weight(object->callable))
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
        if (scripted)
            return visit_scripted(walk, object, path);
        if (value_lookup(attributes, "_parameters") && value_lookup(attributes, "_modules"))
            return visit_module(walk, attributes, path);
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

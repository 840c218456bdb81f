/* What state_dict() would give of a pickled or a scripted module. */
#include <string.h>

#include "format/pytorch/walk.h"
#include "util/text.h"

static int collect_names(struct walk *walk, const struct value *set, struct map *names)
{
    /* Before protocol 4 a set is a call with a list. */
    if (value_is(set, VALUE_OBJECT))
        set = value_item(set->object->arguments, 0);
    for (size_t i = 0; i < value_length(set); i++) {
        struct value *name = set->items[i];

        if (walk_spend_on_name(walk, name) < 0)
            return -1;
        if (name->kind == VALUE_TEXT && !map_put(names, name->text, name->count, name))
            return fail_memory(walk->torch->parse->error);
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

        result |= walk_spend_on_name(walk, name);
        if (result >= 0 && !text_in(&unsaved, name))
            result |= walk_entry(walk, buffers, i, path);
    }
    map_free(&unsaved);
    return result;
}

/* A quantised, sparse or optimised layer keeps its weights in an object of C++, scripted or not. */
bool torch_is_packed_weight(const struct object *object)
{
    static const char package[] = "__torch__.torch.classes";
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

        if (value->kind == VALUE_OBJECT && torch_is_packed_weight(value->object))
            result |= walk_entry(walk, attributes, i, path);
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

        result |= wrapped ? walk_visit(walk, modules->items[i + 1], path)
                          : walk_entry(walk, modules, i, path);
    }
    return result;
}

/* What torch.nn.Module.state_dict() gives, in its order. */
static int visit_module(struct walk *walk, struct value *attributes, struct step *path)
{
    walk->modules++;
    int result = walk_dict(walk, value_dict(value_lookup(attributes, "_parameters")), path);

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

    if (walk_spend_on_name(walk, name) < 0)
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
    return torch_is_packed_weight(value->object)
               ? 1
               : torch_script_is_module(walk->torch, value->object->callable);
}

static int visit_scripted(struct walk *walk, const struct object *module, struct step *path)
{
    int result = 0;

    for (int pass = 0; pass < PASSES; pass++) {
        for (size_t i = 0; i < module->state->count && result >= 0; i += 2) {
            int given = script_gives(walk, module, i, pass);

            result |= given > 0 ? walk_entry(walk, module->state, i, path) : given;
        }
    }
    return result;
}

/* A module of torch.fx is saved as a call with its attributes. */
static struct value *attributes_of(const struct object *object)
{
    return ends_with(value_global(object->callable, "torch.fx"), "graph_module")
               ? value_item(object->arguments, 0)
               : object->state;
}

bool walk_module(struct walk *walk, const struct object *object, struct step *path, int *result)
{
    struct value *attributes = attributes_of(object);

    if (!value_is(attributes, VALUE_DICT))
        return false;
    int scripted =
        attributes == object->state ? torch_script_is_module(walk->torch, object->callable) : 0;

    if (scripted < 0 || walk_spend(walk, attributes->count / 4) < 0)
        *result = -1;
    else if (!scripted &&
             !(value_lookup(attributes, "_parameters") && value_lookup(attributes, "_modules")))
        return false;
    /* A parameter that knows its owner would list the whole model again. */
    else if (walk->in_attributes)
        *result = FOUND;
    else
        *result =
            scripted ? visit_scripted(walk, object, path) : visit_module(walk, attributes, path);
    return true;
}

#include "cli/paths.h"

#include <string.h>

#include "util/path.h"
#include "util/text.h"

/* A view that is off by default is turned on by a path in it. */
int open_for_paths(struct invocation *invocation, struct selection *selection, size_t first)
{
    for (size_t i = first; i < invocation->operand_count; i++) {
        for (const char *at = invocation->operands[i]; *at; at += strspn(at, "/")) {
            size_t length = strcspn(at, "/");

            invocation->tree.views |= view_named(at, length) & ~views_by_default();
            at += length;
        }
    }
    return open_as_written(invocation, selection);
}

static const char *without_leading_dots(const char *path)
{
    while (path[0] == '/' || starts_with(path, "./"))
        path++;
    return path;
}

/* An adapter is added to the chosen checkpoint, but the result lies at the root. */
node_id resolve_path(struct selection *selection, const char *path)
{
    bool at_root = selection->options->derive.lora_count > 0 &&
                   path_within(without_leading_dots(path), MERGED);

    return selection_resolve(selection, at_root ? "" : selection->folder, path);
}

/* People give a tensor's name as ls shows it, or with the suffix of another view. */
static bool suggest_tensor(struct selection *selection, const struct checkpoint *checkpoint,
                           const char *path)
{
    const struct tensor_set *set = &checkpoint->params;
    const char *name = path_name(path), *dot = strrchr(name, '.');
    const struct tensor *tensor = tensor_set_find(set, name, strlen(name));

    if (!tensor && dot)
        tensor = tensor_set_find(set, name, (size_t)(dot - name));
    if (!tensor || !resolve_path(selection, "params"))
        return false;
    say("%s: is not in the tree; did you mean \"params/%s.%s\"?", path,
        set->stems[tensor - set->list.items], dtype_info(tensor->type)->name);
    return true;
}

node_id find_path(struct selection *selection, const char *path)
{
    node_id node = resolve_path(selection, path);

    if (node)
        return node;
    const struct checkpoint *chosen =
        selection->named ? selection->named : selection_get(selection, "");
    const char *first = chosen ? NULL : selection_name_at(selection, 0);
    if (chosen && suggest_tensor(selection, chosen, path))
        return 0;
    if (selection_resolve(selection, "files", path))
        say("%s: is not in the tree; the source's own file is \"files/%s\"%s", path, path,
            selection->part ? ", without ::NAME" : "");
    else if (first && view_named(path, strcspn(path, "/")))
        say("%s: SOURCE has no main checkpoint; name one, as in checkpoints/%s/%s", path, first,
            path);
    else
        say("%s: is not in the tree; a tensor is params/NAME.TYPE, as \"weightfs ls\" lists them",
            path);
    return 0;
}

/* ---- Options that would change nothing ---- */

static bool has_component(const char *path, const char *name)
{
    while (path && !path_within(path, name))
        path = (path = strchr(path, '/')) ? path + 1 : NULL;
    return path != NULL;
}

void option_use_add(struct option_use *use, struct selection *selection, const char *path)
{
    if (!use->first)
        use->step = selection_step_asked(selection);
    const char *step = use->step;

    path = without_leading_dots(path);
    use->first = use->first ? use->first : path;
    use->sharded |= has_component(path, LOADER_VIEW);
    if (!step || strcmp(selection->folder, step) == 0 || strcmp(path, "status.json") == 0)
        use->derived = true;
    else if (strcmp(step, DEQUANTIZED) == 0)
        use->derived |= has_component(path, step) || path_within(path, CHECKPOINTS);
    else
        use->derived |= path_within(path, step) != NULL;
}

/* From the folder of its view on; NULL if it lies in none. */
static const char *from_view(const char *path)
{
    while (path && !view_named(path, strcspn(path, "/")))
        path = (path = strchr(path, '/')) ? path + 1 : NULL;
    return path;
}

int option_use_check(const struct option_use *use, struct selection *selection)
{
    const char *step = use->step;

    if (use->first && !use->derived) {
        const char *inner = from_view(use->first);

        say("%s: is not changed by %s; did you mean \"%s/%s\"?", use->first,
            strcmp(step, MERGED) == 0    ? "lora="
            : strcmp(step, AVERAGE) == 0 ? "average="
                                         : "dtype= or like=, since the model is quantised",
            step, inner ? inner : LOADER_VIEW);
        return EXIT_USAGE;
    }
    if (selection->options->derive.shard && !use->sharded) {
        say("shard= changes only safetensors/, and no PATH lies there");
        return EXIT_USAGE;
    }
    return use->step ? EXIT_DONE : selection_check_decoded(selection);
}

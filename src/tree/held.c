/* The checkpoints that a command has asked for, which stay parsed until it lets go of them. */
#include <stdlib.h>
#include <string.h>

#include "tree/layout.h"
#include "tree/state.h"

struct held {
    struct arena arena;
    bool listed;
    atomic_bool failed;
    checkpoint_names all;
    VEC(const struct checkpoint *) checkpoints;
};

struct held *held_new(void)
{
    return calloc(1, sizeof(struct held));
}

void held_free(struct held *held)
{
    if (!held)
        return;
    for (size_t i = 0; i < held->checkpoints.count; i++)
        tree_put_checkpoint(held->checkpoints.items[i]);
    free(held->checkpoints.items);
    free(held->all.items);
    arena_free(&held->arena);
    free(held);
}

void note_command_failure(const struct tree *tree, const struct error *error)
{
    tree->held->failed = true;
    store_problem(tree->store, PROBLEM_UNSEEN, "", "%s", error->text);
}

bool tree_has_failed(const struct tree *tree)
{
    return tree->held->failed;
}

void tree_release(const struct tree *tree, const struct checkpoint *checkpoint)
{
    struct held *held = tree->held;

    for (size_t i = 0; i < held->checkpoints.count; i++) {
        if (held->checkpoints.items[i] == checkpoint) {
            held->checkpoints.items[i--] = held->checkpoints.items[--held->checkpoints.count];
            tree_put_checkpoint(checkpoint);
        }
    }
}

const struct checkpoint *tree_derived(const struct tree *tree, const char *name)
{
    const struct checkpoint *checkpoint;
    struct error error;

    if (tree_get_checkpoint(tree, name, &checkpoint, &error) < 0)
        note_command_failure(tree, &error);
    if (checkpoint)
        VEC_PUSH(&tree->held->checkpoints, checkpoint);
    return checkpoint;
}

const struct checkpoint *tree_main(const struct tree *tree)
{
    return tree_derived(tree, "");
}

const struct checkpoint *tree_average(const struct tree *tree)
{
    return tree_derived(tree, "average");
}

const char *tree_checkpoint_name(const struct tree *tree, size_t index)
{
    struct held *held = tree->held;
    struct error error;

    if (!held->listed && tree_list_checkpoints(tree, &held->arena, &held->all, &error) < 0)
        note_command_failure(tree, &error);
    if (!held->listed && tree_average(tree))
        VEC_PUSH(&held->all, (struct checkpoint_name){.name = "average"});
    held->listed = true;
    return index < held->all.count ? held->all.items[index].name : NULL;
}

const struct checkpoint *tree_checkpoint(const struct tree *tree, size_t index)
{
    static const struct checkpoint nameless = {.name = "", .path = "", .decoded = &nameless.params};
    const char *name = tree_checkpoint_name(tree, index);
    const char *path = name && tree->held->all.items[index].readable
                           ? arena_printf(&tree->held->arena, CHECKPOINTS "/%s", name)
                           : name;
    const struct checkpoint *checkpoint = path ? tree_derived(tree, path) : NULL;

    if (checkpoint || !name)
        return checkpoint;
    struct checkpoint *unreadable = arena_copy(&tree->held->arena, &nameless, sizeof nameless);
    if (!unreadable)
        return &nameless;
    unreadable->name = unreadable->path = name;
    return unreadable;
}

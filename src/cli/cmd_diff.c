/* weightfs diff: matches the tensors of two sources by name, and compares them. */
#include <stdlib.h>
#include <string.h>

#include "analysis/compare.h"
#include "cli/cli.h"
#include "util/map.h"
#include "util/text.h"

struct comparison {
    struct tree *trees[2];
    struct tolerance tolerance;
    entry_list entries;
    size_t shared;  /* names on both sides */
    bool qualified; /* several checkpoints are matched by their names */
    bool partial;   /* some tensors could not be listed */
    bool selected;
    int read_status;
};

/* The one checkpoint that a source stands for, or NULL. */
static const struct checkpoint *sole_checkpoint(const struct tree *tree)
{
    if (tree_main(tree))
        return tree_main(tree);
    if (tree_average(tree))
        return tree_average(tree);
    return tree_checkpoint(tree, 1) ? NULL : tree_checkpoint(tree, 0);
}

/* Tensors are matched by the stems of their files, which tell repeated names apart. */
static bool match_names(struct comparison *comparison, const struct checkpoint *const pair[2])
{
    const struct tensor_set *sets[2] = {pair[0] ? valued_tensors(pair[0]) : NULL,
                                        pair[1] ? valued_tensors(pair[1]) : NULL};

    for (size_t side = 0; side < 2; side++) {
        const struct tensor_set *own = sets[side], *other = sets[1 - side];

        for (size_t i = 0; own && i < own->list.count; i++) {
            const char *stem = own->stems[i];
            const struct tensor *match = other ? tensor_set_find(other, stem, strlen(stem)) : NULL;
            struct entry entry = {0};

            if (match && side == 1)
                continue;
            entry.sides[side] =
                (struct subject){comparison->trees[side], pair[side], &own->list.items[i]};
            entry.sides[1 - side] =
                (struct subject){comparison->trees[1 - side], pair[1 - side], match};
            comparison->shared += match != NULL;
            if (!VEC_PUSH(&comparison->entries, entry))
                return false;
        }
    }
    return true;
}

static bool has_values_to_compare(const struct entry *entry)
{
    const struct tensor *a = entry->sides[0].tensor, *b = entry->sides[1].tensor;

    return a && b && tensor_same_shape(a, b);
}

static bool compare_values(struct comparison *comparison, struct entry *entries, size_t count)
{
    const struct sweep sweep = distance_sweep(&comparison->tolerance);
    struct pass *passes = calloc(count, sizeof *passes);
    size_t used = 0;

    if (!passes)
        return false;
    for (size_t i = 0; i < count; i++)
        if (has_values_to_compare(&entries[i]))
            passes[used++] = (struct pass){
                {entries[i].sides[0], entries[i].sides[1]}, &entries[i].distance, NULL};
    bool done = sweep_run(&sweep, passes, used, &comparison->read_status);
    used = 0;
    for (size_t i = 0; i < count; i++)
        if (has_values_to_compare(&entries[i]))
            entries[i].failure = passes[used++].failure;
    free(passes);
    return done;
}

static int compare_names(const void *a, const void *b)
{
    return natural_compare(entry_subject(a)->tensor->name, entry_subject(b)->tensor->name);
}

/* Either checkpoint may be NULL. */
static bool compare_checkpoints(struct comparison *comparison, const struct checkpoint *a,
                                const struct checkpoint *b)
{
    const struct checkpoint *const pair[] = {a, b};
    size_t start = comparison->entries.count;

    for (size_t side = 0; side < 2; side++) {
        comparison->partial |= pair[side] && !all_listed(pair[side]);
        comparison->selected |= pair[side] && pair[side]->selected;
    }
    if (!match_names(comparison, pair))
        return false;
    size_t count = comparison->entries.count - start;
    if (count == 0)
        return true;
    struct entry *entries = comparison->entries.items + start;
    bool done = compare_values(comparison, entries, count) &&
                find_twins(entries, count, &comparison->read_status);
    vec_sort(entries, count, sizeof *entries, compare_names);
    return done;
}

static bool compare_all_checkpoints(struct comparison *comparison)
{
    const struct checkpoint *checkpoint;
    struct map by_name[2] = {0};
    bool done = true;

    for (size_t side = 0; side < 2; side++)
        for (size_t i = 0; done && (checkpoint = tree_checkpoint(comparison->trees[side], i)); i++)
            done = map_add(&by_name[side], checkpoint->name, (void *)checkpoint);
    for (size_t i = 0; done && (checkpoint = tree_checkpoint(comparison->trees[0], i)); i++)
        done = compare_checkpoints(comparison, checkpoint, map_find(&by_name[1], checkpoint->name));
    for (size_t i = 0; done && (checkpoint = tree_checkpoint(comparison->trees[1], i)); i++)
        if (!map_find(&by_name[0], checkpoint->name))
            done = compare_checkpoints(comparison, NULL, checkpoint);
    map_free(&by_name[0]);
    map_free(&by_name[1]);
    return done;
}

static int compare_trees(struct comparison *comparison, const struct invocation *invocation)
{
    const struct checkpoint *sole[2];

    for (size_t side = 0; side < 2; side++) {
        if (!tree_checkpoint(comparison->trees[side], 0)) {
            say("%s: holds no checkpoint to compare", invocation->operands[side]);
            return EXIT_SOURCE;
        }
        sole[side] = sole_checkpoint(comparison->trees[side]);
    }
    if (!sole[0] != !sole[1]) {
        say("%s: holds several checkpoints and no main one; name the folder or the file of one",
            invocation->operands[sole[0] ? 1 : 0]);
        return EXIT_USAGE;
    }
    comparison->qualified = !sole[0];
    if (!(comparison->qualified ? compare_all_checkpoints(comparison)
                                : compare_checkpoints(comparison, sole[0], sole[1]))) {
        say("out of memory");
        return EXIT_SOURCE;
    }
    if (invocation->tree.derive.select && !comparison->selected)
        say("select=%s matches no name on either side", invocation->tree.derive.select);
    else if (comparison->shared == 0 && comparison->entries.count)
        say("no name is on both sides; -o select=PREFIX strips a prefix such as \"state_dict.\"");
    int status = print_differences(&comparison->entries, comparison->qualified, comparison->partial,
                                   invocation->json);
    return status > comparison->read_status ? status : comparison->read_status;
}

int cmd_diff(struct invocation *invocation)
{
    struct comparison comparison = {.tolerance = {invocation->atol, invocation->rtol}};
    int status = EXIT_SOURCE;

    invocation->tree.derive.select_optional = true;
    comparison.trees[0] = open_tree(invocation, invocation->operands[0], &status);
    if (!comparison.trees[0])
        return status;
    comparison.trees[1] = open_tree(invocation, invocation->operands[1], &status);
    if (comparison.trees[1]) {
        status = compare_trees(&comparison, invocation);
        tree_free(comparison.trees[1]);
    }
    for (size_t i = 0; i < comparison.entries.count; i++)
        free(comparison.entries.items[i].failure);
    free(comparison.entries.items);
    tree_free(comparison.trees[0]);
    return status;
}

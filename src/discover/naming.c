/* Each checkpoint's name under checkpoints/, and which is the main one. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "tree/internal.h"
#include "util/checked.h"
#include "util/path.h"
#include "util/text.h"

/* Lower is better; INT_MAX for a checkpoint that cannot stand for its folder. */
static int claim_to_folder(const struct checkpoint *checkpoint)
{
    if (checkpoint->listed)
        return 0;
    return format_precedence(checkpoint->model.format, checkpoint->stem);
}

static int by_path(const void *a, const void *b)
{
    const struct checkpoint *x = *(struct checkpoint *const *)a,
                            *y = *(struct checkpoint *const *)b;
    int order = strcmp(x->path, y->path);

    return order ? order : (x->rank > y->rank) - (x->rank < y->rank);
}

static void check_count(struct build *build, const struct listed_checkpoint *listed,
                        const struct checkpoint *checkpoint)
{
    if (listed->has_count && listed->tensor_count != checkpoint->tensors_found)
        store_problem(build->store, PROBLEM_NOTE, source_path(listed->file),
                      "holds %zu tensors, but tensor_count_verified in %.300s is %llu",
                      checkpoint->tensors_found, source_path(listed->manifest),
                      (unsigned long long)listed->tensor_count);
}

/* A listed checkpoint that could not be read still has its folder, with its own files. */
static int mark_listed(struct build *build)
{
    struct tree *tree = build->tree;
    struct map by_file = {0};
    int result = 0;

    for (size_t i = 0; i < tree->checkpoints.count && result == 0; i++) {
        struct checkpoint *checkpoint = tree->checkpoints.items[i];

        if (!map_add(&by_file, source_path(checkpoint->files.items[0]), checkpoint))
            result = fail_memory(build->error);
    }
    for (size_t i = 0; i < build->findings.checkpoints.count && result == 0; i++) {
        const struct listed_checkpoint *listed = &build->findings.checkpoints.items[i];
        const char *path = source_path(listed->file);
        struct checkpoint *checkpoint = map_find(&by_file, path);

        if (checkpoint && checkpoint->format)
            check_count(build, listed, checkpoint);
        if (!checkpoint && source_shown(listed->file) && source_inside(listed->file)) {
            checkpoint = checkpoint_new(build, path);
            if (!checkpoint || !VEC_PUSH(&checkpoint->files, listed->file) ||
                !map_add(&by_file, path, checkpoint))
                result = fail_memory(build->error);
        }
        if (checkpoint)
            checkpoint->listed = true;
    }
    map_free(&by_file);
    return result;
}

/* A manifest that lists several checkpoints in one folder makes none of them stand for it. */
static int choose_conventional(struct build *build)
{
    struct tree *tree = build->tree;
    struct map best = {0}, crowded = {0};
    bool stored = true;

    for (size_t i = 0; i < tree->checkpoints.count && stored; i++) {
        struct checkpoint *checkpoint = tree->checkpoints.items[i];
        const struct checkpoint *rival = map_find(&best, checkpoint->folder);

        if (rival && rival->listed && checkpoint->listed)
            stored = map_add(&crowded, checkpoint->folder, checkpoint);
        else if (claim_to_folder(checkpoint) < (rival ? claim_to_folder(rival) : INT_MAX))
            stored = map_add(&best, checkpoint->folder, checkpoint);
    }
    for (size_t i = 0; i < tree->checkpoints.count; i++) {
        struct checkpoint *checkpoint = tree->checkpoints.items[i];

        checkpoint->conventional = map_find(&best, checkpoint->folder) == checkpoint &&
                                   !map_find(&crowded, checkpoint->folder);
    }
    map_free(&best);
    map_free(&crowded);
    return stored ? 0 : fail_memory(build->error);
}

/* Outside SOURCE, where map= led, a folder is known by its last component. */
static const char *shown_folder(const struct checkpoint *checkpoint)
{
    const char *inner = path_within(checkpoint->folder, "checkpoints");

    if (checkpoint->folder[0] == '/')
        return path_name(checkpoint->folder);
    return inner ? inner : checkpoint->folder;
}

static int give_names(struct build *build)
{
    struct tree *tree = build->tree;
    struct map best = {0};
    bool stored = true;

    for (size_t i = 0; i < tree->checkpoints.count && stored; i++) {
        struct checkpoint *checkpoint = tree->checkpoints.items[i];
        const char *folder = shown_folder(checkpoint);

        checkpoint->takes_folder = checkpoint->conventional && *folder;
        checkpoint->name = checkpoint->takes_folder
                               ? folder
                               : arena_printf(&tree->arena, "%s%s%s", folder, *folder ? "/" : "",
                                              checkpoint->stem);
        const struct checkpoint *rival =
            checkpoint->name ? map_find(&best, checkpoint->name) : NULL;
        stored = checkpoint->name && ((rival && rival->rank <= checkpoint->rank) ||
                                      map_add(&best, checkpoint->name, checkpoint));
    }
    for (size_t i = 0; i < tree->checkpoints.count && stored; i++) {
        struct checkpoint *checkpoint = tree->checkpoints.items[i];
        const struct checkpoint *rival = map_find(&best, checkpoint->name);

        if (rival && rival->rank < checkpoint->rank && !checkpoint->takes_folder &&
            *checkpoint->extension)
            stored = (checkpoint->name = arena_printf(&tree->arena, "%s.%s", checkpoint->name,
                                                      checkpoint->extension)) != NULL;
    }
    map_free(&best);
    return stored ? 0 : fail_memory(build->error);
}

/* Two tags of one Ollama model are one checkpoint, and so are two links to one file. */
static bool same_weights(const struct checkpoint *a, const struct checkpoint *b)
{
    if (a->files.count != b->files.count)
        return false;
    for (size_t i = 0; i < a->files.count; i++) {
        if (!source_same_file(a->files.items[i], b->files.items[i]))
            return false;
    }
    return true;
}

static struct checkpoint *only_one(const struct tree *tree, bool at_top)
{
    struct checkpoint *only = NULL;

    for (size_t i = 0; i < tree->checkpoints.count; i++) {
        struct checkpoint *checkpoint = tree->checkpoints.items[i];

        if (!checkpoint->format || (at_top && *checkpoint->folder))
            continue;
        if (only && !same_weights(only, checkpoint))
            return NULL;
        if (!only || (checkpoint->conventional && !only->conventional))
            only = checkpoint;
    }
    return only;
}

static struct checkpoint *choose_main(const struct build *build)
{
    const struct tree *tree = build->tree;
    struct checkpoint *only = only_one(tree, false);

    if (build->findings.release || build->findings.average.source)
        return NULL;
    for (size_t i = 0; i < tree->checkpoints.count && !only; i++) {
        struct checkpoint *checkpoint = tree->checkpoints.items[i];

        if (checkpoint->conventional && checkpoint->format && !*checkpoint->folder)
            only = checkpoint;
    }
    return only ? only : only_one(tree, true);
}

int name_checkpoints(struct build *build)
{
    if (mark_listed(build) < 0)
        return -1;
    VEC_SORT(&build->tree->checkpoints, by_path);
    if (choose_conventional(build) < 0 || give_names(build) < 0)
        return -1;
    build->tree->main = choose_main(build);
    return 0;
}

#include "cli/file_list.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "cli/paths.h"
#include "util/path.h"

/* A walk down the tree along one PATH. */
struct walk {
    struct file_list *list;
    struct buf path; /* of the node at hand */
    size_t matches;
    struct error error;
};

static int add_file(struct walk *walk, node_id node, const struct node_info *info)
{
    struct file_list *list = walk->list;

    walk->matches++;
    if (map_find(&list->paths, buf_text(&walk->path)))
        return 0;
    char *path = arena_string(&list->invocation->arena, buf_text(&walk->path));
    if (!path || !map_add(&list->paths, path, path) ||
        !VEC_PUSH(&list->items, (struct item){path, node, info->size, info->executable}))
        return fail_memory(&walk->error);
    return 0;
}

/*
 * Adds the files under a node that the glob leads to; with "", all. It matches a name at a time,
 * and passes over "latest", whose files are there under their own names.
 */
static int add_under(struct walk *walk, node_id node, const char *glob)
{
    struct tree *tree = walk->list->selection->tree;
    size_t length = walk->path.length, own = strcspn(glob, "/");
    const char *pattern = own > 0 ? arena_text(&walk->list->invocation->arena, glob, own) : "*";
    struct node_info info;

    if (walk->path.failed || !pattern)
        return fail_memory(&walk->error);
    if (tree_stat(tree, node, &info, &walk->error) < 0)
        return -1;
    if (!info.folder)
        return *glob || info.link ? 0 : add_file(walk, node, &info);
    struct tree_listing *listing = tree_list(tree, node, NULL, &walk->error);
    char name[NODE_NAME_BYTES];
    uint64_t position = 0;
    node_id child;
    int result = listing ? 0 : -1;
    while (result == 0 &&
           (result = listing_next(listing, NULL, &position, name, &child, &walk->error)) == 0 &&
           child) {
        if (strcmp(pattern, name) != 0 && fnmatch(pattern, name, 0) != 0)
            continue;
        path_append(&walk->path, name, strlen(name));
        result = add_under(walk, child, glob + own + (glob[own] == '/'));
        buf_truncate(&walk->path, length);
    }
    listing_close(listing);
    return result;
}

static int add_matches(struct walk *walk, const char *folder, const char *glob)
{
    node_id node = resolve_path(walk->list->selection, folder);

    buf_truncate(&walk->path, 0);
    if (!node || !path_resolve(&walk->path, folder, 0))
        return 0;
    return add_under(walk, node, glob);
}

/* A glob that matches no path is tried on the tensors, as other commands take one. */
static int add_glob(struct walk *walk, const char *written)
{
    struct arena *arena = &walk->list->invocation->arena;
    const char *glob = written + strspn(written, "/"), *typed = arena_printf(arena, "%s.*", glob);

    glob += strncmp(glob, "./", 2) == 0 ? 2 : 0;
    size_t fixed = strcspn(glob, "*?[");

    /* The folders that it names outright may be "latest", or lie outside SOURCE::NAME. */
    while (fixed > 0 && glob[fixed - 1] != '/')
        fixed--;
    const char *folder = arena_text(arena, glob, fixed);
    int result =
        typed && folder ? add_matches(walk, folder, glob + fixed) : fail_memory(&walk->error);
    if (result == 0 && walk->matches == 0)
        result = add_matches(walk, "params", glob);
    if (result == 0 && walk->matches == 0)
        result = add_matches(walk, "params", typed);
    return result;
}

static int list_path(struct file_list *list, const char *written)
{
    struct walk walk = {.list = list};
    bool is_glob = strpbrk(written, "*?[") && !resolve_path(list->selection, written);

    if (!is_glob && !find_path(list->selection, written))
        return EXIT_USAGE;
    int result = is_glob ? add_glob(&walk, written) : add_matches(&walk, written, "");
    if (result == 0 && walk.path.failed)
        result = fail_memory(&walk.error);
    buf_free(&walk.path);
    if (result < 0)
        return read_failure(&walk.error);
    if (!is_glob || walk.matches > 0)
        return EXIT_DONE;
    say_no_match(list->selection, 1, "", written);
    return EXIT_USAGE;
}

/* With no PATH: params/, or if there is no main checkpoint, that of each. */
static int list_tensors(struct file_list *list)
{
    struct selection *selection = list->selection;
    const struct checkpoint *checkpoint = NULL;
    int status = EXIT_DONE;

    if (selection->named || selection_get(selection, ""))
        return list_path(list, "params");
    for (size_t i = 0;
         status == EXIT_DONE && (checkpoint = selection_step(selection, i, checkpoint)); i++) {
        const char *path = arena_printf(
            &list->invocation->arena, "%s%s/params",
            selection_is_average(selection, checkpoint) ? "" : CHECKPOINTS "/", checkpoint->name);

        if (!checkpoint->format && !all_listed(checkpoint))
            raise_status(&selection->status, EXIT_FAILED);
        if (checkpoint->params.list.count > 0)
            status = path ? list_path(list, path) : out_of_memory();
    }
    if (status != EXIT_DONE || list->items.count > 0)
        return status;
    say("%s: holds no tensor; name what to extract, such as \"files\"", selection->label);
    return EXIT_USAGE;
}

int list_extraction(struct file_list *list)
{
    const struct invocation *invocation = list->invocation;
    struct option_use use = {0};
    int status = invocation->operand_count > 2 ? EXIT_DONE : list_tensors(list);

    for (size_t i = 2; i < invocation->operand_count && status == EXIT_DONE; i++)
        status = list_path(list, invocation->operands[i]);
    for (size_t i = 0; i < list->items.count; i++)
        option_use_add(&use, list->selection, list->items.items[i].path);
    return status == EXIT_DONE ? option_use_check(&use, list->selection) : status;
}

int list_folder(struct file_list *list, node_id folder)
{
    struct walk walk = {.list = list};
    int status = add_under(&walk, folder, "") < 0 ? read_failure(&walk.error) : EXIT_DONE;

    buf_free(&walk.path);
    return status;
}

uint64_t file_list_bytes(const struct file_list *list)
{
    uint64_t bytes = 0;

    for (size_t i = 0; i < list->items.count; i++)
        bytes += list->items.items[i].size;
    return bytes;
}

void file_list_free(struct file_list *list)
{
    free(list->items.items);
    map_free(&list->paths);
}

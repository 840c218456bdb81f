#include "cli/extract_plan.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "cli/open.h"
#include "util/path.h"

/* A walk down the tree along one PATH. */
struct walk {
    struct plan *plan;
    struct buf path; /* of the node at hand */
    size_t matches;
    struct error error;
};

static int add_file(struct walk *walk, node_id node)
{
    struct plan *plan = walk->plan;
    struct node_info info;

    walk->matches++;
    if (map_find(&plan->planned, buf_text(&walk->path)))
        return 0;
    if (tree_stat(plan->tree, node, &info, &walk->error) < 0)
        return -1;
    char *path = arena_string(&plan->invocation->arena, buf_text(&walk->path));
    plan->bytes += info.size;
    if (!path || !map_add(&plan->planned, path, path) ||
        !VEC_PUSH(&plan->items, (struct item){path, node, info.executable}))
        return fail_memory(&walk->error);
    return 0;
}

/* Adds the files under a node that the glob leads to; with "", all. It matches a name at a time. */
static int add_under(struct walk *walk, node_id node, const char *glob)
{
    char name[NODE_NAME_BYTES];
    uint64_t position = 0;
    size_t length = walk->path.length, own = strcspn(glob, "/");
    const char *pattern = own > 0 ? arena_text(&walk->plan->invocation->arena, glob, own) : "*";

    if (walk->path.failed || !pattern)
        return fail_memory(&walk->error);
    if (!tree_is_folder(walk->plan->tree, node))
        return *glob ? 0 : add_file(walk, node);
    for (node_id child; (child = tree_entry(walk->plan->tree, node, &position, name));) {
        if (strcmp(pattern, name) != 0 && fnmatch(pattern, name, 0) != 0)
            continue;
        path_append(&walk->path, name, strlen(name));
        if (add_under(walk, child, glob + own + (glob[own] == '/')) < 0)
            return -1;
        buf_truncate(&walk->path, length);
    }
    return 0;
}

static int add_matches(struct walk *walk, const char *folder, const char *glob)
{
    node_id node = tree_resolve(walk->plan->tree, folder);

    buf_truncate(&walk->path, 0);
    if (!node || !path_resolve(&walk->path, folder, 0))
        return 0;
    return add_under(walk, node, glob);
}

/* A glob that matches no path is tried on the tensors, as other commands take one. */
static int add_glob(struct walk *walk, const char *written)
{
    struct arena *arena = &walk->plan->invocation->arena;
    const char *glob = written + strspn(written, "/"), *typed = arena_printf(arena, "%s.*", glob);

    glob += strncmp(glob, "./", 2) == 0 ? 2 : 0;
    int result = typed ? add_matches(walk, "", glob) : fail_memory(&walk->error);
    if (result == 0 && walk->matches == 0)
        result = add_matches(walk, "params", glob);
    if (result == 0 && walk->matches == 0)
        result = add_matches(walk, "params", typed);
    return result;
}

static int plan_path(struct plan *plan, const char *written)
{
    struct walk walk = {.plan = plan};
    bool is_glob = strpbrk(written, "*?[") && !tree_resolve(plan->tree, written);

    if (!is_glob && !find_path(plan->tree, written))
        return EXIT_USAGE;
    int result = is_glob ? add_glob(&walk, written) : add_matches(&walk, written, "");
    if (result == 0 && walk.path.failed)
        result = fail_memory(&walk.error);
    buf_free(&walk.path);
    if (result < 0)
        return read_failure(&walk.error);
    if (!is_glob || walk.matches > 0)
        return EXIT_DONE;
    say_no_match(&(struct selection){.label = written, .tree = plan->tree}, 1, "",
                 path_name(written));
    return EXIT_USAGE;
}

/* With no PATH: params/, or if there is no main checkpoint, that of each. */
static int plan_tensors(struct plan *plan)
{
    const struct checkpoint *checkpoint;
    int status = EXIT_DONE;

    if (tree_main(plan->tree))
        return plan_path(plan, "params");
    for (size_t i = 0; status == EXIT_DONE && (checkpoint = tree_checkpoint(plan->tree, i)); i++) {
        const char *path = arena_printf(
            &plan->invocation->arena, "%s%s/params",
            checkpoint == tree_average(plan->tree) ? "" : "checkpoints/", checkpoint->name);

        if (checkpoint->params.list.count > 0)
            status = path ? plan_path(plan, path) : out_of_memory();
    }
    if (status != EXIT_DONE || plan->items.count > 0)
        return status;
    say("%s: holds no tensor; name what to extract, such as \"files\"",
        source_label(plan->invocation, plan->invocation->operands[0]));
    return EXIT_USAGE;
}

int plan_extraction(struct plan *plan)
{
    const struct invocation *invocation = plan->invocation;
    int status = invocation->operand_count > 2 ? EXIT_DONE : plan_tensors(plan);

    for (size_t i = 2; i < invocation->operand_count && status == EXIT_DONE; i++)
        status = plan_path(plan, invocation->operands[i]);
    return status;
}

void plan_free(struct plan *plan)
{
    free(plan->items.items);
    map_free(&plan->planned);
}

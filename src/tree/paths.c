/* Finding one's way among nodes. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tree/node.h"

/* A folder as it was when it was opened, so that a change does not skip or repeat an entry. */
struct tree_listing {
    struct target folder;
    struct children children;
};

static int get_folder(const struct tree *tree, node_id id, struct target *folder,
                      struct error *error)
{
    if (target_get(tree, id, folder, error) < 0)
        return -1;
    if (folder->is_tensor || !node_is_folder(folder->node))
        return fail_code(error, ENOTDIR, "is not a folder");
    return folder->node->kind == NODE_VIEW ? target_open(folder, error) : 0;
}

static int enter_child(const struct target *folder, const struct child *child,
                       const struct visitor *visitor, node_id *id, struct error *error)
{
    struct node node = child->node;

    /* Users see different files in it, and mappings of one inode share their pages. */
    if (node.kind == NODE_STATUS && visitor)
        node.index = visitor->uid + 1;
    return inode_enter(folder->tree, folder->inode, child->name, &node, id, error);
}

/* NULL if the view has no file for it. */
static const char *suffix_of(const struct target *view, const struct tensor *listed)
{
    struct tensor tensor;

    return listed && view_tensor(view->view, view->layout->checkpoint, listed, &tensor)
               ? view_suffix(view->view, &tensor)
               : NULL;
}

static node_id find_tensor(const struct target *view, const char *name)
{
    const struct tensor_set *set = view_set(view->view, view->layout->checkpoint);
    const char *dot = strrchr(name, '.');
    const struct tensor *tensor = dot ? tensor_set_find(set, name, (size_t)(dot - name)) : NULL;
    const char *suffix = suffix_of(view, tensor);

    return suffix && strcmp(suffix, dot + 1) == 0
               ? tensor_enter(view, (size_t)(tensor - set->list.items))
               : 0;
}

int tree_find(const struct tree *tree, node_id id, const char *name, const struct visitor *visitor,
              node_id *node, struct error *error)
{
    struct children children = {0};
    struct target folder;
    int result = get_folder(tree, id, &folder, error);

    *node = 0;
    if (result == 0 && folder.view)
        *node = find_tensor(&folder, name);
    else if (result == 0)
        result = folder_children(&folder, name, &children, error);
    if (result == 0 && children.list.count > 0)
        result = enter_child(&folder, &children.list.items[0], visitor, node, error);
    children_free(&children);
    target_put(&folder);
    return result;
}

struct tree_listing *tree_list(const struct tree *tree, node_id id, const struct visitor *visitor,
                               struct error *error)
{
    struct tree_listing *listing = calloc(1, sizeof *listing);

    if (!listing)
        return fail_memory_null(error);
    struct target *folder = &listing->folder;
    if (get_folder(tree, id, folder, error) == 0 && target_permits(folder, visitor, error) == 0 &&
        (folder->view || folder_children(folder, NULL, &listing->children, error) == 0))
        return listing;
    listing_close(listing);
    return NULL;
}

static bool is_hidden(const struct tree *tree, const struct node *node,
                      const struct visitor *visitor)
{
    struct error unused;

    return visitor && node_is_folder(node) &&
           target_permits(&(struct target){.tree = tree, .node = node}, visitor, &unused) < 0;
}

int listing_next(struct tree_listing *listing, const struct visitor *visitor, uint64_t *position,
                 char name[NODE_NAME_BYTES], node_id *node, struct error *error)
{
    const struct target *folder = &listing->folder;
    const struct tensor_set *set =
        folder->view ? view_set(folder->view, folder->layout->checkpoint) : NULL;

    *node = 0;
    while (set && *position < set->list.count) {
        size_t index = (size_t)(*position)++;
        const char *suffix = suffix_of(folder, &set->list.items[index]);

        if (suffix) {
            snprintf(name, NODE_NAME_BYTES, "%s.%s", set->stems[index], suffix);
            *node = tensor_enter(folder, index);
            return 0;
        }
    }
    while (*position < listing->children.list.count) {
        const struct child *child = &listing->children.list.items[(*position)++];

        if (!is_hidden(folder->tree, &child->node, visitor)) {
            snprintf(name, NODE_NAME_BYTES, "%s", child->name);
            return enter_child(folder, child, visitor, node, error);
        }
    }
    return 0;
}

void listing_close(struct tree_listing *listing)
{
    if (!listing)
        return;
    children_free(&listing->children);
    target_put(&listing->folder);
    free(listing);
}

int tree_read_link(const struct tree *tree, node_id id, struct buf *out, struct error *error)
{
    struct target link;
    int result = target_get(tree, id, &link, error);

    if (result == 0 && link.node->kind != NODE_LATEST)
        result = fail(error, "is not a link");
    target_put(&link);
    if (result < 0)
        return -1;
    size_t start = out->length + strlen(CHECKPOINTS "/");
    watch_catch_up(tree->watch);
    buf_puts(out, CHECKPOINTS "/");
    if (catalog_latest(tree->catalog, out, error) < 0)
        return -1;
    return out->length > start ? 0 : fail_code(error, ESTALE, "no checkpoint is whole");
}

static enum node_kind kind_of(const struct tree *tree, node_id id)
{
    struct target target;
    struct error unused;
    enum node_kind kind = target_get(tree, id, &target, &unused) < 0 || target.is_tensor
                              ? NODE_MADE
                              : target.node->kind;

    target_put(&target);
    return kind;
}

bool tree_is_folder(const struct tree *tree, node_id id)
{
    return node_is_folder(&(struct node){.kind = (uint8_t)kind_of(tree, id)});
}

node_id tree_parent(const struct tree *tree, node_id id)
{
    struct target target;
    struct error unused;
    node_id parent = target_get(tree, id, &target, &unused) < 0 ? 0
                     : target.is_tensor                         ? target.inode->id
                                                                : target.inode->parent;

    target_put(&target);
    return parent;
}

static int follow(const struct tree *tree, node_id *node, struct error *error)
{
    struct buf path = {0};
    int result = tree_read_link(tree, *node, &path, error) < 0
                     ? -1
                     : tree_find_path(tree, path.data, node, error);

    buf_free(&path);
    return result;
}

int tree_find_path(const struct tree *tree, const char *path, node_id *node, struct error *error)
{
    *node = TREE_ROOT;
    for (size_t length; *node && *path; path += length + (path[length] == '/')) {
        char name[NODE_NAME_BYTES];

        length = strcspn(path, "/");
        snprintf(name, sizeof name, "%.*s", (int)length, path);
        if (length == 0 || strcmp(name, ".") == 0)
            continue;
        if (length >= sizeof name || !tree_is_folder(tree, *node)) {
            *node = 0;
        } else if (tree_find(tree, *node, name, NULL, node, error) < 0 ||
                   (kind_of(tree, *node) == NODE_LATEST && follow(tree, node, error) < 0)) {
            *node = 0;
            return -1;
        }
    }
    return 0;
}

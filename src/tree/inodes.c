/*
 * Nodes, and finding one's way among them. A stored node's id is its position plus one. The files
 * of a view are not stored: their id is the view's in the high half and the tensor's index in the
 * low.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tree/internal.h"
#include "util/path.h"

enum {
    ID_BITS = 32
};

static bool has_entries(const struct node *node)
{
    return node->kind == NODE_FOLDER || node->kind == NODE_VIEW;
}

struct node *node_add(struct tree *tree, struct node *parent, const char *name, enum node_kind kind)
{
    struct node *node = arena_alloc(&tree->arena, sizeof *node);

    if (!node || tree->nodes.count >= UINT32_MAX - 1)
        return NULL;
    node->name = name;
    node->kind = (uint8_t)kind;
    node->id = (uint32_t)tree->nodes.count + 1;
    node->parent = parent ? parent->id : node->id;
    if (has_entries(node) && !(node->folder = arena_alloc(&tree->arena, sizeof *node->folder)))
        return NULL;
    if (!VEC_PUSH(&tree->nodes, node))
        return NULL;
    if (parent && (!VEC_PUSH(&parent->folder->children, node) ||
                   !map_add(&parent->folder->by_name, name, node)))
        return NULL;
    return node;
}

struct node *node_child(const struct node *parent, const char *name, size_t length)
{
    return map_get(&parent->folder->by_name, name, length);
}

static int compare_nodes(const void *a, const void *b)
{
    return strcmp((*(struct node *const *)a)->name, (*(struct node *const *)b)->name);
}

void nodes_finish(struct tree *tree)
{
    for (size_t i = 0; i < tree->nodes.count; i++) {
        const struct node *node = tree->nodes.items[i];

        if (!has_entries(node))
            continue;
        map_free(&node->folder->by_name);
        VEC_SORT(&node->folder->children, compare_nodes);
    }
}

void nodes_free(struct tree *tree)
{
    for (size_t i = 0; i < tree->nodes.count; i++) {
        const struct node *node = tree->nodes.items[i];

        if (!has_entries(node))
            continue;
        map_free(&node->folder->by_name);
        free(node->folder->children.items);
    }
    free(tree->nodes.items);
}

bool node_target(const struct tree *tree, node_id id, struct target *target)
{
    uint64_t stored = id >> ID_BITS ? id >> ID_BITS : id;

    *target = (struct target){0};
    if (stored == 0 || stored > tree->nodes.count)
        return false;
    const struct node *node = target->node = tree->nodes.items[stored - 1];
    if (node->kind == NODE_DOCUMENT)
        target->checkpoint = node->document->checkpoint;
    if (node->kind != NODE_VIEW)
        return stored == id;
    target->checkpoint = node->folder->checkpoint;
    target->set = view_set(node->view, target->checkpoint);
    if (stored == id)
        return true;
    if ((uint32_t)id >= target->set->list.count)
        return false;
    target->tensor = &target->set->list.items[(uint32_t)id];
    return true;
}

static bool find_folder(const struct tree *tree, node_id id, struct target *target)
{
    return node_target(tree, id, target) && !target->tensor && has_entries(target->node);
}

bool tree_is_folder(const struct tree *tree, node_id node)
{
    struct target target;

    return find_folder(tree, node, &target);
}

node_id tree_parent(const struct tree *tree, node_id node)
{
    struct target target;

    if (!node_target(tree, node, &target))
        return 0;
    return target.tensor ? target.node->id : target.node->parent;
}

static node_id lookup_tensor(const struct target *view, const char *name)
{
    const char *dot = strrchr(name, '.');
    const struct tensor *tensor =
        dot ? tensor_set_find(view->set, name, (size_t)(dot - name)) : NULL;
    const char *suffix = tensor ? view_suffix(view->node->view, tensor) : NULL;

    if (!suffix || strcmp(suffix, dot + 1) != 0)
        return 0;
    return (node_id)view->node->id << ID_BITS | (node_id)(tensor - view->set->list.items);
}

node_id tree_lookup(const struct tree *tree, node_id folder, const char *name)
{
    struct node wanted = {.name = name}, *key = &wanted;
    struct target target;

    if (!find_folder(tree, folder, &target))
        return 0;
    if (target.set)
        return lookup_tensor(&target, name);
    const struct folder *own = target.node->folder;
    struct node **found = own->children.count == 0
                              ? NULL
                              : bsearch(&key, own->children.items, own->children.count,
                                        sizeof(void *), compare_nodes);
    return found ? (*found)->id : 0;
}

node_id tree_resolve(const struct tree *tree, const char *path)
{
    node_id node = TREE_ROOT;

    while (node && *path) {
        size_t length = strcspn(path, "/");
        char name[NODE_NAME_BYTES];

        if (length >= sizeof name)
            return 0;
        memcpy(name, path, length);
        name[length] = '\0';
        if (length > 0 && strcmp(name, ".") != 0)
            node = tree_lookup(tree, node, name);
        path += length + (path[length] == '/');
    }
    return node;
}

node_id tree_entry(const struct tree *tree, node_id folder, uint64_t *position,
                   char name[NODE_NAME_BYTES])
{
    struct target target;

    if (!find_folder(tree, folder, &target))
        return 0;
    while (target.set && *position < target.set->list.count) {
        size_t index = (size_t)(*position)++;
        const char *suffix = view_suffix(target.node->view, &target.set->list.items[index]);

        if (!suffix)
            continue;
        snprintf(name, NODE_NAME_BYTES, "%s.%s", target.set->stems[index], suffix);
        return folder << ID_BITS | index;
    }
    if (*position >= target.node->folder->children.count)
        return 0;
    const struct node *child = target.node->folder->children.items[(*position)++];
    snprintf(name, NODE_NAME_BYTES, "%s", child->name);
    return child->id;
}

static int document_size(struct document *document, uint64_t *size, struct error *error)
{
    const struct reader *reader = document_reader(document, error);

    *size = reader ? reader->size : 0;
    return reader ? 0 : -1;
}

static struct timespec time_of(const struct tree *tree, const struct target *target)
{
    const struct source *source = NULL;

    if (target->tensor)
        source = target->tensor->source;
    else if (target->node->kind == NODE_SOURCE || target->node->kind == NODE_TEXT)
        source = target->node->source;
    else if (target->checkpoint && target->checkpoint->headers.count > 0)
        source = target->checkpoint->headers.items[0];
    return source && source_present(source) ? source_modified(source) : tree->built;
}

int tree_stat(struct tree *tree, node_id id, struct node_info *info, struct error *error)
{
    struct target target;

    if (!node_target(tree, id, &target))
        return fail_code(error, ENOENT, "no such file");
    const struct node *node = target.node;
    *info = (struct node_info){.size_final = true, .modified = time_of(tree, &target)};
    if (target.tensor)
        return view_file_size(node->view, target.tensor, &info->size, error);
    switch (node->kind) {
    case NODE_SOURCE:
        info->size = source_size(node->source, &info->size_final);
        info->executable = source_executable(node->source);
        return 0;
    case NODE_DOCUMENT:
        return document_size(node->document, &info->size, error);
    case NODE_TEXT:
        info->size = node->text->size;
        return 0;
    case NODE_STATUS:
        info->live = true;
        info->size_final = false;
        return status_size(tree, &info->size, error);
    default:
        info->folder = true;
        return 0;
    }
}

/*
 * The inode table. A new version gets a new number, and a number is not used again for the next
 * four billion, so no page that the kernel keeps is ever stale and it need never be told of a
 * change.
 */
#include <stdlib.h>
#include <string.h>

#include "source/listing.h"
#include "tree/node.h"
#include "util/checked.h"
#include "util/lock.h"
#include "util/parallel.h"

#define SWEEP_SECONDS 30.0
/* An open may still follow a look-up, and if it is the kernel's second try there is no third. */
#define FRESH_SECONDS 2.0

enum {
    ID_BITS = 32,
    LOSSES_MIN = 64, /* that are worth a sweep, which otherwise waits for its time */
};

SLIST_HEAD(inode_list, tree_inode);

struct inodes {
    struct lock lock;
    struct map by_id;
    struct map by_name;
    uint32_t last_id;
    uint64_t losses_swept;
    double swept_at;
    bool left_fresh; /* the last sweep left some that have gone */
};

static size_t key_length(const char *name)
{
    return sizeof(uint32_t) + strlen(name);
}

static struct tree_inode *inode_new(uint32_t parent, const char *name, const struct node *node)
{
    const char *texts[] = {node->path, node->mirrors};
    size_t size = sizeof(struct tree_inode) + strlen(name) + 1;

    for (size_t i = 0; i < COUNT_OF(texts); i++)
        size += texts[i] ? strlen(texts[i]) + 1 : 0;
    struct tree_inode *inode = calloc(1, size);
    if (!inode)
        return NULL;
    inode->node = *node;
    inode->parent = parent;
    char *at = stpcpy(inode->name, name) + 1;
    if (node->path) {
        inode->node.path = at;
        at = stpcpy(at, node->path) + 1;
    }
    if (node->mirrors)
        inode->node.mirrors = memcpy(at, node->mirrors, strlen(node->mirrors) + 1);
    reading_hold(node->reading);
    return inode;
}

/* Releasing a reading can close files, so this is done outside the lock. */
static void inode_free(struct tree_inode *inode)
{
    reading_release(inode->node.reading);
    free(inode);
}

static void free_unused(struct inode_list *unused)
{
    for (struct tree_inode *inode = SLIST_FIRST(unused), *next; inode; inode = next) {
        next = SLIST_NEXT(inode, among_unused);
        inode_free(inode);
    }
}

static void unname(struct inodes *inodes, struct tree_inode *inode)
{
    if (inode->named)
        map_remove(&inodes->by_name, &inode->parent, key_length(inode->name));
    inode->named = false;
}

static void drop_if_unused(struct inodes *inodes, struct tree_inode *inode,
                           struct inode_list *unused)
{
    lock_assert_held(&inodes->lock);
    if (inode->lookups > 0 || inode->users > 0 || inode->id == TREE_ROOT)
        return;
    unname(inodes, inode);
    map_remove(&inodes->by_id, &inode->id, sizeof inode->id);
    SLIST_INSERT_HEAD(unused, inode, among_unused);
}

static bool number(struct inodes *inodes, struct tree_inode *inode)
{
    do
        inode->id = ++inodes->last_id;
    while (inode->id == 0 || map_get(&inodes->by_id, &inode->id, sizeof inode->id));
    return map_put(&inodes->by_id, &inode->id, sizeof inode->id, inode);
}

struct inodes *inodes_new(void)
{
    struct inodes *inodes = calloc(1, sizeof *inodes);
    struct tree_inode *root =
        inode_new(TREE_ROOT, "", &(struct node){.kind = NODE_HOST, .part = ROOT_MAIN});

    if (inodes && root && number(inodes, root)) {
        lock_init(&inodes->lock, LOCK_INODES);
        return inodes;
    }
    free(inodes);
    free(root);
    return NULL;
}

void inodes_free(struct inodes *inodes)
{
    struct tree_inode *inode;

    if (!inodes)
        return;
    for (size_t at = 0; (inode = map_next(&inodes->by_id, &at));)
        inode_free(inode);
    map_free(&inodes->by_id);
    map_free(&inodes->by_name);
    free(inodes);
}

static int describe_source(const struct tree *tree, struct tree_inode *inode, struct error *error)
{
    struct store *store = store_new(tree->source->ledger, STORE_PASSING);
    struct source *source = store ? store_source(store, inode->node.path) : NULL;
    int result = source ? source_facts(source, &inode->facts, error) : fail_memory(error);

    if (result == 0) {
        inode->modified = source_present(source) ? source_modified(source) : tree->built;
        inode->executable = source_executable(source);
    }
    store_free(store);
    return result;
}

static bool same_node(const struct tree_inode *a, const struct tree_inode *b)
{
    const struct node *x = &a->node, *y = &b->node;

    return x->kind == y->kind && x->part == y->part && x->edition == y->edition &&
           x->index == y->index && x->reading == y->reading && same_text(x->path, y->path) &&
           same_text(x->mirrors, y->mirrors) &&
           source_stamp_equal(&a->facts.stamp, &b->facts.stamp);
}

static void count_lookup(struct tree_inode *inode)
{
    inode->lookups++;
    inode->looked_up_at = monotonic_seconds();
}

int inode_enter(const struct tree *tree, const struct tree_inode *folder, const char *name,
                const struct node *node, node_id *id, struct error *error)
{
    struct inodes *inodes = tree->inodes;
    struct tree_inode *fresh = inode_new(folder->id, name, node);

    if (!fresh)
        return fail_memory(error);
    if (node->kind == NODE_SOURCE && describe_source(tree, fresh, error) < 0) {
        inode_free(fresh);
        return -1;
    }
    lock_acquire(&inodes->lock);
    struct tree_inode *inode = map_get(&inodes->by_name, &fresh->parent, key_length(name));
    if (!inode || !same_node(inode, fresh)) {
        if (inode)
            unname(inodes, inode);
        inode = number(inodes, fresh) ? fresh : NULL;
        fresh->named = inode && map_put(&inodes->by_name, &fresh->parent, key_length(name), fresh);
    }
    *id = inode ? inode->id : 0;
    if (inode)
        count_lookup(inode);
    lock_release(&inodes->lock);
    if (inode != fresh)
        inode_free(fresh);
    return inode ? 0 : fail_memory(error);
}

node_id tensor_enter(const struct target *view, size_t position)
{
    lock_acquire(&view->tree->inodes->lock);
    count_lookup(view->inode);
    lock_release(&view->tree->inodes->lock);
    return (node_id)view->inode->id << ID_BITS | position;
}

static struct tree_inode *inode_of(const struct inodes *inodes, node_id id)
{
    uint32_t stored = (uint32_t)(id >> ID_BITS ? id >> ID_BITS : id);

    return map_get(&inodes->by_id, &stored, sizeof stored);
}

void tree_forget(const struct tree *tree, node_id id, uint64_t count)
{
    struct inode_list unused = {0};

    lock_acquire(&tree->inodes->lock);
    struct tree_inode *inode = inode_of(tree->inodes, id);
    if (inode) {
        inode->lookups -= min_u64(count, inode->lookups);
        drop_if_unused(tree->inodes, inode, &unused);
    }
    lock_release(&tree->inodes->lock);
    free_unused(&unused);
}

int target_get(const struct tree *tree, node_id id, struct target *target, struct error *error)
{
    *target = (struct target){.tree = tree, .is_tensor = id >> ID_BITS, .position = (uint32_t)id};
    lock_acquire(&tree->inodes->lock);
    struct tree_inode *inode = inode_of(tree->inodes, id);
    if (inode && (!target->is_tensor || inode->node.kind == NODE_VIEW)) {
        inode->users++;
        target->inode = inode;
        target->node = &inode->node;
    }
    lock_release(&tree->inodes->lock);
    return target->inode ? 0 : fail_code(error, ESTALE, "the file has gone");
}

void target_put(struct target *target)
{
    struct inode_list unused = {0};

    target_close(target);
    if (!target->inode)
        return;
    lock_acquire(&target->tree->inodes->lock);
    target->inode->users--;
    drop_if_unused(target->tree->inodes, target->inode, &unused);
    lock_release(&target->tree->inodes->lock);
    target->inode = NULL;
    free_unused(&unused);
}

static bool has_folder(const struct tree *tree, const char *path)
{
    return volume_has_scanned(tree->source->volume, path) ||
           ledger_shown_at(tree->source->ledger, path) == PATH_FOLDER;
}

static bool has_gone(const struct tree *tree, const struct tree_inode *inode)
{
    const struct node *node = &inode->node;
    struct arena arena = {0};
    struct found_file found;
    struct error unused;

    if (node->reading)
        return reading_is_retired(node->reading);
    if (node->kind == NODE_FILES)
        return !has_folder(tree, node->path);
    if (node->kind == NODE_HOST && node->part == HOST_NAMED && *node->path)
        return !catalog_knows_name(tree->catalog, node->path) &&
               !(node->mirrors && has_folder(tree, node->mirrors));
    if (node->kind != NODE_SOURCE)
        return false;
    bool gone =
        !inode->named ||
        (volume_find_listed(tree->source->volume, node->path, &arena, &found, &unused) == 0 &&
         !identity_equal(&found.info.identity, &inode->facts.stamp.identity));
    arena_free(&arena);
    return gone;
}

/* A request for a number that is not known gives ESTALE, and the kernel then asks for the name. */
void inodes_sweep(const struct tree *tree)
{
    struct inodes *inodes = tree->inodes;
    uint64_t losses = catalog_losses(tree->catalog), fresh = losses - inodes->losses_swept;
    double now = monotonic_seconds();
    VEC(struct tree_inode *) gone = {0};
    struct inode_list unused = {0};
    struct tree_inode *inode;

    lock_acquire(&inodes->lock);
    if (fresh >= max_u64(LOSSES_MIN, inodes->by_id.count / 4) ||
        ((fresh > 0 || inodes->left_fresh) && now > inodes->swept_at + SWEEP_SECONDS)) {
        inodes->left_fresh = false;
        for (size_t at = 0; (inode = map_next(&inodes->by_id, &at));) {
            if (inode->users > 0 || !has_gone(tree, inode))
                continue;
            if (now < inode->looked_up_at + FRESH_SECONDS)
                inodes->left_fresh = true;
            else
                VEC_PUSH(&gone, inode);
        }
        inodes->losses_swept = losses;
        inodes->swept_at = now;
    }
    for (size_t i = 0; i < gone.count; i++) {
        gone.items[i]->lookups = 0;
        drop_if_unused(inodes, gone.items[i], &unused);
    }
    lock_release(&inodes->lock);
    free(gone.items);
    free_unused(&unused);
}

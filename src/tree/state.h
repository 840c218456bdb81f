/* The inside of a tree. */
#ifndef TREE_STATE_H
#define TREE_STATE_H

#include <stdatomic.h>

#include "discover/catalog.h"
#include "source/watch.h"
#include "tree/tree.h"

struct tree {
    struct tree_options options;
    struct log *log;
    struct catalog *catalog;
    const struct catalog_facts *source;
    struct watch *watch;
    struct read_cache *cache;
    struct inodes *inodes;
    struct ahead *ahead;
    struct store *store;
    struct timespec built;
    bool has_digests;
    _Atomic uint64_t status_size;
    struct arena arena;
};

/* tree.c */
bool counts_as_digest(const struct tree *tree, struct source *source);

/* status.c */
uint64_t status_size(struct tree *tree);
int status_snapshot(struct tree *tree, const struct visitor *visitor, struct buf *out,
                    struct error *error);

#endif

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
    struct watch *watch;
    struct read_cache *cache;
    struct inodes *inodes;
    struct ahead *ahead;
    struct held *held; /* the checkpoints that a command has asked for */
    struct store *store;
    struct timespec built;
    bool has_digests;
    _Atomic uint64_t status_size;
    struct arena arena;
};

/* tree.c */
bool counts_as_digest(const struct tree *tree, struct source *source);

/* held.c */
struct held *held_new(void);
/* For the calls that cannot return one. */
void note_command_failure(const struct tree *tree, const struct error *error);
void held_free(struct held *held);

/* status.c */
uint64_t status_size(struct tree *tree);
int status_snapshot(struct tree *tree, const struct visitor *visitor, struct buf *out,
                    struct error *error);

#endif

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

/* layout.c */
/* The files that the views make of one parsed checkpoint. */
struct layout {
    struct body *body;
    const struct checkpoint *checkpoint;
    unsigned tensor_views; /* a bit for each that shows some tensor */
    view_file_list files;
    struct read_cache *cache;
    struct shards *shards; /* for checking ahead; NULL unless it has many files */
};

/* Of a checkpoint that the catalog has made. */
static inline const struct layout *layout_of(const struct checkpoint *checkpoint)
{
    return ((const struct edition *)checkpoint)->layout;
}

struct presenter layout_presenter(struct tree *tree);

/* ahead.c */
/* NULL when memory runs out. It starts no thread until one is needed. */
struct ahead *ahead_new(void);
/* Once checks have been cancelled. Takes NULL. False if a thread is stuck; nothing is then freed.
 */
bool ahead_stop(struct ahead *ahead);

int shards_prepare(struct layout *layout, struct error *error);
void shards_free(struct shards *shards); /* takes NULL */
/* A tensor in this source is being opened. Gives the count to add its reads to, or NULL. */
atomic_uint_fast64_t *ahead_note_open(struct ahead *ahead, const struct layout *layout,
                                      struct source *source);

/* tree.c */
bool counts_as_digest(const struct tree *tree, struct source *source);

/* status.c */
uint64_t status_size(struct tree *tree);
int status_snapshot(struct tree *tree, const struct visitor *visitor, struct buf *out,
                    struct error *error);

#endif

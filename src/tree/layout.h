/* The files that the views make of one parsed checkpoint. */
#ifndef TREE_LAYOUT_H
#define TREE_LAYOUT_H

#include "load/reading.h"
#include "view/view.h"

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

struct tree;

struct presenter layout_presenter(struct tree *tree);

#endif

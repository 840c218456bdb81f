/* Tensors taken together, by their layer or by their kind of module. */
#ifndef ANALYSIS_GROUPS_H
#define ANALYSIS_GROUPS_H

#include "analysis/distance.h"
#include "util/map.h"

struct group {
    const char *name;
    size_t tensors;
    size_t differing;
    struct distance distance; /* of those that are weights on both sides */
};

/* A zeroed one is empty. */
struct groups {
    VEC(struct group *) list;
    struct map by_name;
    struct arena arena;
};

/* Appends "model.layers.3" for all that lies in it, and else the name of the tensor's module. */
void put_layer_name(struct buf *out, const char *tensor);
/* Appends "model.layers.*.mlp.experts.*.up_proj" for the weights and biases of all of those. */
void put_kind_name(struct buf *out, const char *tensor);
/* The length of a layer's name without its number; all of it if it has none. */
size_t layer_stem_length(const char *layer);

/* The one with this name, which is added if it is new. NULL when memory runs out. */
struct group *groups_get(struct groups *groups, const struct buf *name);
void groups_sort_by_name(struct groups *groups);
void groups_free(struct groups *groups);

#endif

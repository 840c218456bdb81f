/* How far each layer of a run moved from each step to the next. */
#ifndef ANALYSIS_MOVEMENT_H
#define ANALYSIS_MOVEMENT_H

#include "analysis/compare.h"

/*
 * A move is a rel_l2, with the earlier step as the reference. It is infinite where a NaN or an
 * infinity came or went, and NaN where the two steps have nothing to compare.
 */
struct layer_moves {
    const char *name;
    double *moves; /* for each step but the first */
};

/* The caller sets the first and zeroes the rest. */
struct movement {
    size_t move_count;
    struct layer_moves whole; /* all the layers together */
    VEC(struct layer_moves) layers;
    struct map by_name; /* their moves */
    struct arena arena;
};

/* Takes one column from a comparison whose tensors were grouped. False if memory ran out. */
bool movement_add(struct movement *movement, size_t column, const struct comparison *comparison);
/* Puts the layers in natural order. */
void movement_sort(struct movement *movement);
void movement_free(struct movement *movement);

#endif

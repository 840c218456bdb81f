/* Choosing tensors. */
#ifndef ANALYSIS_SUBJECT_H
#define ANALYSIS_SUBJECT_H

#include "tree/tree.h"

/* A tensor, and all that it takes to open it. */
struct subject {
    struct tree *tree;
    const struct checkpoint *checkpoint;
    const struct tensor *tensor; /* NULL if there is none */
};

/* The tensors whose values a user means: MLC's weights in place of their words and scales. */
const struct tensor_set *valued_tensors(const struct checkpoint *checkpoint);
/* Sets its tensor, unrounded, to one of those, or to NULL. False when memory runs out. */
bool subject_take(struct subject *subject, const struct tensor_set *set,
                  const struct tensor *tensor, struct arena *arena);
/* False for a type whose bit order is not specified. */
bool has_values(enum dtype type);
bool is_integer(enum dtype type);
/* By checkpoint and then by name, in natural order. */
int subject_compare(const struct subject *a, const struct subject *b);
/* Whether the glob, which may be NULL for all, matches NAME or CHECKPOINT/NAME. */
bool subject_matches(const struct subject *subject, const char *glob);
/* A graph's small constant or a random generator's state: stored with weights, but not one. */
bool subject_is_incidental(const struct subject *subject);

#endif

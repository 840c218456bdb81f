/* What the user may have meant. */
#ifndef CLI_SUGGEST_H
#define CLI_SUGGEST_H

#include "reader/tensor.h"

/* The word of a space-separated list that this is a slip for, or NULL. */
const char *nearest_word(const char *word, const char *known, int *length);
/* Fails with "unknown WHAT", and the nearest word if there is one. */
int fail_unknown(struct error *error, const char *what, const char *word, const char *known);

enum {
    NEAREST_NAMES = 3
};

/* A search for the names that hold a text, or match a glob, with the fewest slips. */
struct nearest {
    const char *wanted; /* the caller sets this and zeroes the rest */
    size_t tried;
    size_t count;
    struct {
        size_t distance;
        char name[128];
    } best[NEAREST_NAMES];
};

/* False once it has seen enough names. */
bool nearest_consider(struct nearest *nearest, const tensor_list *tensors);
/* Appends "; the nearest names are ...", if there are any. */
void put_nearest(struct buf *out, const struct nearest *nearest);

#endif

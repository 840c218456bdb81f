/* What stats and diff share: choosing tensors, and reading them in pieces on all processors. */
#ifndef ANALYSIS_SWEEP_H
#define ANALYSIS_SWEEP_H

#include "tree/tree.h"

/* A tensor, and all that it takes to open it. */
struct subject {
    struct tree *tree;
    const struct checkpoint *checkpoint;
    const struct tensor *tensor; /* NULL if there is none */
};

/* The tensors whose values a user means: MLC's weights in place of their words and scales. */
const struct tensor_set *valued_tensors(const struct checkpoint *checkpoint);
/* False, having said so, if the checkpoint holds tensors that could not be listed. */
bool all_listed(const struct checkpoint *checkpoint);
/* By checkpoint and then by name, in natural order. */
int subject_compare(const struct subject *a, const struct subject *b);
/* Appends the name, fit for a terminal, and after its checkpoint's if "qualified". */
void subject_put_name(struct buf *out, const struct subject *subject, bool qualified);
/* Appends spaces until the text from "start" on has this many characters. */
void pad_to(struct buf *out, size_t start, size_t width);
size_t characters_in(const char *text, size_t length);

/* One tensor, or two of one shape, to be read from end to end. */
struct pass {
    struct subject subjects[2];
    void *result;  /* zeroed by the caller */
    char *failure; /* why they could not be read, or NULL; the caller frees it */
};

/* Elements as they are stored. */
struct piece {
    enum dtype type;
    const uint8_t *bytes;
};

enum {
    SLICE_ELEMENTS = 1024 /* a multiple of every block */
};

/* The part of a piece that starts at a multiple of SLICE_ELEMENTS. */
struct piece piece_from(struct piece piece, size_t first);
/* Decodes up to SLICE_ELEMENTS. For a complex type these are the real parts. */
void piece_decode(struct piece piece, size_t count, double *real, double *imaginary);

struct sweep {
    const char *label; /* for the progress bar */
    size_t result_size;
    /* Adds count elements to a partial result, which starts zeroed. Called on any thread. */
    void (*measure)(const void *context, const struct piece *pieces, size_t count, void *partial);
    /* Called in the order of the elements, so results do not depend on the number of threads. */
    void (*merge)(void *result, const void *partial);
    const void *context;
};

/*
 * Fills in each pass's result, or reports and records its failure and raises *status to the exit
 * status for that. False if memory ran out.
 */
bool sweep_run(const struct sweep *sweep, struct pass *passes, size_t count, int *status);

#endif

/* Reading tensors from end to end, in pieces, on all processors. */
#ifndef ANALYSIS_SWEEP_H
#define ANALYSIS_SWEEP_H

#include <stdatomic.h>

#include "analysis/piece.h"
#include "analysis/subject.h"

/* One tensor, or two of one shape. */
struct pass {
    struct subject subjects[2];
    void *result;          /* zeroed by the caller */
    struct error *failure; /* why they could not be read, or NULL; the caller frees it */
};

struct sweep {
    size_t result_size;
    bool any_order; /* the result does not depend on where in the tensor an element is */
    /* Adds up to SLICE_ELEMENTS to a partial result, which starts zeroed. Called on any thread. */
    void (*measure)(const void *context, const struct piece *pieces, size_t count, void *partial);
    /* Called in the order of the elements, so results do not depend on the number of threads. */
    void (*merge)(void *result, const void *partial);
    const void *context;
};

/* Bytes, for a progress bar on another thread. Each sweep adds to all three. */
struct meter {
    _Atomic uint64_t done;
    _Atomic uint64_t total;
    _Atomic uint64_t sweeps;
};

/* Fills in each pass's result or failure. False if memory ran out. */
bool sweep_run(const struct sweep *sweep, struct pass *passes, size_t count, struct meter *meter);

#endif

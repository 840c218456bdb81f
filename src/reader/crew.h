/* Reads that do not depend on each other, made side by side. */
#ifndef READER_CREW_H
#define READER_CREW_H

#include "reader/reader.h"

enum {
    CREW_MAX = 32 /* enough to hide the latency of a network */
};

typedef int (*crew_work)(void *context, size_t index, struct read_ctx *ctx, struct error *error);

/*
 * Does the work for each index below count, on up to "workers" threads, of which each has a context
 * like ctx. It gives the failure with the lowest index. All crews together have a bounded number of
 * threads.
 */
int read_together(struct read_ctx *ctx, size_t count, size_t workers, crew_work work, void *context,
                  struct error *error);

/* The same, but alone for as long as the work goes quickly; and then with as many threads as help.
 */
int read_together_if_slow(struct read_ctx *ctx, size_t count, crew_work work, void *context,
                          struct error *error);

#endif

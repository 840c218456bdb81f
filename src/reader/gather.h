/* Copying a strided view into row-major order, with few reads of its storage, in rising order. */
#ifndef READER_GATHER_H
#define READER_GATHER_H

#include "reader/tensor.h"

/* Steps are in bytes. */
struct axis {
    uint64_t count;
    uint64_t from; /* in the storage */
    uint64_t to;   /* in the row-major result */
};

/* The axes are outermost first. The last counts contiguous bytes, so both its steps are 1. */
struct view {
    const struct reader *storage;
    uint64_t offset;
    size_t rank; /* at most VIEW_RANK_MAX */
    const struct axis *axes;
};

enum {
    VIEW_RANK_MAX = TENSOR_RANK_MAX + 1
};

/* Fills out with a range of the view's row-major bytes. grain is the storage's. */
int gather(const struct view *view, struct read_ctx *ctx, size_t grain, uint64_t offset,
           size_t length, uint8_t *out, struct error *error);

/* An estimate of gather's work, as the bytes that could be copied in the same time. */
uint64_t gather_cost(const struct view *view, size_t grain, uint64_t offset, uint64_t length);

/* Visits ranges of the storage that hold all of the view, leaving out wide gaps. */
int gather_visit(const struct view *view, reader_visit visit, void *context, struct error *error);

#endif

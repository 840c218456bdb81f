/*
 * Reading ahead follows streams in files. It cannot foresee a reader that goes all over a tensor,
 * or through one that lies in many small files. So once a tensor has kept its readers waiting, each
 * read first lists all the ranges that it needs, which are then fetched together; and if any was
 * missing, so are those of the parts of the tensor around it.
 */
#ifndef READER_PREFETCH_H
#define READER_PREFETCH_H

#include <stdatomic.h>

#include "reader/reader.h"

/* Only an estimate: threads race for a row, two tensors may share one, and addresses are reused. */
struct stalls {
    struct stall {
        const struct reader *_Atomic tensor; /* only compared */
        _Atomic uint64_t bytes;              /* of its reads that had to wait */
    } rows[1021];
};

/* For reader_read: the outermost read of a tensor. */
int read_with_prefetch(const struct reader *tensor, struct read_ctx *ctx, uint64_t offset,
                       size_t length, uint8_t *out, struct error *error);

#endif

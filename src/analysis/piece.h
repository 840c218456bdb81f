/* Runs of elements, and their values. */
#ifndef ANALYSIS_PIECE_H
#define ANALYSIS_PIECE_H

#include "dtype/dtype.h"

/* Elements as they are stored. */
struct piece {
    enum dtype type;
    const uint8_t *bytes;
};

enum {
    SLICE_ELEMENTS = 1024 /* a multiple of every block */
};

/* Decodes up to SLICE_ELEMENTS. For a complex type these are the real parts. */
void piece_decode(struct piece piece, size_t count, double *real, double *imaginary);

/* The bytes that hold the first count elements. */
uint64_t bytes_of(enum dtype type, uint64_t count);

#endif

/* The innermost loops of a strided copy. */
#ifndef READER_TRANSPOSE_H
#define READER_TRANSPOSE_H

#include "reader/gather.h"

struct plane {
    struct axis inner; /* the one that is denser in the result */
    struct axis outer;
    size_t unit;  /* the bytes to copy for each pair of indices */
    bool distant; /* the result is too large for the processor's cache, so writes go round it */
};

void copy_plane(const struct plane *plane, const uint8_t *from, uint8_t *to);

#endif

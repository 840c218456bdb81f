/* The innermost loops of a strided copy. */
#ifndef TENSOR_TRANSPOSE_H
#define TENSOR_TRANSPOSE_H

#include "tensor/gather.h"

/* Copies unit bytes for each pair of indices. inner is the axis that is denser in the result. */
void copy_plane(const struct axis *inner, const struct axis *outer, size_t unit,
                const uint8_t *from, uint8_t *to);

#endif

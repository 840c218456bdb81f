/* A named tensor. All that it points to lives in the arena that it was parsed into. */
#ifndef READER_TENSOR_H
#define READER_TENSOR_H

#include "dtype/dtype.h"
#include "reader/reader.h"

enum {
    TENSOR_RANK_MAX = 32,
    TENSOR_NAME_MAX = 65535,
    TENSOR_COUNT_MAX = 4000000, /* in one checkpoint */
};

/* The most elements, and the most bytes, in one tensor. */
#define TENSOR_SIZE_MAX ((uint64_t)1 << 42)

struct tensor {
    const char *name; /* any bytes, NULs too, and then a NUL */
    uint32_t name_length;
    uint8_t type; /* enum dtype */
    uint8_t rank;
    bool incidental;           /* a small constant of a graph, which listings may leave out */
    const uint64_t *shape;     /* in NumPy's order */
    const struct reader *data; /* row-major and little-endian */
    struct source *source;     /* the file in which the bytes start */
    struct source *header;     /* the file that names it */
};

typedef VEC(struct tensor) tensor_list;

/* The product of a shape. False if it, or any one dimension, is past TENSOR_SIZE_MAX. */
bool shape_elements(const uint64_t *shape, size_t rank, uint64_t *count);
uint64_t tensor_elements(const struct tensor *tensor);
bool tensor_same_shape(const struct tensor *a, const struct tensor *b);
/* Appends "[320,2560]". */
void tensor_put_shape(struct buf *out, const struct tensor *tensor);

#endif

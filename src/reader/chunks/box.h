/* What the reader of boxes is made of. */
#ifndef READER_CHUNKS_BOX_H
#define READER_CHUNKS_BOX_H

#include "reader/tensor.h"

/* Positions count bytes of the whole tensor. */
struct box {
    const struct reader *data;
    uint64_t start; /* the position of its first byte */
    uint64_t reach; /* the position after the last byte of this box and of all before it */
    struct span {
        uint64_t offset;
        uint64_t size;
    } spans[]; /* one for each axis */
};

/* Boxes that are not empty and lie within a tensor, in order of start. */
struct tiling {
    size_t element_bytes;
    size_t rank;
    const uint64_t *shape;
    uint64_t bytes;
    size_t count;
    void *boxes;
};

static inline size_t box_record_bytes(size_t rank)
{
    return sizeof(struct box) + rank * sizeof(struct span);
}

static inline struct box *tiling_box(const struct tiling *tiling, size_t index)
{
    return (struct box *)((char *)tiling->boxes + index * box_record_bytes(tiling->rank));
}

/* Where a byte of the box's own data lies in the tensor. */
uint64_t box_position(const struct tiling *tiling, const struct box *box, uint64_t byte);

/* For a tiling of two or more boxes that holds each byte once. Its arrays are not copied. */
const struct reader *reader_tiling(struct arena *arena, const struct tiling *tiling);

#endif

/* A tensor that is stored in pieces, each a box of it. */
#ifndef READER_CHUNKS_BOXES_H
#define READER_CHUNKS_BOXES_H

#include "reader/tensor.h"

/*
 * The boxes of one tensor, being collected. The caller sets the first group, for a tensor within
 * the limits of tensor.h, and zeroes the rest.
 */
struct boxes {
    size_t element_bytes;
    size_t rank;
    const uint64_t *shape; /* borrowed */
    /*
     * May be NULL, and the first of equal boxes is then kept. Gives what stands for two of them, or
     * NULL as reader_boxes does. kept may be what it gave before. name is only passed on.
     */
    const struct reader *(*join_equal)(struct arena *arena, const struct reader *kept,
                                       const struct reader *other, const char *name,
                                       const char **fault);
    const char *name;

    struct buf records;
    const char *fault;
};

/*
 * offsets and sizes count elements, and may be untrusted. data holds the box in row-major order,
 * and is NULL if memory ran out. Boxes may come in any order. An empty one is left out, and its
 * data is not looked at.
 */
void boxes_add(struct boxes *boxes, const uint64_t *offsets, const uint64_t *sizes,
               const struct reader *data);
/* The same for a box that is known to fail, which gives way to any equal one. */
void boxes_add_lost(struct boxes *boxes, const uint64_t *offsets, const uint64_t *sizes,
                    const struct reader *data);

/*
 * The whole tensor, in row-major order. A range of it needs only the boxes that it touches. NULL
 * with a fault such as "has chunks that overlap", or without one when memory runs out. This frees
 * the collection.
 */
const struct reader *reader_boxes(struct arena *arena, struct boxes *boxes, const char **fault);

/* For a collection that is given up. */
void boxes_free(struct boxes *boxes);

#endif

/* Checks how a header lays its tensors out in the data that follows it. */
#ifndef FORMAT_EXTENT_H
#define FORMAT_EXTENT_H

#include "format/entry.h"

/* For a record that takes up room but is not served. */
#define EXTENT_NO_TENSOR SIZE_MAX

/* Offsets count from the start of the data, and are below EXTENT_OFFSET_MAX. */
struct extent {
    uint64_t begin;
    uint64_t end;
    size_t tensor; /* its place in parse->tensors */
};

#define EXTENT_OFFSET_MAX ((uint64_t)1 << 62)

typedef VEC(struct extent) extent_list;

struct data_layout {
    uint64_t start;   /* of the data, in the file */
    uint64_t padding; /* the most that may lie between two tensors */
    bool exact;       /* the format allows no byte that is not a tensor's */
};

/*
 * Breaks tensors that overlap. Tensors that run on in order past the end of the file mean that it
 * is cut short; one that lies out there by itself is a bad record. Names holes. Sorts the list.
 */
int extents_check(struct parse *parse, extent_list *extents, struct data_layout layout);

#endif

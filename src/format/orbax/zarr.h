/* An array in zarr 2 or 3: a JSON document, and a value for each cell of a regular grid. */
#ifndef FORMAT_ORBAX_ZARR_H
#define FORMAT_ORBAX_ZARR_H

#include "format/entry.h"

#define ZARR_2_DOCUMENT "/.zarray"
#define ZARR_3_DOCUMENT "/zarr.json"

/* How the values are laid out. Its arrays are in the arena. */
struct zarr {
    size_t rank;
    size_t element_bytes;
    const uint64_t *cell_shape;  /* of the box that one key stands for */
    const uint64_t *chunk_shape; /* of one that is encoded alone: the same, unless it is sharded */
    uint64_t cells;              /* in the array */
    uint64_t chunks_per_cell;
    const char *key_start; /* before the indices in a cell's key, or NULL */
    char separator;
    bool sharded; /* a value is several chunks, and then an index of them */
    bool compressed;
    bool big_endian;
    bool fortran_order;
    bool fills_with_zero; /* an absent chunk stands for zeros */
};

/*
 * Gives a named entry its type and shape, and measures it. Returns 1, 0 having reported that the
 * array is malformed or not supported, or -1.
 */
int zarr_describe(struct parse *parse, struct json_span document, struct entry *entry,
                  struct zarr *zarr);

#endif

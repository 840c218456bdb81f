/* Puts a zarr array together from the values of its cells. */
#ifndef FORMAT_ORBAX_CELLS_H
#define FORMAT_ORBAX_CELLS_H

#include "format/orbax/zarr.h"
#include "reader/chunks/lazy.h"

/* A cell's value, as it is stored. */
struct cell_value {
    const struct reader *bytes;
    const char *file; /* for messages; it outlives the arena */
};

/*
 * Returns 1 and the value, 0 if the store has none, or -1 having set the error that cells_join was
 * given. An EINVAL fails this array alone.
 */
typedef int (*cell_find)(void *context, const char *key, struct cell_value *value);

struct cells {
    struct arena *arena;
    struct lazy_group *shards; /* from cells_shard_group */
    cell_find find;
    void *context;
};

/* What the sharded arrays of one checkpoint share. NULL when memory runs out. */
struct lazy_group *cells_shard_group(struct arena *arena);

/*
 * The elements of a measured entry, in row-major order and little-endian. zarr lives in the arena.
 * NULL with an error; an EINVAL is worded to follow the tensor's name.
 */
const struct reader *cells_join(const struct cells *cells, const struct zarr *zarr,
                                const struct entry *entry, struct error *error);

#endif

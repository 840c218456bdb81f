/* Where an Orbax checkpoint keeps its zarr arrays: in OCDBT, or in a file for each key. */
#ifndef FORMAT_ORBAX_STORE_H
#define FORMAT_ORBAX_STORE_H

#include "format/orbax/cells.h"
#include "format/orbax/ocdbt.h"

/* The caller sets the first group and zeroes the rest. */
struct array_store {
    struct parse *parse;
    bool in_ocdbt;
    bool omits_zeros; /* its writer left out chunks that were all zeros */

    struct ocdbt ocdbt;
    struct source **index_files; /* OCDBT's, in the parse's arena */
    struct lazy_group *shards;
    uint64_t chunks;
    uint64_t key_bytes;
    uint64_t document_bytes;
    struct source *first_file; /* of the array at hand */
};

/* Close the store whatever happens. */
int array_store_open(struct array_store *store);
void array_store_close(struct array_store *store);

bool array_store_has(const struct array_store *store, const char *key);
/* Lists the array whose document has this key, of which the first bytes are its name. */
int array_store_add(struct array_store *store, const char *key, size_t name_length);

#endif

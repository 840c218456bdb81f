/* TensorStore's OCDBT: a B+tree of keys, whose values lie in its leaves or in data files. */
#ifndef FORMAT_ORBAX_OCDBT_H
#define FORMAT_ORBAX_OCDBT_H

#include "format/entry.h"
#include "format/orbax/node.h"
#include "util/map.h"

#define OCDBT_MANIFEST "manifest.ocdbt"

struct ocdbt_value {
    struct text key;
    uint64_t size;
    struct data_file *file; /* the one that it lies in, or that its leaf does */
    const char *bytes;      /* if it lies in its leaf; else it is at offset */
    uint64_t offset;
};

struct ocdbt {
    VEC(struct ocdbt_value *) values; /* in order of key */
    struct map by_key;
    source_list index_files; /* the manifest, and the files that hold nodes */
    uint64_t stored_bytes;   /* the size of all its files */
    struct arena arena;
};

/*
 * Reads the newest version that a manifest has. The error names the file at fault. The caller
 * zeroes the store first, and frees it in any case.
 */
int ocdbt_read(struct ocdbt *store, struct parse *parse, struct source *manifest);
void ocdbt_free(struct ocdbt *store);

#endif

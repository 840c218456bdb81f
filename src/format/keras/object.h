/* HDF5's object headers, each of which describes a group or a dataset. */
#ifndef FORMAT_KERAS_OBJECT_H
#define FORMAT_KERAS_OBJECT_H

#include "format/cursor.h"
#include "format/keras/datatype.h"
#include "format/keras/hdf5.h"
#include "util/map.h"

#define HDF5_DAMAGED "is damaged: its HDF5 structure does not hold together; " DOWNLOAD_AGAIN
#define HDF5_REPACK "which is not supported; copy the arrays to a new file with h5py's defaults"
#define HDF5_NO_ADDRESS UINT64_MAX

/* One file being read. */
struct hdf5 {
    struct parse *parse;
    const struct hdf5_file *file;
    struct cursor cursor;
    uint64_t budget; /* addresses can form cycles, so every visit is paid for */
    struct buf name;
    struct map strings; /* which of the global heap's are "bfloat16" */
    struct arena scratch;
};

/* Takes from the budget. False if the cursor has failed. */
bool hdf5_spend(struct hdf5 *hdf5, uint64_t bytes);
/* The bytes at an address, which the cursor then stands after. NULL if it has failed. */
const uint8_t *hdf5_at(struct hdf5 *hdf5, uint64_t address, size_t length);

struct hdf5_link {
    const char *name; /* in the scratch arena */
    uint64_t address; /* HDF5_NO_ADDRESS unless it is a hard link */
};

struct hdf5_object {
    enum {
        OBJECT_OTHER, /* a named type, or a dataset with no elements and no shape */
        OBJECT_GROUP, /* with a symbol table */
        OBJECT_LINK_GROUP,
        OBJECT_DATASET,
    } kind;
    const char *fault; /* why it cannot be read, as in "is chunked" */

    uint64_t tree;               /* a group's members, */
    uint64_t heap;               /* and their names */
    VEC(struct hdf5_link) links; /* the caller frees these */

    struct hdf5_type type; /* a dataset's */
    struct entry entry;    /* only its shape is set */
    uint64_t address;
    uint64_t size;
};

/* A failure shows in the cursor. */
void hdf5_read_object(struct hdf5 *hdf5, uint64_t address, struct hdf5_object *object);

/* ---- links.c ---- */

/* Adds the link that a message describes. */
void hdf5_add_link(struct hdf5 *hdf5, const uint8_t *body, size_t length,
                   struct hdf5_object *group);
/* Past eight, links are kept in a fractal heap, with a B-tree that says where. Adds those. */
void hdf5_add_dense_links(struct hdf5 *hdf5, struct hdf5_object *group);

#endif

/*
 * The members of a group that has no symbol table. HDF5 changes to this layout at the first name
 * that is not ASCII. A failure shows in the cursor.
 */
#ifndef FORMAT_KERAS_LINKS_H
#define FORMAT_KERAS_LINKS_H

#include "format/keras/object.h"

/* Adds the link that a message describes. */
void hdf5_add_link(struct hdf5 *hdf5, const uint8_t *body, size_t length,
                   struct hdf5_object *group);
/* Past eight, links are kept in a fractal heap, with a B-tree that says where. Adds those. */
void hdf5_add_dense_links(struct hdf5 *hdf5, struct hdf5_object *group);

#endif

/* The requests that are about names and attributes. */
#ifndef FUSE_META_H
#define FUSE_META_H

#include "fuse/request.h"

void meta_operations(struct fuse_lowlevel_ops *operations);
/* The kernel sends no release for the folders that outlive the mount. */
void listings_close_all(void);

/* Between meta.c and meta_listing.c. */
void listing_operations(struct fuse_lowlevel_ops *operations);
/* "fixed" if it is in a folder whose entries never change. */
int node_describe(struct daemon *daemon, node_id node, bool fixed, struct fuse_entry_param *entry,
                  struct error *error);
bool node_is_fixed(struct daemon *daemon, node_id folder);

#endif

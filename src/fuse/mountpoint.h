/* Whether a mount can work, and what to do if it cannot. */
#ifndef FUSE_MOUNTPOINT_H
#define FUSE_MOUNTPOINT_H

#include "tree/tree.h"

/* Whether it is /dev/fd/N: a connection that someone else has mounted. */
bool mountpoint_is_descriptor(const char *mountpoint);

/* Fails, with a remedy, if nothing could be mounted there. */
int mountpoint_check(const char *mountpoint, struct error *error);
/* Fails if the daemon would have to read through its own mount. */
int mountpoint_check_overlap(const char *mountpoint, struct tree *tree, struct error *error);

/* The device of the mount there, learnt without asking its daemon; 0 if it cannot be. */
dev_t mountpoint_device(const char *mountpoint);

#endif

/* libfuse is loaded only to mount, so that every other command runs where it is not installed. */
#ifndef FUSE_LIBRARY_H
#define FUSE_LIBRARY_H

#include "util/error.h"

/* Call it before any function of libfuse, and before the process is confined. */
int libfuse_load(struct error *error);

#endif

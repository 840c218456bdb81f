/* Opening and reading. */
#ifndef FUSE_FILES_H
#define FUSE_FILES_H

#include "fuse/request.h"

/* Fills in open, read and release. */
void files_operations(struct fuse_lowlevel_ops *operations);
/* Once no request is being served. */
void files_close_all(struct daemon *daemon);

#endif

/* What the files of the FUSE front end share. */
#ifndef FUSE_INTERNAL_H
#define FUSE_INTERNAL_H

#include "fuse/request.h"

/* meta.c */
void op_lookup(fuse_req_t request, fuse_ino_t parent, const char *name);
void op_getattr(fuse_req_t request, fuse_ino_t node, struct fuse_file_info *info);
void op_opendir(fuse_req_t request, fuse_ino_t node, struct fuse_file_info *info);
void op_readdir(fuse_req_t request, fuse_ino_t node, size_t size, off_t offset,
                struct fuse_file_info *info);
void op_readdirplus(fuse_req_t request, fuse_ino_t node, size_t size, off_t offset,
                    struct fuse_file_info *info);
void op_statfs(fuse_req_t request, fuse_ino_t node);
void op_getxattr(fuse_req_t request, fuse_ino_t node, const char *name, size_t size);
void op_listxattr(fuse_req_t request, fuse_ino_t node, size_t size);

#endif

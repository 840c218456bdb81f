/* Paths as text. Nothing here touches the disk. */
#ifndef UTIL_PATH_H
#define UTIL_PATH_H

#include "util/buf.h"

/* The last component. */
const char *path_name(const char *path);
/* The length of the folder part, without its slash: 0 for a bare name. */
size_t path_folder_length(const char *path);
/* What follows the last dot of the last component; "" if there is none. */
const char *path_extension(const char *path);
/* The rest of path if it is folder or lies in it, else NULL. Every path lies in "". */
const char *path_within(const char *path, const char *folder);
/* Appends "/name", or "name" alone if out is empty or ends in a slash. */
void path_append(struct buf *out, const char *name, size_t length);
/*
 * Appends relative to out, resolving "." and ".." and dropping empty components. False if it would
 * climb into the first "floor" bytes of out.
 */
bool path_resolve(struct buf *out, const char *relative, size_t floor);

#endif

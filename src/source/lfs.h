/* Git LFS pointers: what a clone holds in place of a large file that was never fetched. */
#ifndef SOURCE_LFS_H
#define SOURCE_LFS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    LFS_HEAD_BYTES = 48,
    LFS_POINTER_BYTES_MAX = 1023
};

/* head is the start of a file of file_size bytes; LFS_HEAD_BYTES of it are enough. */
bool lfs_is_pointer(const void *head, size_t length, uint64_t file_size);

#endif

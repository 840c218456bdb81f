#include "source/lfs.h"

#include <string.h>

static bool begins(const void *head, size_t length, const char *text)
{
    return length >= strlen(text) && memcmp(head, text, strlen(text)) == 0;
}

bool lfs_is_pointer(const void *head, size_t length, uint64_t file_size)
{
    return file_size <= LFS_POINTER_BYTES_MAX &&
           (begins(head, length, "version https://git-lfs.github.com/spec/") ||
            begins(head, length, "version https://hawser.github.com/spec/"));
}

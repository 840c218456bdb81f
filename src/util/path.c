#include "util/path.h"

#include <string.h>

const char *path_name(const char *path)
{
    const char *slash = strrchr(path, '/');

    return slash ? slash + 1 : path;
}

size_t path_folder_length(const char *path)
{
    const char *slash = strrchr(path, '/');

    return slash ? (size_t)(slash - path) : 0;
}

const char *path_extension(const char *path)
{
    const char *dot = strrchr(path_name(path), '.');

    return dot ? dot + 1 : "";
}

const char *path_within(const char *path, const char *folder)
{
    size_t length = strlen(folder);

    if (strncmp(path, folder, length) != 0)
        return NULL;
    if (length == 0 || folder[length - 1] == '/' || path[length] == '\0')
        return path + length;
    return path[length] == '/' ? path + length + 1 : NULL;
}

void path_append(struct buf *out, const char *name, size_t length)
{
    if (length > 0 && out->length > 0 && out->data[out->length - 1] != '/')
        buf_putc(out, '/');
    buf_add(out, name, length);
}

bool path_resolve(struct buf *out, const char *relative, size_t floor)
{
    while (*relative && !out->failed) {
        size_t length = strcspn(relative, "/");

        if (length == 2 && memcmp(relative, "..", 2) == 0) {
            if (out->length <= floor)
                return false;
            size_t parent = path_folder_length(out->data);
            buf_truncate(out, parent > floor ? parent : floor);
        } else if (length != 1 || *relative != '.') {
            path_append(out, relative, length);
        }
        relative += length + (relative[length] == '/');
    }
    return true;
}

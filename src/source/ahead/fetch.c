/* Reading one piece from its storage. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "source/open_files.h"
#include "util/checked.h"

enum {
    DIRECT_ALIGNMENT = 4096
};

/* The same file, opened once more. Negative if its filesystem has no O_DIRECT. */
static int direct_fd(struct descriptor *descriptor)
{
    char link[40];

    lock_acquire(&descriptor->direct_lock);
    if (descriptor->direct == DIRECT_UNOPENED) {
        snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor->file->fd);
        descriptor->direct = open(link, O_RDONLY | O_DIRECT | O_CLOEXEC);
    }
    int fd = descriptor->direct;
    lock_release(&descriptor->direct_lock);
    return fd;
}

/* One request and no copy, and nothing is left in the page cache. */
static bool fetch_direct(const struct piece *piece, uint64_t offset)
{
    struct backend_file *file = piece->descriptor->file;

    if (pages_hold_piece(file->fd, file->identity.size, offset, piece->length))
        return false;
    int fd = direct_fd(piece->descriptor);
    size_t rounded = (size_t)divide_up(piece->length, DIRECT_ALIGNMENT) * DIRECT_ALIGNMENT;
    return fd >= 0 && pread(fd, piece->bytes, rounded, (off_t)offset) >= (ssize_t)piece->length;
}

/* Not by descriptor_read: an error here must not cost a reader its open file. */
bool piece_fetch(struct piece *piece)
{
    struct descriptor *descriptor = piece->descriptor;
    struct backend *backend = descriptor->backend;
    uint64_t offset = piece->index * PIECE_BYTES;
    struct error unused;

    return (backend->local && piece->bypass && fetch_direct(piece, offset)) ||
           backend->ops->read(backend, descriptor->file, offset, piece->length, piece->bytes,
                              &unused) == 0;
}

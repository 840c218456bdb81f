#include "source/remote/segments.h"

#include <fcntl.h>
#include <unistd.h>

#include "util/checked.h"
#include "util/file.h"

/* It reads from a copy of the descriptor, since another thread may close the one in the row. */
bool segments_read(struct segments *segments, uint64_t file, uint64_t offset, size_t length,
                   void *out)
{
    uint64_t place = 0;
    int fd = -1;

    lock_acquire(&segments->lock);
    for (size_t i = 0; i < COUNT_OF(segments->rows) && fd < 0; i++) {
        const struct segment *row = &segments->rows[i];

        if (row->file == file && offset >= row->held.start &&
            range_fits(offset, length, row->held.end)) {
            fd = fcntl(row->fd, F_DUPFD_CLOEXEC, 0);
            place = row->held.place + (offset - row->held.start);
        }
    }
    lock_release(&segments->lock);
    if (fd < 0)
        return false;
    bool whole = read_at(fd, out, length, place) == (ssize_t)length;
    close(fd);
    return whole;
}

void segments_keep(struct segments *segments, struct segment segment, uint64_t round)
{
    struct segment unwanted = segment;

    lock_acquire(&segments->lock);
    if (round == segments->round) {
        struct segment *row = &segments->rows[segments->next++ % COUNT_OF(segments->rows)];

        unwanted = *row;
        *row = segment;
    }
    lock_release(&segments->lock);
    if (unwanted.file)
        close(unwanted.fd);
}

void segments_drop(struct segments *segments)
{
    lock_acquire(&segments->lock);
    segments->round++;
    for (size_t i = 0; i < COUNT_OF(segments->rows); i++) {
        if (segments->rows[i].file)
            close(segments->rows[i].fd);
        segments->rows[i].file = 0;
    }
    lock_release(&segments->lock);
}

/*
 * The files of the disk cache that weightfs-fetch has lately handed over. They stay open, so that
 * the reads that follow need no call. Nothing here checks a byte. Thread-safe.
 */
#ifndef SOURCE_REMOTE_SEGMENTS_H
#define SOURCE_REMOTE_SEGMENTS_H

#include <stdbool.h>

#include "source/remote/protocol.h"
#include "util/lock.h"

struct segment {
    uint64_t file; /* a number that the caller gives to each open file; 0 for an empty row */
    int fd;
    struct held held;
};

struct segments {
    struct lock lock;
    _Atomic uint64_t round; /* counts the times that all were dropped */
    size_t next;
    struct segment rows[16];
};

/* False unless one of them has all of the range. */
bool segments_read(struct segments *segments, uint64_t file, uint64_t offset, size_t length,
                   void *out);
/* Takes over the descriptor. round is that from before it was asked for. */
void segments_keep(struct segments *segments, struct segment segment, uint64_t round);
void segments_drop(struct segments *segments);

#endif

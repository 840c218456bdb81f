/*
 * Keeps a folder that several processes write in below a size, by deleting the files that have been
 * unused for longest. A shared tally, which errs only upwards, says when to count them.
 */
#ifndef SOURCE_REMOTE_FETCH_QUOTA_H
#define SOURCE_REMOTE_FETCH_QUOTA_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#include "source/remote/fetch/cache_folder.h"

struct quota {
    struct cache_folder *folder; /* borrowed */
    uint64_t limit;
    struct lock lock;
    int tally;    /* locked, between enter and leave */
    bool counted; /* by this process, which does not trust a tally from before a power cut */
};

void quota_init(struct quota *quota, struct cache_folder *folder, uint64_t limit);
/* How much is sure to stay when room is made. */
uint64_t quota_kept(const struct quota *quota);

/*
 * Makes room for size bytes, and keeps other writers out until quota_leave. Returns 0, or else an
 * errno: E2BIG if that is more than could ever be kept.
 */
int quota_enter(struct quota *quota, uint64_t size);
void quota_leave(struct quota *quota);

#endif

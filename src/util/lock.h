/*
 * Mutexes that know their place in the lock order. With --enable-assertions, a thread that takes
 * them out of order, or lacks one that a function needs, is stopped with a message.
 */
#ifndef UTIL_LOCK_H
#define UTIL_LOCK_H

#include <pthread.h>
#include <stdbool.h>

/* A thread may take only a lock that comes later here than all those it holds. */
enum lock_rank {
    LOCK_FRONT_END = 1, /* the state of a command, or of the FUSE session */
    LOCK_TREE,
    LOCK_INODES,
    LOCK_CATALOG,
    LOCK_READER, /* the exception: a reader may go on to take those of its parts */
    LOCK_BODIES,
    LOCK_READ_CACHE,
    LOCK_STORE,
    LOCK_LEDGER,
    LOCK_WATCH,
    LOCK_LISTING,
    LOCK_READ_AHEAD,
    LOCK_VERSION,
    LOCK_OPEN_FILES,
    LOCK_REMOTE,
    LOCK_QUOTA,
    LOCK_LOG,
    LOCK_LEAF, /* nothing is taken under it */
};

/* It needs no freeing. */
struct lock {
    pthread_mutex_t mutex;
    enum lock_rank rank;
};

#define LOCK_INIT(its_rank)                                                                        \
    {                                                                                              \
        .mutex = PTHREAD_MUTEX_INITIALIZER, .rank = (its_rank)                                     \
    }

void lock_init(struct lock *lock, enum lock_rank rank);
void lock_acquire(struct lock *lock);
void lock_release(struct lock *lock);

/* Like pthread_cond_wait, these two may return early. */
void lock_wait(struct lock *lock, pthread_cond_t *condition);
/* False once monotonic_seconds has reached the deadline. */
bool lock_wait_until(struct lock *lock, pthread_cond_t *condition, double deadline);

void lock_assert_held(const struct lock *lock);
/* For a call that may hang in SOURCE: this thread holds no lock that other files' users need. */
void lock_assert_may_block(void);

#endif

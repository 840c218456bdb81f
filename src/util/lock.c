#include "util/lock.h"

#include <stdio.h>
#include <stdlib.h>

#include "util/deadline.h"
#include "util/parallel.h"

#ifndef ENABLE_ASSERTIONS
#define ENABLE_ASSERTIONS 0
#endif

enum {
    HELD_MAX = 32
};

/* This thread's locks, in no order. Always empty without assertions. */
static _Thread_local const struct lock *held[HELD_MAX];
static _Thread_local size_t held_count;

static _Noreturn void broken_rule(const char *rule, const struct lock *lock)
{
    fprintf(stderr, "weightfs: the lock of rank %d %s; this thread holds", lock->rank, rule);
    for (size_t i = 0; i < held_count; i++)
        fprintf(stderr, " %d", held[i]->rank);
    fputs(held_count > 0 ? "\n" : " none\n", stderr);
    abort();
}

static size_t place_of(const struct lock *lock)
{
    for (size_t i = 0; i < held_count; i++) {
        if (held[i] == lock)
            return i;
    }
    broken_rule("is not held", lock);
}

static void note_acquired(const struct lock *lock)
{
    if (lock->rank < LOCK_FRONT_END || held_count == HELD_MAX)
        broken_rule("has no rank, or is one too many", lock);
    for (size_t i = 0; i < held_count; i++) {
        bool nests = lock->rank == LOCK_READER && held[i]->rank == LOCK_READER && held[i] != lock;

        if (held[i]->rank >= lock->rank && !nests)
            broken_rule("is taken out of order", lock);
    }
    held[held_count++] = lock;
}

void lock_init(struct lock *lock, enum lock_rank rank)
{
    *lock = (struct lock)LOCK_INIT(rank);
}

void lock_acquire(struct lock *lock)
{
    if (ENABLE_ASSERTIONS)
        note_acquired(lock);
    pthread_mutex_lock(&lock->mutex);
}

void lock_release(struct lock *lock)
{
    if (ENABLE_ASSERTIONS) {
        size_t place = place_of(lock);

        held[place] = held[--held_count];
    }
    pthread_mutex_unlock(&lock->mutex);
}

void lock_wait(struct lock *lock, pthread_cond_t *condition)
{
    lock_assert_held(lock);
    pthread_cond_wait(condition, &lock->mutex);
}

bool lock_wait_until(struct lock *lock, pthread_cond_t *condition, double deadline)
{
    double left = deadline - monotonic_seconds();

    lock_assert_held(lock);
    if (left <= 0)
        return false;
    struct timespec until = wall_clock_after(left);
    pthread_cond_timedwait(condition, &lock->mutex, &until);
    return true;
}

void lock_assert_held(const struct lock *lock)
{
    if (ENABLE_ASSERTIONS)
        place_of(lock);
}

void lock_assert_may_block(void)
{
    for (size_t i = 0; i < held_count; i++) {
        enum lock_rank rank = held[i]->rank;

        if (rank != LOCK_READER && rank != LOCK_STORE && rank != LOCK_VERSION)
            broken_rule("is held over a call that may hang", held[i]);
    }
}

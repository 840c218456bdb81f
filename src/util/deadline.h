/* Waits that end by themselves, for threads that may be stuck in a source. */
#ifndef UTIL_DEADLINE_H
#define UTIL_DEADLINE_H

#include <pthread.h>
#include <stdbool.h>

/* False once monotonic_seconds has reached the deadline. */
bool wait_until(pthread_cond_t *condition, pthread_mutex_t *lock, double deadline);
/* False if the thread has not ended by then. */
bool thread_join_within(pthread_t thread, double seconds);

#endif

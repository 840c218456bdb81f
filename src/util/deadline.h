/* Waits that end by themselves, for threads that may be stuck in a source. */
#ifndef UTIL_DEADLINE_H
#define UTIL_DEADLINE_H

#include <pthread.h>
#include <stdbool.h>
#include <time.h>

/* The sanitizers know only the timed waits that take the wall clock. */
struct timespec wall_clock_after(double seconds);
/* False if the thread has not ended by then. */
bool thread_join_within(pthread_t thread, double seconds);

#endif

/* Threads for work that the caller waits for. */
#ifndef UTIL_PARALLEL_H
#define UTIL_PARALLEL_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

/* How many processors this process may use. */
size_t processor_count(void);

/* Starts a thread with a small stack and every signal blocked. False if there is none to be had. */
bool thread_start(pthread_t *thread, void *(*run)(void *), void *argument);

/*
 * Calls work(context, index, worker) for each index below count, in rising order of start, on up to
 * "workers" threads, the caller's among them. worker, below "workers", tells the threads apart.
 */
void parallel_for(size_t count, size_t workers, void (*work)(void *, size_t, size_t),
                  void *context);

/* Seconds on a clock that never steps. */
double monotonic_seconds(void);

#endif

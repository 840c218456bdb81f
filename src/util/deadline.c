#include "util/deadline.h"

#include <time.h>

#include "util/parallel.h"

/* On the wall clock: the sanitizers know the calls that take no other. */
static struct timespec after(double seconds)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    seconds += (double)now.tv_nsec / 1e9;
    return (struct timespec){now.tv_sec + (time_t)seconds,
                             (long)((seconds - (double)(time_t)seconds) * 1e9)};
}

bool wait_until(pthread_cond_t *condition, pthread_mutex_t *lock, double deadline)
{
    double left = deadline - monotonic_seconds();

    if (left <= 0)
        return false;
    struct timespec until = after(left);
    pthread_cond_timedwait(condition, lock, &until);
    return true;
}

bool thread_join_within(pthread_t thread, double seconds)
{
    struct timespec until = after(seconds);

    return pthread_timedjoin_np(thread, NULL, &until) == 0;
}

#include "util/deadline.h"

struct timespec wall_clock_after(double seconds)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    seconds += (double)now.tv_nsec / 1e9;
    return (struct timespec){now.tv_sec + (time_t)seconds,
                             (long)((seconds - (double)(time_t)seconds) * 1e9)};
}

bool thread_join_within(pthread_t thread, double seconds)
{
    struct timespec until = wall_clock_after(seconds);

    return pthread_timedjoin_np(thread, NULL, &until) == 0;
}

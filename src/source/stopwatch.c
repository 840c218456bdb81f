#include "source/stopwatch.h"

#include <sys/resource.h>

#include "util/parallel.h"

#define WAIT_SECONDS 0.0002

static long sleeps_so_far(void)
{
    struct rusage usage;

    return getrusage(RUSAGE_THREAD, &usage) == 0 ? usage.ru_nvcsw : 0;
}

struct stopwatch stopwatch_start(void)
{
    return (struct stopwatch){monotonic_seconds(), sleeps_so_far()};
}

bool stopwatch_waited(const struct stopwatch *watch)
{
    return monotonic_seconds() - watch->start > WAIT_SECONDS && sleeps_so_far() != watch->sleeps;
}

#include "util/parallel.h"

#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>

enum {
    WORKERS_MAX = 256,
    STACK_BYTES = 512 * 1024
};

struct team {
    void (*work)(void *, size_t, size_t);
    void *context;
    size_t count;
    atomic_size_t next_index;
    atomic_size_t next_worker;
};

size_t processor_count(void)
{
    cpu_set_t set;
    int count = sched_getaffinity(0, sizeof set, &set) == 0 ? CPU_COUNT(&set) : WORKERS_MAX;

    return count < WORKERS_MAX ? (size_t)count : WORKERS_MAX;
}

bool thread_start(pthread_t *thread, void *(*run)(void *), void *argument)
{
    pthread_attr_t attributes;
    sigset_t all, before;

    if (pthread_attr_init(&attributes) != 0)
        return false;
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    bool started = pthread_create(thread, &attributes, run, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return started;
}

static void *take_work(void *argument)
{
    struct team *team = argument;
    size_t worker = team->next_worker++;

    for (size_t index = team->next_index++; index < team->count; index = team->next_index++)
        team->work(team->context, index, worker);
    return NULL;
}

void parallel_for(size_t count, size_t workers, void (*work)(void *, size_t, size_t), void *context)
{
    struct team team = {.work = work, .context = context, .count = count};
    pthread_t threads[WORKERS_MAX];
    size_t started = 0;

    while (started + 1 < workers && started + 1 < count && started < WORKERS_MAX &&
           thread_start(&threads[started], take_work, &team))
        started++;
    take_work(&team);
    while (started > 0)
        pthread_join(threads[--started], NULL);
}

double monotonic_seconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

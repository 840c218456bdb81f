#ifndef SOURCE_STOPWATCH_H
#define SOURCE_STOPWATCH_H

#include <stdbool.h>

/* Tells whether the storage has kept this thread waiting, as a busy processor does not. */
struct stopwatch {
    double start;
    long sleeps;
};

struct stopwatch stopwatch_start(void);
bool stopwatch_waited(const struct stopwatch *watch);

#endif

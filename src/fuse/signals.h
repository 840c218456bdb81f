/* What the signal that interrupted a caller means for it. */
#ifndef FUSE_SIGNALS_H
#define FUSE_SIGNALS_H

#include <sys/types.h>

enum pending_signal {
    SIGNAL_HARMLESS, /* a timer, a child's end, a stop: these must not make an open fail */
    SIGNAL_CAUGHT,   /* one that asks it to end, such as Ctrl-C, and for which it has a handler */
    SIGNAL_FATAL,
    SIGNAL_UNKNOWN /* /proc does not show the caller */
};

/* Of a thread, as a request names it. */
enum pending_signal pending_signal(pid_t thread);

#endif

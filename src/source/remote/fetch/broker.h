/*
 * A process that is forked before the helper is confined, to do one fixed job that the helper then
 * may not. It hears from no server, and ends with the helper, as does whatever it has started.
 */
#ifndef SOURCE_REMOTE_FETCH_BROKER_H
#define SOURCE_REMOTE_FETCH_BROKER_H

#include "util/lock.h"

struct broker {
    int socket;
    struct lock lock;
};

/* Runs in the broker, which must not trust the request. A descriptor, or -1 with errno. */
typedef int (*broker_job)(const void *context, const char *request);

/* Call it while there is one thread. Returns 0, or -1 with errno. */
int broker_start(struct broker *broker, broker_job job, const void *context);
/* What the job returned, for a request of a few dozen bytes. */
int broker_ask(struct broker *broker, const char *request);

#endif

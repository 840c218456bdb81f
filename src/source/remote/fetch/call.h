/* One channel's side of a call: what it sends back, and how it waits without missing a cancel. */
#ifndef SOURCE_REMOTE_FETCH_CALL_H
#define SOURCE_REMOTE_FETCH_CALL_H

#include <curl/curl.h>
#include <pthread.h>

#include "source/remote/protocol.h"
#include "util/lock.h"

/* Each belongs to one thread, and lasts from call to call. */
struct call {
    int channel;
    uint64_t fetched; /* not yet reported */
    uint64_t cached;
    CURLM *connections; /* these two are NULL until they are needed */
    uint8_t *piece;
};

/* If the caller has gone, these end the program. */
void call_send(struct call *call, const void *bytes, size_t length);
void call_note(struct call *call, const char *format, ...) PRINTF_LIKE(2);
/* error is NULL for success. */
void call_finish(struct call *call, const struct error *error);

/* These fail with ECANCELED once the caller has given up. */
int call_sleep(struct call *call, double seconds, struct error *error);
/* Like pthread_cond_wait, it may return early. */
int call_wait(struct call *call, pthread_cond_t *condition, struct lock *lock, struct error *error);

#endif

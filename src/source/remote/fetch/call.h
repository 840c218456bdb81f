/* One channel's side of a call: what it sends back, and how it waits without missing a cancel. */
#ifndef SOURCE_REMOTE_FETCH_CALL_H
#define SOURCE_REMOTE_FETCH_CALL_H

#include <curl/curl.h>
#include <pthread.h>

#include "source/remote/protocol.h"
#include "util/lock.h"

enum {
    NO_CHANNEL = -1 /* nobody waits for the call, and what it sends is dropped */
};

/* Each belongs to one thread, and lasts from call to call. */
struct call {
    int channel;
    uint64_t cached;    /* bytes that were served without the network, and are not yet reported */
    CURLM *connections; /* these two are NULL until they are needed */
    uint8_t *piece;
};

/* Bytes of files have come over the network. The next frame of any call reports them. */
void call_count_fetched(size_t length);

/* If the caller has gone, these end the program. */
void call_send(struct call *call, const void *bytes, size_t length);
void call_send_file(struct call *call, int fd, struct held held, size_t length);
void call_note(struct call *call, const char *format, ...) PRINTF_LIKE(2);
/* error is NULL for success. */
void call_finish(struct call *call, const struct error *error);

/* These fail with ECANCELED once the caller has given up. */
int call_sleep(struct call *call, double seconds, struct error *error);
/* Like pthread_cond_wait, it may return early. */
int call_wait(struct call *call, pthread_cond_t *condition, struct lock *lock, struct error *error);

#endif

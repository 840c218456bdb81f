/* Requests to an origin: redirects, who gets the credentials, what a status means, and retries. */
#ifndef SOURCE_REMOTE_FETCH_HTTP_H
#define SOURCE_REMOTE_FETCH_HTTP_H

#include "source/remote/fetch/exchange.h"

/* Fails unless it ends in a success. The code is EAGAIN if another try might do better. */
int http_try(struct origin *origin, struct call *call, const struct get *get, struct answer *answer,
             struct error *error);

/* The tries so far. Zero it at first, and after any progress. */
struct retry {
    unsigned count;
    unsigned hops;
    double waited;
};

/* After a failed try: waits and returns true, or makes the error final and returns false. */
bool http_retry(struct origin *origin, struct call *call, struct retry *retry,
                const struct answer *answer, struct error *error);

/* http_try, for as long as http_retry allows. */
int http_get(struct origin *origin, struct call *call, const struct get *get, struct answer *answer,
             struct error *error);

/* Whether a failed request met a fault of the network or of the service, and no refusal. */
bool http_is_outage(const struct answer *answer);

/* Fails with ESTALE. */
int fail_changed(struct error *error);

#endif

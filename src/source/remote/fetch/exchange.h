/* One request and its answer, through libcurl. Nothing here follows a redirect or tries again. */
#ifndef SOURCE_REMOTE_FETCH_EXCHANGE_H
#define SOURCE_REMOTE_FETCH_EXCHANGE_H

#include "source/remote/fetch/origin.h"

enum {
    DOCUMENT_BYTES_MAX = 32 << 20
};

enum flow {
    FLOW_MORE,
    FLOW_ENOUGH, /* drop the connection, and succeed */
    FLOW_FAILED,
};

struct get {
    const char *url;
    bool head;      /* and stop at a redirect to another site, which is then the answer's URL */
    uint64_t first; /* the range to ask for, unless end is 0 */
    uint64_t end;
    const char *if_match; /* an ETag without quotes, or NULL */
    /* To ask for keys: header lines in place of the origin's own. No redirect is then followed. */
    const char *login;
    const char *form; /* to POST, or NULL */
    bool no_proxy;
    /* Takes the body of a success; offset counts from its start. If NULL, the answer keeps it. */
    enum flow (*sink)(void *context, const struct answer *answer, uint64_t offset,
                      const uint8_t *bytes, size_t length, struct error *error);
    void *context;
};

/*
 * Asks answer->url, whose site is set, with these header lines too. Succeeds if the server
 * answered, whatever the status. The code is EAGAIN for a fault that may pass.
 */
int exchange(const struct origin *origin, struct call *call, const struct get *get,
             struct buf *lines, struct answer *answer, struct error *error);

#endif

/* Amazon's Signature Version 4. libcurl's own signs wrongly in many releases, and signs too much.
 */
#ifndef SOURCE_REMOTE_FETCH_S3_SIGN_H
#define SOURCE_REMOTE_FETCH_S3_SIGN_H

#include <time.h>

#include "util/buf.h"

/* With no id, requests go unsigned. */
struct s3_keys {
    struct buf id;
    struct buf secret;
    struct buf session;
    uint64_t expires; /* in seconds since 1970, or 0 for never */
};

/* A GET. Its URL is encoded as address_put_word does it, with the query's names in order. */
struct s3_request {
    const char *url;
    const char *region;
    time_t time;
    bool requester_pays;
};

/* Appends header lines, each ending in a newline. A front end may rewrite any others. */
void s3_sign(struct buf *lines, const struct s3_request *request, const struct s3_keys *keys);

#endif

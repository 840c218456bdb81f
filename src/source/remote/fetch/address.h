/* URLs as they go on the wire. */
#ifndef SOURCE_REMOTE_FETCH_ADDRESS_H
#define SOURCE_REMOTE_FETCH_ADDRESS_H

#include "util/buf.h"

/* A scheme, host and port: what credentials are bound to. */
struct site {
    bool secure;
    char host[256];
    char port[8];
};

/* False unless it is a well-formed http:// or https:// URL. */
bool site_of(const char *url, struct site *site);
bool site_equal(const struct site *a, const struct site *b);

/*
 * Replaces url, which may be empty, with where a reference leads from it. Refuses every scheme but
 * http and https, and a step down from https.
 */
int address_follow(struct buf *url, const char *reference, struct error *error);

/* Cuts the last slashes from a service's URL, which came from this setting, and checks it. */
int address_trim_endpoint(struct buf *url, struct site *site, const char *setting,
                          struct error *error);

/* Percent-encodes all but A-Za-z0-9-._~, in upper case, as S3's signatures demand. */
void address_put_word(struct buf *out, const char *text);
/* The same, but slashes stay. */
void address_put_path(struct buf *out, const char *path);
/* Appends percent-decoded text. False if it would hold a NUL. */
bool address_decode(struct buf *out, const char *text, size_t length);

#endif

/* The running weightfs-fetch, as its caller sees it. */
#ifndef SOURCE_REMOTE_HELPER_H
#define SOURCE_REMOTE_HELPER_H

#include "source/remote/segments.h"

struct helper;

/* Where a call's data goes: exactly size bytes to bytes, or else any number to buf. */
struct reply {
    void *bytes;
    size_t size;
    struct buf *buf;
    /* For a read. Its fd is -1 at first, and then that of the last segment that was handed over. */
    struct segment *segment;
};

/* Keeps the options' callbacks. */
struct helper *helper_start(const struct remote_options *options, struct error *error);
void helper_free(struct helper *helper);

/* The request's version is filled in here. */
int helper_call(struct helper *helper, struct request request, const char *text, struct reply reply,
                struct error *error);

struct remote_progress helper_progress(struct helper *helper);
void helper_count_cached(struct helper *helper, size_t bytes);
void helper_cancel(struct helper *helper);

#endif

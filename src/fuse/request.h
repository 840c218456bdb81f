/*
 * What every handler needs: the daemon, working memory, who is asking, and how to say no.
 *
 * A handler may block for as long as it must: see loop.h. Its caller may then be gone by the time
 * that it replies. The reply fails, and the handler takes back what it would have handed over.
 */
#ifndef FUSE_REQUEST_H
#define FUSE_REQUEST_H

#include <fuse_lowlevel.h>
#include <pthread.h>
#include <sys/queue.h>

#include "fuse/serve.h"
#include "util/lock.h"

/* The userdata of every request. */
struct daemon {
    struct tree *tree;

    const struct serving *serving;
    uid_t uid;
    gid_t gid;

    struct lock files_lock;
    /* The kernel sends no release for those that outlive the mount. */
    LIST_HEAD(, open_file) files;
};

/* One thread's working memory. */
struct worker {
    struct read_ctx *ctx;
    uint8_t *bytes;
    size_t capacity;
};

/* The calling thread's, with room for size bytes. NULL when memory runs out. */
struct worker *worker_get(struct daemon *daemon, size_t size);
/* Frees the calling thread's. */
void worker_free(void);

/* The user behind a request. visitor is NULL unless it is someone else. */
struct caller {
    const struct visitor *visitor;
    struct visitor own;
    gid_t *groups;
};

/* False when memory runs out. Either way, call caller_forget. */
bool caller_identify(struct caller *caller, fuse_req_t request);
void caller_forget(struct caller *caller);

/* For an open: whether it follows an ESTALE. The kernel tries a path again, but only once. */
bool request_is_retry(fuse_req_t request);
/* Answers with the errno for the error, and logs it if the caller cannot tell the cause by that. */
void reply_error(fuse_req_t request, const struct error *error);

#endif

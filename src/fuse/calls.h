/*
 * The requests that have been taken from the kernel and are not finished.
 *
 * A caller cannot die until it is answered. So one that is being killed is answered from here, past
 * libfuse, and its handler runs on, abandoned. Until that ends, a retry of its request is held
 * without a thread, and so is a release or a forget of what it is using.
 *
 * Each thread has buffers of its own. So only a few reads of one file are served at once, and the
 * rest wait their turn without a thread too.
 *
 * Nothing here takes a lock: the loop holds its own round each of these.
 */
#ifndef FUSE_CALLS_H
#define FUSE_CALLS_H

#include <fuse_lowlevel.h>
#include <stdbool.h>
#include <sys/queue.h>

struct call {
    TAILQ_ENTRY(call) link;
    struct fuse_buf request;
    bool copied;               /* it has been held, and owns its memory */
    const struct call *behind; /* the abandoned call that it waits for */
    double arrived;
    double interrupted; /* when its caller got a signal, or 0 */
    bool follows_probe;
    bool abandoned;
};

TAILQ_HEAD(call_list, call);

struct calls {
    int fd;                   /* the connection */
    struct call_list running; /* oldest first */
    struct call_list held;
    struct call_list ready; /* behind no call, though a read may have to wait its turn */
    size_t reads_max;       /* of one file, that run at once */
    size_t abandoned;       /* of those running */
    size_t interrupted;     /* and not answered yet */
    double last_probe;      /* see probe() */
};

void calls_init(struct calls *calls, int fd);
void calls_free(struct calls *calls);

/*
 * Takes a call that is zeroed but for its request. True if it is to be served now; it must then
 * stay where it is until calls_finish.
 */
bool calls_admit(struct calls *calls, struct call *call);
/* A call that was held and is to be served now, or NULL. */
struct call *calls_resume(struct calls *calls);
bool calls_can_resume(const struct calls *calls);
void calls_finish(struct calls *calls, struct call *call);

/* Whether a handler has been running for longer than this. */
bool calls_stalled(const struct calls *calls, double seconds);
/*
 * Answers the callers that are being killed. Call it again and again while any is interrupted: the
 * kernel reports only a caller's first signal, which may be harmless.
 */
void calls_free_the_dying(struct calls *calls);
/* Answers everyone with EIO. */
void calls_dismiss(struct calls *calls);

#endif

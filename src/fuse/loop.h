/*
 * The threads that take requests from the kernel. Any handler may block, on a source that hangs or
 * on a long check: another thread then takes over, and a caller that is being killed is let go.
 */
#ifndef FUSE_LOOP_H
#define FUSE_LOOP_H

#include <fuse_lowlevel.h>
#include <signal.h>

#include "util/error.h"

enum {
    SERVERS_MAX = 4096 /* requests served at once */
};

struct loop;

/* The ending signals must be blocked in every thread. */
struct loop *loop_start(struct fuse_session *session, const sigset_t *ending, struct error *error);
/* Returns when the mount ends or one of those signals comes, and then fails all who wait. */
int loop_wait(struct loop *loop, struct error *error);
/* Waits for the handlers that still run. Takes NULL. */
void loop_free(struct loop *loop);

#endif

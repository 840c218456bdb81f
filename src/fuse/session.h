/* The connection to the kernel: its options, and what both sides agree on. */
#ifndef FUSE_SESSION_H
#define FUSE_SESSION_H

#include "fuse/request.h"

/* A session that is not mounted yet, and that the mount table will call by this name. */
struct fuse_session *session_new(struct daemon *daemon, const char *name, struct error *error);

/* Answers the kernel's first request. The mount is usable from then on. */
int session_greet(struct fuse_session *session, struct error *error);

#endif

/* Mounts a tree and serves it until it is unmounted. Only this folder knows libfuse. */
#ifndef FUSE_SERVE_H
#define FUSE_SERVE_H

#include "tree/tree.h"

struct serving {
    const char *mountpoint;
    const char *fuse_options; /* libfuse's own, joined by commas */
    bool foreground;
    bool shared;            /* allow_other */
    void (*detached)(void); /* called in the daemon once it has left the terminal */
};

/* Fails, with a remedy, if nothing could be mounted there. */
int mountpoint_check(const char *mountpoint, struct error *error);

/*
 * In the foreground, returns when the mount ends. Otherwise the calling process returns as soon as
 * the tree is usable, and a daemon returns from this same call at the end.
 */
int serve(struct tree *tree, const struct serving *serving, struct error *error);

const char *fuse_library_version(void);

#endif

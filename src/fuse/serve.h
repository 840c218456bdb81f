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
    int failure_status;     /* to exit with, if a mount has failed and cannot be tidied away */
};

struct mount;

/*
 * Does all that a confined process could not, so call it first, while there is one thread.
 * Unless the mount is in the foreground, it returns in a child, which still has the terminal. The
 * caller exits from within it: with 0 once the tree is usable, or else with the child's status.
 */
struct mount *mount_prepare(const struct serving *serving, struct error *error);

/*
 * Mounts, and returns when the mount ends. The process then has a few seconds left to exit, since
 * a source that hangs, or a log that nobody reads, could hold up its tidying for ever.
 */
int mount_serve(struct mount *mount, struct tree *tree, struct error *error);

/* Takes NULL. */
void mount_free(struct mount *mount);

const char *fuse_library_version(void);

#endif

/*
 * A confined process can neither mount nor unmount, nor gain fusermount3's rights. So a child,
 * forked before anything of SOURCE is read, does those two things on request, once each.
 */
#ifndef FUSE_MOUNTER_H
#define FUSE_MOUNTER_H

#include "fuse/serve.h"

struct mounter {
    pid_t pid;
    int fd;     /* -1 if there is no mounter */
    bool asked; /* to mount: the first message is that order, and the second is to unmount */
};

int mounter_start(struct mounter *mounter, const struct serving *serving, struct error *error);
/* Returns the descriptor of the connection, or -1. name is for the mount table. */
int mounter_mount(struct mounter *mounter, const char *name, dev_t *device, struct error *error);
/* Waits for it to end. */
void mounter_finish(struct mounter *mounter, bool unmount);

#endif

/* Copying a file of the tree to a descriptor, for cat and extract. */
#ifndef CLI_COPY_H
#define CLI_COPY_H

#include <stdatomic.h>

#include "analysis/sweep.h"
#include "cli/nan_guard.h"

struct copy {
    struct tree *tree;
    const struct handle *handle;
    struct read_ctx *ctx; /* the calling thread's */
    int fd;
    const char *name;          /* of fd, for messages */
    size_t threads;            /* the most that it may use */
    struct meter *meter;       /* counts the bytes that are written; may be NULL */
    const atomic_bool *halted; /* once set, the copy ends with EXIT_FAILED, unsaid; may be NULL */
    struct nan_guard *guard;   /* may be NULL */
    bool to_disk;              /* fd is a new file that will be synced */
    int write_errno;           /* set if a write fails */
};

/*
 * Writes all of the file, in order, and nothing that lies beyond a read that fails. Returns an exit
 * status, having said what failed.
 */
int copy_out(struct copy *copy);

#endif

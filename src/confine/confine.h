/*
 * Giving up, for good, what a command does not need: every file but those that it names
 * (Landlock), and the network, other programs and other processes (seccomp). A kernel that lacks
 * one of the two does without it.
 */
#ifndef CONFINE_CONFINE_H
#define CONFINE_CONFINE_H

#include <stdbool.h>

#include "util/error.h"

enum permission {
    MAY_READ,        /* a file, or all beneath a folder */
    MAY_WRITE,       /* also make, replace and remove files and folders beneath a folder */
    MAY_MOVE_FOLDERS /* only make, rename and remove folders beneath a folder */
};

struct confinement {
    bool syslog; /* set it to keep the means of reaching the system log */
    int ruleset; /* -1 without Landlock */
    long version;
    struct error failure; /* the first; its code is 0 if there is none */
};

/* Also raises the soft limit on descriptors to the hard one. */
void confine_begin(struct confinement *confinement);

/* Links are followed, and a path that leads nowhere gives nothing. confine_enter reports failure.
 */
void confine_allow(struct confinement *confinement, const char *path, enum permission permission);
/* The same for what a descriptor is open on. -1 gives nothing. */
void confine_allow_open(struct confinement *confinement, int fd, enum permission permission);

/*
 * Call it while the process has one thread. Descriptors that are open keep working, and so do stat
 * of any path and reading /proc. Only libraries beside libc or libcjson can still be loaded.
 */
int confine_enter(struct confinement *confinement, struct error *error);

/* For a command that ends before it has entered. */
void confine_cancel(struct confinement *confinement);

#endif

/*
 * Keeps the listing of a local SOURCE current. inotify is a hint and polling is the truth; each has
 * a thread of its own, so that a poll which hangs on one filesystem holds up no change on another.
 */
#ifndef SOURCE_WATCH_H
#define SOURCE_WATCH_H

#include "source/volume.h"

struct watch_options {
    double seconds; /* between polls; with 0 nothing is looked for */
    /* Called about once a second, and after each batch of changes. */
    void (*tidy)(void *context);
    void *context;
};

struct watch *watch_start(struct volume *volume, const struct watch_options *options,
                          struct error *error);
/* Waits a moment for the changes that inotify has reported already. Takes NULL. */
void watch_catch_up(struct watch *watch);
/* Takes NULL. False if a thread is stuck in the source; nothing that it uses may then be freed. */
bool watch_stop(struct watch *watch);

#endif

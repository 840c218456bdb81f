/* The folder that a command writes to. A confined process could not make it, so it comes first. */
#ifndef CLI_DESTINATION_H
#define CLI_DESTINATION_H

#include "cli/cli.h"

struct destination {
    const char *path; /* NULL until it is open */
    int fd;
    size_t found; /* the length of the part of path that was there already */
};

/* Returns an exit status, having said that the path lies in SOURCE. */
int check_outside_source(const char *path, const struct tree *tree);
/* Makes the folder and its parents, and grants the permission there. Returns an exit status. */
int destination_open(struct destination *dest, const char *path, struct confinement *confinement,
                     enum permission permission);
/* After a failure, it removes the folders that it made, if they are empty. Takes a zeroed one. */
void destination_close(const struct destination *dest, int status);

#endif

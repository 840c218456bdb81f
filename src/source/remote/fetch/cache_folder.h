/*
 * The one folder that the helper writes in. Its rights are to that very folder, so once someone has
 * deleted it, a broker makes another and opens the files there.
 */
#ifndef SOURCE_REMOTE_FETCH_CACHE_FOLDER_H
#define SOURCE_REMOTE_FETCH_CACHE_FOLDER_H

#include "source/remote/fetch/broker.h"

struct cache_folder {
    int fd; /* the number stays */
    struct broker broker;
};

/* Before confinement. Returns 0, or -1 with errno, which is EPERM if others can write there. */
int cache_folder_open(struct cache_folder *folder, const char *cache);
/* Opens a file to read and write, and makes it if need be. A descriptor, or -1 with errno. */
int cache_folder_write(struct cache_folder *folder, const char *name);
bool cache_folder_remove(struct cache_folder *folder, const char *name);

#endif

/*
 * Files that are read twice, to be checked and then to be copied, and have no room in the cache.
 * They wait in a file that has no name. Nothing here checks a byte. Thread-safe.
 */
#ifndef SOURCE_REMOTE_SCRATCH_H
#define SOURCE_REMOTE_SCRATCH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct scratch;
struct kept;

/* Before confinement: makes it in the nearest folder above a path that need not exist yet. The
 * first "room" bytes of files are left to the cache. NULL if it fails. */
struct scratch *scratch_new(const char *beside, uint64_t room);
/* These three take NULL for a scratch. */
void scratch_free(struct scratch *scratch);
/* Makes a place for a file, and frees what has been read back of all but the one before it. */
void scratch_keep(struct scratch *scratch, const char *path, uint64_t size);
/* NULL unless the file has a place. */
struct kept *scratch_find(struct scratch *scratch, const char *path);

/* False unless all of the range is there. */
bool scratch_read(struct kept *kept, uint64_t offset, size_t length, void *out);
/* If the disk is full, the bytes are simply not there. */
void scratch_write(struct kept *kept, uint64_t offset, size_t length, const void *bytes);
void scratch_forget(struct kept *kept, uint64_t offset, uint64_t length);

#endif

/*
 * One version of a file. It is opened when it is first read, and its descriptor is kept in a
 * bounded cache. Thread-safe. An error has the cause alone, and the code ESTALE if the path now has
 * another.
 */
#ifndef SOURCE_VERSION_H
#define SOURCE_VERSION_H

#include "source/volume.h"

struct version;

/* With one reference. NULL when memory runs out. */
struct version *version_new(struct volume *volume, const char *path,
                            const struct identity *identity);
struct version *version_hold(struct version *version);
void version_release(struct version *version); /* takes NULL */

/* Whether the path still has this identity, which is all zero for no file. */
int path_unchanged(struct volume *volume, const char *path, const struct identity *identity,
                   struct file_info *now, struct error *error);

/* All of the range, of whatever the file holds by now. EINVAL if it ends before the range does. */
int version_read(struct version *version, uint64_t offset, size_t length, void *out,
                 struct error *error);
/* Whether it no longer has its size. */
bool version_resized(struct version *version);
/* Whether it was written to just now, by a process that still has it open. */
bool version_is_being_written(struct version *version);

/*
 * Keeps the file open, as far as descriptors last, so that it can be read once it has been deleted
 * or renamed over. "unguarded" if it will be read so: see struct outlook.
 */
int version_pin(struct version *version, bool unguarded, struct error *error);
void version_unpin(struct version *version);
/* Closes the file, unless it is in use. */
void version_rest(struct version *version);
/* Closes those that have not been used since the last call, which frees a deleted one's space. */
void volume_close_idle(struct volume *volume);

/* The open file, for calls that are one back end's own. Give it back with descriptor_put. */
struct descriptor *descriptor_get(struct version *version, struct error *error);
struct backend_file *descriptor_file(const struct descriptor *descriptor);
void descriptor_put(struct descriptor *descriptor);
/* NULL for a local file. */
struct backend *version_remote(const struct version *version);

#endif

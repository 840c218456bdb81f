/* SOURCE, opened: its back end, and which paths may be reached from it. Thread-safe. */
#ifndef SOURCE_VOLUME_H
#define SOURCE_VOLUME_H

#include "source/backend.h"
#include "util/buf.h"
#include "util/log.h"

struct path_map {
    const char *from;
    const char *to;
};

typedef VEC(const char *) path_list;

/* All that this points to must outlive the volume. */
struct volume_options {
    bool confine_links; /* a link may not leave SOURCE */
    bool long_lived;    /* its readers should outlast a touch of their file */
    uint64_t prefetch;  /* the most that is held of what has been read ahead */
    const struct path_map *maps;
    size_t map_count;
    const char *const *excludes;
    size_t exclude_count;
    struct log *log;
};

struct volume;

/* The back end of a local folder. */
struct backend *local_open(const char *folder, struct error *error);

/* Takes over the back end, even if it fails. Paths are relative to its root, or absolute. */
struct volume *volume_new(struct backend *backend, const struct volume_options *options,
                          struct error *error);
void volume_free(struct volume *volume);
struct backend *volume_backend(const struct volume *volume);
/* The real, absolute path of SOURCE, or its URL. */
const char *volume_root(const struct volume *volume);
bool volume_excludes(const struct volume *volume, const char *path);
/* Makes a real, absolute path relative if it lies in SOURCE. */
const char *volume_shorten(const struct volume *volume, const char *real);
/* The longest map= whose OLD the path lies in, with a real path as its target; or NULL. */
const struct path_map *volume_map_for(const struct volume *volume, const char *written);
/* Files on this device are refused: it is our own mount, which would wait on itself. */
void volume_shun_device(struct volume *volume, dev_t device);

/* ---- What may be read. It can be widened only until volume_rights has been called. ---- */

/* Allows a real path, and all below it. Into a store of blobs, links may lead one file at a time.
 */
int volume_allow(struct volume *volume, const char *real, bool blobs, struct error *error);
/* Allows a path that the user gave, and appends the path by which the volume knows it. */
int volume_allow_given(struct volume *volume, const char *given, struct buf *path,
                       struct error *error);
/* The allowed root in which a real path lies, or NULL. */
const char *volume_allowed_root(const struct volume *volume, const char *real);
/* Real paths: the allowed roots, and each file or folder that a link names. */
const path_list *volume_rights(struct volume *volume);

#endif

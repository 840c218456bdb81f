/* The inside of versions and their descriptors. */
#ifndef SOURCE_OPEN_FILES_H
#define SOURCE_OPEN_FILES_H

#include "source/ahead/engine.h"
#include "util/lock.h"

enum {
    DIRECT_UNOPENED = -2
};

struct descriptor {
    struct volume *volume;
    struct backend *backend;
    struct backend_file *file;
    struct lock direct_lock;
    int direct; /* the file again, with O_DIRECT; -1 if that was refused */
    /* Under the lock. */
    unsigned users;
    bool used;             /* since idle ones were last closed */
    struct version *owner; /* NULL once it has left the cache */
    struct descriptor *newer;
    struct descriptor *older;
    int watch;    /* of inotify, or 0 */
    bool written; /* these two are what inotify has reported */
    bool touched;
};

struct version {
    struct volume *volume;
    atomic_uint references;
    struct identity identity;
    struct file_ahead ahead;
    /* Under the lock. */
    struct descriptor *descriptor;
    unsigned pins;
    struct identity harmless; /* the latest under which it is known to have the same bytes */
    bool rewritten;
    char path[];
};

struct open_files {
    struct lock lock;
    struct descriptor *newest;
    struct descriptor *oldest;
    size_t count;
    size_t pinned;
    int inotify;           /* -1 until it is needed */
    struct engine *engine; /* that reads ahead in them; it has a lock of its own */
};

static inline struct engine *engine_of(const struct version *version)
{
    return version->volume->open_files->engine;
}

/* One more use of a descriptor that the caller has. */
struct descriptor *descriptor_hold(struct descriptor *descriptor);
int descriptor_read(struct descriptor *descriptor, uint64_t offset, size_t length, void *out,
                    struct error *error);

/* rewrites.c. Not under the lock. */
void rewrites_watch(struct descriptor *descriptor);
/* Fails if the file has been written to. It speaks for all that was read before the call. */
int rewrites_check(struct version *version, struct descriptor *descriptor, struct error *error);
/* Under the lock, once the descriptor has left the cache. */
void rewrites_unwatch(struct descriptor *descriptor);

#endif

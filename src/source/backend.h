/*
 * A back end: where the files of a SOURCE come from. Every call may come from any thread, and may
 * block. Paths are clean and relative to SOURCE, "" for SOURCE itself. An error has the cause
 * alone. Its code is ENOENT if nothing is there, ESTALE if the file is no longer the one that was
 * opened, EINVAL for what no retry would mend, and anything else for a passing fault.
 */
#ifndef SOURCE_BACKEND_H
#define SOURCE_BACKEND_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "source/identity.h"
#include "util/error.h"

enum file_type {
    FILE_ABSENT,
    FILE_REGULAR,
    FILE_FOLDER,
    FILE_OTHER,
};

struct file_info {
    enum file_type type; /* of what a link leads to */
    bool executable;
    struct identity identity;
    const char *link;   /* the text of the link that it is, or NULL */
    const char *digest; /* what the service lists for it, as "sha256:HEX", or NULL */
    int fault;          /* the errno if it could not be examined */
};

/* name and the text in info last only for the call. */
typedef int (*backend_visit)(void *context, const char *name, const struct file_info *info,
                             struct error *error);

struct backend;

/* One version of a file: reads give its bytes or fail, whatever has its name by then. */
struct backend_file {
    int fd; /* of a local file, else -1 */
    struct identity identity;
};

struct backend_ops {
    int (*list)(struct backend *self, const char *folder, backend_visit visit, void *context,
                struct error *error);
    /* Gives FILE_ABSENT, and no error, if nothing is there. Sets neither link nor digest. */
    int (*stat)(struct backend *self, const char *path, struct file_info *info,
                struct error *error);
    struct backend_file *(*open)(struct backend *self, const char *path, struct error *error);
    /* All of the range. The code is EINVAL if the file ends before it does. */
    int (*read)(struct backend *self, struct backend_file *file, uint64_t offset, size_t length,
                void *out, struct error *error);
    void (*close)(struct backend *self, struct backend_file *file);
    void (*free)(struct backend *self);
};

struct backend {
    const struct backend_ops *ops;
    const char *root; /* the real, absolute path of the folder, or its URL */
    bool local;
    bool unlisted; /* list gives only some of the files that stat knows */
};

#endif

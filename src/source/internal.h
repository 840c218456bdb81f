/* What the files of this folder share. */
#ifndef SOURCE_INTERNAL_H
#define SOURCE_INTERNAL_H

#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>

#include "source/volume.h"
#include "util/arena.h"
#include "util/map.h"

struct reach {
    path_list allowed;
    path_list blob_stores;
    struct map granted; /* the set of "rights" */
    path_list rights;
    atomic_bool fixed;
};

struct volume {
    struct backend *backend;
    struct backend *local; /* for absolute paths */
    struct volume_options options;
    struct arena arena;
    struct path_map *maps;
    struct reach reach;
    _Atomic dev_t own_device;
    struct listing *listing;
    struct open_files *open_files;
};

struct backend *backend_for(const struct volume *volume, const char *path);
/* False if it is longer than any path. */
bool volume_full_path(const struct volume *volume, const char *path, char full[PATH_MAX]);

/* local.c: stat, and for a link its text too. */
void local_examine(struct backend *backend, const char *path, struct file_info *info,
                   char link[PATH_MAX]);
/* Whether the kernel hears of every change there, as it does not on a network's filesystem. */
bool local_filesystem_is_own(int fd);
/* The real path of an open file, to be freed; NULL if it cannot be told. */
char *descriptor_real_path(int fd);

/* links.c */
enum link_verdict {
    LINK_FOLLOWED,
    LINK_LEAVES, /* SOURCE, and may not */
    LINK_ABOVE,  /* to a folder that holds SOURCE */
};

/* Judges a path that passes through a link, and notes where it leads. */
enum link_verdict links_admit(struct volume *volume, const char *path);
extern const char link_leaves_source[];

struct listing *folders_new(void);
void folders_free(struct listing *listing);
struct open_files *open_files_new(void);
void open_files_free(struct open_files *files);

#endif

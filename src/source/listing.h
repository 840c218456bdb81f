/* What is in SOURCE, as it was last seen. No file is opened for it. */
#ifndef SOURCE_LISTING_H
#define SOURCE_LISTING_H

#include "source/volume.h"
#include "util/problems.h"

/* Lists a folder, and if "deep" all below it. Fails only if it is SOURCE itself, or for a limit. */
int volume_scan(struct volume *volume, const char *folder, bool deep, struct error *error);
bool volume_has_scanned(struct volume *volume, const char *folder);

/* A file as it was before it was last seen to shrink, as when it is opened to be written anew. */
struct overwritten {
    uint64_t size; /* 0 if that has not been seen */
    uint64_t modified;
};

/* From the listing alone. */
struct overwritten volume_overwritten(struct volume *volume, const char *path);

struct found_file {
    struct file_info info; /* its texts are in the arena */
    const char *refusal;   /* why it may never be opened, or NULL */
    size_t folder_size;    /* how many entries the listing has there */
    bool listed;           /* it is a file or a dangling link, in a folder that has been scanned */
};

/* From the listing if its folder has been scanned, and else from the back end. */
int volume_find(struct volume *volume, const char *path, struct arena *arena,
                struct found_file *found, struct error *error);

/* From the listing alone, so that it never blocks. */
int volume_find_listed(struct volume *volume, const char *path, struct arena *arena,
                       struct found_file *found, struct error *error);

/*
 * Visits, in order of name, the files, the dangling links and the folders that are not left out.
 * The listing is locked meanwhile, so the visit neither blocks nor calls it. A folder that has not
 * been scanned is empty.
 */
int volume_each(struct volume *volume, const char *folder, backend_visit visit, void *context,
                struct error *error);
/* The same for one name. */
int volume_visit(struct volume *volume, const char *folder, const char *name, backend_visit visit,
                 void *context, struct error *error);
size_t volume_folder_size(struct volume *volume, const char *folder);
/* The scanned folders, in no order. Their paths are in the arena. */
int volume_folders(struct volume *volume, struct arena *arena, path_list *folders,
                   struct error *error);
/* Adds what was left out, and why. */
void volume_problems(struct volume *volume, struct problems *problems);

struct listing_totals {
    uint64_t files;
    uint64_t bytes;
    uint64_t path_bytes;
};

struct listing_totals volume_totals(struct volume *volume);

/* ---- Change ---- */

/* Set before any other thread runs. Each is called with no lock held. */
struct listing_observer {
    /* What is at the path is not what was there. "came_or_went" unless both are regular files. */
    void (*changed)(void *context, const char *path, bool came_or_went);
    void *context;
};

void volume_observe(struct volume *volume, struct listing_observer observer);
/* Looks at one path again, and tells the observer if it has changed or was never listed. */
void volume_refresh(struct volume *volume, const char *path);

#endif

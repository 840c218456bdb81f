/* Which files are worth reading, by their names alone. Under the catalog's lock; nothing blocks. */
#ifndef DISCOVER_GUESS_H
#define DISCOVER_GUESS_H

#include "discover/internal.h"

enum {
    /*
     * A folder with more files than this holds data. Of its JSON files, only those named as
     * manifests are read; of those under a habit's name, only the large ones and those with a
     * telling word.
     */
    CROWD = 256
};

/* What a file's name makes of it. */
struct guess {
    enum file_role role;
    enum manifest_hint hint;
    const struct format *folder; /* the format that it marks its folder as */
    bool by_path;                /* it may be a record that is known by where it lies */
};

/* Telling a manifest by its name is slow, and is done only "beside" a checkpoint. */
struct guess guess_file(const struct catalog *catalog, const char *path, uint64_t size,
                        size_t folder_size, bool beside);
bool is_of_interest(const struct guess *guess);
bool names_weights(const struct guess *guess);
bool is_eager(const struct guess *guess);
/* Whether the file is shown, so that it may be a checkpoint. */
bool is_offered(const struct catalog *catalog, const char *path);
/* Completes a subject that has its path. False if the file is no candidate. */
bool guess_subject(struct catalog *catalog, const struct site *site, const struct guess *guess,
                   struct subject_file *subject);

/* ---- Between sites.c and first_look.c ---- */

/* The files of one folder that are of interest. They are looked at once the listing is unlocked. */
struct sifting {
    struct catalog *catalog;
    const char *folder;
    size_t folder_size;
    struct buf path;
    size_t json_files;
    struct entries found;
};

/* NULL when memory runs out. */
const char *sifted_path(struct sifting *job, const char *name);
struct site *site_at(struct catalog *catalog, const char *path, size_t length);
/* Notes in the file's site that it holds such a file. */
int flag_site(struct catalog *catalog, const char *path, const struct guess *guess,
              struct site **site, struct error *error);

#endif

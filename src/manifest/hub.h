/* Hugging Face's cache and downloads, and stores that name a file by its digest. */
#ifndef MANIFEST_HUB_H
#define MANIFEST_HUB_H

#include <limits.h>

#include "manifest/manifest.h"

/* REPOSITORY/refs/main names the snapshot that a repository stands for. */
#define HUB_REFERENCES "refs"
#define HUB_MAIN "main"

/* ---- By paths alone. root is that of SOURCE. ---- */

enum hub_record {
    HUB_NOTHING,
    HUB_MAIN_REFERENCE,
    HUB_DOWNLOAD_RECORD, /* of one file of a local_dir download */
    HUB_TREE,            /* the list of a snapshot's files */
    HUB_UNFINISHED,      /* a download that was interrupted */
};

enum hub_record hub_wants(const char *root, const char *path);
/* Where the download record of a file would be, in the arena. NULL when memory runs out. */
const char *hub_record_of(struct arena *arena, const char *path);
/* Whether the path lies in a models--* folder, and that folder's length: 0 for SOURCE itself. */
bool hub_repository_of(const char *root, const char *path, size_t *length);
bool hub_is_blob(const char *path);
/* Only a link's own text counts: the blob may link on into a store that names files otherwise. */
bool hub_claim_by_name(const char *root, const char *path, const char *link, struct claim *claim);

/* What belongs to a repository or a snapshot that is SOURCE, but lies outside. Each may be "". */
struct hub_surroundings {
    char blobs[2][PATH_MAX + 8]; /* the repository's, and the cache's */
    char tree[PATH_MAX + 8];
};

void hub_surroundings(const char *root, struct hub_surroundings *around);

/* ---- Reading. These report what is wrong as problems, and fail only for memory. ---- */

/* What the Hub has for a file: by its listing, its blob name or its download record. */
bool hub_digest_of(struct manifest *manifest, struct source *file, struct digest *digest);
int hub_read(struct manifest *manifest, struct error *error);
/* *snapshot is in the manifest's arena, or NULL if the reference names none that is there. */
int hub_read_main_snapshot(struct manifest *manifest, const char **snapshot, struct error *error);

#endif

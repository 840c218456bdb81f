/* What a kind of manifest is, and what the kinds share. A new kind is one file and one row. */
#ifndef MANIFEST_KIND_H
#define MANIFEST_KIND_H

#include "manifest/manifest.h"

/* How far a file is prepared for a kind. They are tried in this order. */
enum manifest_form {
    FORM_BINARY, /* not at all: the kind reads the source itself */
    FORM_JSON,
    FORM_TEXT,
};

struct manifest_document {
    const char *name; /* the file name that it goes by */
    enum manifest_hint hint;
    struct buf text;       /* UTF-8, for FORM_JSON and FORM_TEXT; the latter may change it */
    struct json_span json; /* for FORM_JSON, as is root */
    cJSON *root;
};

struct manifest_kind {
    enum manifest_form form;
    /* A member that such JSON must have. If NULL, it must hold something like a digest. */
    const char *key;
    /* Words by which JSON that does not parse is still known to have been of this kind. */
    const char *marks[2];
    bool checks_signature; /* it honours manifest->keys */
    /* What a file's name says for this kind. May be NULL. */
    enum manifest_hint (*hint)(const char *name);
    /*
     * MANIFEST_FAILED if the file is of this kind and cannot be used; the error does not name it.
     * Lesser faults are reported as problems. Never MANIFEST_REFUSED.
     */
    enum manifest_result (*read)(struct manifest *manifest, struct manifest_document *document,
                                 struct error *error);
};

extern const struct manifest_kind average_kind, dataset_kind, files_kind, oci_kind, release_kind,
    seal_kind, sigstore_kind, sums_kind;

/* ---- Listed paths (paths.c) ---- */

/*
 * A kind that announces all of its paths before it asks for the first file gets near matches: an
 * absent path then stands for the one file that it can mean, with a note. That takes the whole
 * list, since a file that is listed in its own right is not what another path means.
 */
int manifest_announce(struct manifest *manifest, const char *written, struct error *error);
void manifest_forget_paths(struct manifest *manifest);
/* The source that a listed path names, shown if the manifest shows. NULL when memory runs out. */
struct source *manifest_file(struct manifest *manifest, const char *written);
/* Whether a listed path names, exactly, a file that is there. */
bool manifest_finds(struct manifest *manifest, const char *written);
/* Whether paths must be taken as they are written, as they must under trust. */
bool manifest_is_exact(const struct manifest *manifest);
/* These two take a path from any system: "/a/b", "C:\a\b" or "\\host\a". */
bool is_absolute_anywhere(const char *written);
const char *portable_name(const char *written);
/*
 * The weights that a sidecar is named after, given its name less its own suffix: that very name,
 * or that with this extension, or with any usual one if it is "". False unless one file is there.
 */
bool manifest_find_subject(struct manifest *manifest, const char *stem, const char *extension,
                           struct buf *subject);

/* ---- Claims and problems (kind.c) ---- */

/* Whether a claim on the file would count only once somebody had browsed the manifest's folder. */
bool is_out_of_reach(const struct manifest *manifest, const struct source *file);
/* Fills in the claim's origin and trust. file may be NULL, which is a lack of memory. */
int manifest_claim(struct manifest *manifest, struct source *file, struct claim claim,
                   struct error *error);

struct listed_claim {
    const char *path; /* as written */
    struct claim claim;
};

typedef VEC(struct listed_claim) claim_list;

/* Announces the paths, and makes the claims. */
int manifest_claim_all(struct manifest *manifest, const claim_list *claims, struct error *error);
/* Reads a JSON file that another names. */
cJSON *manifest_load(struct source *source, struct error *error);
/* The text of a validated value, on one line and in the arena. */
const char *manifest_keep(struct manifest *manifest, struct json_span span);

#define manifest_note(manifest, ...)                                                               \
    store_problem((manifest)->store, PROBLEM_NOTE, source_path((manifest)->source), __VA_ARGS__)
#define manifest_lost(manifest, ...)                                                               \
    store_problem((manifest)->store, PROBLEM_LOST_CLAIMS, source_path((manifest)->source),         \
                  __VA_ARGS__)

#endif

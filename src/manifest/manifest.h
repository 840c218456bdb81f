/* Manifests and other sources of claims: bytes in, claims and lists of checkpoints out. */
#ifndef MANIFEST_MANIFEST_H
#define MANIFEST_MANIFEST_H

#include "manifest/findings.h"
#include "util/json.h"
#include "verify/store.h"

/* The most bytes of a manifest or a checksum list, and of a seal's header. */
#define MANIFEST_BYTES_MAX ((uint64_t)256 << 20)

/* The reading of one file. */
struct manifest {
    struct store *store;
    struct arena *arena;
    struct findings *findings;
    struct source *source;
    const char *folder; /* what its paths are relative to */
    bool trusted;
    bool shows; /* what it lists is shown; else it only adds claims */
    bool given; /* it is SOURCE itself */
    bool index; /* its name is that of a checkpoint's index */
    /* Gets a JSON document before any kind does. 1 if it takes it, 0 if not, or -1. */
    int (*offer)(void *context, struct json_span document, struct error *error);
    void *offer_context;
};

/*
 * Readers return 1 if the file is of their kind, 0 if it is not, and -1 if it is and cannot be
 * used; the error then does not name the file. They report lesser faults as problems.
 */

enum manifest_hint {
    HINT_NONE,
    HINT_JSON,     /* any JSON file may be one */
    HINT_POSSIBLE, /* its name suggests one */
    HINT_LIST,     /* its name says that it is a checksum list */
    HINT_SEAL,
};

/* Whether a file of this name is looked at. */
enum manifest_hint manifest_hint(const char *name);

enum manifest_result {
    MANIFEST_FAILED,  /* memory ran out, or the trusted manifest cannot be used; the error is set */
    MANIFEST_OTHER,   /* the file is something else */
    MANIFEST_REFUSED, /* it cannot be used, which has been reported */
    MANIFEST_READ,
};

/* name is the file name that it goes by. */
enum manifest_result manifest_read(struct manifest *manifest, const char *name,
                                   enum manifest_hint hint, struct error *error);

int sums_read(struct manifest *manifest, struct buf *text, struct error *error);
int seal_read(struct manifest *manifest, struct error *error);

/* Claims from Hugging Face's cache and from blob names. */
int hub_add_claims(struct manifest *base, struct error *error);
/* 1, with its path and the file that says so, if a models--* folder has a main snapshot. */
int hub_main_snapshot(struct store *store, const char *folder, struct buf *snapshot,
                      struct source **reference, struct error *error);

/* Whether a path is where an Ollama store or an OCI layout has its manifests. */
bool oci_wants(struct store *store, const char *path);

/* ---- For the kinds ---- */

/* The source that a listed path names, shown if the manifest shows. NULL when memory runs out. */
struct source *manifest_file(struct manifest *manifest, const char *written);
/* Fills in the claim's origin and trust. file may be NULL, which is a lack of memory. */
int manifest_claim(struct manifest *manifest, struct source *file, struct claim claim,
                   struct error *error);
/* Whether a listed path names a file that is there. */
bool manifest_finds(struct manifest *manifest, const char *written);
/* Reads a JSON file that another names. */
cJSON *manifest_load(struct source *source, struct error *error);
/* The text of a validated value, on one line and in the arena. */
const char *manifest_keep(struct manifest *manifest, struct json_span span);

#define manifest_note(manifest, ...)                                                               \
    store_problem((manifest)->store, PROBLEM_NOTE, source_path((manifest)->source), __VA_ARGS__)
#define manifest_lost(manifest, ...)                                                               \
    store_problem((manifest)->store, PROBLEM_LOST_CLAIMS, source_path((manifest)->source),         \
                  __VA_ARGS__)

struct json_manifest {
    struct json_span text;
    const cJSON *root;
};

int average_read(struct manifest *manifest, struct json_manifest json, struct error *error);
int dataset_read(struct manifest *manifest, struct json_manifest json, struct error *error);
int release_read(struct manifest *manifest, struct json_manifest json, struct error *error);
int sigstore_read(struct manifest *manifest, struct json_manifest json, struct error *error);
int oci_read(struct manifest *manifest, struct json_manifest json, struct error *error);
int files_read(struct manifest *manifest, struct json_manifest json, struct error *error);

#endif

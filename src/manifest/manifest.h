/* Manifests, as discovery sees them: bytes in, claims and findings out. */
#ifndef MANIFEST_MANIFEST_H
#define MANIFEST_MANIFEST_H

#include "manifest/findings.h"
#include "util/json.h"
#include "verify/store.h"

/* The most bytes of a manifest or a checksum list, and of a seal's header. */
#define MANIFEST_BYTES_MAX ((uint64_t)256 << 20)

/* The first two are what any other function returns for failure and for success. */
enum manifest_result {
    MANIFEST_FAILED = -1, /* memory ran out, or the trusted manifest cannot be used */
    MANIFEST_READ,
    MANIFEST_OTHER,   /* the file is something else */
    MANIFEST_REFUSED, /* it cannot be used, which has been reported */
};

/* The reading of one file. What is not needed is zero. */
struct manifest {
    struct store *store;
    struct arena *arena;
    struct findings *findings;
    struct source *source;
    const char *folder; /* what its paths are relative to */
    bool trusted;
    bool shows; /* what it lists is shown; else it only adds claims */
    bool given; /* it is SOURCE itself */
    bool local; /* it is read only when its folder is, so it has no say outside that */
    bool index; /* its name is that of a checkpoint's index */
    /* With these it must be a signature that they accept, whose paths are from SOURCE's top. */
    const struct signature_keys *keys;
    const char *only_file; /* the name of SOURCE, if that is one file */
    /* Gets a JSON document before any kind does, and answers as a kind would. */
    enum manifest_result (*offer)(void *context, struct json_span document, struct error *error);
    void *offer_context;

    struct listed_paths *paths; /* manifest_read's own */
};

/* A later one outweighs an earlier. */
enum manifest_hint {
    HINT_NONE,
    HINT_JSON,     /* any JSON file may be one */
    HINT_POSSIBLE, /* its name suggests one */
    HINT_LIST,     /* its name says that it is a checksum list */
    HINT_SEAL,
};

/* Whether a file of this name is looked at. docs/manifests.md lists the names. */
enum manifest_hint manifest_hint(const char *name);

/* Whether a path is where an Ollama store or an OCI layout has its manifests. */
bool oci_wants(struct store *store, const char *path);
/* Whether it could be, by the path alone. */
bool oci_path_fits(const char *path);

/* name is the file name that it goes by. A signature that is not accepted gives EKEYREJECTED. */
enum manifest_result manifest_read(struct manifest *manifest, const char *name,
                                   enum manifest_hint hint, struct error *error);

#endif

/* The inside of a reading, and making one. Nothing here is under the catalog's lock. */
#ifndef DISCOVER_PARSE_H
#define DISCOVER_PARSE_H

#include <pthread.h>
#include <stdatomic.h>

#include "discover/catalog.h"
#include "format/load.h"
#include "format/names.h"
#include "manifest/manifest.h"
#include "util/lock.h"

enum {
    SPARED_MAX = 8
};

/* What all readings of a SOURCE have in common. */
struct workshop {
    struct ledger *ledger;
    const struct tree_options *options;
    struct presenter presenter;
    struct catalog *catalog;
    struct body *like; /* MODEL's, or NULL */
    bool averaged;     /* SOURCE has an averaging record */
    bool whole;
    const char *named;           /* the name of SOURCE, if it is a file */
    struct signature_keys *keys; /* of key= or ca= */

    struct lock lock; /* for the bodies */
    pthread_cond_t parsed;
    struct body *newest; /* those with no user */
    struct body *oldest;
    struct body *spared[SPARED_MAX]; /* of the readings that were retired last */
    size_t spared_count;
    size_t idle_count;
    size_t idle_bytes;
    size_t evicted_bytes; /* since memory last went back to the system */
};

enum reading_kind {
    READ_DOCUMENT, /* a manifest, or an index with its shards */
    READ_WEIGHTS,
    READ_FOLDER,     /* a folder that is one checkpoint */
    READ_HUB,        /* a record of Hugging Face's */
    READ_REPOSITORY, /* which snapshot is the main one */
    READ_POINTER,    /* which folder is the main checkpoint */
    READ_AVERAGE,
    READ_MERGED,
    READ_NOTHING, /* the catalog fills it itself */
};

/* What is to be read. The reading copies it. */
struct subject_file {
    enum reading_kind kind;
    const char *path; /* of the source */
    const char
        *shown_path; /* the path that it goes by; for a blob, the one its manifest gives it */
    const char *stem;
    enum manifest_hint hint;
    const struct format *format; /* of a folder or a pointer */
    struct reading *named_by;    /* what gives it its shown path, or NULL */
    bool aliased;                /* its neighbours are that manifest's blobs */
    bool given;                  /* it is SOURCE itself */
    bool offered;                /* it is shown, so that it may be a checkpoint */
    bool trusted;
    bool adapter; /* of lora=, so its names stay as they are */
};

struct input {
    struct reading *reading; /* NULL if it is missing */
    const char *label;
    double weight;
};

struct reading {
    atomic_size_t references;
    struct workshop *workshop;
    struct store *store;
    struct arena arena;
    struct subject_file subject;
    struct source *source;
    struct neighbours neighbours;
    path_list configurations; /* the names of those beside it */
    VEC(struct input) inputs; /* of an average; of a merge, the base and then the adapters */

    /* What the first parse found. */
    bool recognised;             /* it is a checkpoint or a manifest, if perhaps a bad one */
    const struct format *format; /* NULL unless it has tensors */
    size_t tensors_found;        /* before select= and exclude= */
    size_t tensors_kept;
    bool incomplete;
    bool vouched; /* it may steer: there is no trusted manifest, or that one vouches for it */
    const char *remark;
    const char *target; /* the folder that a repository or a pointer names, or NULL */
    source_list files;
    struct source *lost_scheme; /* the one of the next that would say how to decode it */
    source_list lost; /* settings that the trusted manifest lists, and that are not there */
    path_list took;   /* the shown paths of its other files */
    placed_list own;  /* its files, by their paths from its folder */
    struct findings findings;
    struct dataset dataset;
    const char **member_paths; /* of an averaging record; NULL for one that cannot be anywhere */
    uint64_t placed_at;
    double read_at;

    atomic_bool retired;
    struct reading *next_retired;
    struct body *body; /* under the workshop's lock, as is the next */
    bool parsing;
    bool unwanted; /* its body goes with its last user */
    bool settled;  /* the first parse is over */
};

/* With one reference, and nothing read. NULL when memory runs out. */
struct reading *reading_new(struct workshop *workshop, const struct subject_file *subject);
/* The first parse, after which its claims count in place of those of "old", which may be NULL. */
int reading_read(struct reading *reading, struct reading *old, struct error *error);
/* Whether another reading would find the same. */
bool reading_is_current(const struct reading *reading);
bool reading_is_whole(const struct reading *reading);
/* Withdraws its claims, and gives up one reference. */
void reading_retire(struct reading *reading);

/* bodies.c */
/* Parses the reading. No other thread can reach the body until it is put in reading->body. */
struct body *body_make(struct reading *reading, struct error *error);
void body_retire(struct reading *reading);
void bodies_release_spared(struct workshop *workshop);
void body_free(struct body *body);

/* parse.c */
int reading_parse(struct reading *reading, struct body *body, struct error *error);

/* neighbours.c */
void neighbours_start(struct reading *reading);
/* Whether or not it is there, or vouched for. NULL when memory runs out. */
struct source *source_beside(struct reading *reading, const char *path);
/* The source of the manifest that gives a blob this path, or NULL. */
const struct alias *alias_at(const struct reading *manifest, const char *path);

/* companions.c */
bool is_configuration(const char *name);
/* What stores depend on to learn of a new configuration in the folder of this path. */
const char *configuration_key(struct arena *arena, const char *path);
int companions_find(struct reading *reading, struct body *body, struct error *error);

#endif

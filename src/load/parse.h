/* The inside of a reading, and making one. Any of this may hang in SOURCE. */
#ifndef LOAD_PARSE_H
#define LOAD_PARSE_H

#include <stdatomic.h>

#include "format/load.h"
#include "format/names.h"
#include "load/options.h"
#include "load/reading.h"
#include "manifest/manifest.h"
#include "source/listing.h"
#include "util/lock.h"
#include "verify/ledger.h"

enum {
    SPARED_MAX = 8
};

/* The bodies that nobody is using. */
struct body_cache {
    struct lock lock;
    pthread_cond_t parsed;
    TAILQ_HEAD(, body) idle;         /* oldest first */
    struct body *spared[SPARED_MAX]; /* of the readings that were retired last */
    size_t spared_count;
    size_t idle_count;
    size_t idle_bytes;
    size_t revisited_bytes; /* of those that were opened, dropped and opened again */
    size_t evicted_bytes;   /* since memory last went back to the system */
};

/* What all readings of a SOURCE have in common. */
struct parse_context {
    struct volume *volume;
    struct ledger *ledger;
    const struct tree_options *options;
    struct presenter presenter;  /* zeroed for a source beside SOURCE */
    const char *named;           /* the name of SOURCE, if it is a file */
    struct signature_keys *keys; /* of key= or ca= */
    struct map vouched;          /* the paths that the trusted manifest has a digest for */
    struct body *like;           /* MODEL's, or NULL */
    struct body_cache bodies;
};

struct input {
    const char *label;
    struct reading *reading; /* NULL if it is missing or cannot be read */
    double weight;
    bool present; /* something is where an averaging record puts it */
};

/* What is to be read, and all that the result depends on besides files. The reading copies it. */
struct subject {
    enum reading_kind kind;
    const char *path;       /* of the source */
    const char *shown_path; /* the same, but for a blob the one that its manifest gives it */
    enum manifest_hint hint;
    const struct format *format; /* of a folder */
    struct reading *named_by;    /* the manifest of a blob, or the record that is being followed */
    bool given;                  /* it is SOURCE itself */
    bool offered;                /* it may be a checkpoint */
    bool local;                  /* it is read with its folder, so it has no say outside that */
    bool trusted;
    bool adapter; /* of lora=, so its names stay as they are */
    bool training_state;
    bool averaged;          /* SOURCE has an averaging record, so dtype= is for the mean */
    const char *counted_by; /* the release manifest that says how many tensors it has, or NULL */
    uint64_t tensor_count;
    struct input *inputs; /* of an average; of a merge, the base and then the adapters */
    size_t input_count;
    const char *refusal; /* why those could not be found, or NULL */
    int refusal_code;
};

struct reading {
    atomic_size_t references;
    struct parse_context *context;
    struct store *store;
    struct arena arena;
    struct subject subject;
    struct source *source;
    struct neighbours neighbours;

    /* What the first parse found. */
    bool recognised;             /* it is a checkpoint or a manifest, if perhaps a bad one */
    const struct format *format; /* NULL unless it has tensors */
    size_t tensors_kept;
    bool incomplete;
    bool configured; /* it has a config.json */
    bool vouched;    /* there is no trusted manifest, or that one has a digest for it */
    bool overrides;  /* it has a say in what is a checkpoint, or in what one is called */
    bool lists_shards;
    bool has_shard;
    const char *remark;
    const char *failure; /* why it is not what the options ask for, or NULL */
    int failure_code;
    const char *target; /* the folder that a repository or a pointer names, or NULL */
    source_list files;
    source_list lost; /* settings that the trusted manifest lists, and that are not there */
    path_list parts;  /* the shown paths of its other files */
    path_list shown;  /* the weight files that it brings into the tree */
    placed_list own;  /* its files, by their paths from its folder */
    struct findings findings;
    struct dataset dataset;
    const char **member_paths; /* of an averaging record; NULL for one that cannot be anywhere */
    double read_at;
    bool settled; /* the first parse is over */

    atomic_bool retired;
    SLIST_ENTRY(reading) among_retired;
    struct body *body; /* these four are under the lock of the bodies */
    bool opened;
    bool parsing;
    bool unwanted; /* its body goes with its last user */
};

typedef VEC(struct reading *) reading_list;

/* ---- reading.c ---- */

bool subjects_equal(const struct subject *a, const struct subject *b);
/* With one reference, and nothing read. NULL when memory runs out. */
struct reading *reading_new(struct parse_context *context, const struct subject *subject);
/* The first parse, after which its claims count in place of those of "old", which may be NULL. */
int reading_read(struct reading *reading, struct reading *old, struct error *error);
/* Whether another reading would find the same. */
bool reading_is_current(const struct reading *reading);
/* Withdraws its claims, and gives up one reference. Takes NULL. */
void reading_retire(struct reading *reading);
/* Holds it, unless it is NULL. */
int readings_add(reading_list *list, struct reading *reading, struct error *error);
void readings_sort(reading_list *list);
void readings_free(reading_list *list);

/* ---- bodies.c ---- */

/* Parses the reading. No other thread can reach the body until it is put in reading->body. */
struct body *body_make(struct reading *reading, struct error *error);
void body_retire(struct reading *reading);
void bodies_release_spared(struct body_cache *cache);

/* ---- parse.c and combine.c ---- */

int reading_parse(struct reading *reading, struct body *body, struct error *error);
int combine_inputs(struct reading *reading, struct body *body, struct error *error);

/* ---- neighbours.c ---- */

void neighbours_start(struct reading *reading);

/* ---- files.c ---- */

bool is_untrusted(const struct parse_context *context, const char *path);
/* Lists the folder of a path that SOURCE's own walk did not reach. */
int scan_folder_of(const struct parse_context *context, const char *path, struct error *error);
/* The first has only what is there; the second, all that is shown. */
int add_listed_files(const struct parse_context *context, const char *folder,
                     struct entries *entries, struct error *error);
int add_files(const struct parse_context *context, const char *folder, struct entries *entries,
              struct error *error);
/* "inner" is a path from the checkpoint's folder. */
int add_files_beside(const struct reading *reading, const char *inner, struct entries *files,
                     struct error *error);
/* All that is listed within SOURCE. */
int add_listed_paths(const struct parse_context *context, bool folders, struct arena *arena,
                     path_list *paths, struct error *error);
/* Outdates the readings that rest on a path which has changed. */
void touch_path(const struct parse_context *context, const char *path, bool came_or_went);
/* Makes a reading rest on which configurations are beside it, or with "any", on which files. */
bool depend_on_folder(const struct reading *reading, bool any);
/* For a reading that looks for a lost file: the files and folders that it could be. */
int searchable_paths(const struct reading *reading, struct arena *arena, path_list *paths,
                     struct error *error);

/* ---- companions.c ---- */

bool is_companion(const char *name);
bool is_configuration(const char *name);
int companions_find(struct reading *reading, struct body *body, struct error *error);

/* ---- records.c: they find and show the files that a record names. ---- */

int find_members(struct reading *reading, struct error *error);
int place_dataset(struct reading *reading, struct error *error);

#endif

/*
 * The inside of the catalog. Its lock guards the folders, their files, the cells and the pointers
 * to plans, and is never held over a read. A function that needs it held says so, and asserts it.
 */
#ifndef DISCOVER_INTERNAL_H
#define DISCOVER_INTERNAL_H

#include "discover/catalog.h"
#include "discover/names.h"
#include "load/parse.h"

/* The present reading of one subject. One thread loads it, and only those who need it wait. */
struct cell {
    struct reading *reading;
    uint64_t generation; /* in which its subject was worked out, unless that is a file */
    bool loading;
    bool closed; /* its file has gone, or has become a part of another checkpoint */
};

/* A file that may be a manifest, or a part of a checkpoint. */
struct file {
    size_t references;
    struct file_class class;
    uint64_t arrival;
    uint64_t modified;
    struct cell document;
    struct cell checkpoint;
    LIST_ENTRY(file) among_global;
    char path[];
};

/* A folder that holds such files, or lies above one. Those outside SOURCE are below its top. */
struct folder {
    struct folder *parent;
    LIST_HEAD(, folder) children;
    LIST_ENTRY(folder) among_siblings;
    struct map files; /* by name */
    size_t json_files;
    bool near_weights; /* they are in it or below, so its manifests count */
    uint64_t arrival;
    uint64_t modified; /* no weight file in it or below was modified later */

    /* Each with the generation that it was made in. */
    struct plan *plan;
    uint64_t planned;
    struct names *names;
    uint64_t named;
    char path[];
};

/* What manifests and records say of one path, against what its name would. */
struct override {
    const char *path;
    bool shown; /* it may be a checkpoint, though it is outside SOURCE or SOURCE is a file */
    const struct listed_checkpoint *listed;
    struct step step;
    const char *blob;         /* the file that goes by this path, or NULL */
    struct reading *named_by; /* the manifest that says so */
    const char *snapshot;     /* of a repository in Hugging Face's cache: the one it stands for */
};

/* All that they say. It is replaced whole when one of them is. */
struct overrides {
    struct arena arena;
    reading_list readings; /* held */
    struct map by_path;
    path_list step_folders; /* where the checkpoints are that are named after their steps */
    const char *pointer;    /* the folder that a trainer's pointer names, or NULL */
    bool no_main;
};

/* A name that a fold over the plans has found. */
struct choice {
    struct buf name; /* empty if there is none */
    struct buf key;
    struct buf pointer; /* the one that it has followed */
    bool provisional;   /* it gives way to a model */
    bool is_first;
    uint64_t generation;
};

struct adapter {
    const char *path;
    struct catalog *side; /* if it is a URL */
    struct cell cell;
};

struct catalog {
    /* These do not change once it has been loaded. */
    struct tree_options options;
    struct parse_context context;
    struct catalog_facts facts;
    struct log *log;
    struct arena arena;
    const char *source;       /* as the user gave it, less any secret */
    const char *outer_record; /* Hugging Face's list of the snapshot that SOURCE is, or NULL */
    struct adapter *adapters;
    struct catalog *like;
    VEC(struct catalog *) sides; /* that one, and those of the adapters */
    struct store *given;         /* shows SOURCE, if it is a file */
    struct reading *_Atomic trusted;
    bool implied_digests; /* a name or a server gives one away */

    struct lock lock;
    pthread_cond_t loaded;
    atomic_uint_fast64_t changes;
    atomic_uint_fast64_t losses;
    uint64_t batch;
    uint64_t loads;      /* that have ended */
    size_t weight_files; /* that have ever been seen */
    bool waiting;        /* on something that no change of the listing will announce */
    struct map folders;
    LIST_HEAD(, file) global_files;
    SLIST_HEAD(, reading) retired; /* are released once the lock is free */
    struct overrides *overrides;
    atomic_uint_fast64_t overridden; /* a generation, as is the next */
    atomic_uint_fast64_t surveyed;
    struct choice main;
    struct choice latest;
    struct cell members;
    struct cell dataset;
    struct cell average;
    struct cell merged;

    pthread_t surveyor; /* for catalog_report */
    bool surveyor_started;
    bool surveyor_running;
    uint64_t loads_seen;
    double progress_at;
};

/* ---- cells.c ---- */

void catalog_lock(struct catalog *catalog);
void catalog_unlock(struct catalog *catalog);
/* Never 0. It grows whenever an answer may have changed. */
uint64_t generation(const struct catalog *catalog);
/* Under the lock. */
void cell_clear(struct catalog *catalog, struct cell *cell);
/* The readings that these give are held, and may be NULL. A NULL subject empties the cell. */
int cell_update(struct catalog *catalog, struct cell *cell, const struct subject *subject,
                uint64_t now, struct reading **reading, struct error *error);
/* False unless the cell has been updated in this generation. */
bool cell_peek(struct catalog *catalog, const struct cell *cell, uint64_t now,
               struct reading **reading);
/* Whether its files are all there, and none is being written. */
bool is_whole(struct catalog *catalog, const struct reading *reading);
/* Whether it gives no tensor because something is wrong with it. */
bool is_damaged(const struct reading *reading);
int load_document(struct catalog *catalog, const char *folder, const char *name,
                  struct reading **reading, struct error *error);
/* Those of all folders that may bear on any file. */
int load_global_documents(struct catalog *catalog, struct error *error);

/* ---- folders.c. All but the first take the lock as held. ---- */

int folders_start(struct catalog *catalog, struct error *error);
struct file *file_at(const struct catalog *catalog, const char *folder, const char *name);
void file_release(struct catalog *catalog, struct file *file);
/* Brings the file at a path into line with the listing and the overrides. */
int file_update(struct catalog *catalog, const char *path, struct error *error);
/* Makes the manifests count in the folder of this path, and in those above. */
int mark_near_weights(struct catalog *catalog, const char *path, struct error *error);
void folders_close(struct catalog *catalog);

/* ---- overrides.c ---- */

/* Every question starts with this. */
int overrides_refresh(struct catalog *catalog, struct error *error);
void overrides_free(struct overrides *overrides);
/* With NULL, it logs them. */
void overrides_give_problems(struct catalog *catalog, struct problems *problems);
/* These two take the lock as held. The first gives an empty one if nothing is said of the path. */
const struct override *override_at(const struct catalog *catalog, const char *path);
/* Whether a file may be a checkpoint, or a part of one. */
bool is_offered(const struct catalog *catalog, const char *path);

/* ---- planner.c ---- */

/* A question to the catalog. One that only peeks goes by what is loaded, so it cannot hang. */
struct query {
    struct catalog *catalog;
    struct error *error;
    bool peek;
};

/* What these give is held, and NULL if there is none. */
int load_plan(const struct query *query, const char *folder, struct plan **plan);
/* The names within a slot, or with NULL, those of checkpoints/ itself. */
int load_names(const struct query *query, const struct name_slot *slot, struct names **names);
/* In cells.c. */
int load_entry(const struct query *query, const struct plan *plan, const struct plan_entry *entry,
               struct reading **reading);
/* In lookup.c. With "all", every entry; else those that may name files below. Takes NULL. */
int load_entries(const struct query *query, const struct plan *plan, bool all);

/* ---- walk.c ---- */

/* A name under checkpoints/. Any field may be NULL. */
struct match {
    struct names *names;
    const struct name_slot *slot;
    struct plan *plan;
    const struct plan_entry *entry;
    struct reading *reading; /* set by match_load */
};

/* The match is to be released in any case. */
int match_find(const struct query *query, const char *name, size_t length, struct match *match);
/* 1 if a checkpoint with tensors is there. */
int match_load(const struct query *query, struct match *match);
/* Both. */
int match_open(const struct query *query, const char *name, struct match *match);
void match_release(struct match *match);

enum {
    WALK_ON,
    WALK_STOP,
    WALK_PAST, /* on, but not into this one */
};

/* Goes through the checkpoints by name, those that were modified last first. */
struct walk {
    struct query query;
    void *context;
    /* May be NULL. Whether to leave out a name and all below it, before anything is read. */
    bool (*skips)(const struct walk *walk, const struct name_slot *slot);
    /* Gets a match that has an entry, and returns one of the above, or -1. */
    int (*visit)(struct walk *walk, struct match *match);
    struct buf name; /* of the slot at hand */
};

/* Of all that lies below a name. 1 if a visit has stopped it. */
int walk_below(struct walk *walk, const char *name);
/* The same, for a visit that may get a match twice: it first tries those that are loaded. */
int search_below(struct walk *walk, const char *name);
/* 1 if a checkpoint that can be read, or that a manifest lists, lies below the name. */
int has_checkpoint_below(const struct query *query, const char *name);
/* 1 if SOURCE has a checkpoint that is not training state. */
int has_model(const struct query *query);

/* ---- start.c, sides.c and trust.c: SOURCE and its surroundings, before and after confinement ----
 */

int open_source(struct catalog *catalog, const char *source, struct error *error);
/* Lets a file or folder that an option names be read, and gives its path as a source's. */
int allow_given(struct catalog *catalog, const char *given, const char **path, struct error *error);
/* It also gathers the rights of them all. */
int sides_open(struct catalog *catalog, struct error *error);
int sides_load(struct catalog *catalog, struct error *error);
/* Held. NULL on failure. */
struct reading *side_main(struct catalog *side, struct error *error);
int trust_prepare(struct catalog *catalog, struct error *error);
int trust_choose(struct catalog *catalog, struct error *error);

/* ---- derived.c. The readings are held, and may be NULL or hold no tensor. ---- */

int load_average(struct catalog *catalog, struct reading **reading, struct error *error);
int load_merged(struct catalog *catalog, struct reading **reading, struct error *error);

/* ---- choice.c ---- */

#define STEP_IS_LOST                                                                               \
    "the trainer's pointer names %.300s, which is missing or cannot be read, so there is no "      \
    "main checkpoint; name another step"

void choices_free(struct catalog *catalog);

/* ---- report.c ---- */

/* Reads everything. */
int survey(struct catalog *catalog, struct error *error);
/* All that are loaded, held and in order of path. */
int loaded_readings(struct catalog *catalog, reading_list *list, struct error *error);

#endif

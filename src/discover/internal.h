/*
 * The inside of the catalog. Unless it says otherwise, a function here is called with the catalog's
 * lock held. One that takes an error may let go of it to read, so its caller holds what it goes on
 * to use, and walks a copy of any list.
 */
#ifndef DISCOVER_INTERNAL_H
#define DISCOVER_INTERNAL_H

#include "discover/parse.h"
#include "util/lock.h"

typedef VEC(struct candidate *) candidate_list;

/* A file that may be a manifest, or the first of a checkpoint. It lasts as long as the file. */
struct candidate {
    size_t references;
    struct subject_file subject;
    const char *key; /* in its site */
    const char *extension;
    struct arena arena;
    struct site *site; /* NULL for a blob, and for an adapter */
    uint64_t arrival;  /* the batch of changes that brought it; 0 if it was there at first */
    uint64_t modified;
    bool habit;    /* only its name's habit makes it one */
    bool eager;    /* it may claim any file, so it is read before it is needed */
    bool anywhere; /* it counts whether or not a checkpoint is beside it */
    bool listed;   /* as a checkpoint, by a release manifest */
    bool gone;
    bool loading;
    struct reading *reading; /* NULL until it is needed, and while it is part of another */
    candidate_list blobs;    /* those that its reading names */

    struct slot *slot;    /* its name, or NULL */
    const char *standing; /* the folder whose conventional checkpoint it is, or NULL */
    bool takes_folder;
    bool has_step; /* an averaging record names it after this step */
    bool step_is_folder;
    uint64_t step;
};

/* Candidates that share a stem, in order of name: parts of one checkpoint, or rivals for one name.
 */
struct group {
    candidate_list members;
    char stem[];
};

/* A folder that holds candidates, or lies above one. */
struct site {
    size_t references;
    struct site *parent; /* held; NULL at the top, and outside SOURCE */
    bool opened;         /* its candidates have been made */
    bool beside;         /* a checkpoint is in it or below, so its manifests count */
    bool eager;          /* it holds an eager candidate */
    bool crowded;        /* with JSON files, so it holds data */
    bool pending;        /* for catalog_tidy */
    bool gone;
    size_t json_files;
    size_t folder_marks;     /* candidates of kind READ_FOLDER */
    size_t contenders;       /* those that could stand for it */
    uint64_t made_in;        /* the batch */
    uint64_t newest;         /* no weight file in it was modified later */
    uint64_t documents_read; /* these two are generations */
    uint64_t weights_read;
    struct map by_name; /* to a candidate */
    struct map groups;
    candidate_list documents;
    candidate_list configurations; /* some of the documents */
    char path[];
};

typedef VEC(struct site *) site_list;

/* A folder under checkpoints/. */
struct slot {
    struct slot *parent;
    struct slot *children;
    struct slot *next;
    struct slot *previous;
    struct candidate *holder; /* NULL if it only holds others */
    const char *mirrors;      /* the folder of SOURCE that it was made for */
    char name[];
};

struct catalog {
    struct tree_options options;
    struct workshop workshop;
    struct volume *volume;
    struct log *log;
    struct arena arena;
    const char *source;       /* as the user gave it, less any secret */
    const char *named;        /* SOURCE's name, if it is a file */
    const char *trusted_path; /* of manifest= */
    const char **adapter_paths;
    struct catalog **adapter_sources; /* for those that are URLs */
    struct catalog *like;
    VEC(struct catalog *) sides; /* all of those */
    path_list rights;
    const char *outer_record; /* Hugging Face's list of the snapshot that SOURCE is, or NULL */
    int cache_folder;
    struct reading *_Atomic trusted;
    struct candidate *trusted_candidate;
    bool implied_digests; /* a name or a server gives one away */
    size_t weight_files;  /* by their names, when SOURCE was first listed */

    struct lock lock;
    pthread_cond_t loaded;
    uint64_t changes;
    uint64_t round; /* of surveys of everything, each of which may offer more files */
    uint64_t batch;
    uint64_t loads; /* that have ended */
    atomic_uint_fast64_t losses;
    bool started;   /* the first listing has been gone through */
    bool irregular; /* manifests steer names, so no part can be named without the rest */
    bool waiting;   /* on something that no change of the listing will announce */
    struct map sites;
    site_list pending;
    struct map taken; /* shown paths that are parts of a checkpoint */
    struct map slots;
    struct map conventional; /* a folder, to its candidate */
    struct reading *retired; /* are released once the lock is free */
    struct problems notes;   /* of the last survey of everything */

    /* Each with the generation in which it was last brought up to date. */
    struct candidate *main;
    uint64_t main_chosen;
    uint64_t surveyed;
    struct buf latest;
    uint64_t latest_chosen;
    bool released;           /* a release manifest lists the checkpoints */
    struct reading *given;   /* shows SOURCE, if it is a file */
    struct reading *members; /* where those of the averaging record are */
    struct reading *dataset;
    struct reading *average;
    struct reading *merged;
    candidate_list adapters;
    uint64_t derived;
    bool busy; /* a thread is surveying everything or deriving */

    pthread_t surveyor; /* for catalog_report */
    bool surveyor_started;
    bool surveyor_running;
    uint64_t loads_seen;
    double progress_at;
};

/* catalog.c */
void catalog_lock(struct catalog *catalog);
void catalog_unlock(struct catalog *catalog);
/* Never 0. It grows whenever an answer may have changed. */
uint64_t generation(const struct catalog *catalog);
/* Takes over one reference, and NULL. */
void retire_later(struct catalog *catalog, struct reading *reading);

/* start.c. Not under the lock. */
int open_source(struct catalog *catalog, const char *source, struct error *error);

/* sides.c. Not under the lock. */
int sides_open(struct catalog *catalog, struct error *error);
int sides_load(struct catalog *catalog, struct error *error);
/* Held. NULL on failure. */
struct reading *side_main(struct catalog *side, struct error *error);

/* first_look.c. It takes the lock itself. */
int sites_start(struct catalog *catalog, struct error *error);

/* sites.c. The first takes the lock itself. */
void note_change(void *catalog, const char *path, bool came_or_went);
/* These read nothing, and fail only for memory. */
int site_open(struct catalog *catalog, struct site *site, struct error *error);
int note_file(struct catalog *catalog, const char *path, struct error *error);
/* A candidate for a path whatever its name, and whether or not a file is there. */
struct candidate *force_candidate(struct catalog *catalog, const char *path, bool given,
                                  struct error *error);
int add_hub_record(struct catalog *catalog, const char *path, struct error *error);
int place_adapter(struct catalog *catalog, struct candidate *adapter, struct error *error);

void mark_beside(struct catalog *catalog, struct site *site);
void site_release(struct site *site);
/* Copies, whose items are held. */
int sites_copy(struct catalog *catalog, site_list *list, bool sorted, struct error *error);
void sites_free(site_list *list);
void sites_close(struct catalog *catalog);

/* candidates.c */
struct candidate *candidate_new(const struct subject_file *subject);
void candidate_release(struct candidate *candidate);
/* It loses its reading and its name, and one reference. */
void candidate_remove(struct catalog *catalog, struct candidate *candidate);
int candidates_add(candidate_list *list, struct candidate *candidate, struct error *error);
int candidates_copy(candidate_list *to, const candidate_list *from, struct error *error);
void candidates_free(candidate_list *list);
/* Reads it, unless its reading is current or it is part of another. */
int candidate_load(struct catalog *catalog, struct candidate *candidate, struct error *error);
/* Takes over the reading. */
int candidate_install(struct catalog *catalog, struct candidate *candidate, struct reading *reading,
                      struct error *error);
bool has_tensors(const struct candidate *candidate);

/* A later tier never takes a name, or the main place, from an earlier one. */
enum tier {
    TIER_CLASSIC,
    TIER_NEWCOMER,
    TIER_UNVOUCHED,
};

enum tier tier_of(const struct candidate *candidate);

/* survey.c */
/* The manifests and indexes of a site, and of those above it. */
int survey_documents(struct catalog *catalog, struct site *site, struct error *error);
int survey_eager(struct catalog *catalog, struct site *site, struct error *error);
/*
 * Reads the checkpoints with this stem, and adds them to "found" unless that is NULL. With no stem,
 * those that could stand for the site.
 */
int survey_stem(struct catalog *catalog, struct site *site, const char *stem, candidate_list *found,
                struct error *error);
/* Calls visit for each checkpoint of the site, up to a tier, until it returns true. */
typedef bool (*checkpoint_visit)(void *context, struct candidate *candidate);
int survey_site(struct catalog *catalog, struct site *site, enum tier tier, checkpoint_visit visit,
                void *context, struct error *error);
/* The same for all sites within a folder. 1 if a visit returned true. */
int survey_below(struct catalog *catalog, const char *folder, enum tier tier,
                 checkpoint_visit visit, void *context, struct error *error);
/* Every candidate there is so far, in order of shown path. */
int all_candidates(struct catalog *catalog, candidate_list *list, struct error *error);

/* steering.c */
/* Reads and names everything. */
int survey_all(struct catalog *catalog, struct error *error);
/* The same, if SOURCE turns out to be irregular. Every question starts here. */
int survey_top(struct catalog *catalog, struct error *error);

/* naming.c */
const char *shown_path(const struct candidate *candidate);
/* Of a folder's checkpoints, the lowest stands for it. INT_MAX for one that cannot. */
int precedence(const struct candidate *candidate);
/* Those of an earlier wave choose their names first. */
int compare_waves(const struct candidate *a, const struct candidate *b);
/* The name that it would have with no rival, in the arena. NULL when memory runs out. */
const char *wished_name(struct arena *arena, const struct candidate *candidate, bool *takes_folder);
/* Gives each folder's standing to the best of these, unless it has been given. */
int choose_conventional(struct catalog *catalog, candidate_list *list, struct error *error);
/* Names those that have no name; if "only" is not NULL, just those that would like that one. */
int give_names(struct catalog *catalog, const candidate_list *list, const char *only,
               struct error *error);
void take_name_away(struct catalog *catalog, struct candidate *candidate);

/* lookup.c */
/* Reads and names whatever may be called this, or be a folder above that. */
int resolve_name(struct catalog *catalog, const char *name, struct error *error);
int name_candidate(struct catalog *catalog, struct candidate *candidate, struct error *error);
bool slot_is_visible(const struct slot *slot);
/* Those that have a name, in natural order. */
int list_checkpoints(struct catalog *catalog, struct arena *arena, named_list *list,
                     struct error *error);

/* files.c. The first two need no lock. The first has only what is there; the second, all that is
 * shown. */
int add_listed_files(struct catalog *catalog, const char *folder, struct entries *entries,
                     struct error *error);
int add_files(struct catalog *catalog, const char *folder, struct entries *entries,
              struct error *error);

/* "inner" is a path from the checkpoint's folder. */
int add_files_beside(struct catalog *catalog, const struct reading *reading, const char *inner,
                     struct entries *files, struct error *error);
/* Those of the checkpoint with this name, and of the ones in whose folders it lies. */
int list_own_files(struct catalog *catalog, const char *name, struct entries *files,
                   struct error *error);

/* latest.c. It lets go of the lock meanwhile. */
bool is_whole(struct catalog *catalog, struct reading *reading);

int choose_latest(struct catalog *catalog, struct error *error);

/* choice.c */
int choose_main(struct catalog *catalog, struct error *error);

/* members.c */
/* Not under the lock. Finds and shows the members' files. */
int find_members(struct catalog *catalog, struct reading *reading, struct error *error);
/* The checkpoint that a file is, or that a folder stands for. */
struct candidate *member_at(const candidate_list *all, const char *path);
/* How many last components two paths share. */
size_t common_tail(const char *a, const char *b);

/* dataset.c. Not under the lock. */
int place_dataset(struct catalog *catalog, struct reading *reading, struct error *error);

/* derived.c */
/* Brings average/ and merged/ up to date. Unless "strict", what stops one is only a problem. */
int derive_all(struct catalog *catalog, bool strict, struct error *error);

/* trust.c. Not under the lock. */
int trust_prepare(struct catalog *catalog, struct error *error);
int trust_choose(struct catalog *catalog, struct error *error);

/* report.c. Not under the lock. The files and folders among which a lost one is looked for. */
int searchable_paths(struct catalog *catalog, struct arena *arena, path_list *paths,
                     struct error *error);

#endif

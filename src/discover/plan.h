/*
 * A folder's plan: which of its files make which checkpoint. Making one takes no lock and reads
 * nothing, and once made it never changes. A checkpoint in it may yet turn out to hold no tensor.
 */
#ifndef DISCOVER_PLAN_H
#define DISCOVER_PLAN_H

#include <stdatomic.h>

#include "discover/classify.h"

#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

/* The step after which an averaging record names a file or a folder. */
struct step {
    bool known;
    uint64_t number;
};

/* A file, with what manifests say of it and what it says of others. */
struct plan_file {
    const char *name;
    struct file_class class;
    uint64_t arrival; /* the batch of changes that brought it; 0 if it was there at first */
    uint64_t modified;
    bool untrusted; /* there is a trusted manifest, and that has no digest for it */
    bool listed;    /* as a checkpoint, by a release manifest */
    struct step step;

    /* Of a document: */
    const struct format *format; /* if it has been found to hold tensors */
    bool lists_shards;
    bool shards_absent;
    const char **parts; /* the paths of the files that it names as its own */
    size_t part_count;

    struct plan_entry *entry; /* set by plan_make: the checkpoint that it is part of, or NULL */
};

struct plan_entry {
    const char *key;              /* the same in every plan for as long as the checkpoint lasts */
    const struct plan_file *file; /* the one that it is read from */
    enum reading_kind kind;
    struct name_parts name;
    int rank;       /* the lowest wins a contested name */
    int precedence; /* the lowest represents the folder; INT_MAX if it cannot */
    uint64_t arrival;
    uint64_t modified;
    bool untrusted;
    bool listed;
    bool nameless;     /* an index without its shards, which is read only for its problems */
    bool shows_folder; /* all the files in its folder are its own */
    bool training_state;
    bool claims_below; /* it may name files in subfolders, which only parsing it can tell */
    struct step step;
};

struct plan {
    atomic_size_t references;
    struct arena arena;

    /* Given. */
    const char *folder;
    struct step step;
    VEC(struct plan_file) files;

    /* Made. */
    VEC(struct plan_entry *) entries; /* in order of their claim to the folder */
    struct map by_key;
    const struct plan_entry *conventional; /* the one that takes the folder's name, or NULL */
    const struct plan_entry *member;       /* what a record means by the folder's path, or NULL */
    bool in_checkpoint;                    /* it or a folder above is one checkpoint */
    path_list parts_below;                 /* files in subfolders that an index has named */
};

/* With one reference and no file. NULL when memory runs out. */
struct plan *plan_new(const char *folder);
struct plan *plan_hold(struct plan *plan); /* these two take NULL */
void plan_release(struct plan *plan);
/* The plans of the folder above, and of this one before, may be NULL. False for memory. */
bool plan_make(struct plan *plan, const struct plan *parent, const struct plan *previous);
/* NULL if it has none of this name. */
struct plan_file *plan_file_named(const struct plan *plan, const char *name);

#endif

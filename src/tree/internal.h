/* What the files of the tree share. */
#ifndef TREE_INTERNAL_H
#define TREE_INTERNAL_H

#include <pthread.h>
#include <stdatomic.h>

#include "format/names.h"
#include "manifest/manifest.h"
#include "tree/tree.h"
#include "util/map.h"

enum node_kind {
    NODE_FOLDER,
    NODE_VIEW,     /* a folder whose entries are computed from a tensor set */
    NODE_SOURCE,   /* a source file, as it is */
    NODE_DOCUMENT, /* index.json or a safetensors file */
    NODE_TEXT,     /* a small generated file */
    NODE_STATUS,
};

struct node {
    const char *name;
    uint32_t id;
    uint32_t parent;
    uint8_t kind;
    bool closed; /* a folder that is a view: none of a checkpoint's own files go in */
    union {
        struct folder *folder;
        struct source *source;
        struct document *document;
    };
    union {
        const struct view *view;
        const struct reader *text; /* made from source */
    };
};

struct folder {
    VEC(struct node *) children; /* in order of name, once the tree is built */
    struct map by_name;          /* until then */
    /* A visitor must be able to read these, where they are not NULL. */
    const char *mirrors;
    const struct checkpoint *checkpoint;
};

struct tree {
    struct tree_options options;
    struct store *store;
    struct read_cache *cache;
    struct ahead *ahead;
    struct arena arena;
    bool whole;
    struct source *trusted;
    struct timespec built;

    VEC(struct checkpoint *) checkpoints;
    struct checkpoint *main;
    struct checkpoint *average;
    VEC(struct node *) nodes;
    VEC(struct document *) documents;

    pthread_mutex_t lock; /* for laying documents out, and the sizes below */
    _Atomic uint64_t status_base;
    uint64_t status_size;
};

/* A source, under the path that it goes by: that of a blob is the name its manifest gives it. */
struct named_file {
    const char *path;
    struct source *source;
    struct source *named_by; /* the file that gives it that path, or NULL */
};

struct hub_folder {
    const char *snapshot; /* NULL if it has no main one */
    struct source *reference;
};

/* What is needed only while the tree is built. */
struct build {
    struct tree *tree;
    struct store *store;
    struct error *error;
    struct arena arena;
    struct findings findings;
    struct source *named; /* SOURCE, if it is a file */
    path_list folders;

    VEC(struct named_file) catalog; /* in order of path */
    size_t sources_cataloged;
    size_t aliases_cataloged;
    struct map hub_folders;
    struct map taken; /* paths that have been looked at, or are part of a checkpoint */
    struct map scanned;
    struct map companions;

    const char **member_paths; /* of the averaging record's members, as they were found */
    size_t tensors_found;      /* before select= and exclude= */
};

/* Unless said otherwise, these return 0, or -1 with build->error set. */

/* catalog.c */
/* Takes in the sources and aliases that are new. Moves the entries. */
int catalog_refresh(struct build *build);
const struct named_file *catalog_find(const struct build *build, const char *path);
/* The entries in a folder or below it are those from *first to *end. */
void catalog_range(const struct build *build, const char *folder, size_t *first, size_t *end);
/* The entry for a path that a file gives, which is missing if need be. Its path is in the arena. */
int catalog_sibling(struct build *build, const struct named_file *from, const char *written,
                    struct named_file *sibling);
bool is_taken(const struct build *build, const char *path);
int take(struct build *build, const char *path);
/* The folder part of a path, in the tree's arena. NULL when memory runs out. */
const char *folder_of(struct build *build, const char *path);
/* Makes a failure to read a file a problem, unless it is a lack of memory. */
int report_file(struct build *build, enum problem_kind kind, struct source *source);

/* discover.c: finds the manifests and the checkpoints, and reads them. */
int discover(struct build *build);

struct candidate {
    struct named_file entry;
    enum manifest_hint hint;
};

typedef VEC(struct candidate) candidate_list;

/* The files not yet taken that may be manifests or indexes: at the top, and beside checkpoints. */
int find_candidates(struct build *build, candidate_list *candidates);
/* Reads one file that may be a manifest or an index. 1 if it is one. */
int read_text_file(struct build *build, const struct named_file *entry, enum manifest_hint hint);

/* trust.c */
int trust_choose(struct build *build);
/* Once the store is settled: that what was parsed is what the pin was compared with. */
int trust_confirm(struct build *build);

/* load.c. These return 1 if the file is of their kind, and report a bad one as a problem. */
int load_binary(struct build *build, const struct named_file *entry);
int load_json(struct build *build, const struct named_file *entry, struct json_span document);
int load_folders(struct build *build);
struct checkpoint *checkpoint_new(struct build *build, const char *path);
/* naming.c */
int name_checkpoints(struct build *build);

int finish_tensors(struct build *build, struct checkpoint *checkpoint);

/* members.c */
int average_find_members(struct build *build);
/* How many last components two paths share. */
size_t common_tail(const char *a, const char *b);

/* average.c */
/* Names the members after their steps, and adds the checkpoint that is their mean. */
int average_build(struct build *build);

/* dataset.c */
int dataset_place(struct build *build, struct node *root);

/* place.c: makes the nodes. */
int place_nodes(struct build *build);
/* Adds a source under a relative path, unless that is taken or cannot be a file's. */
int place_source(struct build *build, struct node *top, const char *path, struct source *source);

/* nodes.c. The constructors return NULL when memory runs out; name is not copied. */
struct node *node_add(struct tree *tree, struct node *parent, const char *name,
                      enum node_kind kind);
struct node *node_child(const struct node *parent, const char *name, size_t length);
void nodes_finish(struct tree *tree);
void nodes_free(struct tree *tree);

/* What an id stands for. tensor is NULL unless it is a file of a view. */
struct target {
    const struct node *node;
    const struct checkpoint *checkpoint;
    const struct tensor_set *set;
    const struct tensor *tensor;
};

bool node_target(const struct tree *tree, node_id id, struct target *target);

/* companions.c */
int companions_find(struct build *build, struct checkpoint *checkpoint);

/* ahead.c */
int ahead_prepare(struct tree *tree, struct checkpoint *checkpoint, struct error *error);
/* A tensor in this source is being opened. Gives the count to add its reads to, or NULL. */
atomic_uint_fast64_t *ahead_note_open(struct tree *tree, const struct checkpoint *checkpoint,
                                      const struct source *source);
void ahead_stop(struct tree *tree);

/* status.c */
int status_size(struct tree *tree, uint64_t *size, struct error *error);
int status_snapshot(struct tree *tree, const struct visitor *visitor, struct buf *out,
                    struct error *error);

/* open.c */
/* What reading the node rests on, as far as that is known without reading anything. */
int target_needs(const struct target *target, need_list *needs, struct error *error);

#endif

/* What a name in the tree stands for, and the inodes that the kernel knows those by. */
#ifndef TREE_NODE_H
#define TREE_NODE_H

#include "tree/state.h"

enum node_kind {
    /* Folders that stay while what is in them changes. */
    NODE_HOST,  /* of the views of whichever checkpoint has this part of the root, or this name */
    NODE_FILES, /* a folder of SOURCE */
    /* Folders and files of one version. */
    NODE_VIEW,    /* with a file for each tensor */
    NODE_BUNDLE,  /* with a view's other files */
    NODE_DATASET, /* dataset/, or a folder in it */
    NODE_MADE,    /* one of a view's other files */
    NODE_SUMMARY,
    NODE_SOURCE,
    /* Always of the present. */
    NODE_STATUS,
    NODE_LATEST,
};

enum {
    HOST_NAMED = ROOT_DATASET + 1 /* beside the parts of the root */
};

struct node {
    uint8_t kind;
    uint8_t part; /* of a host */
    uint8_t edition;
    uint32_t index;          /* of the view or its file; for status.json, whose it is */
    const char *path;        /* of a source, a name under checkpoints/, or a folder within a view */
    const char *mirrors;     /* a visitor must be able to read this folder, unless it is NULL */
    struct reading *reading; /* held, for a node of one version */
};

struct tree_inode {
    struct node node;
    struct source_facts facts; /* these three are of a source */
    struct timespec modified;
    bool executable;

    /* Under the table's lock. */
    bool named; /* its name leads to it */
    uint64_t lookups;
    double looked_up_at;
    size_t users;
    SLIST_ENTRY(tree_inode) among_unused;
    uint32_t id;
    uint32_t parent; /* this and the name are its key */
    char name[];
};

/* A node in use. The files of a view have no inodes: their id is the view's and their position. */
struct target {
    const struct tree *tree;
    struct tree_inode *inode;
    const struct node *node;
    bool is_tensor;
    uint32_t position;
    bool final; /* as in struct opening */

    /* Set by target_open. */
    struct body *body;
    const struct layout *layout;
    const struct view *view;
    const struct tensor *tensor;
    struct tensor copy; /* which that points to, for a file of a view */
    const struct view_file *file;
    struct store *store;   /* its own, for a source */
    struct source *source; /* of a source, of a view's file, or of the summary */
};

/* inodes.c */
struct inodes *inodes_new(void);
void inodes_free(struct inodes *inodes);
/* Counts a lookup. The inode is the one that the name had, if that stands for the same. */
int inode_enter(const struct tree *tree, const struct tree_inode *folder, const char *name,
                const struct node *node, node_id *id, struct error *error);
node_id tensor_enter(const struct target *view, size_t position);
/* Drops those of files that have gone, which the kernel would remember until memory is short. */
void inodes_sweep(const struct tree *tree);
int target_get(const struct tree *tree, node_id id, struct target *target, struct error *error);
void target_put(struct target *target);

/* target.c */
/* Parses what the node shows, if need be. */
int target_open(struct target *target, struct error *error);
void target_close(struct target *target);
/* What reading it rests on, as far as that is known without reading anything. */
int target_needs(const struct target *target, need_list *needs, struct error *error);
/* Fails with EACCES unless the visitor may read each: by its path, or once "checked" as it was. */
int needs_admit(const need_list *needs, const struct visitor *visitor, bool checked,
                struct error *error);
bool node_is_folder(const struct node *node);
/* 0, or EACCES if the visitor may not list the folder or learn of the file. */
int target_permits(struct target *target, const struct visitor *visitor, struct error *error);

/* folders.c */
struct child {
    const char *name;
    struct node node;
    size_t order;
};

struct children {
    VEC(struct child) list;
    struct entries entries[3]; /* own the texts */
};

/* *reading is held, or NULL if the host has no checkpoint just now. */
int host_reading(const struct tree *tree, const struct node *host, struct reading **reading,
                 struct error *error);
/* Of any folder but a view of tensors. In order of name; with "only", at most that one. */
int folder_children(struct target *folder, const char *only, struct children *children,
                    struct error *error);
void children_free(struct children *children);

#endif

/* What the user has asked of a SOURCE. */
#ifndef LOAD_OPTIONS_H
#define LOAD_OPTIONS_H

#include "derive/derive.h"

/* All that this points to must outlive whatever is given it. */
struct tree_options {
    struct store_options store;
    struct derive_options derive;
    const char *manifest;
    struct digest pin; /* of kind DIGEST_NONE if there is none */
    const char *key;   /* key=, ca= and signature= */
    const char *ca;
    const char *signature;
    const char *main_name; /* this checkpoint, or "latest", is to be the main one; may be NULL */
    unsigned views;
    bool allow_empty;
    bool lazy;     /* a large SOURCE is read only as far as it is used */
    bool live;     /* it is mounted, so files will change under it */
    double rescan; /* seconds between polls; 0 keeps the tree as it was mounted */
};

/* A checkpoint, as it is listed. */
struct checkpoint_name {
    const char *name; /* its path under checkpoints/ */
    bool readable;    /* if not, only a release manifest says that it is one */
    bool training_state;
    bool temporary; /* a trainer has yet to rename it */
};

typedef VEC(struct checkpoint_name) checkpoint_names;

#endif

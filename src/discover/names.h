/*
 * The names in one folder under checkpoints/, which may stand for several folders of SOURCE. Like a
 * plan, they are made with no lock and no read, and never change.
 */
#ifndef DISCOVER_NAMES_H
#define DISCOVER_NAMES_H

#include "discover/plan.h"

/* A checkpoint, or a folder that may hold some, and the name that it would like. */
struct name_request {
    const char *wish;
    const char *folder;    /* of SOURCE */
    const char *key;       /* of the checkpoint in that folder's plan; NULL for the folder itself */
    const char *extension; /* tells it from a rival; NULL if it represents its folder */
    bool unrivalled;       /* a folder whose conventional checkpoint, if any, has its name too */
    bool untrusted;
    int rank;
    uint64_t arrival;
    uint64_t modified;         /* nothing in it was modified later */
    struct name_request *next; /* set by names_make: another folder with its name */
};

struct name_slot {
    const char *name;
    const struct name_request *holder; /* a checkpoint, an unrivalled folder, or NULL */
    struct name_request *folders;      /* oldest first */
    uint64_t modified;
};

struct names {
    atomic_size_t references;
    struct arena arena;

    /* Given. */
    VEC(struct name_request) requests;
    bool (*is_view)(const char *name); /* NULL unless a checkpoint has its views here */

    /* Made. */
    VEC(struct name_slot *) slots; /* the one that was modified last comes first */
    struct map by_name;
    struct map by_holder;
};

/* With one reference and no request. NULL when memory runs out. */
struct names *names_new(void);
struct names *names_hold(struct names *names); /* these two take NULL */
void names_release(struct names *names);
/* Copies the request's texts. These two are false when memory runs out. */
bool names_request(struct names *names, struct name_request request);
/* A checkpoint keeps the name that it has in "previous", which may be NULL. */
bool names_make(struct names *names, const struct names *previous);
/* Whether the conventional checkpoint of a folder has had a rival. Takes NULL. */
bool names_were_contested(const struct names *names, const char *folder);

#endif

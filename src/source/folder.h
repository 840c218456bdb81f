/* The inside of the listing, for the code that fills it and keeps it current. */
#ifndef SOURCE_FOLDER_H
#define SOURCE_FOLDER_H

#include "source/internal.h"
#include "source/listing.h"
#include "util/lock.h"

/* Why an entry is left out. */
enum omission {
    OMIT_NOTHING,
    OMIT_IRREGULAR,
    OMIT_UNEXAMINED,
    OMIT_UNLISTED,
    OMIT_LEAVES, /* a file of this kind is still shown, and fails */
    OMIT_LOOP,
    OMIT_DEEP,
    OMIT_REVISITED,
};

/*
 * There may be millions. After the name come the link's text, the digest and a struct overwritten,
 * where there are any.
 */
struct item {
    struct identity identity;
    uint8_t type;     /* enum file_type */
    uint8_t omission; /* enum omission */
    uint8_t fault;    /* the errno behind it */
    bool met : 1;     /* by the rescan that is under way */
    bool executable : 1;
    bool has_link : 1;
    bool has_digest : 1;
    bool has_past : 1; /* it was made for a change, and may have replaced another */
    char name[];
};

typedef VEC(struct item *) item_list;

struct folder {
    item_list items; /* in order of name */
    uint64_t id[2];  /* device and inode */
    bool deep;       /* its subfolders are listed too */
    bool linked;     /* a link is on its path */
    size_t links;    /* among its items */
    uint64_t edits;
    char path[];
};

struct listing {
    struct lock lock;
    struct map folders;
    struct map visits; /* how many listed paths reach a folder through a link */
    struct listing_totals totals;
    struct listing_observer observer;
    struct watch *_Atomic watch;
};

/* Under the lock. Where the name is, or would go. */
struct item *folder_search(const struct folder *folder, const char *name, size_t *at);
/* One that has a past takes over what the item that it replaces has seen. */
void item_succeed(struct item *item, const struct item *old);
struct file_info item_info(const struct item *item);
/* False if the item is no problem. */
bool item_problem(const struct item *item, const char *path, struct error *text,
                  struct problem *problem);

/* scan.c: finds and refreshes whatever differs in one folder. */
void folder_rescan(struct volume *volume, const char *folder);

/* watch.c. A folder is watched before it is listed, so that no change falls between the two. */
void watch_add(struct watch *watch, const char *folder);
void watch_remove(struct watch *watch, const char *folder);

#endif

/* The entries of a folder that is put together from source files. */
#ifndef DISCOVER_ENTRIES_H
#define DISCOVER_ENTRIES_H

#include "util/arena.h"
#include "util/buf.h"

struct folder_entry {
    const char *name;
    const char
        *path; /* of the source, or of the folder that it mirrors; may be NULL for a folder */
    bool folder;
    unsigned order; /* for entries_tidy */
};

/* Zero it, but for "only". */
struct entries {
    const char *only; /* if not NULL, no other name is wanted */
    VEC(struct folder_entry) list;
    struct arena arena;
};

bool entries_want(const struct entries *entries, const char *name);
/* Copies the texts. A name that is not wanted, or that no file could have, is passed over. */
int entries_add(struct entries *entries, const char *name, size_t length, const char *path,
                bool folder, struct error *error);
/* Sorts by name. Of those with one name, the first that was added stays. */
void entries_tidy(struct entries *entries);
void entries_free(struct entries *entries);

/* A source, under another path. */
struct placed {
    const char *path;
    const char *source;
};

typedef VEC(struct placed) placed_list;

void placed_sort(placed_list *list);
/* Adds what a sorted list has in a folder. */
int entries_add_placed(struct entries *entries, const placed_list *list, const char *folder,
                       struct error *error);
/* A path that only a manifest gave is not let into the tree if it could act on a terminal. */
bool path_is_tame(const char *path, size_t length);

#endif

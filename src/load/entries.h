/* The entries of a folder that is put together from source files. */
#ifndef LOAD_ENTRIES_H
#define LOAD_ENTRIES_H

#include "source/volume.h"
#include "util/arena.h"

struct folder_entry {
    const char *name;
    const char
        *path; /* of the source, or of the folder that it mirrors; may be NULL for a folder */
    bool folder;
    unsigned order; /* for entries_tidy */
};

/* Zero it, but for what is wanted. */
struct entries {
    const char *only;                     /* if not NULL, no other name is wanted */
    bool (*wants_file)(const char *name); /* may be NULL */
    VEC(struct folder_entry) list;
    struct arena arena;
};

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

/* For sorting and searching texts, or structs whose first member is one. */
int compare_texts(const void *a, const void *b);
int compare_naturally(const void *a, const void *b);
/* Either may be NULL. */
bool same_text(const char *a, const char *b);

/* These put their copies in the arena. The first two are NULL when memory runs out. */
const char *path_in(struct arena *arena, const char *folder,
                    const char *name); /* either may be "" */
const char *folder_of(struct arena *arena, const char *path);
int paths_add(path_list *paths, struct arena *arena, const char *path, struct error *error);
/* It drops repeats too. */
void paths_sort(path_list *paths);

#endif

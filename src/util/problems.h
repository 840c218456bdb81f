/* What is wrong beyond one file's claims. A zeroed list is empty. Its owner does the locking. */
#ifndef UTIL_PROBLEMS_H
#define UTIL_PROBLEMS_H

#include "util/arena.h"
#include "util/buf.h"
#include "util/map.h"

enum problem_kind {
    PROBLEM_NOTE,
    PROBLEM_LOST_CLAIMS, /* a manifest or list, or a part of one, cannot be used */
    PROBLEM_BAD_SEAL,
    PROBLEM_UNFINISHED, /* a weight file is cut, empty, still downloading or a web page */
    PROBLEM_UNCOUNTED,  /* nothing says how many ranks saved a checkpoint */
    PROBLEM_UNSEEN,     /* a folder or file could not be examined */
};

struct problem {
    const char *path; /* may be "" */
    const char *message;
    enum problem_kind kind;
};

struct problems {
    VEC(struct problem) list;
    size_t unlisted; /* those past the limit of a thousand */
    unsigned kinds;  /* a bit for each that has been met, listed or not */
    struct map seen;
    struct arena arena;
};

/* Copies it, or counts it for want of room. False if it is there already, or the list is full. */
bool problems_add(struct problems *problems, struct problem problem);
void problems_merge(struct problems *into, const struct problems *from);
void problems_free(struct problems *problems);

#endif

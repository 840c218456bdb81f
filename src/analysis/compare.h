/* What diff learns of each name, and the steps that come after matching the names. */
#ifndef ANALYSIS_COMPARE_H
#define ANALYSIS_COMPARE_H

#include "analysis/distance.h"

struct entry {
    struct subject sides[2]; /* a side that lacks the name has no tensor */
    struct distance distance;
    char *failure; /* why the values could not be read, or NULL */
    /* For a name on one side only: a tensor of that side with the same values, that both have. */
    const struct tensor *twin;
    bool tied; /* and the files say that the two are one weight */
};

typedef VEC(struct entry) entry_list;

/* The side that has the name, or A. */
static inline const struct subject *entry_subject(const struct entry *entry)
{
    return &entry->sides[entry->sides[0].tensor ? 0 : 1];
}

/* Sets twin and tied in the entries of one pair of checkpoints. The rest is as for sweep_run. */
bool find_twins(struct entry *entries, size_t count, int *status);

/* Prints what differs, and returns the exit status. "partial": not all could be compared. */
int print_differences(const entry_list *entries, bool qualified, bool partial, bool json);

#endif

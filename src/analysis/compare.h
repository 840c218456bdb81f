/* Comparing checkpoints: their tensors are matched by name. */
#ifndef ANALYSIS_COMPARE_H
#define ANALYSIS_COMPARE_H

#include "analysis/groups.h"

/* Those after FINDING_TIED are differences. */
enum finding {
    FINDING_EQUAL,
    FINDING_CLOSE,
    FINDING_TIED,
    FINDING_ONLY_A,
    FINDING_ONLY_B,
    FINDING_SHAPE,
    FINDING_TYPE,
    FINDING_VALUES,
    FINDING_UNREAD,
    FINDING_COUNT
};

/* What is learnt of one name. */
struct outcome {
    struct subject sides[2]; /* a side that lacks the name has no tensor */
    struct distance distance;
    struct error *failure; /* why the values could not be read, or NULL */
    /* For a name on one side only: a tensor of that side with the same values, that both have. */
    const struct tensor *twin;
    bool tied;   /* and the files say that the two are one weight */
    bool within; /* max_rel_l2, and so equal */
    bool aside;  /* the glob leaves it out, and it is there only as a possible twin */
};

/* The side that has the name, or A. */
static inline const struct subject *outcome_subject(const struct outcome *outcome)
{
    return &outcome->sides[outcome->sides[0].tensor ? 0 : 1];
}

enum finding finding_of(const struct outcome *outcome);

/* The caller sets the first group and zeroes the rest. */
struct comparison {
    struct tolerance tolerance;
    bool has_max_rel_l2;
    double max_rel_l2;
    const char *glob;  /* may be NULL */
    bool grouped;      /* fill in kinds and layers */
    bool weights_only; /* leave out the state of optimizers and the like */
    bool rel_l2_only;  /* no other figure is wanted, no count of elements, and no twin */
    struct meter *meter;

    struct arena arena;
    struct groups kinds;
    struct groups layers;
    VEC(struct outcome) outcomes; /* all but the equal ones */
    size_t counts[FINDING_COUNT];
    struct distance total;   /* of all that were read */
    struct distance weights; /* of those of them that are not integers on both sides */
};

/*
 * Adds two checkpoints, in order of name. The subjects have no tensor, and one may have no
 * checkpoint. False if memory ran out.
 */
bool compare_checkpoints(struct comparison *comparison, const struct subject pair[2]);
/* How many names have been compared. */
size_t comparison_count(const struct comparison *comparison);
/* Puts what has values first, from the largest rel_l2 down. */
void sort_by_error(struct comparison *comparison);
void comparison_free(struct comparison *comparison);

/* Sets twin and tied in the outcomes of one pair of checkpoints. False if memory ran out. */
bool find_twins(struct outcome *outcomes, size_t count, struct meter *meter);

/* The starts of A's and B's names without which more of the names would match. */
struct prefixes {
    const char *texts[2]; /* not ended by a NUL */
    size_t lengths[2];
    size_t matches;
};

/* False if there are none, or memory ran out. */
bool find_prefixes(const struct tensor_set *const sets[2], struct prefixes *best);

#endif

/* What is known of a checkpoint's files beyond their bytes: who lists them, and what they were. */
#ifndef VERIFY_PARTS_H
#define VERIFY_PARTS_H

#include "verify/source.h"

/*
 * Whether a manifest or a seal gives it a digest; one from a server or a file's name does not
 * count. The answer lasts as long as the store, which goes stale when it would be another.
 */
bool source_in_manifest(struct source *source);

/* Visits, in no order, the names of the absent files beside a source for which that holds. */
int source_each_lost_sibling(struct source *source,
                             int (*visit)(void *context, const char *name, struct error *error),
                             void *context, struct error *error);

/*
 * Whether a mount has seen the part whole under this version of its index, and it has been written
 * to since. It is then of a later save. whole says whether it is as long as the index needs.
 */
bool source_is_saved_over(struct source *part, const struct source *index, bool whole);

/* What to say of such a part, given the path of its index. */
#define SAVED_OVER                                                                                 \
    "has been written to since %.200s was, so it is of a save that has not ended; if it was only " \
    "repaired, touch that file"

#endif

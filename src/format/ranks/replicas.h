/* Pieces that several ranks saved for one place in a tensor, which must then be equal. */
#ifndef FORMAT_RANKS_REPLICAS_H
#define FORMAT_RANKS_REPLICAS_H

#include "reader/reader.h"

/*
 * For struct boxes. Their checksums are compared at once if both are known, and else those or the
 * bytes when the result is prepared.
 */
const struct reader *reader_replicated(struct arena *arena, const struct reader *kept,
                                       const struct reader *replica, const char *name,
                                       const char **fault);

#endif

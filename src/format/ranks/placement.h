/* Which box of a DTensor one rank holds. */
#ifndef FORMAT_RANKS_PLACEMENT_H
#define FORMAT_RANKS_PLACEMENT_H

#include "format/pickle/pickle.h"

/*
 * Cuts the box, which starts as all of a tensor of this rank, as a DTensorSpec says. It may come
 * out empty. Returns NULL, or a fault such as "is a partial sum".
 */
const char *place_local_tensor(const struct value *spec, size_t rank, uint64_t *offsets,
                               uint64_t *sizes);
/* Whether the rank that saved the spec is in its mesh at all. */
bool spec_has_place(const struct value *spec);

#endif

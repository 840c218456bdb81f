/* The reader behind an MLC weight. */
#ifndef DERIVE_MLC_GROUPS_H
#define DERIVE_MLC_GROUPS_H

#include "reader/tensor.h"

struct group_packing {
    unsigned bits;   /* of one code */
    unsigned values; /* in one group */
    enum dtype word_type;
    /* f16, bf16 or f32; or u32 for a bf16 scale with a bf16 minimum above it. */
    enum dtype scale_type;
};

/* How many words hold one group. */
unsigned group_words(const struct group_packing *packing);

/*
 * The float32 values of groups whose words and scales are in the same order. The product is not
 * rounded to the scale's type, as MLC's kernels round it: with a 16-bit scale it is exact.
 */
const struct reader *reader_groups(struct arena *arena, const struct group_packing *packing,
                                   const struct reader *words, const struct reader *scales);

#endif

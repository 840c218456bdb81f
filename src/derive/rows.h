/*
 * Choosing and reordering the rows of a tensor, which is all that most layouts differ by. Blocks
 * stay packed. Each changes the tensor in place, or is false if its shape does not allow it. When
 * memory runs out, its data becomes NULL.
 */
#ifndef DERIVE_ROWS_H
#define DERIVE_ROWS_H

#include "reader/tensor.h"

/* Of each of "groups" groups of rows, cut into "parts" equal parts: "count" from "first" on. */
struct row_choice {
    uint64_t groups;
    uint64_t parts;
    uint64_t first;
    uint64_t count;
};

bool rows_choose(struct arena *arena, struct tensor *tensor, struct row_choice choice);
/* One layer or expert of a stack, without that axis. */
bool rows_take(struct arena *arena, struct tensor *tensor, uint64_t index);
/* Within each head, puts the even rows before the odd: rotary pairs as transformers has them. */
bool rows_unpair(struct arena *arena, struct tensor *tensor, uint64_t heads);

#endif

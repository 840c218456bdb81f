/* MLC's group quantisation: packed words and their scales, as one float32 weight. */
#ifndef DERIVE_MLC_H
#define DERIVE_MLC_H

#include "reader/tensor.h"

struct mlc_scheme;

/* Fails, with the names that are known, for any other. One that packs nothing (q0f16) is known. */
const struct mlc_scheme *mlc_scheme_named(const char *name, struct error *error);

/*
 * Fills out with the tensors of in, in order, except that each pair of words and scales is one f32
 * tensor, named NAME.weight for NAME.q_weight and otherwise as the words are. A pair that does not
 * fit the scheme is left out, and refused is called with the reason. Fails only for lack of memory.
 */
int mlc_merge(struct arena *arena, const struct mlc_scheme *scheme, const tensor_list *in,
              tensor_list *out, void (*refused)(void *context, const char *reason), void *context,
              struct error *error);

#endif

/* like=: a checkpoint as the Hugging Face model that it was trained from. */
#ifndef DERIVE_LIKE_LIKE_H
#define DERIVE_LIKE_LIKE_H

#include "derive/derive.h"

/*
 * Gives a checkpoint that has tensors MODEL's, and its companions. If it does not fit, it gets a
 * misfit and a problem too, and they fail to open. Fails for memory or an I/O error.
 */
int derive_like(const struct derivation *job, const struct checkpoint *model,
                struct checkpoint *checkpoint, struct error *error);

/* Whether like= would find most of the model's tensors in the checkpoint, going by names alone. */
bool like_would_match(const struct checkpoint *checkpoint, const struct checkpoint *model);

/* Whether a tensor's name is that of the state of an optimizer, a scheduler or the like. */
bool names_training_state(const char *name, size_t length);

#endif

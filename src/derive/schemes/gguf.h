/* What llama.cpp does to a weight at run time, besides decoding its blocks. */
#ifndef DERIVE_SCHEMES_GGUF_H
#define DERIVE_SCHEMES_GGUF_H

#include "derive/derive.h"

/* Fails with EINVAL if its weights are right only after a transform of their inputs. */
int gguf_refuse_rotated(const struct checkpoint *checkpoint, struct error *error);
/*
 * Multiplies X.weight by X.scale, which makes it float32, and gives 1. Gives 0 if that tensor is no
 * factor of the weight but a parameter of the model.
 */
int gguf_scale_weight(struct arena *arena, struct tensor *weight, const struct tensor *scale,
                      struct error *error);
/* Both, for a list of the checkpoint's tensors, from which the scales that are spent then go. */
int gguf_fold_scales(const struct derivation *job, const struct checkpoint *checkpoint,
                     tensor_list *list, struct error *error);

#endif

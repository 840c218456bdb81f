/* (codes - zeros) x scales, for a tensor, a channel or a block, as ONNX and TensorFlow Lite have
 * it. */
#ifndef DERIVE_SCHEMES_LINEAR_H
#define DERIVE_SCHEMES_LINEAR_H

#include "derive/schemes/scheme.h"

struct linear_parts {
    const struct tensor *codes;
    const struct tensor *scales;
    const struct tensor *zeros; /* NULL, or one for all, or one for each scale */
};

/* Sets the module's values, by the node's axis and block size. No part may be empty. */
int linear_unpack(struct module *module, const struct linear_parts *parts,
                  const struct quantizer *node);

#endif

/* The checkpoint that a quantised one stands for. */
#ifndef DERIVE_DEQUANTIZED_H
#define DERIVE_DEQUANTIZED_H

#include "derive/derive.h"

/*
 * Fills a zeroed checkpoint, whose format stays NULL if there is none to show; base->packed is then
 * set if it holds codes. For MLC it becomes base->unpacked. It costs one read of
 * config.json if no scheme is named. Besides memory, it fails for an I/O error in a weight file.
 */
int dequantize(const struct derivation *job, struct checkpoint *base, struct checkpoint *out,
               struct error *error);

#endif

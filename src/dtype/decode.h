/*
 * Stored elements to numbers, bit for bit as gguf-py, NumPy and ml_dtypes give them. The type is
 * one for which dtype_decodable holds, and count is of its blocks. The input may be unaligned.
 */
#ifndef DTYPE_DECODE_H
#define DTYPE_DECODE_H

#include "dtype/dtype.h"

/* With the fastest kernel that this processor has. */
void decode_floats(enum dtype type, const uint8_t *in, size_t count, float *out);
/* With no kernel that is chosen at run time: what the others are tested against. */
void decode_floats_portably(enum dtype type, const uint8_t *in, size_t count, float *out);
/* Exact, except for 64-bit integers past 2^53. */
void decode_doubles(enum dtype type, const uint8_t *in, size_t count, double *out);

#endif

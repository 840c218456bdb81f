/* Readers that compute values. Constructors are as in reader.h. */
#ifndef READER_CONVERT_H
#define READER_CONVERT_H

#include "reader/tensor.h"

/* count elements of a type for which dtype_decodable holds, as float32. f32 is left as it is. */
const struct reader *reader_f32(struct arena *arena, const struct reader *inner, enum dtype type,
                                uint64_t count);

/* q * scale + minimum, in double, for u8 or u16 codes; as f32, or as i32 rounded half up. */
const struct reader *reader_affine(struct arena *arena, const struct reader *inner, enum dtype from,
                                   enum dtype to, double scale, double minimum);

/* Floats with sign bits flipped: the imaginary parts, the real parts (all, if real), or both. */
const struct reader *reader_negated(struct arena *arena, const struct reader *inner,
                                    enum dtype type, bool real, bool imaginary);

/* Bytes with their two nibbles exchanged. */
const struct reader *reader_nibbles_swapped(struct arena *arena, const struct reader *inner);

#endif

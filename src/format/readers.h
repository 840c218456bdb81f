/* Small readers that only parsers need. Constructors are as in reader/reader.h. */
#ifndef FORMAT_READERS_H
#define FORMAT_READERS_H

#include "dtype/dtype.h"
#include "reader/reader.h"

/* Values of four or six bits that have a byte each, packed from the low bits up. */
const struct reader *reader_low_bits(struct arena *arena, const struct reader *inner,
                                     enum dtype type);

/* The same bytes, found by way of other files. The array is not copied. */
const struct reader *reader_placed_by(struct arena *arena, const struct reader *inner,
                                      struct source *const *sources, size_t count);

/* A slice that follows a 64-bit count, which preparing it compares with this one. */
const struct reader *reader_counted(struct arena *arena, struct source *source, uint64_t offset,
                                    uint64_t size, uint64_t count);

/* reader_swapped, if the bytes are big-endian and the type has any order to them. */
const struct reader *reader_little_endian(struct arena *arena, const struct reader *inner,
                                          enum dtype type, bool big_endian);

#endif

/* Readers that undo how a format laid its elements out. Constructors are as in reader.h. */
#ifndef READER_LAYOUT_H
#define READER_LAYOUT_H

#include "dtype/dtype.h"
#include "reader/reader.h"

/*
 * The row-major bytes of a strided view of storage. offset and strides count elements. A view that
 * is already row-major becomes a window. The caller has checked that the view fits the storage.
 */
const struct reader *reader_strided(struct arena *arena, const struct reader *storage,
                                    size_t element_bytes, uint64_t offset, size_t rank,
                                    const uint64_t *shape, const uint64_t *strides);

/* Big-endian elements or blocks of a type for which dtype_swappable holds, made little-endian. */
const struct reader *reader_swapped(struct arena *arena, const struct reader *inner,
                                    enum dtype type);
bool dtype_swappable(enum dtype type);

/*
 * The size bytes of a raw deflate stream. Preparing it inflates it once, to compare its size and to
 * find restart points. name is for messages.
 */
const struct reader *reader_inflate(struct arena *arena, const struct reader *packed, uint64_t size,
                                    const char *name);
/* Whether the reader is one of those, and preparing it gave bytes with this CRC-32. */
bool reader_inflated_to(const struct reader *reader, uint32_t crc);

/* count protobuf varints, each cut to its low element_bytes. Preparing it checks the count. */
const struct reader *reader_varints(struct arena *arena, const struct reader *packed,
                                    uint64_t count, size_t element_bytes, const char *name);

#endif

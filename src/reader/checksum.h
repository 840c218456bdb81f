/* The checksums that formats keep of their own data. */
#ifndef READER_CHECKSUM_H
#define READER_CHECKSUM_H

#include "reader/reader.h"

/* Adds bytes to a checksum, which starts as 0. */
typedef uint32_t (*checksum_fn)(uint32_t sum, const void *bytes, size_t length);

/* Castagnoli's, as in TensorFlow and TensorStore. */
uint32_t crc32c(uint32_t sum, const void *bytes, size_t length);
/* The one in zip files. */
uint32_t crc32_zip(uint32_t sum, const void *bytes, size_t length);

/*
 * The same bytes. Preparing any range reads them all once, and if their checksum is another, fails
 * with the complaint, which names the file. Otherwise as the constructors of reader.h.
 */
const struct reader *reader_checksummed(struct arena *arena, const struct reader *inner,
                                        checksum_fn checksum, uint32_t expected,
                                        const char *complaint);

#endif

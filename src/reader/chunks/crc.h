/* Chunks that are stored with a CRC-32. */
#ifndef READER_CHUNKS_CRC_H
#define READER_CHUNKS_CRC_H

#include "reader/reader.h"

/*
 * The same bytes, checked as they pass so that none is read twice. On a mismatch, the read that
 * completes them fails, and so does every later read and open. A few KiB are checked at once, by
 * preparing them. name is for messages, and is not copied. Otherwise as the constructors of
 * reader.h.
 */
const struct reader *reader_crc32(struct arena *arena, const struct reader *inner, uint32_t crc,
                                  const char *name);

#endif

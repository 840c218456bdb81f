#ifndef READER_CHUNKS_PIECE_H
#define READER_CHUNKS_PIECE_H

#include "reader/reader.h"

/*
 * As reader_slice, for a chunk among others in a rank's file. It is served even if that file is cut
 * short further on.
 */
const struct reader *reader_piece(struct arena *arena, struct source *source, uint64_t offset,
                                  uint64_t size);

#endif

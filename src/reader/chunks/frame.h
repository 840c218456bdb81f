/* Chunks that are each one zstd frame. */
#ifndef READER_CHUNKS_FRAME_H
#define READER_CHUNKS_FRAME_H

#include "reader/reader.h"

/*
 * The size bytes of the frame that fills packed. Preparing it decodes it once, to compare its size
 * and any checksum. name is for messages, and is not copied, since many chunks share one file.
 * Otherwise as the constructors of reader.h.
 */
const struct reader *reader_zstd(struct arena *arena, const struct reader *packed, uint64_t size,
                                 const char *name);

/* The same for a frame of at most limit bytes. Prepare it before any other use: that sets its size.
 */
const struct reader *reader_zstd_unsized(struct arena *arena, const struct reader *packed,
                                         uint64_t limit, const char *name);

#endif

/* The checksums that formats keep of their own data, checked before a byte of it is served. */
#ifndef READER_CHECKSUM_H
#define READER_CHECKSUM_H

#include "reader/reader.h"
#include "verify/checksum.h"

/* These add bytes to a checksum, which starts as 0. */
uint32_t crc32c(uint32_t sum, const void *bytes, size_t length);
uint32_t crc32_zip(uint32_t sum, const void *bytes, size_t length);

/*
 * The bytes of inner, which the source stores with this checksum of them all. Otherwise as the
 * constructors of reader.h.
 */
const struct reader *reader_with_checksum(struct arena *arena, const struct reader *inner,
                                          struct source *source, struct checksum sum);

/*
 * All of a small reader, while its file is being parsed. As with source_read_header, the bytes are
 * unchecked, so nothing may be served from them.
 */
int reader_peek(const struct reader *reader, void *out, struct error *error);

/* The checksum of exactly the bytes of a reader that has been prepared, or NULL. */
const struct checksum *reader_checksum(const struct reader *reader);

/*
 * Checks the checksums of all that a reader is made from, on all processors, and first reads their
 * headers side by side. For an open, after needs_check and before reader_prepare.
 */
int reader_check(const struct reader *reader, struct read_ctx *ctx, struct error *error);

enum checksum_scope {
    CHECK_FOR_OPEN,   /* up to the first that fails */
    CHECK_FOR_VERIFY, /* all; damage fails no call, and is left in the state of its file */
    CHECK_FOR_SEAL,   /* the same, and also where a digest would stand in */
};

/* The same for many readers. Outside an open, ctx must allow unchecked reads. */
int readers_check(const struct reader *const *readers, size_t count, enum checksum_scope scope,
                  struct read_ctx *ctx, struct error *error);

#endif

/* One source file: the only way to read a byte of it. It is one version of the file, and belongs to
 * a store. */
#ifndef VERIFY_SOURCE_H
#define VERIFY_SOURCE_H

#include "util/buf.h"
#include "verify/digest.h"
#include "verify/options.h"

/* Checks on read cover aligned blocks of this size, as do a seal's digests. */
enum {
    BLOCK_BYTES = 64 * 1024
};

struct source;
typedef VEC(struct source *) source_list;

/* Relative to SOURCE, or absolute for a file that an option named. */
const char *source_path(const struct source *source);
/* Whether it was a regular file, and its size, when it was found. */
bool source_present(const struct source *source);
uint64_t source_found_size(const struct source *source);

/* ---- While a file is parsed ---- */

/* What a file should be: a size, a digest, or both. */
struct claim {
    const char *origin; /* who says so; it must outlive the store, as a source's path does */
    bool has_size;
    uint64_t size;
    struct digest digest;
    bool partial; /* the digest is of bytes [start, end) alone */
    uint64_t start;
    uint64_t end;
    bool trusted;  /* from manifest= or pin= */
    bool retracts; /* this only looks like a digest of the file: claims that have it are void */
};

int source_claim(struct source *source, const struct claim *claim, struct error *error);

/*
 * Reads exactly this range of a header, before the file has been checked. The range is
 * fingerprinted, and every later open of the file waits until it has been compared with checked
 * bytes. So read no more than is needed: under a seal, damage here fails all of the file.
 */
int source_read_header(struct source *source, uint64_t offset, size_t length, void *out,
                       struct error *error);

/* The same for a whole text file of at most limit bytes, as UTF-8. The caller frees text. */
int source_read_text(struct source *source, uint64_t limit, struct buf *text, struct error *error);

/*
 * The header says that the file is at least this long. While it is shorter, its tensors fail to
 * open (unless verify=off), though the file itself is still served.
 */
void source_expect_extent(struct source *source, uint64_t size);

/* ---- Afterwards ---- */

/* Buffers and cipher state for one thread's reads. */
struct store_io;

struct store_io *store_io_new(void);
void store_io_free(struct store_io *io);
/* While it is set, a file that has no verdict yet is read as by source_read_header. */
void store_io_allow_unchecked(struct store_io *io, bool allow);

/*
 * Reads exactly this range of a file that has passed needs_check. If the file has a digest, the
 * bytes are those that were hashed, or the call fails. The error names the file.
 */
int source_read(struct source *source, struct store_io *io, uint64_t offset, size_t length,
                void *out, struct error *error);

/* Reads with no check and no fingerprint. For listings only: nothing served may rest on it. */
int source_read_unverified(struct source *source, uint64_t offset, size_t length, void *out,
                           struct error *error);
/* After that has failed: a problem, unless the file has changed or gone, which is told anyway. */
void source_note_io_error(struct source *source, const char *what, const struct error *error);

/* Whether a read costs whole blocks, however short it is. */
bool source_reads_blocks(const struct source *source);

const struct store_options *source_options(const struct source *source);

enum need_kind {
    NEED_INDEX,   /* names, offsets or settings came from this file; the range is unused */
    NEED_LISTING, /* the same, but not worth fetching a whole remote file for */
    NEED_DATA,    /* a tensor's bytes */
    NEED_PIECE,   /* the same, but served even if the file is cut short further on */
    NEED_FILE,    /* all of the file as itself; the range is unused */
};

/* Something that an open depends on. */
struct need {
    struct source *source;
    enum need_kind kind;
    uint64_t offset;
    uint64_t length;
};

typedef VEC(struct need) need_list;

/* Adds to the list, merging with the last entry where it can. */
int need_add(need_list *needs, struct source *source, enum need_kind kind, uint64_t offset,
             uint64_t length, struct error *error);

#endif

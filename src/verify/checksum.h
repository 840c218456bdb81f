/*
 * The verdicts on a format's own checksums. They belong to a file's version, so they outlast its
 * parsed header, and those that held go into a receipt. reader/checksum.h reaches them.
 */
#ifndef VERIFY_CHECKSUM_H
#define VERIFY_CHECKSUM_H

#include "verify/source.h"

enum checksum_kind {
    CHECKSUM_NONE,
    CHECKSUM_CRC32,  /* as in zip files */
    CHECKSUM_CRC32C, /* Castagnoli's, as in TensorFlow and TensorStore */
};

/* Receipts store these as they are. */
struct checksum {
    uint64_t offset; /* the range that stores the summed bytes, with any header or compression */
    uint64_t length;
    uint32_t kind; /* enum checksum_kind */
    uint32_t value;
};

typedef VEC(struct checksum) checksum_list;

/* Whether an open must check them: not if a digest covers the file, or with verify=off. */
bool source_needs_checksums(struct source *source);

enum checksum_turn {
    CHECKSUM_OURS, /* the owner sums it, and then calls checksum_settle */
    CHECKSUM_THEIRS,
    CHECKSUM_HELD,
    CHECKSUM_ERROR, /* it has failed before, or memory ran out */
};

/*
 * Says who is to sum it, so that it is summed once. Only the address of owner is used. Whoever
 * waits for another owner's verdict must have settled all of its own.
 */
enum checksum_turn checksum_claim(struct source *source, const struct checksum *sum,
                                  const void *owner, bool wait, struct error *error);

/* Reads from a file that is being summed up to "end". The error names the file. */
int checksum_read(struct source *source, uint64_t offset, size_t length, uint64_t end, void *out,
                  struct error *error);

/*
 * Gives the owner's verdict on what it found, or none if that is NULL. Fails for a mismatch, with
 * EAGAIN if the bytes may have been damaged on their way here and are worth summing once more.
 */
int checksum_settle(struct source *source, const struct checksum *sum, const void *owner,
                    const uint32_t *found, struct error *error);

/* Records that a range is too damaged to be summed, for a cause that names the file. */
void checksum_note_damage(struct source *source, uint64_t offset, uint64_t length,
                          const struct error *cause);

/* Whether it is there, and as long as its header says. */
bool source_fits(const struct source *source);
/* Whether every read waits for the network, so that many are best made at once. */
bool source_is_remote(const struct source *source);

#endif

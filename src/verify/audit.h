/* Readings of whole stores, for verify and seal. */
#ifndef VERIFY_AUDIT_H
#define VERIFY_AUDIT_H

#include "verify/store.h"

/* Checks every claim on the store's sources. Their states hold the verdicts. */
int store_check_all(struct store *store, struct error *error);
/* For a progress bar, from any thread. */
void store_progress(const struct store *store, uint64_t *done, uint64_t *total);

struct byte_range {
    uint64_t start;
    uint64_t end;
};

typedef VEC(struct byte_range) range_list;

/* Where a failed file is damaged, by its checksums, its seal or a receipt. False if unknown. */
bool source_find_damage(struct source *source, range_list *damage);

/* Whether it was written to just now, by a process that still has it open. */
bool source_is_being_written(struct source *source);

/* What a seal records of a file. */
struct measure {
    struct source *source;
    uint64_t size;
    struct digest digests[DIGEST_KINDS]; /* SHA-256, and each kind that is claimed */
    uint8_t *table;                      /* each block's SHA-256; the caller frees it */
};

/* Reads each source once, on all processors. Fails if a claim does, or a file changes. */
int store_measure(struct store *store, struct measure *measures, size_t count, struct error *error);

#endif

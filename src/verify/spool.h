/*
 * Decoded bytes that have no room in memory, in a file of the cache folder that has no name. What
 * is read back is checked against tags that never leave memory. Thread-safe.
 */
#ifndef VERIFY_SPOOL_H
#define VERIFY_SPOOL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    SPOOL_SLOT_BYTES = 2 << 20,   /* the most in one write */
    SPOOL_BLOCK_BYTES = 16 << 10, /* what one tag covers */
};

struct spool;
struct spooled;

/* It takes at most limit bytes, and half of the disk's free space. NULL if it cannot be had. */
struct spool *spool_new(int folder, uint64_t limit);
/* Once all that was written has been dropped. Takes NULL. */
void spool_free(struct spool *spool);
uint64_t spool_capacity(const struct spool *spool);

/* NULL if the spool or the disk is full. */
struct spooled *spool_write(struct spool *spool, const uint8_t *bytes, size_t length);
/* False if the bytes cannot be read, or are not those that were written. */
bool spool_read(const struct spooled *spooled, size_t offset, size_t length, uint8_t *out);
void spool_drop(struct spooled *spooled);

#endif

/*
 * Readers for which a short read costs as much as a long one make a whole band at once, and leave
 * it to all threads in one bounded cache. A band is kept as pages. A page that has been read is
 * soon reused; one that has not, and must make room, goes to the spool. So in whatever order and by
 * however many threads such a reader is read, each band is made about once.
 */
#ifndef READER_BANDS_H
#define READER_BANDS_H

#include <stdatomic.h>

#include "reader/reader.h"

enum {
    PAGE_BYTES = 2 << 20,
    BAND_BYTES_MAX = 75 * PAGE_BYTES,
};

struct range {
    uint64_t start;
    uint64_t length;
};

struct page;

struct band_ops {
    struct reader_ops reader; /* whose read is banded_read */
    /* For a read that no page serves: calls band_make, or leaves *page NULL to have it filled. */
    int (*make)(const struct reader *self, struct read_ctx *ctx, struct range wanted,
                struct page **page, struct error *error);
    /* Computes a band, or the range of a read. */
    int (*fill)(const struct reader *self, struct read_ctx *ctx, uint64_t offset, size_t length,
                uint8_t *out, struct error *error);
    bool only_bands; /* fill can do nothing else, so a band's failure is that of the read */
    bool cheap;      /* to make again, so that its pages are not worth the spool */
};

struct banded {
    struct reader reader;
    uint64_t owner;
    _Atomic uint64_t served;
};

struct banded banded_of(const struct band_ops *ops, uint64_t size);
int banded_read(const struct reader *self, struct read_ctx *ctx, uint64_t offset, size_t length,
                uint8_t *out, struct error *error);

/* The band that holds offset, if all have this size. */
struct range band_at(const struct reader *self, uint64_t offset, uint64_t size);
/* How many bytes a reader can make ahead of their use, and still find them then. */
uint64_t band_room(struct read_ctx *ctx);

/* A page stays until page_put. These wait for one that another thread is filling. */

/* The page that holds the byte at offset, or NULL. */
struct page *page_find(const struct reader *self, struct read_ctx *ctx, uint64_t offset);
/* The same, from a band of at most BAND_BYTES_MAX that is filled unless that page is there. */
int band_make(const struct reader *self, struct read_ctx *ctx, struct range band, uint64_t offset,
              struct page **page, struct error *error);
struct range page_range(const struct page *page);
/* Of a cheap reader's page, which is always in memory. */
const uint8_t *page_bytes_at(const struct page *page, uint64_t offset);
/* Notes how many of its bytes were used. */
void page_put(struct page *page, struct read_ctx *ctx, size_t used);

/* ---- For the read_cache ---- */

struct bands;

struct bands *bands_new(void);
void bands_free(struct bands *bands);
void bands_evict(struct bands *bands, const void *checkpoint_key);
void bands_allow_spool(struct bands *bands, int folder, uint64_t limit);

#endif

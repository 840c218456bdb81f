/* The pages that bands are kept in: finding them, and making room among them. */
#ifndef READER_PAGES_H
#define READER_PAGES_H

#include <sys/queue.h>

#include "reader/bands.h"
#include "util/lock.h"
#include "verify/spool.h"

enum {
    RECENT_BYTES = 4 * PAGE_BYTES, /* of spent pages stay, for reads that overlap or come late */
    /* The budget grows between these, so that the largest band has some room beside it. */
    BUDGET_BYTES_MIN = 52 * PAGE_BYTES,
    BUDGET_BYTES_MAX = BAND_BYTES_MAX + RECENT_BYTES,
    BESIDE_BYTES = 8 * PAGE_BYTES,
    OVERHEAD_BYTES = 16 << 10, /* charged for each page, which bounds their number */
    IDLE_LOOKUPS = 2048,       /* a page that so many have passed over has lost its reader */
    CROWDED_LOOKUPS = 16 * IDLE_LOOKUPS,
};

_Static_assert((size_t)PAGE_BYTES == (size_t)SPOOL_SLOT_BYTES, "a page is spooled in one write");

enum page_state {
    PAGE_FILLING,
    PAGE_UNREAD, /* in memory, and not all of it has been used */
    PAGE_SPOOLED,
    PAGE_SPENT,
    PAGE_DROPPED, /* it cannot be found, and goes with its last user */
    PAGE_STATES
};

struct page {
    uint64_t owner;
    struct range range;
    const void *checkpoint_key;
    bool cheap;
    uint8_t *bytes;          /* mapped; or NULL, and then ... */
    struct spooled *spooled; /* ... this is not. Neither is taken from a page that has users. */
    size_t users;
    uint64_t served;
    uint64_t used_at;
    enum page_state state;
    TAILQ_ENTRY(page) queue;
};

struct bands {
    struct lock lock;
    pthread_cond_t changed;
    VEC(struct page *) index;               /* by owner and start; no two overlap */
    TAILQ_HEAD(, page) queues[PAGE_STATES]; /* the last used comes last */
    uint64_t held[PAGE_STATES];             /* the pages' charges */
    uint64_t memory;
    uint64_t budget;
    uint64_t large; /* the bands of several pages that are being filled */
    uint64_t lookups;
    /* Once pages are lost that were still to be read, bands are smaller for a while. */
    uint64_t crowded_until;
    uint64_t crowded_room;

    int folder; /* -1 once the spool has been opened, or if there may be none */
    uint64_t spool_limit;
    struct spool *spool;
};

/* Memory that a band is about to be made in. Fresh memory costs more than most decoding. */
struct heir {
    uint8_t *bytes;
    uint64_t length;
    bool ousted; /* a page that was still to be read, for good */
};

/* All of these are called under the lock. */

void pages_requeue(struct bands *bands, struct page *page, enum page_state state);
/* Where in the index the owner's first page is, or would be, that ends after offset. */
size_t pages_place(const struct bands *bands, uint64_t owner, uint64_t offset);
struct page *pages_first_within(const struct bands *bands, uint64_t owner, uint64_t start,
                                uint64_t end);
void pages_drop(struct bands *bands, struct page *page, struct heir *heir);
void pages_let_go(struct bands *bands, struct page *page);
struct spool *pages_spool(struct bands *bands);
/* Takes one step towards room for a band that is already counted. False if none is left to take. */
bool pages_make_room(struct bands *bands, struct heir *heir);
bool pages_add(struct bands *bands, const struct page *model, struct page **added);

#endif

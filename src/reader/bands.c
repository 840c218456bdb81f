#include "reader/bands.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/queue.h>

#include "reader/cache.h"
#include "reader/support.h"
#include "source/memory.h"
#include "util/checked.h"
#include "util/parallel.h"
#include "verify/spool.h"

/* For room that other threads hold, after which they are taken to hang in their source. */
#define PATIENCE_SECONDS 10.0

enum {
    RECENT_BYTES = 4 * PAGE_BYTES, /* of spent pages stay, for reads that overlap or come late */
    /* The budget grows between these, so that the largest band has some room beside it. */
    BUDGET_BYTES_MIN = 64 * PAGE_BYTES,
    BUDGET_BYTES_MAX = BAND_BYTES_MAX + RECENT_BYTES,
    BESIDE_BYTES = 16 * PAGE_BYTES,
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
    const void *tenant;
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

/* ---- Keeping pages. All under the lock. ---- */

static uint64_t charge_of(const struct page *page)
{
    return page->range.length + OVERHEAD_BYTES;
}

static void enqueue(struct bands *bands, struct page *page, enum page_state state)
{
    page->state = state;
    bands->held[state] += charge_of(page);
    TAILQ_INSERT_TAIL(&bands->queues[state], page, queue);
}

static void dequeue(struct bands *bands, struct page *page)
{
    lock_assert_held(&bands->lock);
    bands->held[page->state] -= charge_of(page);
    TAILQ_REMOVE(&bands->queues[page->state], page, queue);
}

static void requeue(struct bands *bands, struct page *page, enum page_state state)
{
    dequeue(bands, page);
    enqueue(bands, page, state);
}

/* Where in the index the owner's first page is, or would be, that ends after offset. */
static size_t place_of(const struct bands *bands, uint64_t owner, uint64_t offset)
{
    size_t low = 0, high = bands->index.count;

    lock_assert_held(&bands->lock);
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        const struct page *page = bands->index.items[middle];

        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): drop takes a page out of the index first */
        if (page->owner != owner ? page->owner < owner
                                 : page->range.start + page->range.length <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static struct page *first_within(const struct bands *bands, uint64_t owner, uint64_t start,
                                 uint64_t end)
{
    size_t at = place_of(bands, owner, start);
    struct page *page = at < bands->index.count ? bands->index.items[at] : NULL;

    return page && page->owner == owner && page->range.start < end ? page : NULL;
}

/* Memory that a band is about to be made in. Fresh memory costs more than most decoding. */
struct heir {
    uint8_t *bytes;
    uint64_t length;
    bool ousted; /* a page that was still to be read, for good */
};

static void free_memory(struct bands *bands, struct page *page, struct heir *heir)
{
    size_t length = (size_t)page->range.length;

    if (!page->bytes)
        return;
    if (heir && length == min_u64(heir->length, PAGE_BYTES) &&
        mremap(page->bytes, length, length, MREMAP_MAYMOVE | MREMAP_FIXED, heir->bytes) !=
            MAP_FAILED)
        *heir = (struct heir){heir->bytes + length, heir->length - length, heir->ousted};
    else
        munmap(page->bytes, length);
    page->bytes = NULL;
    bands->memory -= charge_of(page);
}

static void drop(struct bands *bands, struct page *page, struct heir *heir)
{
    if (page->state != PAGE_DROPPED) {
        size_t at = place_of(bands, page->owner, page->range.start);
        struct page **entry = &bands->index.items[at];

        memmove(entry, entry + 1, (--bands->index.count - at) * sizeof(struct page *));
        requeue(bands, page, PAGE_DROPPED);
    }
    if (page->users > 0)
        return;
    dequeue(bands, page);
    free_memory(bands, page, heir);
    if (page->spooled)
        spool_drop(page->spooled);
    free(page);
}

static void let_go(struct bands *bands, struct page *page)
{
    if (--page->users == 0 && page->state == PAGE_DROPPED)
        drop(bands, page, NULL);
}

static struct page *oldest_unused(const struct bands *bands, enum page_state state)
{
    struct page *page = TAILQ_FIRST(&bands->queues[state]);

    while (page && page->users > 0)
        page = TAILQ_NEXT(page, queue);
    return page;
}

static struct spool *spool_of(struct bands *bands)
{
    if (bands->folder >= 0)
        bands->spool = spool_new(bands->folder, bands->spool_limit);
    bands->folder = -1;
    return bands->spool;
}

static void oust(struct bands *bands, struct page *page, struct heir *heir)
{
    heir->ousted |= !page->cheap && bands->lookups - page->used_at < IDLE_LOOKUPS;
    drop(bands, page, heir);
}

/* Lets go of the lock meanwhile. */
static void move_to_spool(struct bands *bands, struct page *page, struct heir *heir)
{
    struct page *old = oldest_unused(bands, PAGE_SPOOLED);

    page->users++;
    lock_release(&bands->lock);
    struct spooled *spooled = spool_write(bands->spool, page->bytes, (size_t)page->range.length);
    lock_acquire(&bands->lock);
    page->users--;
    page->spooled = spooled;
    if (!spooled && page->state == PAGE_UNREAD && old && (old = oldest_unused(bands, PAGE_SPOOLED)))
        oust(bands, old, heir);
    else if (!spooled || page->state == PAGE_DROPPED)
        oust(bands, page, heir);
}

/* Takes one step towards room for a band that is already counted. False if none is left to take. */
static bool make_room(struct bands *bands, struct heir *heir)
{
    struct page *spent = oldest_unused(bands, PAGE_SPENT);
    struct page *unread = oldest_unused(bands, PAGE_UNREAD);
    bool full = bands->memory > bands->budget;

    if (spent && (bands->held[PAGE_SPENT] > RECENT_BYTES || (full && !unread))) {
        drop(bands, spent, heir);
    } else if (!full || !unread) {
        return false;
    } else if (unread->spooled) {
        free_memory(bands, unread, heir);
        requeue(bands, unread, PAGE_SPOOLED);
    } else if (!unread->cheap && spool_of(bands)) {
        move_to_spool(bands, unread, heir);
    } else {
        oust(bands, unread, heir);
    }
    return true;
}

/* ---- Making bands ---- */

static bool add_page(struct bands *bands, const struct page *model, struct page **added)
{
    struct page *page = malloc(sizeof *page);
    size_t at = place_of(bands, model->owner, model->range.start);

    if (!page || !VEC_PUSH(&bands->index, page)) {
        free(page);
        return false;
    }
    struct page **entry = &bands->index.items[at];
    memmove(entry + 1, entry, (bands->index.count - 1 - at) * sizeof(struct page *));
    *page = *model;
    *added = *entry = page;
    bands->memory += charge_of(page);
    enqueue(bands, page, PAGE_FILLING);
    return true;
}

/* A band that is being made. */
struct making {
    const struct banded *banded;
    struct range range;
    uint8_t *bytes;
    size_t count;
    struct page *pages[BAND_BYTES_MAX / PAGE_BYTES];
};

static const struct band_ops *ops_of(const struct banded *banded)
{
    return (const struct band_ops *)banded->reader.ops;
}

/* Gives the band its pages, in place of any that overlap it, and then room for them. */
static bool claim(struct bands *bands, struct making *band, const void *tenant)
{
    uint64_t owner = band->banded->owner, start = band->range.start, length = band->range.length;
    struct page model = {.owner = owner,
                         .tenant = tenant,
                         .cheap = ops_of(band->banded)->cheap,
                         .users = 1,
                         .used_at = bands->lookups};
    struct heir heir = {band->bytes = map_memory((size_t)length), length, false};

    if (!band->bytes)
        return false;
    for (struct page *old; (old = first_within(bands, owner, start, start + length));)
        drop(bands, old, &heir);
    for (uint64_t at = 0; at < length; at += PAGE_BYTES, band->count++) {
        model.range = (struct range){start + at, min_u64(PAGE_BYTES, length - at)};
        model.bytes = band->bytes + at;
        if (!add_page(bands, &model, &band->pages[band->count])) {
            munmap(model.bytes, (size_t)(length - at));
            return false;
        }
    }
    while (make_room(bands, &heir))
        continue;
    if (heir.ousted && length > PAGE_BYTES) {
        bands->crowded_until = bands->lookups + CROWDED_LOOKUPS;
        bands->crowded_room = max_u64(length / 2, PAGE_BYTES);
    }
    return true;
}

static struct page *take_when_ready(struct bands *bands, uint64_t owner, uint64_t offset)
{
    struct page *page;

    while ((page = first_within(bands, owner, offset, offset + 1)) && page->state == PAGE_FILLING)
        lock_wait(&bands->lock, &bands->changed);
    if (page) {
        page->users++;
        page->used_at = ++bands->lookups;
        requeue(bands, page, page->state);
    }
    return page;
}

/* Waits until a band of this size may be filled, unless the page turns up meanwhile. */
static struct page *take_or_wait_turn(struct bands *bands, uint64_t owner, uint64_t offset,
                                      uint64_t size)
{
    double deadline = monotonic_seconds() + PATIENCE_SECONDS;
    struct page *page;

    while (!(page = take_when_ready(bands, owner, offset)) && size > 0 &&
           bands->large + size > BAND_BYTES_MAX && monotonic_seconds() < deadline)
        lock_wait_until(&bands->lock, &bands->changed, deadline);
    return page;
}

/* Gives the page that holds offset, if the band was filled. */
static struct page *publish(struct bands *bands, const struct making *band, bool filled,
                            uint64_t offset)
{
    struct page *wanted = filled ? band->pages[(offset - band->range.start) / PAGE_BYTES] : NULL;

    for (size_t i = 0; i < band->count; i++) {
        struct page *page = band->pages[i];

        if (!filled)
            drop(bands, page, NULL);
        else if (page->state == PAGE_FILLING)
            requeue(bands, page, PAGE_UNREAD);
        if (page != wanted)
            let_go(bands, page);
    }
    pthread_cond_broadcast(&bands->changed);
    return wanted;
}

int band_make(const struct reader *self, struct read_ctx *ctx, struct range range, uint64_t offset,
              struct page **page, struct error *error)
{
    struct bands *bands = cache_bands(ctx->cache);
    struct making band = {.banded = (const struct banded *)self, .range = range};
    struct purpose purpose = ctx->purpose;
    uint64_t large = range.length > PAGE_BYTES ? range.length : 0;

    lock_acquire(&bands->lock);
    /* A thread that is filling one large band would wait for itself. */
    *page = take_or_wait_turn(bands, band.banded->owner, offset, purpose.in_large_band ? 0 : large);
    if (*page) {
        lock_release(&bands->lock);
        return 0;
    }
    bands->large += large;
    bands->budget = max_u64(bands->budget, min_u64(large + BESIDE_BYTES, BUDGET_BYTES_MAX));
    bool claimed = claim(bands, &band, ctx->tenant);
    lock_release(&bands->lock);

    ctx->purpose = (struct purpose){.share = 1, .in_large_band = purpose.in_large_band || large};
    int result = claimed
                     ? ops_of(band.banded)
                           ->fill(self, ctx, range.start, (size_t)range.length, band.bytes, error)
                     : fail_memory(error);
    ctx->purpose = purpose;

    lock_acquire(&bands->lock);
    bands->large -= large;
    *page = publish(bands, &band, result == 0, offset);
    lock_release(&bands->lock);
    return result;
}

struct range band_at(const struct reader *self, uint64_t offset, uint64_t size)
{
    uint64_t start = offset - offset % size;

    return (struct range){start, min_u64(size, self->size - start)};
}

uint64_t band_room(struct read_ctx *ctx)
{
    struct bands *bands = cache_bands(ctx->cache);

    lock_acquire(&bands->lock);
    struct spool *spool = spool_of(bands);
    uint64_t room = bands->lookups < bands->crowded_until
                        ? bands->crowded_room
                        : BAND_BYTES_MAX + (spool ? spool_capacity(spool) : 0);
    lock_release(&bands->lock);
    return room;
}

/* ---- Reading ---- */

struct banded banded_of(const struct band_ops *ops, uint64_t size)
{
    return (struct banded){{&ops->reader, size}, cache_owner(), 0};
}

struct page *page_find(const struct reader *self, struct read_ctx *ctx, uint64_t offset)
{
    struct bands *bands = cache_bands(ctx->cache);

    lock_acquire(&bands->lock);
    struct page *page = take_when_ready(bands, ((const struct banded *)self)->owner, offset);
    lock_release(&bands->lock);
    return page;
}

struct range page_range(const struct page *page)
{
    return page->range;
}

const uint8_t *page_bytes_at(const struct page *page, uint64_t offset)
{
    return page->bytes + (offset - page->range.start);
}

static uint64_t share_of(const struct read_ctx *ctx, size_t length)
{
    return (uint64_t)((double)length * ctx->purpose.share + 0.999);
}

static void spend(struct bands *bands, struct page *page)
{
    if (page->state == PAGE_UNREAD || page->state == PAGE_SPOOLED)
        requeue(bands, page, PAGE_SPENT);
}

void page_put(struct page *page, struct read_ctx *ctx, size_t used)
{
    struct bands *bands = cache_bands(ctx->cache);

    lock_acquire(&bands->lock);
    page->served += share_of(ctx, used);
    if (page->served >= page->range.length)
        spend(bands, page);
    let_go(bands, page);
    lock_release(&bands->lock);
}

/* Once a reader has served its size, nobody waits for what was read before its band was made. */
static void note_served(struct banded *banded, struct read_ctx *ctx, size_t length)
{
    struct bands *bands = cache_bands(ctx->cache);
    uint64_t share = share_of(ctx, length), size = banded->reader.size;

    if (atomic_fetch_add(&banded->served, share) % size + share < size)
        return;
    lock_acquire(&bands->lock);
    for (size_t at = place_of(bands, banded->owner, 0);
         at < bands->index.count && bands->index.items[at]->owner == banded->owner; at++)
        spend(bands, bands->index.items[at]);
    lock_release(&bands->lock);
}

/* Returns how much of the range's start the page gave, which is nothing if the spool has failed. */
static size_t copy_page(struct page *page, struct read_ctx *ctx, struct range wanted, uint8_t *out)
{
    struct bands *bands = cache_bands(ctx->cache);
    size_t skip = (size_t)(wanted.start - page->range.start);
    size_t length = (size_t)min_u64(wanted.length, page->range.length - skip);

    if (page->bytes) {
        memcpy(out, page->bytes + skip, length);
    } else if (!spool_read(page->spooled, skip, length, out)) {
        length = 0;
        lock_acquire(&bands->lock);
        drop(bands, page, NULL);
        lock_release(&bands->lock);
    }
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): drop frees no page that has a user */
    page_put(page, ctx, length);
    return length;
}

int banded_read(const struct reader *self, struct read_ctx *ctx, uint64_t offset, size_t length,
                uint8_t *out, struct error *error)
{
    struct banded *banded = (struct banded *)self;
    const struct band_ops *ops = ops_of(banded);

    for (size_t done = 0; done < length;) {
        struct range rest = {offset + done, length - done};
        struct page *page = page_find(self, ctx, rest.start);

        /* A band may reach a fault that the read does not. */
        if (!page && ops->make(self, ctx, rest, &page, error) < 0 && ops->only_bands)
            return -1;
        if (page)
            done += copy_page(page, ctx, rest, out + done);
        else if (ops->fill(self, ctx, rest.start, (size_t)rest.length, out + done, error) < 0)
            return -1;
        else
            break;
    }
    note_served(banded, ctx, length);
    return 0;
}

/* ---- The cache's life ---- */

struct bands *bands_new(void)
{
    struct bands *bands = malloc(sizeof *bands);

    if (!bands)
        return NULL;
    *bands = (struct bands){.lock = LOCK_INIT(LOCK_READ_CACHE),
                            .changed = PTHREAD_COND_INITIALIZER,
                            .budget = BUDGET_BYTES_MIN,
                            .folder = -1};
    for (size_t i = 0; i < PAGE_STATES; i++)
        TAILQ_INIT(&bands->queues[i]);
    return bands;
}

void bands_allow_spool(struct bands *bands, int folder, uint64_t limit)
{
    bands->folder = folder;
    bands->spool_limit = limit;
}

void bands_evict(struct bands *bands, const void *tenant)
{
    lock_acquire(&bands->lock);
    for (size_t at = bands->index.count; at--;)
        if (bands->index.items[at]->tenant == tenant)
            drop(bands, bands->index.items[at], NULL);
    lock_release(&bands->lock);
}

void bands_free(struct bands *bands)
{
    while (bands->index.count > 0)
        bands_evict(bands, bands->index.items[0]->tenant);
    spool_free(bands->spool);
    free(bands->index.items);
    free(bands);
}

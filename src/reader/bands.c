#include "reader/bands.h"

#include <sys/mman.h>

#include "reader/cache.h"
#include "reader/pages.h"
#include "reader/support.h"
#include "source/memory.h"
#include "util/checked.h"
#include "util/parallel.h"

/* For room that other threads hold, after which they are taken to hang in their source. */
#define PATIENCE_SECONDS 10.0

/* ---- Making bands ---- */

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
static bool claim(struct bands *bands, struct making *band, const void *checkpoint_key)
{
    uint64_t owner = band->banded->owner, start = band->range.start, length = band->range.length;
    struct page model = {.owner = owner,
                         .checkpoint_key = checkpoint_key,
                         .cheap = ops_of(band->banded)->cheap,
                         .users = 1,
                         .used_at = bands->lookups};
    struct heir heir = {band->bytes = map_memory((size_t)length), length, false};

    if (!band->bytes)
        return false;
    for (struct page *old; (old = pages_first_within(bands, owner, start, start + length));)
        pages_drop(bands, old, &heir);
    for (uint64_t at = 0; at < length; at += PAGE_BYTES, band->count++) {
        model.range = (struct range){start + at, min_u64(PAGE_BYTES, length - at)};
        model.bytes = band->bytes + at;
        if (!pages_add(bands, &model, &band->pages[band->count])) {
            munmap(model.bytes, (size_t)(length - at));
            return false;
        }
    }
    while (pages_make_room(bands, &heir))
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

    while ((page = pages_first_within(bands, owner, offset, offset + 1)) &&
           page->state == PAGE_FILLING)
        lock_wait(&bands->lock, &bands->changed);
    if (page) {
        page->users++;
        page->used_at = ++bands->lookups;
        pages_requeue(bands, page, page->state);
    }
    return page;
}

/* Waits until a band of this size may be filled, unless the page turns up meanwhile. */
static struct page *take_or_wait_turn(struct bands *bands, uint64_t owner, uint64_t offset,
                                      uint64_t size)
{
    double deadline = monotonic_seconds() + PATIENCE_SECONDS;
    struct page *page;

    while (!(page = take_when_ready(bands, owner, offset)) && size > 0 && bands->large > 0 &&
           bands->large + size > BUDGET_BYTES_MIN / 2 && monotonic_seconds() < deadline)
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
            pages_drop(bands, page, NULL);
        else if (page->state == PAGE_FILLING)
            pages_requeue(bands, page, PAGE_UNREAD);
        if (page != wanted)
            pages_let_go(bands, page);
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
    bool claimed = claim(bands, &band, ctx->checkpoint_key);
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
    struct spool *spool = pages_spool(bands);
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
        pages_requeue(bands, page, PAGE_SPENT);
}

void page_put(struct page *page, struct read_ctx *ctx, size_t used)
{
    struct bands *bands = cache_bands(ctx->cache);

    lock_acquire(&bands->lock);
    page->served += share_of(ctx, used);
    if (page->served >= page->range.length)
        spend(bands, page);
    pages_let_go(bands, page);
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
    for (size_t at = pages_place(bands, banded->owner, 0);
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
        pages_drop(bands, page, NULL);
        lock_release(&bands->lock);
    }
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

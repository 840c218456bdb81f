#include "reader/pages.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "util/checked.h"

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

void pages_requeue(struct bands *bands, struct page *page, enum page_state state)
{
    dequeue(bands, page);
    enqueue(bands, page, state);
}

size_t pages_place(const struct bands *bands, uint64_t owner, uint64_t offset)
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

struct page *pages_first_within(const struct bands *bands, uint64_t owner, uint64_t start,
                                uint64_t end)
{
    size_t at = pages_place(bands, owner, start);
    struct page *page = at < bands->index.count ? bands->index.items[at] : NULL;

    return page && page->owner == owner && page->range.start < end ? page : NULL;
}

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

void pages_drop(struct bands *bands, struct page *page, struct heir *heir)
{
    if (page->state != PAGE_DROPPED) {
        size_t at = pages_place(bands, page->owner, page->range.start);
        struct page **entry = &bands->index.items[at];

        memmove(entry, entry + 1, (--bands->index.count - at) * sizeof(struct page *));
        pages_requeue(bands, page, PAGE_DROPPED);
    }
    if (page->users > 0)
        return;
    dequeue(bands, page);
    free_memory(bands, page, heir);
    if (page->spooled)
        spool_drop(page->spooled);
    free(page);
}

void pages_let_go(struct bands *bands, struct page *page)
{
    if (--page->users == 0 && page->state == PAGE_DROPPED)
        pages_drop(bands, page, NULL);
}

static struct page *oldest_unused(const struct bands *bands, enum page_state state)
{
    struct page *page = TAILQ_FIRST(&bands->queues[state]);

    while (page && page->users > 0)
        page = TAILQ_NEXT(page, queue);
    return page;
}

struct spool *pages_spool(struct bands *bands)
{
    if (bands->folder >= 0)
        bands->spool = spool_new(bands->folder, bands->spool_limit);
    bands->folder = -1;
    return bands->spool;
}

static void oust(struct bands *bands, struct page *page, struct heir *heir)
{
    heir->ousted |= !page->cheap && bands->lookups - page->used_at < IDLE_LOOKUPS;
    pages_drop(bands, page, heir);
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

bool pages_make_room(struct bands *bands, struct heir *heir)
{
    struct page *spent = oldest_unused(bands, PAGE_SPENT);
    struct page *unread = oldest_unused(bands, PAGE_UNREAD);
    bool full = bands->memory > bands->budget;

    if (spent && (bands->held[PAGE_SPENT] > RECENT_BYTES || (full && !unread))) {
        pages_drop(bands, spent, heir);
    } else if (!full || !unread) {
        return false;
    } else if (unread->spooled) {
        free_memory(bands, unread, heir);
        pages_requeue(bands, unread, PAGE_SPOOLED);
    } else if (!unread->cheap && pages_spool(bands)) {
        move_to_spool(bands, unread, heir);
    } else {
        oust(bands, unread, heir);
    }
    return true;
}

bool pages_add(struct bands *bands, const struct page *model, struct page **added)
{
    struct page *page = malloc(sizeof *page);
    size_t at = pages_place(bands, model->owner, model->range.start);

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

void bands_evict(struct bands *bands, const void *checkpoint_key)
{
    lock_acquire(&bands->lock);
    for (size_t at = bands->index.count; at--;)
        if (bands->index.items[at]->checkpoint_key == checkpoint_key)
            pages_drop(bands, bands->index.items[at], NULL);
    lock_release(&bands->lock);
}

void bands_free(struct bands *bands)
{
    while (bands->index.count > 0)
        bands_evict(bands, bands->index.items[0]->checkpoint_key);
    spool_free(bands->spool);
    free(bands->index.items);
    free(bands);
}

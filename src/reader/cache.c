#include "reader/cache.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "reader/support.h"
#include "util/lock.h"

enum {
    MIB = 1024 * 1024,
    STREAM_BYTES = 40 * 1024, /* what zlib allocates for one stream */
    /* Large entries are mapped, because malloc would keep them in each thread's arena. */
    MAPPED_MIN = 256 * 1024,
    /* An entry that this many look-ups have passed over has lost its reader. */
    IDLE_LOOKUPS = 256,
};

struct pool {
    struct lock lock;
    pthread_cond_t changed;
    struct cache_entry *entries; /* the last used comes first */
    size_t budget;
    size_t overhead; /* charged for each entry, which also keeps the list short enough to scan */
    size_t charged;
    uint64_t lookups;
    bool thins; /* it holds marks along streams, and makes room by spacing them further apart */
};

struct read_cache {
    struct pool pools[POOL_COUNT];
};

struct read_cache *read_cache_new(void)
{
    static const size_t budgets[POOL_COUNT] = {
        [POOL_TILES] = 65 * MIB, [POOL_CHUNKS] = 16 * MIB, [POOL_POINTS] = 12 * MIB,
        [POOL_FAULTS] = 4 * MIB, [POOL_PAGES] = 65 * MIB,  [POOL_DECODERS] = 32 * MIB,
    };
    struct read_cache *cache = malloc(sizeof *cache);

    for (size_t i = 0; cache && i < POOL_COUNT; i++)
        cache->pools[i] = (struct pool){.lock = LOCK_INIT(LOCK_READ_CACHE),
                                        .changed = PTHREAD_COND_INITIALIZER,
                                        .budget = budgets[i],
                                        .overhead = STREAM_BYTES,
                                        .thins = i == POOL_POINTS};
    return cache;
}

uint64_t cache_owner(void)
{
    static _Atomic uint64_t last;

    return ++last;
}

static void *data_new(size_t size)
{
    if (size < MAPPED_MIN)
        return malloc(size);
    void *data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED)
        return NULL;
    madvise(data, size, MADV_HUGEPAGE); /* only a hint */
    return data;
}

static struct cache_entry *entry_new(size_t size)
{
    struct cache_entry *entry = calloc(1, sizeof *entry);

    if (!entry)
        return NULL;
    entry->size = size;
    entry->data = data_new(size);
    if (!entry->data) {
        free(entry);
        return NULL;
    }
    return entry;
}

static void entry_free(struct cache_entry *entry)
{
    if (entry->size < MAPPED_MIN)
        free(entry->data);
    else
        munmap(entry->data, entry->size);
    free(entry);
}

static void unlink_entry(struct pool *pool, const struct cache_entry *entry)
{
    for (struct cache_entry **link = &pool->entries; *link; link = &(*link)->next) {
        if (*link == entry) {
            *link = entry->next;
            return;
        }
    }
}

/* Takes an entry out of its pool, but leaves it its memory. */
static void retire(struct pool *pool, struct cache_entry *entry)
{
    unlink_entry(pool, entry);
    pool->charged -= entry->charge + entry->attached;
    if (entry->clear)
        entry->clear(entry->data);
}

void read_cache_free(struct read_cache *cache)
{
    for (size_t i = 0; cache && i < POOL_COUNT; i++) {
        struct cache_entry *next;

        for (struct cache_entry *entry = cache->pools[i].entries; entry; entry = next) {
            next = entry->next;
            if (entry->clear)
                entry->clear(entry->data);
            entry_free(entry);
        }
    }
    free(cache);
}

void read_cache_evict(struct read_cache *cache, const void *tenant)
{
    for (struct pool *pool = cache->pools; pool < cache->pools + POOL_COUNT; pool++) {
        lock_acquire(&pool->lock);
        for (struct cache_entry *entry = pool->entries, *next; entry; entry = next) {
            next = entry->next;
            if (entry->tenant == tenant && entry->pins == 0) {
                retire(pool, entry);
                entry_free(entry);
            }
        }
        lock_release(&pool->lock);
    }
}

static bool is_spent(const struct cache_entry *entry)
{
    return entry->served >= entry->key.length;
}

static bool same_reader(const struct cache_key *a, const struct cache_key *b)
{
    return a->owner == b->owner;
}

static struct cache_entry *search_holding(struct pool *pool, const struct cache_key *key)
{
    for (struct cache_entry *entry = pool->entries; entry; entry = entry->next)
        if (same_reader(&entry->key, key) && entry->key.start <= key->start &&
            key->start + key->length <= entry->key.start + entry->key.length)
            return entry;
    return NULL;
}

static struct cache_entry *search_before(struct pool *pool, const struct cache_key *key)
{
    struct cache_entry *best = NULL;

    for (struct cache_entry *entry = pool->entries; entry; entry = entry->next)
        if (same_reader(&entry->key, key) && entry->key.start < key->start &&
            (!best || entry->key.start > best->key.start))
            best = entry;
    return best;
}

static void pin_in_front(struct pool *pool, struct cache_entry *entry)
{
    entry->next = pool->entries;
    pool->entries = entry;
    entry->pins++;
    entry->used_at = pool->lookups;
}

/* The marks of one stream age together. */
static void touch_stream(struct pool *pool, const struct cache_key *key)
{
    pool->lookups++;
    for (struct cache_entry *entry = pool->entries; entry; entry = entry->next) {
        if (same_reader(&entry->key, key))
            entry->used_at = pool->lookups;
    }
}

typedef struct cache_entry *(*search_fn)(struct pool *pool, const struct cache_key *key);

static struct cache_entry *pin_when_ready(struct pool *pool, search_fn search,
                                          const struct cache_key *key)
{
    struct cache_entry *entry;

    while ((entry = search(pool, key)) && !entry->ready)
        lock_wait(&pool->lock, &pool->changed);
    if (entry) {
        unlink_entry(pool, entry);
        pin_in_front(pool, entry);
    }
    return entry;
}

static struct cache_entry *look_up(struct pool *pool, search_fn search, const struct cache_key *key)
{
    lock_acquire(&pool->lock);
    pool->lookups++;
    if (pool->thins)
        touch_stream(pool, key);
    struct cache_entry *entry = pin_when_ready(pool, search, key);
    lock_release(&pool->lock);
    return entry;
}

struct cache_entry *cache_find(struct read_cache *cache, enum cache_pool pool,
                               const struct cache_key *key)
{
    struct cache_key byte = {key->owner, key->start, 1};

    return look_up(&cache->pools[pool], search_holding, &byte);
}

struct cache_entry *cache_find_before(struct read_cache *cache, enum cache_pool pool,
                                      const struct cache_key *key)
{
    return look_up(&cache->pools[pool], search_before, key);
}

/*
 * A mark is worth the largest power of two that divides its place, so that those that stay are
 * evenly spaced, and less the longer its stream has lain idle.
 */
static double worth(const struct pool *pool, const struct cache_entry *entry)
{
    uint64_t place = entry->key.start + entry->key.length;

    return (double)(place & -place) / (double)(pool->lookups - entry->used_at + IDLE_LOOKUPS);
}

/* An entry that is spent, or else, if the pool is full, the one least needed. */
static struct cache_entry *choose_victim(const struct pool *pool, bool full)
{
    struct cache_entry *least = NULL;

    for (struct cache_entry *entry = pool->entries; entry; entry = entry->next) {
        if (entry->pins)
            continue;
        if (is_spent(entry))
            return entry;
        if (!pool->thins || !least || worth(pool, entry) <= worth(pool, least))
            least = entry;
    }
    return full ? least : NULL;
}

/* False if entries in use leave no room. Sets *reusable to a retired entry of this size, if any. */
static bool make_room(struct pool *pool, size_t size, size_t charge, struct cache_entry **reusable)
{
    for (;;) {
        bool full = pool->entries && pool->charged + charge > pool->budget;
        struct cache_entry *victim = choose_victim(pool, full);

        if (!victim)
            return !full;
        retire(pool, victim);
        if (victim->size == size) {
            *reusable = victim;
            return true;
        }
        entry_free(victim);
    }
}

struct cache_entry *cache_claim(struct read_ctx *ctx, enum cache_pool which,
                                const struct cache_key *key, size_t size, bool *fresh)
{
    return cache_claim_scaled(ctx, which, key, size, 1, fresh);
}

struct cache_entry *cache_claim_scaled(struct read_ctx *ctx, enum cache_pool which,
                                       const struct cache_key *key, size_t size, size_t scale,
                                       bool *fresh)
{
    struct pool *pool = &ctx->cache->pools[which];
    size_t charge = size / scale + pool->overhead;
    struct cache_entry *entry;

    lock_acquire(&pool->lock);
    if (pool->thins)
        touch_stream(pool, key);
    for (;;) {
        entry = pin_when_ready(pool, search_holding, key);
        *fresh = !entry;
        if (entry || make_room(pool, size, charge, &entry))
            break;
        lock_wait(&pool->lock, &pool->changed);
    }
    if (!entry)
        entry = entry_new(size);
    if (entry && *fresh) {
        *entry = (struct cache_entry){.key = *key,
                                      .data = entry->data,
                                      .pool = pool,
                                      .tenant = ctx->tenant,
                                      .size = size,
                                      .charge = charge};
        pool->charged += charge;
        pin_in_front(pool, entry);
    }
    lock_release(&pool->lock);
    return entry;
}

void cache_attach(struct cache_entry *entry, size_t bytes)
{
    struct pool *pool = entry->pool;

    lock_acquire(&pool->lock);
    pool->charged = pool->charged - entry->attached + bytes;
    entry->attached = bytes;
    lock_release(&pool->lock);
}

void cache_publish(struct cache_entry *entry)
{
    struct pool *pool = entry->pool;

    lock_acquire(&pool->lock);
    entry->ready = true;
    pthread_cond_broadcast(&pool->changed);
    lock_release(&pool->lock);
}

void cache_abandon(struct cache_entry *entry)
{
    struct pool *pool = entry->pool;

    lock_acquire(&pool->lock);
    retire(pool, entry);
    entry_free(entry);
    pthread_cond_broadcast(&pool->changed);
    lock_release(&pool->lock);
}

void cache_release(struct cache_entry *entry, size_t served)
{
    struct pool *pool = entry->pool;

    lock_acquire(&pool->lock);
    entry->served += served;
    if (--entry->pins == 0)
        pthread_cond_broadcast(&pool->changed);
    /* An entry that the budget could not hold in full does not wait for a successor. */
    bool dropped = entry->pins == 0 && is_spent(entry) && entry->size > pool->budget;
    if (dropped)
        retire(pool, entry);
    lock_release(&pool->lock);
    if (dropped)
        entry_free(entry);
}

size_t cache_fair_size(struct read_cache *cache, enum cache_pool which)
{
    struct pool *pool = &cache->pools[which];
    size_t sharers = 1;
    size_t size = 1;

    lock_acquire(&pool->lock);
    for (const struct cache_entry *entry = pool->entries; entry; entry = entry->next)
        sharers += entry->served < entry->key.length - entry->key.length / 16 &&
                   pool->lookups - entry->used_at < IDLE_LOOKUPS;
    lock_release(&pool->lock);
    while ((2 * size + pool->overhead) * sharers <= pool->budget)
        size *= 2;
    return size;
}

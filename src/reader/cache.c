#include "reader/cache.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "reader/bands.h"
#include "reader/prefetch.h"
#include "reader/support.h"
#include "util/checked.h"
#include "util/lock.h"

enum {
    MIB = 1024 * 1024,
    CHARGE_MIN = 40 * 1024, /* which keeps a pool short enough to scan */
    IDLE_LOOKUPS = 256,     /* an entry that so many have passed over has lost its reader */
};

struct pool {
    struct lock lock;
    pthread_cond_t changed;
    TAILQ_HEAD(, cache_entry) entries; /* the last used comes last */
    size_t budget;
    size_t charged;
    uint64_t lookups;
    bool thins; /* it holds marks along streams, and makes room by spacing them further apart */
};

struct read_cache {
    struct bands *bands;
    struct pool pools[POOL_COUNT];
    struct stalls stalls;
};

struct read_cache *read_cache_new(void)
{
    static const size_t budgets[POOL_COUNT] = {
        [POOL_POINTS] = 24 * MIB, [POOL_FAULTS] = 4 * MIB, [POOL_DECODERS] = 32 * MIB};
    struct read_cache *cache = calloc(1, sizeof *cache);

    if (!cache || !(cache->bands = bands_new())) {
        free(cache);
        return NULL;
    }
    for (size_t i = 0; i < POOL_COUNT; i++) {
        cache->pools[i] = (struct pool){.lock = LOCK_INIT(LOCK_READ_CACHE),
                                        .changed = PTHREAD_COND_INITIALIZER,
                                        .budget = budgets[i],
                                        .thins = i == POOL_POINTS};
        TAILQ_INIT(&cache->pools[i].entries);
    }
    return cache;
}

void read_cache_allow_spool(struct read_cache *cache, int folder, uint64_t limit)
{
    bands_allow_spool(cache->bands, folder, limit);
}

struct bands *cache_bands(struct read_cache *cache)
{
    return cache->bands;
}

struct stalls *cache_stalls(struct read_cache *cache)
{
    return &cache->stalls;
}

uint64_t cache_owner(void)
{
    static _Atomic uint64_t last;

    return ++last;
}

static void remove_entry(struct pool *pool, struct cache_entry *entry)
{
    lock_assert_held(&pool->lock);
    TAILQ_REMOVE(&pool->entries, entry, link);
    pool->charged -= entry->charge;
    if (entry->clear)
        entry->clear(entry->data);
    free(entry->data);
    free(entry);
}

static void evict_entries(struct read_cache *cache, const void *checkpoint_key, bool of_all)
{
    for (struct pool *pool = cache->pools; pool < cache->pools + POOL_COUNT; pool++) {
        lock_acquire(&pool->lock);
        for (struct cache_entry *entry = TAILQ_FIRST(&pool->entries), *next; entry; entry = next) {
            next = TAILQ_NEXT(entry, link);
            if (of_all || (entry->checkpoint_key == checkpoint_key && entry->pins == 0))
                remove_entry(pool, entry);
        }
        lock_release(&pool->lock);
    }
}

void read_cache_free(struct read_cache *cache)
{
    if (!cache)
        return;
    evict_entries(cache, NULL, true);
    bands_free(cache->bands);
    free(cache);
}

void read_cache_evict(struct read_cache *cache, const void *checkpoint_key)
{
    evict_entries(cache, checkpoint_key, false);
    bands_evict(cache->bands, checkpoint_key);
}

/* The entries of one reader age together. */
static struct cache_entry *search(struct pool *pool, const struct cache_key *key)
{
    struct cache_entry *entry, *best = NULL;

    lock_assert_held(&pool->lock);
    pool->lookups++;
    TAILQ_FOREACH(entry, &pool->entries, link)
    {
        if (entry->key.owner != key->owner)
            continue;
        entry->used_at = pool->lookups;
        if (entry->key.start <= key->start && (!best || entry->key.start > best->key.start))
            best = entry;
    }
    return best;
}

static struct cache_entry *pin_when_ready(struct pool *pool, const struct cache_key *key,
                                          bool exact)
{
    struct cache_entry *entry;

    while ((entry = search(pool, key)) && !entry->ready)
        lock_wait(&pool->lock, &pool->changed);
    if (!entry || (exact && entry->key.start != key->start))
        return NULL;
    entry->pins++;
    TAILQ_REMOVE(&pool->entries, entry, link);
    TAILQ_INSERT_TAIL(&pool->entries, entry, link);
    return entry;
}

struct cache_entry *cache_find(struct read_cache *cache, enum cache_pool which,
                               const struct cache_key *key)
{
    struct pool *pool = &cache->pools[which];

    lock_acquire(&pool->lock);
    struct cache_entry *entry = pin_when_ready(pool, key, false);
    lock_release(&pool->lock);
    return entry;
}

/*
 * A mark is worth the largest power of two that divides its place, so that those that stay are
 * evenly spaced, and less the longer its stream has lain idle.
 */
static double worth(const struct pool *pool, const struct cache_entry *entry)
{
    uint64_t place = entry->key.start;

    return (double)(place & -place) / (double)(pool->lookups - entry->used_at + IDLE_LOOKUPS);
}

static struct cache_entry *least_needed(const struct pool *pool)
{
    struct cache_entry *entry, *least = NULL;

    TAILQ_FOREACH(entry, &pool->entries, link)
    {
        if (entry->pins == 0 &&
            (!least || (pool->thins && worth(pool, entry) < worth(pool, least))))
            least = entry;
    }
    return least;
}

/* False if entries in use leave no room. */
static bool make_room(struct pool *pool, size_t charge)
{
    while (pool->charged > 0 && pool->charged + charge > pool->budget) {
        struct cache_entry *victim = least_needed(pool);

        if (!victim)
            return false;
        remove_entry(pool, victim);
    }
    return true;
}

static struct cache_entry *add_entry(struct pool *pool, struct cache_entry model, size_t size)
{
    struct cache_entry *entry = malloc(sizeof *entry);

    if (!entry || !(model.data = malloc(size))) {
        free(entry);
        return NULL;
    }
    *entry = model;
    pool->charged += entry->charge;
    TAILQ_INSERT_TAIL(&pool->entries, entry, link);
    return entry;
}

struct cache_entry *cache_claim(struct read_ctx *ctx, enum cache_pool which,
                                const struct cache_key *key, size_t size, bool *fresh)
{
    struct pool *pool = &ctx->cache->pools[which];
    struct cache_entry *entry, model = {.key = *key,
                                        .pool = pool,
                                        .checkpoint_key = ctx->checkpoint_key,
                                        .charge = (size_t)max_u64(size, CHARGE_MIN),
                                        .pins = 1};

    lock_acquire(&pool->lock);
    while (!(entry = pin_when_ready(pool, key, true)) && !make_room(pool, model.charge))
        lock_wait(&pool->lock, &pool->changed);
    *fresh = !entry;
    model.used_at = pool->lookups;
    if (!entry)
        entry = add_entry(pool, model, size);
    lock_release(&pool->lock);
    return entry;
}

void cache_charge(struct cache_entry *entry, size_t bytes)
{
    struct pool *pool = entry->pool;

    lock_acquire(&pool->lock);
    pool->charged = pool->charged - entry->charge + bytes;
    entry->charge = bytes;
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
    remove_entry(pool, entry);
    pthread_cond_broadcast(&pool->changed);
    lock_release(&pool->lock);
}

void cache_release(struct cache_entry *entry)
{
    struct pool *pool = entry->pool;

    lock_acquire(&pool->lock);
    if (--entry->pins == 0)
        pthread_cond_broadcast(&pool->changed);
    lock_release(&pool->lock);
}

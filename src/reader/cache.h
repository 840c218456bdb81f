/* The inside of the read_cache: the bands, and pools of small states with a budget each. */
#ifndef READER_CACHE_H
#define READER_CACHE_H

#include <sys/queue.h>

#include "reader/reader.h"

enum cache_pool {
    POOL_POINTS,   /* deflate streams to restart from */
    POOL_FAULTS,   /* why a survey failed */
    POOL_DECODERS, /* zstd streams, each where it was last used */
    POOL_COUNT
};

/* A place in one reader. */
struct cache_key {
    uint64_t owner; /* from cache_owner */
    uint64_t start;
};

struct cache_entry {
    struct cache_key key;
    void *data;
    /* May be set by the thread that fills the entry, to free what data points to. */
    void (*clear)(void *data);

    /* The rest is the cache's. */
    TAILQ_ENTRY(cache_entry) link;
    struct pool *pool;
    const void *checkpoint_key;
    size_t charge; /* what it costs the budget */
    size_t pins;
    uint64_t used_at;
    bool ready;
};

/* A number that no other reader has had, which cannot be said of an address. */
uint64_t cache_owner(void);
struct bands *cache_bands(struct read_cache *cache);
struct stalls *cache_stalls(struct read_cache *cache);

/*
 * These return an entry that stays until cache_release, or NULL. They wait for one that another
 * thread is filling.
 */

/* The entry that starts last at or before key->start. */
struct cache_entry *cache_find(struct read_cache *cache, enum cache_pool pool,
                               const struct cache_key *key);
/*
 * The entry that starts there. If there was none, *fresh is set, and the caller fills size bytes of
 * data and calls cache_publish, or cache_abandon if it cannot. This waits for room, so the caller
 * holds no other entry of the pool. NULL when memory runs out.
 */
struct cache_entry *cache_claim(struct read_ctx *ctx, enum cache_pool pool,
                                const struct cache_key *key, size_t size, bool *fresh);

/* Sets what the entry costs the budget, with the memory that its data points to. */
void cache_charge(struct cache_entry *entry, size_t bytes);
void cache_publish(struct cache_entry *entry);
/* Removes an entry that no other thread holds. */
void cache_abandon(struct cache_entry *entry);
void cache_release(struct cache_entry *entry);

#endif

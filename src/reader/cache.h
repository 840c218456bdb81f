/* The inside of the read_cache: pools of entries, each pool with a budget of its own. */
#ifndef READER_CACHE_H
#define READER_CACHE_H

#include "reader/reader.h"

enum cache_pool {
    POOL_TILES,    /* row-major ranges of strided views */
    POOL_CHUNKS,   /* inflated ranges, each with the stream at its end */
    POOL_POINTS,   /* streams to restart from */
    POOL_FAULTS,   /* why a survey failed */
    POOL_PAGES,    /* decoded ranges of zstd frames */
    POOL_DECODERS, /* zstd streams, each where it was last used */
    POOL_COUNT
};

/* A range of one reader. */
struct cache_key {
    uint64_t owner; /* from cache_owner */
    uint64_t start;
    uint64_t length;
};

struct cache_entry {
    struct cache_key key;
    void *data;
    /* May be set by the thread that fills the entry, to free what data points to. */
    void (*clear)(void *data);

    /* The rest is the cache's. */
    struct cache_entry *next;
    struct pool *pool;
    const void *tenant;
    size_t size;
    size_t charge; /* what it costs the budget, apart from what is attached */
    size_t attached;
    size_t pins;
    uint64_t served;
    uint64_t used_at;
    bool ready;
};

/* A number that no other reader has had, which cannot be said of an address. */
uint64_t cache_owner(void);

/*
 * These return an entry that stays until cache_release, or NULL. They wait for one that another
 * thread is filling.
 */

/* The entry that holds the byte at key->start. */
struct cache_entry *cache_find(struct read_cache *cache, enum cache_pool pool,
                               const struct cache_key *key);
/* The entry that starts last before key->start. */
struct cache_entry *cache_find_before(struct read_cache *cache, enum cache_pool pool,
                                      const struct cache_key *key);
/*
 * The entry for all of the key's range. If there was none, *fresh is set, and the caller fills size
 * bytes of data and calls cache_publish, or cache_abandon if it cannot. This waits for room, so the
 * caller holds no other entry of the pool. NULL when memory runs out.
 */
struct cache_entry *cache_claim(struct read_ctx *ctx, enum cache_pool pool,
                                const struct cache_key *key, size_t size, bool *fresh);
/* The same for an entry of which only one part in "scale" counts against the budget. */
struct cache_entry *cache_claim_scaled(struct read_ctx *ctx, enum cache_pool pool,
                                       const struct cache_key *key, size_t size, size_t scale,
                                       bool *fresh);

/* Counts memory that the data points to against the budget, in place of the last such figure. */
void cache_attach(struct cache_entry *entry, size_t bytes);
void cache_publish(struct cache_entry *entry);
/* Releases an entry that was never published. */
void cache_abandon(struct cache_entry *entry);
/* An entry that has served as many bytes as it holds is spent, and is the first to be reused. */
void cache_release(struct cache_entry *entry, size_t served);

/* The size, a power of two, that a new entry can have and leave room for those far from spent. */
size_t cache_fair_size(struct read_cache *cache, enum cache_pool pool);

#endif

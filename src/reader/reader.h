/*
 * A reader is a run of bytes that can be read at any offset: a slice of a source file, or something
 * computed from other readers. Readers live in an arena and are shared between threads.
 *
 * An open goes: reader_needs, store_check, reader_prepare, and reader_needs and store_check again,
 * since preparing may have found where the bytes are. Only then may reader_read be called.
 */
#ifndef READER_READER_H
#define READER_READER_H

#include "util/arena.h"
#include "verify/source.h"

/* Decoded data that is worth keeping between reads, within a fixed budget. Thread-safe. */
struct read_cache;

struct read_cache *read_cache_new(void);
void read_cache_free(struct read_cache *cache);
/* Before any read: lets what has no room in memory go to a file in this folder, which is borrowed.
 */
void read_cache_allow_spool(struct read_cache *cache, int folder, uint64_t limit);
/* Frees what was kept for a checkpoint that has gone, which would else stay until room is needed.
 */
void read_cache_evict(struct read_cache *cache, const void *checkpoint_key);

/* One thread's working memory, so that a read allocates nothing. */
struct read_ctx;

struct read_ctx *read_ctx_new(struct read_cache *cache);
void read_ctx_free(struct read_ctx *ctx);
/* Whose the data is that later reads put in the cache. Only the address is used. */
void read_ctx_set_checkpoint_key(struct read_ctx *ctx, const void *checkpoint_key);
struct store_io *read_ctx_io(struct read_ctx *ctx);
/* A stack of scratch buffers, aligned to 64 bytes and kept for reuse. NULL when memory runs out. */
void *read_ctx_push(struct read_ctx *ctx, size_t size);
void read_ctx_pop(struct read_ctx *ctx);

struct reader;

typedef int (*reader_visit)(void *context, const struct reader *part, uint64_t offset,
                            uint64_t length, struct error *error);

/* Where a plain slice lies. */
struct place {
    struct source *source;
    uint64_t offset;
};

enum locate_mode {
    LOCATE_KNOWN,      /* read nothing: the answer may be LOCATE_LATER */
    LOCATE_UNVERIFIED, /* may read an unchecked header, for a listing */
};

enum locate_result {
    LOCATE_COMPUTED, /* not a plain slice */
    LOCATE_FOUND,
    LOCATE_LATER, /* a plain slice whose offset reader_prepare will find */
};

/* Ranges are always within the reader. All but read are optional. */
struct reader_ops {
    /* Fills all of out, or fails. */
    int (*read)(const struct reader *self, struct read_ctx *ctx, uint64_t offset, size_t length,
                uint8_t *out, struct error *error);
    /* Visits the ranges of other readers that this range is made from. */
    int (*parts)(const struct reader *self, uint64_t offset, uint64_t length, reader_visit visit,
                 void *context, struct error *error);
    /* Adds what the range needs of source files, besides what its parts need. */
    int (*needs)(const struct reader *self, uint64_t offset, uint64_t length, need_list *needs,
                 struct error *error);
    /* Work done once, from checked bytes, after the parts are prepared. Threads may race here. */
    int (*prepare)(const struct reader *self, struct read_ctx *ctx, struct error *error);
    enum locate_result (*locate)(const struct reader *self, enum locate_mode mode,
                                 struct place *place);
    /* As reader_in_any_order. */
    const struct reader *(*in_any_order)(const struct reader *self);
    /* The bytes that a read costs however short it is, if that is more than its parts say. */
    size_t grain;
    bool bundles; /* its parts are tensors of their own, and one says nothing of the next */
};

struct reader {
    const struct reader_ops *ops;
    uint64_t size;
};

/* Fails if the range is not within the reader. */
int reader_read(const struct reader *reader, struct read_ctx *ctx, uint64_t offset, size_t length,
                void *out, struct error *error);
/* These two cover the reader's parts too. An empty reader still needs its source. */
int reader_needs(const struct reader *reader, need_list *needs, struct error *error);
int reader_prepare(const struct reader *reader, struct read_ctx *ctx, struct error *error);
enum locate_result reader_locate(const struct reader *reader, enum locate_mode mode,
                                 struct place *place);
/*
 * The same elements in the order that is cheapest to read, for work that needs no order. A
 * transposed tensor is then one pass over its storage. Often the reader itself.
 */
const struct reader *reader_in_any_order(const struct reader *reader);

/*
 * Constructors return NULL when memory runs out or when a reader that they are given is NULL, so
 * they nest. The caller has checked that ranges fit. Arrays and text are copied.
 */

const struct reader *reader_slice(struct arena *arena, struct source *source, uint64_t offset,
                                  uint64_t size);
const struct reader *reader_window(struct arena *arena, const struct reader *inner, uint64_t offset,
                                   uint64_t size);
const struct reader *reader_concat(struct arena *arena, const struct reader *const *parts,
                                   size_t count);
/* The same, for the tensors of a file. */
const struct reader *reader_bundle(struct arena *arena, const struct reader *const *parts,
                                   size_t count);
/* Bytes that were generated, or decoded from a header. */
const struct reader *reader_memory(struct arena *arena, const void *bytes, size_t size);
/* Listed with this size, but its needs and reads fail with the reason, which names the file. */
const struct reader *reader_broken(struct arena *arena, uint64_t size, const char *reason);
bool reader_is_broken(const struct reader *reader);

#endif

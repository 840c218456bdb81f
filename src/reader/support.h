/* What the readers of this folder share. */
#ifndef READER_SUPPORT_H
#define READER_SUPPORT_H

#include <pthread.h>
#include <stdatomic.h>

#include "reader/reader.h"
#include "util/lock.h"

/* What a reader tells those below it of the read that it is making. It puts back what it changes.
 */
struct purpose {
    double share; /* of the use that the bytes will get: below 1 if it will come back for them */
    bool in_large_band;
    /* Nothing of this reader outside this range is wanted, so no band need reach there. */
    const struct reader *window_of;
    uint64_t window_start;
    uint64_t window_end;
};

struct read_ctx {
    struct read_cache *cache;
    const void *checkpoint_key;
    struct store_io *io;
    need_list needs; /* scratch, for one who lists them and reads nothing meanwhile */
    bool in_tensor;  /* the read at hand is a part of another */
    struct purpose purpose;
    size_t depth;
    struct {
        void *bytes;
        size_t size;
    } scratch[32];
};

/* A read of bytes that will be read again, and of whose use this is the given share. */
int reader_read_share(const struct reader *reader, struct read_ctx *ctx, uint64_t offset,
                      size_t length, void *out, double share, struct error *error);

/* As reader_needs. Some readers give more than the range needs. */
int reader_range_needs(const struct reader *reader, uint64_t offset, uint64_t length,
                       need_list *needs, struct error *error);

/* The bytes that a read costs however short it is; 0 if it costs its length. */
int reader_grain(const struct reader *reader, struct read_ctx *ctx, size_t *grain,
                 struct error *error);

/* Computes count whole units. out is aligned for float if the unit's size is a multiple of 4. */
typedef int (*unit_fill)(const struct reader *self, struct read_ctx *ctx, uint64_t first,
                         size_t count, uint8_t *out, struct error *error);

/* A reader that is computed in units of a fixed size, of which the last may be cut short. */
struct unit_reader {
    struct reader reader;
    unit_fill fill;
    uint32_t unit_bytes;
    uint32_t batch; /* the most units in one call of fill */
};

/* The read operation of a unit_reader. */
int unit_read(const struct reader *self, struct read_ctx *ctx, uint64_t offset, size_t length,
              uint8_t *out, struct error *error);
/* Visits what a range of a unit_reader takes from a part that has part_bytes for each unit. */
int unit_visit(const struct unit_reader *self, uint64_t offset, uint64_t length,
               const struct reader *part, size_t part_bytes, reader_visit visit, void *context,
               struct error *error);

/* A pass over all of a packed reader, made once. */
struct survey {
    struct lock lock;
    uint64_t owner; /* of its fault, in the cache */
    _Atomic bool passed;
};

typedef int (*survey_work)(const struct reader *self, struct read_ctx *ctx, struct error *error);

/* NULL when memory runs out. */
struct survey *survey_new(struct arena *arena);
/* The prepare operation of self. A verdict of damage is kept too. */
int survey_once(struct survey *survey, survey_work work, const struct reader *self,
                struct read_ctx *ctx, struct error *error);

#endif

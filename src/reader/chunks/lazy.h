/*
 * Chunks that have a header of their own. A checkpoint may have millions, so each is listed from
 * the index alone, and its header is parsed, from checked bytes, when it is first opened.
 */
#ifndef READER_CHUNKS_LAZY_H
#define READER_CHUNKS_LAZY_H

#include "reader/reader.h"

struct lazy;

/*
 * Reads from self->stored, which has been checked and prepared, and gives a reader of self's size
 * that rests on nothing else. Any thread may call this. NULL with an error that names the file.
 */
typedef const struct reader *(*lazy_make)(const struct lazy *self, struct read_ctx *ctx,
                                          struct error *error);

/* What the chunks of one checkpoint share. */
struct lazy_group;

/* The first member of a structure that holds whatever else its lazy_make must know. */
struct lazy {
    struct reader reader;
    const struct reader *stored;

    struct lazy_group *group;
    const struct reader *_Atomic made;
};

/* NULL when memory runs out. */
struct lazy_group *lazy_group_new(struct arena *arena, lazy_make make);

/* Sets up a zeroed lazy that lives in the group's arena. NULL if any argument is. */
const struct reader *reader_lazy(struct lazy *lazy, struct lazy_group *group,
                                 const struct reader *stored, uint64_t size);

/* NULL if the reader is of another kind. */
const struct lazy *lazy_of(const struct reader *reader);

/* The arena for what lazy_make makes. All of the group waits for it, so read nothing meanwhile. */
struct arena *lazy_lock(const struct lazy *self);
void lazy_unlock(const struct lazy *self);

#endif

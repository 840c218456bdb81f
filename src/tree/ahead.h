/*
 * Checking ahead. Once a reader is plainly sweeping a sharded checkpoint, the next few shards are
 * hashed while it reads this one. Anything less checks only what it opens.
 */
#ifndef TREE_AHEAD_H
#define TREE_AHEAD_H

#include <stdatomic.h>

#include "tree/layout.h"

/* NULL when memory runs out. It starts no thread until one is needed. */
struct ahead *ahead_new(void);
/* Once checks have been cancelled. Takes NULL. False if a thread is stuck; nothing is then freed.
 */
bool ahead_stop(struct ahead *ahead);

int shards_prepare(struct layout *layout, struct error *error);
void shards_free(struct shards *shards); /* takes NULL */
/* A tensor in this source is being opened. Gives the count to add its reads to, or NULL. */
atomic_uint_fast64_t *ahead_note_open(struct ahead *ahead, const struct layout *layout,
                                      struct source *source);

#endif

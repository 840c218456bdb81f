/*
 * A file that is being hashed is wanted whole. So it is fetched into the cache ahead of its reader,
 * in larger requests and on more connections than the reader has memory for.
 */
#ifndef SOURCE_REMOTE_FETCH_PREFETCH_H
#define SOURCE_REMOTE_FETCH_PREFETCH_H

#include "source/remote/fetch/object.h"

/* The reader has come this far. It does not wait, and a failure is left to the reader to meet. */
void prefetch_follow(struct object *object, uint64_t position);

#endif

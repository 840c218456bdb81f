/* A file being read: from a copy on this machine, else from the cache, else from the network. */
#ifndef SOURCE_REMOTE_FETCH_OBJECT_H
#define SOURCE_REMOTE_FETCH_OBJECT_H

#include <stdatomic.h>
#include <sys/queue.h>

#include "source/remote/fetch/origin.h"

/* What follows the first three is guarded by the origin's lock. */
struct object {
    struct origin *origin;
    const struct row *row;
    struct disk_key key;

    bool copy_failed;           /* so the copy on this machine is not used again */
    atomic_bool guarded;        /* see VERB_GUARD */
    atomic_bool swept;          /* all of it is about to be read */
    uint64_t held_until;        /* all before it has been in the cache */
    LIST_HEAD(, fetch) fetches; /* under way */
    uint64_t run_end;           /* of the last fetch */
    uint64_t run_ahead;         /* the least that the next one takes, if it starts there */

    /* For prefetch.c. */
    uint64_t prefetched; /* all before it has been taken in hand */
    uint64_t prefetch_end;

    /* For download.c. */
    struct buf location;   /* where the file's URL last led: a secret */
    struct buf other_etag; /* that it has where a gateway redirects to */
    double dropped_at;
    bool resolving;
    bool unresolvable;
    bool ignores_ranges;
};

/* Made at its first use. Fails for a folder, or for NULL. */
struct object *object_of(struct origin *origin, struct entry *entry, struct error *error);

/* Sends the range of a request to the caller, and fetches at most prefetch bytes beyond its last
 * block. */
int object_read(struct object *object, struct call *call, const struct request *request,
                uint64_t prefetch, struct error *error);

/* As remote_is_whole and remote_forget. */
bool object_is_whole(struct object *object);
bool object_forget(struct object *object, uint64_t offset, uint64_t length);

#endif

/* What the parts of the read-ahead engine share with each other and with the rest of source/. */
#ifndef SOURCE_AHEAD_ENGINE_H
#define SOURCE_AHEAD_ENGINE_H

#include <sys/queue.h>

#include "source/ahead/ahead.h"
#include "source/internal.h"
#include "source/stopwatch.h"
#include "util/lock.h"

/* After this long without a read, the pieces are freed, the threads end and a sweep is over. */
#define IDLE_SECONDS 3.0

enum {
    PIECE_BYTES = 1 << 20,
    SLICE_BYTES = PIECE_BYTES / 16, /* the grain at which it is noted what has been read */
    FETCHERS_MAX = 64,
    STREAMS_FEW = 8, /* more have no room for a useful window each */
    STREAMS_MAX = 128,
};

enum piece_state {
    PIECE_FREE,
    PIECE_FETCHING,
    PIECE_READY,
    PIECE_FAILED,
};

struct piece {
    enum piece_state state;
    struct version *version; /* not held; NULL once it is of no more use */
    uint64_t index;
    size_t length;
    uint8_t *bytes; /* kept while the piece is free */
    unsigned users;
    uint16_t unread; /* a bit for each slice */
    uint64_t wanted; /* the engine's "progress" when it last lay before a reader */
    double due;      /* after which nobody waits for it */
    pthread_cond_t arrived;
    /* For its fetcher. */
    struct descriptor *descriptor;
    bool bypass; /* the page cache */
    STAILQ_ENTRY(piece) link;
};

/* For each piece of a file. */
struct slot {
    struct piece *piece;
    unsigned finished; /* the round in which all of it was read */
    bool fetched;      /* ever */
    bool prefetched;   /* by ahead_prefetch, which does that only once */
};

/* The engine's part of a version. */
struct file_ahead {
    atomic_bool slow;
    _Atomic uint64_t lag; /* in nanoseconds, while it is not slow */
    atomic_bool missed;   /* some of it may not have been in the page cache */
    struct pages *_Atomic pages;
    /* Under the engine's lock. */
    struct slot *slots;
    unsigned round;    /* counts up when the file is read all over again */
    uint64_t repeated; /* bytes that have been read again in this round */
    bool read_twice;   /* so its pages are worth a place in the page cache */
    unsigned fetching;
    unsigned quick; /* pieces in a row that came without a wait */
    uint8_t *header;
    size_t header_length;
};

/* Reads that lie close together. */
struct stream {
    const struct version *version; /* only compared */
    uint64_t origin;               /* where its first read was */
    uint64_t position;
    uint64_t bytes;
    uint64_t seen;    /* the engine's "progress" at its last read */
    bool ended;       /* it reached the end of its tensor */
    bool takes_turns; /* it has gone on past such an end after others, as with slices in Python */
};

struct sweep {
    struct stream streams[STREAMS_MAX];
    uint64_t bytes;   /* read in streams */
    unsigned extents; /* tensors or files that have been read to their end */
    size_t active;    /* streams */
    size_t depth;     /* how many pieces to keep before a reader */
};

struct engine {
    struct lock lock;
    uint64_t progress; /* bytes that have been read from slow files */
    double last_read;
    struct sweep sweep;
    double latency; /* of recent pieces, in seconds */

    pthread_cond_t work;
    pthread_cond_t fetcher_ended;
    STAILQ_HEAD(, piece) asked;
    size_t fetchers;
    size_t fetching;
    bool stopping;

    size_t capacity;
    struct piece *pieces; /* NULL until one is needed */
    uint8_t *memory;      /* of them all */
    size_t header_bytes;
};

/* ---- pieces.c ---- */

/* NULL when memory runs out. It starts no thread until one is needed. */
struct engine *engine_new(void);
void engine_free(struct engine *engine); /* takes NULL */
/* When a version's last reference has gone. */
void engine_drop_version(struct version *version);

/* These are called under the lock. */
/* NULL if there is no room or no thread for it. */
struct piece *piece_ask(struct version *version, struct descriptor *descriptor, uint64_t index,
                        bool bypass);
/* Parts it from its file. It becomes free once nobody uses it. */
void piece_drop(struct piece *piece);
void piece_put(struct piece *piece);

/* ---- fetch.c ---- */

/* Not under the lock. */
bool piece_fetch(struct piece *piece);

/* ---- sweep.c ---- */

/* The mount has these pieces, so they are not fetched ahead. Not under the lock, as the rest are.
 */
void sweep_skip(struct version *version, uint64_t offset, uint64_t length);
/* Notes a read of a slow file, and asks for the pieces that it is heading for. */
void sweep_follow(struct version *version, struct descriptor *descriptor, struct outlook outlook,
                  uint64_t offset, size_t length);
/* A reader has had to wait for a piece. */
void sweep_widen(struct engine *engine);
/* A piece was fetched in vain. */
void sweep_narrow(struct engine *engine);

/* ---- pages.c. For local files in a mount. ---- */

/* Before a read: notes which pages there and just beyond were cached before we came. */
void pages_survey(struct version *version, int fd, uint64_t offset, uint64_t end);
void pages_free(struct pages *pages);
/* Whether most of a piece is known to be in the page cache. */
bool pages_hold_piece(int fd, uint64_t size, uint64_t offset, size_t length);

/* ---- headers.c ---- */

/* False unless the range lies in a header that was fetched ahead. */
bool header_copy(struct version *version, uint64_t offset, size_t length, void *out);
void header_drop(struct version *version);

#endif

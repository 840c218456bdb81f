/* The inside of the ledger, of stores and of their sources. */
#ifndef VERIFY_INTERNAL_H
#define VERIFY_INTERNAL_H

#include <pthread.h>
#include <sys/queue.h>

#include "source/version.h"
#include "util/lock.h"
#include "verify/check.h"
#include "verify/ledger.h"
#include "verify/receipt.h"

struct file_state;
LIST_HEAD(dropped_states, file_state); /* to be freed once the ledger's lock is let go */
typedef VEC(struct claim) claim_list;

/* A range that was parsed before its file was checked. */
struct header {
    uint64_t offset;
    uint64_t length;
    uint8_t digest[SHA256_BYTES];
};

/* Where a file's block digests are. */
struct seal_table {
    struct version *seal; /* held; NULL if there is none */
    const char *path;
    uint64_t offset;
    uint8_t digest[SHA256_BYTES];
    struct identity identity; /* the seal's */
};

/* The part of a source that only claimed or parsed files have. Under the ledger's lock. */
struct notes {
    claim_list claims;
    bool overclaimed;
    struct seal_table table;
    VEC(struct header) headers;
    size_t compared; /* the headers before this one are the same as checked bytes */
    bool comparing;
    bool changed; /* one was not */
    uint64_t extent;
    struct version *version; /* for reads that are not checked */
    struct inode *inode;     /* while its digest is published */
    LIST_ENTRY(source) in_inode;
};

struct source {
    struct store *store;
    const char *path;
    const char *link;
    const char *listed_digest; /* by a remote service */
    const char *refusal;       /* why it may never be opened, or NULL */
    struct identity found;
    struct notes *notes;
    struct file_state *_Atomic state; /* held from the first check on */
    struct ledger_entry *entry;       /* NULL in a passing store */
    TAILQ_ENTRY(source) in_entry;
    atomic_bool deferred; /* its check is left to the first read */
    bool present;
    bool folder;
    bool executable;
    bool inside;
    bool excluded;
    bool listed; /* the listing of SOURCE shows it */
    bool shown;
    bool counted; /* among the entry's shown ones */
    bool asked_for_manifest;
    bool in_manifest; /* the answer that was given */
};

struct store {
    struct ledger *ledger;
    enum store_kind kind;
    atomic_bool stale;
    atomic_bool had_io_error; /* a read failed for a reason that may pass */
    bool published;           /* under the ledger's lock, as are the problems */
    bool withdrawn;
    atomic_size_t text_bytes; /* its share of the ledger's */
    struct problems problems;
    struct lock lock; /* for the rest */
    struct arena arena;
    struct map by_path;
    source_list sources;
};

/* A part of a checkpoint and its index, as they were when the part was found to be whole. */
struct seen_whole {
    struct identity part;
    struct identity index;
};

/* A path, or another key that stores depend on. It lasts while anything refers to it. */
struct ledger_entry {
    TAILQ_HEAD(, source) sources;
    struct file_state *state;    /* of the present version, or NULL */
    struct seen_whole *seen;     /* or NULL */
    size_t shown;                /* published sources that show it */
    double refreshed_at;         /* when an open last found it written to */
    struct ledger_entry *parent; /* these link the shown entries and the folders above them */
    LIST_HEAD(, ledger_entry) children;
    LIST_ENTRY(ledger_entry) in_parent;
    char path[];
};

/* A file on disk, of which there may be several names. They share its claims and its hash. */
struct inode {
    struct identity identity;
    size_t references;
    LIST_HEAD(, source) claimed;    /* the published names that have a digest */
    LIST_HEAD(, file_state) states; /* those that have one */
    bool busy;                      /* one of them is being judged, */
    struct proof *latest;           /* and only that thread touches the last whole pass */
    uint64_t latest_stamp;
};

enum {
    EDGES_MAX = 64
};

struct ledger {
    struct volume *volume;
    struct ledger_options options;
    struct receipts *receipts;
    struct error no_receipts; /* why there are none; it is logged when one is first wanted */

    struct lock lock;
    pthread_cond_t changed; /* a check has ended */
    struct map entries;
    struct map inodes;

    struct edge *_Atomic edges[EDGES_MAX]; /* see read.c */
    atomic_uint_fast64_t changes;
    atomic_uint_fast64_t failures;
    atomic_uint_fast64_t text_bytes;
    atomic_uint_fast64_t bytes_done;
    atomic_uint_fast64_t bytes_due;
    atomic_bool cancelled;
    atomic_bool said_no_receipts;
    atomic_bool said_stream;
};

/* ledger.c. All under the ledger's lock. */
/* NULL when memory runs out. */
struct ledger_entry *entry_get(struct ledger *ledger, const char *path);
/* Frees it if nothing refers to it. */
void entry_prune(struct ledger *ledger, struct ledger_entry *entry);
bool entry_join(struct source *source);
void entry_leave(struct source *source, struct dropped_states *dropped);
struct inode *inode_hold(struct ledger *ledger, const struct identity *identity);
void inode_release(struct ledger *ledger, struct inode *inode);

/* source.c. Under the ledger's lock; NULL when memory runs out. */
struct notes *source_notes(struct source *source);
struct version *source_version(struct source *source);
void notes_free(struct notes *notes);
/* Forgets repeats, which a second parse of the file leaves. */
void headers_tidy(struct notes *notes);

/* parts.c. Under the ledger's lock, when a manifest that lists the path has come or gone. */
void entry_review_manifests(struct ledger *ledger, const struct ledger_entry *entry);

/* store.c */
void store_count_text(struct store *store, size_t bytes);
/* For a path that may not be followed, as it was written. */
struct source *store_refused_source(struct store *store, const char *written);

#endif

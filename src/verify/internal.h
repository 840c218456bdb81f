/* What the files of the store share. */
#ifndef VERIFY_INTERNAL_H
#define VERIFY_INTERNAL_H

#include <pthread.h>

#include "util/map.h"
#include "verify/proof.h"
#include "verify/receipt.h"
#include "verify/store.h"

struct peek {
    uint64_t offset;
    uint64_t length;
    uint8_t digest[SHA256_BYTES];
};

struct descriptor {
    int fd;
    struct identity identity; /* when it was opened */
    unsigned users;
    struct file_state *owner; /* NULL once it has left the cache */
    struct descriptor *newer;
    struct descriptor *older;
};

enum header_state {
    HEADER_UNCHECKED,
    HEADER_SAME,
    HEADER_CHANGED
};

/* The part of a source that only claimed, parsed or opened files have. */
struct file_state {
    /* Fixed once the store is settled. */
    struct source *source;
    VEC(struct claim) claims;
    VEC(struct peek) peeks;
    uint64_t extent;
    struct source *seal;
    uint64_t table_offset;
    uint8_t table_digest[SHA256_BYTES];
    const struct claim *digest_claim; /* the digest that counts, or NULL */
    const struct claim *size_claim;   /* a claim with a size, or NULL */
    bool hashed;                      /* some digest is to be checked */
    bool by_blocks;                   /* the seal's table settles every claim */
    struct file_state *leader;        /* of all the names of one file */
    struct file_state *next_name;

    /* Under the store's lock. */
    bool judged; /* state is a verdict on identity */
    struct identity identity;
    enum source_state state;
    char *reason;
    bool pointer; /* a Git LFS pointer */
    enum header_state header;
    bool comparing; /* the header, now */
    struct proof *proof;
    const char *method;
    unsigned passes;
    bool served;
    struct identity first_served;
    struct descriptor *descriptor;
    bool checking;
    bool busy;            /* on the leader: one of its names is being judged */
    struct proof *latest; /* on the leader: the last whole pass */

    atomic_uint_fast64_t progress;
    atomic_bool unsteady; /* it has no digest, and has changed since it was first served */
    atomic_uint_fast64_t changed_at; /* the epoch of that change */
};

struct source {
    struct store *store;
    const char *path;
    const char *link;
    const char *refusal; /* why it may never be opened, or NULL */
    struct file_state *_Atomic record;
    struct identity found;
    bool present;
    bool executable;
    bool inside;
    bool excluded;
    bool shown;
};

struct store {
    struct store_options options;
    struct arena arena;
    const char *root;
    int root_fd;
    struct map by_path;
    source_list all;
    source_list shown;
    struct path_map *maps; /* with real paths as targets */
    path_list allowed;     /* where confined links may lead */
    struct map readable_set;
    path_list readable; /* those, and wherever links do lead */
    struct map linked;  /* how often each folder was entered through a link */
    struct receipts *receipts;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct descriptor *newest;
    struct descriptor *oldest;
    size_t descriptors;
    size_t descriptors_max;

    pthread_mutex_t report_lock; /* taken after lock, never before */
    struct arena report_arena;
    VEC(struct problem) problems;
    struct map problems_seen;
    size_t problems_unlisted;
    unsigned problem_kinds;
    uint64_t last_line;

    atomic_uint_fast64_t text_bytes;
    atomic_uint_fast64_t epoch;
    atomic_uint_fast64_t bytes_done;
    atomic_uint_fast64_t bytes_due;
    atomic_bool cancelled;
    _Atomic dev_t own_device;
};

struct store_io {
    struct tagger tagger;
    /* The last block that was read for a part of it, which has passed its check. */
    uint64_t edge_serial;
    uint64_t edge_block;
    uint8_t *edge;
};

/* store.c */
struct source *store_add(struct store *store, const char *path, const struct stat *status);
/* Made on first use. NULL when memory runs out. */
struct file_state *source_state_of(struct source *source);
bool store_excludes(const struct store *store, const char *path);
void store_full_path(const struct store *store, const char *path, struct buf *out);

/* links.c */
int links_start(struct store *store, struct error *error);
/* The allowed root in which a real path lies, or NULL. */
const char *links_allowed_root(const struct store *store, const char *real);
/* Notes where a path that passes through a link leads. Sets why it may not be followed, or NULL. */
int links_admit(struct store *store, const char *path, const char **refusal, struct error *error);
/* Lets the store read a real path that the user named, and all below it. */
int links_allow(struct store *store, const char *real, struct error *error);
/* The real path of an open file, to be freed; NULL if it cannot be told. */
char *descriptor_real_path(int fd);
extern const char link_leaves_source[];

/* descriptors.c. An error has the cause alone, and the code ENOENT if the file is missing. */
struct descriptor *descriptor_get(struct source *source, struct error *error);
/* Opens the path anew, and makes that the cached descriptor. */
struct descriptor *descriptor_renew(struct source *source, struct error *error);
void descriptor_put(struct store *store, struct descriptor *descriptor);
/* All of the range. The code is EINVAL if the file ends before it does. */
int descriptor_read(struct store *store, struct descriptor *descriptor, uint64_t offset,
                    size_t length, void *out, struct error *error);
/* 1 for a Git LFS pointer, 0 for anything else. */
int descriptor_is_pointer(struct store *store, struct descriptor *descriptor, struct error *error);
void descriptors_close_idle(struct store *store);

/* claims.c. An error has the cause alone. */
int claims_agree(const struct file_state *record, struct error *error);
int claims_fit_size(const struct file_state *record, uint64_t size, bool pointer,
                    struct error *error);
/* Whether the proof has every claimed digest. */
int claims_hold(const struct file_state *record, const struct proof *proof, struct error *error);

/* judge.c */
/* Brings the source's verdict up to date, and fails if it is one against the whole file. */
int source_judge(struct source *source, bool may_wait, struct error *error);
/* Records and logs a failure. Under the store's lock. */
void source_mark_failed(struct source *source, enum source_state state, const char *reason);
/* A block is not what the proof says. Fills error. */
void source_report_bad_block(struct source *source, struct proof *proof, uint64_t block,
                             struct error *error);
/* Fails with the recorded reason if the whole file is out of use. Under the store's lock. */
int source_usable(const struct source *source, struct error *error);

/* pass.c */
/* Reads a whole file once, for the claims on all its names. measure may be NULL. */
struct proof *hash_pass(struct source *source, struct descriptor *descriptor,
                        struct measure *measure, struct error *error);

/* sealed.c */
/* A proof with the seal's table and no block checked. */
struct proof *sealed_proof(struct source *source, const struct identity *identity,
                           struct error *error);
/* Checks the blocks that the needs cover, of those files that are checked by blocks. */
int sealed_check(struct store *store, const need_list *needs, bool may_wait, bool to_the_end,
                 struct error *error);

#endif

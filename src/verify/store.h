/*
 * The store: every source file, what is claimed of it, and what has been checked.
 *
 * It is filled on one thread (discovery), settled, and from then on used from any thread.
 */
#ifndef VERIFY_STORE_H
#define VERIFY_STORE_H

#include <sys/types.h>
#include <time.h>

#include "util/arena.h"
#include "util/problems.h"
#include "verify/source.h"

enum verify_mode {
    VERIFY_OPEN,
    VERIFY_REQUIRE,
    VERIFY_OFF,
    VERIFY_STREAM /* a remote file is served unchecked until all of it has been fetched */
};

struct path_map {
    const char *from;
    const char *to;
};

/* All that this points to must outlive the store. */
struct store_options {
    enum verify_mode verify;
    bool trusted_only;   /* manifest= or pin=: only trusted, strong claims vouch */
    bool confine_links;  /* a link may not leave SOURCE */
    bool recheck;        /* take nothing from a receipt, and compute every claimed digest */
    const char *cache;   /* the folder of receipts, or NULL */
    uint64_t cache_size; /* the most that is kept there of remote files */
    bool has_prefetch;
    uint64_t prefetch; /* the most that is read ahead, if has_prefetch */
    const struct path_map *maps;
    size_t map_count;
    const char *const *excludes;
    size_t exclude_count;
    /* Gets each problem and failure, from any thread, as one line that is safe to print. */
    void (*log)(void *context, const char *line);
    void *log_context;
};

struct store;

struct store *store_new(const char *folder, const struct store_options *options,
                        struct error *error);
void store_free(struct store *store);
/* The real, absolute path of SOURCE. */
const char *store_root(const struct store *store);
const struct store_options *store_options(const struct store *store);

/* ---- Finding files. Paths are relative to SOURCE, or absolute where map= leads. ---- */

typedef VEC(const char *) path_list;

/*
 * Adds the files of a folder, opening none. If folders is not NULL, goes into subfolders and
 * appends their paths.
 */
int store_scan(struct store *store, const char *folder, bool show, path_list *folders,
               struct error *error);

/* Every source so far, in the order in which they were added. */
const source_list *store_all_sources(const struct store *store);

/* The source at a clean path, whether or not a file is there. NULL when memory runs out. */
struct source *store_source(struct store *store, const char *path);
/* The same, for a path that the user gave: absolute, or relative to the working directory. */
struct source *store_user_source(struct store *store, const char *path, struct error *error);

enum path_kind {
    PATH_ABSENT,
    PATH_FILE,
    PATH_FOLDER
};

enum path_kind store_path_kind(struct store *store, const char *path);
/* Visits a folder in order of name. One that is absent is empty. */
int store_list(struct store *store, const char *folder,
               int (*visit)(void *context, const char *name, bool folder, struct error *error),
               void *context, struct error *error);

/*
 * Where a path from a manifest in "folder" leads. An absolute one is looked for by its last
 * components, at least "keep" of them. False if it climbs out of SOURCE.
 */
bool store_locate(struct store *store, const char *folder, const char *written, size_t keep,
                  struct buf *path);
/* The source there. One that climbs out fails every open. NULL when memory runs out. */
struct source *store_resolve(struct store *store, const char *folder, const char *written);
/* Whether map= applies to a path. */
bool store_maps(const struct store *store, const char *written);

/* Only shown sources are reported and verified. An excluded one cannot be shown. */
void source_show(struct source *source);
bool source_shown(const struct source *source);
/* Whether the path is one within SOURCE. */
bool source_inside(const struct source *source);
bool source_executable(const struct source *source);
struct timespec source_modified(const struct source *source);
/* The text of the symbolic link that it is, or NULL. */
const char *source_link(const struct source *source);
bool source_same_file(const struct source *a, const struct source *b);
/* A mark, and a way to say that nothing rests on what has been peeked at since it. */
size_t source_header_mark(const struct source *source);
void source_forget_headers(struct source *source, size_t mark);

/* The SHA-256 of each block of source lies in seal at offset; "table" is that of them all. */
int source_seal(struct source *source, struct source *seal, uint64_t offset,
                const uint8_t table[SHA256_BYTES], bool trusted, struct error *error);

/* Ends discovery, and reports what stat alone shows to be missing or of the wrong size. */
int store_settle(struct store *store, struct error *error);
/* The shown sources, in order of path. */
const source_list *store_sources(const struct store *store);
/* The folders and files that the store may ever read, as real paths. */
const path_list *store_readable_roots(const struct store *store);
/* The descriptor of the folder of receipts, or -1. */
int store_cache_folder(const struct store *store);

/* ---- Problems ---- */

/* Records and logs it, once. Past a thousand, only the count grows. */
void store_problem(struct store *store, enum problem_kind kind, const char *path,
                   const char *format, ...) PRINTF_LIKE(4);
/* False past the last. */
bool store_problem_at(struct store *store, size_t index, struct problem *problem);
bool store_has_problem(struct store *store, enum problem_kind kind);
size_t store_problems_unlisted(struct store *store);
/* Records an open's failure, "PATH: cause", as a problem, unless the file's state has the cause. */
void store_note_failure(struct store *store, const struct error *error);
/* Logs a line, unless it repeats the last. */
void store_log(struct store *store, const char *format, ...) PRINTF_LIKE(2);
/* A bound on the bytes of all reasons and problems so far. It never shrinks. */
uint64_t store_text_bytes(struct store *store);

/* ---- State ---- */

enum source_state {
    STATE_PENDING,
    STATE_VERIFIED,
    STATE_FAILED,
    STATE_MISSING,
    STATE_UNHASHED
};

struct source_status {
    enum source_state state;
    char reason[ERROR_TEXT_MAX]; /* may be "" */
    bool checking;
    bool header_unchecked; /* what was parsed has yet to be compared with checked bytes */
    uint64_t checked_bytes;
    uint64_t size;

    unsigned passes;    /* how often it has been hashed whole under this name */
    bool claimed;       /* something lists it */
    bool hashed;        /* it has a digest that counts */
    const char *origin; /* of that digest, or NULL */
    const char *method; /* "hash", "receipt" or "seal" once a check has begun to pass, or NULL */
};

const char *state_name(enum source_state state);
/* Whether it has a digest that counts. */
bool source_vouched_for(const struct source *source);
/* The size that it is served with. A digest without a size leaves that open until it is checked. */
uint64_t source_size(struct source *source, bool *final);
void source_status(struct source *source, struct source_status *status);

/* ---- Checking ---- */

/*
 * Checks all that an open needs, once however many are waiting, and sorts the list. Without
 * may_wait it fails with EAGAIN rather than read anything.
 */
int store_check(struct store *store, need_list *needs, bool may_wait, struct error *error);

/* Checks a file that is likely to be opened soon, if it would be hashed whole. */
void source_check_early(struct source *source);

/* Files on this device are refused: it is this store's own mount, which would wait on itself. */
void store_shun_device(struct store *store, dev_t device);

/* Makes every running and later check fail. */
void store_cancel(struct store *store);

uint64_t store_epoch(const struct store *store);
/* Fails if a file without a digest among the needs has changed since this epoch. */
int needs_unchanged(const need_list *needs, uint64_t epoch, struct error *error);
/* Whether bytes that were served for the needs before are still right. */
bool needs_cacheable(const need_list *needs);

/* Checks every claim on the shown sources. Their states hold the verdicts. */
int store_check_all(struct store *store, struct error *error);
/* For a progress bar, from any thread. */
void store_progress(const struct store *store, uint64_t *done, uint64_t *total);

struct byte_range {
    uint64_t start;
    uint64_t end;
};

typedef VEC(struct byte_range) range_list;

/* Compares a failed file with its seal or an earlier receipt. False if there is neither. */
bool source_find_damage(struct source *source, range_list *damage);

/* What a seal records of a file. */
struct measure {
    struct source *source;
    uint64_t size;
    struct digest digests[DIGEST_KINDS]; /* SHA-256, and each kind that is claimed */
    uint8_t *table;                      /* each block's SHA-256; the caller frees it */
};

/* Reads each source once, on all processors. Fails if a claim does. */
int store_measure(struct store *store, struct measure *measures, size_t count, struct error *error);

/* ---- Other users ---- */

struct visitor {
    uid_t uid;
    const gid_t *groups;
    size_t group_count;
};

/* Whether the visitor could read what has this path, by its mode and its folders', owning none. */
bool store_path_readable_by(struct store *store, const char *path, const struct visitor *visitor);
/* The same of the very file that has passed store_check. */
bool source_readable_by(struct source *source, const struct visitor *visitor);

#endif

/*
 * A store: the source files that one reading of SOURCE has used, as they were then, with what it
 * claimed of them and what it found wrong. Thread-safe. It goes stale when one of them changes.
 */
#ifndef VERIFY_STORE_H
#define VERIFY_STORE_H

#include "source/volume.h"
#include "util/problems.h"
#include "verify/options.h"
#include "verify/source.h"

struct ledger;
struct store;

enum store_kind {
    STORE_FOLLOWED,
    STORE_PASSING, /* it only asks, so it is cheaper, never stale, and cannot be published */
    STORE_TRUSTED, /* the trusted manifest's, which is read once */
};

/* NULL when memory runs out. */
struct store *store_new(struct ledger *ledger, enum store_kind kind);
void store_free(struct store *store);
bool store_is_stale(const struct store *store);
void store_outdate(struct store *store);
/* Whether a read of a header met an I/O error, so that another reading may find more. */
bool store_had_io_error(const struct store *store);
/* The real, absolute path of SOURCE, or its URL. */
const char *store_root(const struct store *store);
const struct store_options *store_options(const struct store *store);

/* ---- Finding files. Paths are relative to SOURCE, or absolute where an option leads. ---- */

/* The source at a clean path, whether or not a file is there. NULL when memory runs out. */
struct source *store_source(struct store *store, const char *path);
/* Makes the store go stale when ledger_touch is given this key. False when memory runs out. */
bool store_depend(struct store *store, const char *key);
/* In the order in which they were asked for. Not while another thread may add one. */
const source_list *store_sources(const struct store *store);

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
/* What a remote service lists for it, as "sha256:HEX", or NULL. */
const char *source_listed_digest(const struct source *source);
bool source_same_file(const struct source *a, const struct source *b);

/* A mark, and a way to say that nothing rests on the headers that have been read since it. */
size_t source_header_mark(const struct source *source);
void source_forget_headers(struct source *source, size_t mark);
/* The SHA-256 of each block of source lies in seal at offset; "table" is that of them all. */
int source_seal(struct source *source, struct source *seal, uint64_t offset,
                const uint8_t table[SHA256_BYTES], bool trusted, struct error *error);

/* ---- The end of a reading ---- */

/*
 * Makes the claims and the shown files of "fresh" count for everyone, and at once those of "old" no
 * longer. Either may be NULL.
 */
int store_publish(struct store *fresh, struct store *old, struct error *error);
/* Closes its files, and logs those that stat alone shows to be missing or of the wrong size. */
void store_settle(struct store *store);

/* ---- Problems ---- */

/* Records and logs it, once. Past a thousand, only the count grows. */
void store_problem(struct store *store, enum problem_kind kind, const char *path,
                   const char *format, ...) PRINTF_LIKE(4);
/* Logs a line that is no problem. */
void store_log(struct store *store, const char *format, ...) PRINTF_LIKE(2);
/* False past the last. */
bool store_problem_at(struct store *store, size_t index, struct problem *problem);
bool store_has_problem(struct store *store, enum problem_kind kind);
/* Adds its problems to a list; and those of a list to its own, without logging them again. */
void store_give_problems(struct store *store, struct problems *into);
void store_take_problems(struct store *store, const struct problems *from);

#endif

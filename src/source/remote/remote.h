/*
 * The back end for hf://, s3:// and http(s):// sources.
 *
 * The network, the credentials and the disk cache all belong to a helper program, weightfs-fetch,
 * which parses no model. This side only talks to it over sockets that remote_open has made, so it
 * needs no path, starts no thread, and survives a fork. The helper ends when they close.
 *
 * Every call but remote_open may come from any thread. A network fault that outlasts its retries
 * is EIO, a refusal EACCES, and an interrupted wait ECANCELED.
 */
#ifndef SOURCE_REMOTE_REMOTE_H
#define SOURCE_REMOTE_REMOTE_H

#include "source/backend.h"
#include "util/buf.h"

#define REMOTE_CACHE_SIZE_DEFAULT ((uint64_t)10 << 30)
#define REMOTE_PREFETCH_DEFAULT UINT64_MAX

enum {
    REMOTE_CALLS_MAX = 64 /* at once, each on its own connection; further ones wait their turn */
};

struct remote_options {
    const char *cache; /* weightfs's cache folder, which need not exist yet, or NULL for none */
    uint64_t cache_size;
    uint64_t prefetch;   /* the most that a small read may fetch beyond its end */
    const char *scratch; /* a path beside which files may wait to be copied, or NULL */

    /* Both may be NULL, and are called on the thread that waits. */
    void (*log)(void *context, const char *text); /* one line, not yet escaped */
    bool (*interrupted)(void *context);           /* asked ten times a second */
    void *context;
};

bool remote_is_url(const char *source);

/* Appends a URL without its user, password and query: the only form to log or to mount under. */
void remote_put_public_url(struct buf *out, const char *url);

/*
 * Starts the helper and fixes the version of the source. Call it before confinement and before any
 * thread starts. If the URL names a file, the root is its folder and *file its name, which lasts as
 * long as the back end; else *file is NULL. The root holds no secret, and has the Hub's commit.
 *
 * A plain URL has no listing: list gives that one file, and stat and open ask the server for
 * others.
 */
struct backend *remote_open(const char *url, const struct remote_options *options,
                            const char **file, struct error *error);

struct remote_progress {
    uint64_t fetched; /* bytes of files that came over the network */
    uint64_t cached;  /* bytes that were served without it */
    unsigned waiting; /* calls under way */
};

/* Never blocks. */
struct remote_progress remote_progress(struct backend *self);

/* How many bytes of files the cache is sure to hold. */
uint64_t remote_room(struct backend *self);

/* A digest guards every later read of the file, which can then come straight from the cache. */
void remote_guard(struct backend *self, const char *path);
/*
 * The same, and the file is about to be hashed. With options.scratch, it is then fetched once even
 * if the cache has no room for it.
 */
void remote_expect_two_reads(struct backend *self, const char *path, uint64_t size);

/* Whether every byte of the file has been fetched and kept. Cheap, and never uses the network. */
bool remote_is_whole(struct backend *self, struct backend_file *file);

/*
 * Drops the kept copy of a range that failed its check, so that it is fetched again. True if it
 * can be, which makes one more check worth while: the damage may have been done on the way.
 */
bool remote_forget(struct backend *self, struct backend_file *file, uint64_t offset,
                   uint64_t length);

/* Makes every call fail at once with ECANCELED, now and later. Safe in a signal handler. */
void remote_cancel(struct backend *self);

#endif

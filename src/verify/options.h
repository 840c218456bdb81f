/* How files are found and checked. */
#ifndef VERIFY_OPTIONS_H
#define VERIFY_OPTIONS_H

#include "source/volume.h"

enum verify_mode {
    VERIFY_OPEN,
    VERIFY_REQUIRE,
    VERIFY_OFF,
    VERIFY_STREAM /* a remote file is served unchecked until all of it has been fetched */
};

/* All that this points to must outlive the store. */
struct store_options {
    enum verify_mode verify;
    bool trusted_only;   /* manifest= or pin=: only trusted, strong claims vouch */
    bool confine_links;  /* a link may not leave SOURCE */
    bool shapes_checked; /* by like=, so that a lost rank would show */
    bool recheck;        /* take nothing from a receipt, and compute every claimed digest */
    const char *cache;   /* the folder of receipts, or NULL */
    uint64_t cache_size; /* the most that is kept there of remote files */
    const char *scratch; /* as in struct remote_options */
    bool has_prefetch;
    uint64_t prefetch; /* the most that is read ahead, if has_prefetch */
    size_t ranks;      /* how many saved a checkpoint that does not record it; 0 if unknown */
    const struct path_map *maps;
    size_t map_count;
    const char *const *excludes;
    size_t exclude_count;
    /* Gets each problem and failure, from any thread, as one line that is safe to print. */
    void (*log)(void *context, const char *line);
    void *log_context;
};

#endif

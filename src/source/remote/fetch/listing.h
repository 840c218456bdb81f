/* The files of a source, each at the one version that the mount will know. Not thread-safe. */
#ifndef SOURCE_REMOTE_FETCH_LISTING_H
#define SOURCE_REMOTE_FETCH_LISTING_H

#include "source/remote/protocol.h"
#include "util/arena.h"
#include "util/map.h"

enum {
    OBJECT_KEY_BYTES = 16,
    LISTING_ENTRIES_MAX = 1000000,
    LISTING_BYTES_MAX = 512 << 20,
    LISTING_PAGES_MAX = 10000,
    LISTING_BARREN_PAGES_MAX = 100, /* in a row that bring nothing new */
};

/* What a service says of a file. Any text but the path may be NULL. */
struct row {
    const char *path;
    uint64_t size;
    uint64_t modified;   /* in seconds since 1970, or 0 */
    const char *digest;  /* "sha256:HEX" or "git-sha1:HEX" */
    const char *etag;    /* without quotes */
    bool weak_etag;      /* so it may be compared, but not sent */
    const char *version; /* whatever else tells its content from other content under that path */
};

/* A file or a folder. It lasts, and stays where it is, for as long as the listing. */
struct entry {
    struct row row;
    bool is_folder;
    struct entry *members; /* of a folder */
    struct entry *next;    /* in its folder */
    struct object *object; /* NULL until the file is read */
};

struct listing {
    struct entry top;
    struct map by_path;
    struct arena arena;
    size_t skipped; /* rows whose names can be no paths, or that clash with a folder */
    size_t pages;
    size_t barren_pages;
    size_t count_at_last_page;
};

void listing_init(struct listing *listing);
void listing_free(struct listing *listing);

/* Relative, with no empty, "." or ".." component, and short enough for a filesystem. */
bool is_clean_path(const char *path);

/* Copies a row, and makes the folders above it. The first row for a path is the one that counts. */
int listing_add(struct listing *listing, const struct row *row, struct error *error);
/* The same for a row whose path must be in this folder, and loses that part. */
int listing_add_within(struct listing *listing, const char *folder, struct row row,
                       struct error *error);
struct entry *listing_find(struct listing *listing, const char *path);
/* Call it before each page but the first. Fails if the pages look endless. */
int listing_turn_page(struct listing *listing, struct error *error);

/* Reads "2024-05-01T10:20:30.000Z" in any zone, as seconds since 1970. 0 for NULL or the like. */
uint64_t listing_time(const char *text);

/* Where a listing comes from. */
struct scope {
    struct buf name;   /* of the repository or bucket, with its endpoint */
    struct buf folder; /* within that, which paths are relative to */
};

/* Names a file's content. No source can choose the key of another, and so fill its cache. */
int entry_key(const struct entry *entry, const struct scope *scope, uint8_t key[OBJECT_KEY_BYTES],
              struct error *error);
/* The identity is the same in every mount of this version, so that receipts hold. */
int entry_record(const struct entry *entry, const struct scope *scope, struct record *record,
                 struct error *error);

#endif

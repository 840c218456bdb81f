#include "source/remote/fetch/listing.h"

#include <inttypes.h>
#include <limits.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "util/checked.h"
#include "util/path.h"
#include "util/text.h"

#define NANOSECONDS 1000000000

void listing_init(struct listing *listing)
{
    *listing = (struct listing){.top = {.row.path = "", .is_folder = true}};
}

void listing_free(struct listing *listing)
{
    map_free(&listing->by_path);
    arena_free(&listing->arena);
    listing_init(listing);
}

bool is_clean_path(const char *path)
{
    for (const char *at = path;; at++) {
        size_t length = strcspn(at, "/");

        if (length > NAME_MAX || (length <= 2 && strspn(at, ".") == length))
            return false;
        at += length;
        if (!*at)
            return at - path < PATH_MAX;
    }
}

struct entry *listing_find(struct listing *listing, const char *path)
{
    return *path ? map_find(&listing->by_path, path) : &listing->top;
}

/* An empty entry for the first length bytes of a path. */
static struct entry *new_entry(struct listing *listing, struct entry *folder, const char *path,
                               size_t length, struct error *error)
{
    if (listing->by_path.count >= LISTING_ENTRIES_MAX || listing->arena.total > LISTING_BYTES_MAX) {
        error_set(error, EINVAL,
                  "lists more than the limit of %s files or %s; name a folder within it",
                  grouped(LISTING_ENTRIES_MAX).text, human_size(LISTING_BYTES_MAX).text);
        return NULL;
    }
    struct entry *entry = arena_alloc(&listing->arena, sizeof *entry);
    char *copy = arena_text(&listing->arena, path, length);

    if (!entry || !copy || !map_add(&listing->by_path, copy, entry)) {
        (void)fail_memory(error);
        return NULL;
    }
    *entry = (struct entry){.row.path = copy, .next = folder->members};
    folder->members = entry;
    return entry;
}

/* The folder that holds a path, made if need be. With both "a" and "a/b", the folder wins. */
static struct entry *folder_for(struct listing *listing, const char *path, struct error *error)
{
    struct entry *folder = map_get(&listing->by_path, path, path_folder_length(path));

    if (folder && folder->is_folder)
        return folder;
    folder = &listing->top;
    for (const char *slash = path; (slash = strchr(slash, '/')); slash++) {
        size_t length = (size_t)(slash - path);
        struct entry *next = map_get(&listing->by_path, path, length);

        listing->skipped += next && !next->is_folder;
        if (!next && !(next = new_entry(listing, folder, path, length, error)))
            return NULL;
        next->is_folder = true;
        folder = next;
    }
    return folder;
}

static bool keep_text(struct arena *arena, const char **text)
{
    if (*text && !**text)
        *text = NULL;
    return !*text || (*text = arena_string(arena, *text));
}

int listing_add(struct listing *listing, const struct row *row, struct error *error)
{
    const struct entry *known = listing_find(listing, row->path);
    struct row copy = *row;

    if (!is_clean_path(row->path) || known) {
        listing->skipped += !known || known->is_folder;
        return 0;
    }
    if (!keep_text(&listing->arena, &copy.digest) || !keep_text(&listing->arena, &copy.etag) ||
        !keep_text(&listing->arena, &copy.version))
        return fail_memory(error);
    struct entry *folder = folder_for(listing, row->path, error);
    struct entry *entry =
        folder ? new_entry(listing, folder, row->path, strlen(row->path), error) : NULL;
    if (!entry)
        return -1;
    copy.path = entry->row.path;
    entry->row = copy;
    return 0;
}

int listing_add_within(struct listing *listing, const char *folder, struct row row,
                       struct error *error)
{
    row.path = path_within(row.path, folder);
    return row.path && *row.path ? listing_add(listing, &row, error) : 0;
}

int listing_turn_page(struct listing *listing, struct error *error)
{
    bool barren = listing->by_path.count == listing->count_at_last_page;

    listing->count_at_last_page = listing->by_path.count;
    listing->barren_pages = barren ? listing->barren_pages + 1 : 0;
    if (listing->barren_pages >= LISTING_BARREN_PAGES_MAX)
        return fail(error, "has a listing that does not end: %d pages in a row brought no new file",
                    LISTING_BARREN_PAGES_MAX);
    if (++listing->pages >= LISTING_PAGES_MAX)
        return fail(error, "has a listing of more than the limit of %s pages; name a folder in it",
                    grouped(LISTING_PAGES_MAX).text);
    return 0;
}

uint64_t listing_time(const char *text)
{
    struct tm parts = {0}, zone = {0};
    const char *rest = text ? strptime(text, "%Y-%m-%dT%H:%M:%S", &parts) : NULL;

    if (!rest)
        return 0;
    strptime(rest + strspn(rest, ".0123456789"), "%z", &zone);
    time_t seconds = timegm(&parts) - zone.tm_gmtoff;
    return seconds > 0 ? (uint64_t)seconds : 0;
}

static void put_field(struct buf *out, const char *text)
{
    buf_puts(out, text ? text : "");
    buf_putc(out, '\0');
}

/* A digest names content wherever it lies, so revisions share the files that they have in common.
 */
static int hash_version(const struct row *row, const struct scope *scope, bool with_path,
                        uint8_t hash[SHA256_DIGEST_LENGTH], struct error *error)
{
    struct buf text = {0};

    put_field(&text, buf_text(&scope->name));
    if (with_path || !row->digest)
        buf_printf(&text, "%s%s%s", buf_text(&scope->folder), scope->folder.length > 0 ? "/" : "",
                   row->path);
    buf_putc(&text, '\0');
    put_field(&text, row->digest);
    put_field(&text, row->etag);
    put_field(&text, row->digest ? NULL : row->version);
    buf_printf(&text, "%" PRIu64 " %" PRIu64, row->size, row->digest ? 0 : row->modified);
    bool hashed = !text.failed && SHA256((const uint8_t *)text.data, text.length, hash);
    buf_free(&text);
    return hashed ? 0 : fail_memory(error);
}

int entry_key(const struct entry *entry, const struct scope *scope, uint8_t key[OBJECT_KEY_BYTES],
              struct error *error)
{
    uint8_t hash[SHA256_DIGEST_LENGTH];

    if (hash_version(&entry->row, scope, false, hash, error) < 0)
        return -1;
    memcpy(key, hash, OBJECT_KEY_BYTES);
    return 0;
}

int entry_record(const struct entry *entry, const struct scope *scope, struct record *record,
                 struct error *error)
{
    const struct row *row = &entry->row;
    uint64_t time = min_u64(row->modified, INT64_MAX / NANOSECONDS) * NANOSECONDS;
    uint8_t hash[SHA256_DIGEST_LENGTH];

    if (hash_version(row, scope, true, hash, error) < 0)
        return -1;
    *record = (struct record){
        .identity = {load_le64(hash), load_le64(hash + 8), row->size, time, time},
        .type = entry->is_folder ? FILE_FOLDER : FILE_REGULAR,
    };
    if (row->digest && !entry->is_folder)
        snprintf(record->digest, sizeof record->digest, "%s", row->digest);
    return 0;
}

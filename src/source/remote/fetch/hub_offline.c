/* A repository without the Hub: from the listing that a mount saved, or the Hub's own cache. */
#include <fts.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "source/remote/fetch/hub.h"
#include "source/remote/fetch/settings.h"
#include "util/checked.h"
#include "util/json.h"
#include "util/path.h"
#include "util/text.h"

#define GIT_SHA256 "git-sha256:"

/* A saved listing is texts with NULs: these three, then the next three for each file. */
enum {
    SAVED_COMMIT,
    SAVED_TIME,
    SAVED_FILE,
    SAVED_FIELDS
};

enum {
    SAVED_PATH,
    SAVED_SIZE,
    SAVED_DIGEST
};

static void put_saved_name(struct buf *out, const struct hub *hub, const char *revision)
{
    buf_printf(out, "%s\n%s\n%s", hub->base.scope.name.data, revision, buf_text(&hub->name.path));
}

static void put_fields(struct buf *out, const char *first, uint64_t number, const char *last)
{
    buf_printf(out, "%s%c%" PRIu64 "%c%s%c", first, '\0', number, '\0', last, '\0');
}

/* Bare digits are a SHA-256, or a blob id of 40. */
static const char *saved_digest(const char *digest)
{
    return !digest ? "" : starts_with(digest, GIT_SHA256) ? digest : strchr(digest, ':') + 1;
}

static struct hub_ids saved_ids(const char *text)
{
    if (starts_with(text, GIT_SHA256))
        return (struct hub_ids){.blob = text + strlen(GIT_SHA256)};
    return (struct hub_ids){.blob = text, .lfs = strlen(text) == SHA256_DIGITS ? text : NULL};
}

/* The depth is bounded by PATH_MAX. */
static void put_files(struct buf *out, const struct entry *folder)
{
    for (const struct entry *entry = folder->members; entry; entry = entry->next) {
        const struct row *row = &entry->row;

        if (entry->is_folder)
            put_files(out, entry);
        else
            put_fields(out, row->path, row->size, saved_digest(row->digest));
    }
}

void hub_save_listing(const struct hub *hub)
{
    const char *const revisions[] = {hub->name.revision.data, hub->commit.id};
    struct buf text = {0}, name = {0};

    if (!hub->base.cache)
        return;
    put_fields(&text, hub->commit.id, hub->commit.time, buf_text(&hub->base.file));
    put_files(&text, &hub->base.listing.top);
    for (size_t i = 0; i < COUNT_OF(revisions); i++) {
        buf_truncate(&name, 0);
        put_saved_name(&name, hub, revisions[i]);
        if (!name.failed)
            cache_save(hub->base.cache, name.data, &text);
    }
    buf_free(&text);
    buf_free(&name);
}

static bool take_fields(const struct buf *text, size_t *at, const char *fields[SAVED_FIELDS],
                        uint64_t *number)
{
    for (size_t i = 0; i < SAVED_FIELDS; i++) {
        if (*at >= text->length)
            return false;
        fields[i] = text->data + *at;
        *at += strlen(fields[i]) + 1;
    }
    return parse_u64(fields[SAVED_SIZE], strlen(fields[SAVED_SIZE]), number) &&
           *number <= INT64_MAX;
}

static int add_file(struct hub *hub, const char *path, uint64_t size, struct hub_ids ids,
                    struct error *error)
{
    char digest[DIGEST_TEXT_SIZE];
    struct row row = {.path = path, .size = size, .modified = hub->commit.time, .digest = digest};

    hub_digest(digest, &hub->commit, ids);
    row.version = digest[0] ? NULL : hub->commit.id;
    return listing_add(&hub->base.listing, &row, error);
}

static int list_saved(struct hub *hub, const struct buf *text, struct error *error)
{
    const char *fields[SAVED_FIELDS];
    size_t at = 0;
    uint64_t size;

    if (!take_fields(text, &at, fields, &hub->commit.time) ||
        !commit_set_id(&hub->commit, fields[SAVED_COMMIT]))
        return fail(error, "its saved listing is damaged");
    hub_set_root(hub, fields[SAVED_FILE][0] != '\0');
    while (take_fields(text, &at, fields, &size)) {
        if (add_file(hub, fields[SAVED_PATH], size, saved_ids(fields[SAVED_DIGEST]), error) < 0)
            return -1;
    }
    return 0;
}

/* The client's list of the snapshot's files. NULL if it kept none. */
static cJSON *read_tree(const struct hub *hub)
{
    struct buf path = {0}, text = {0};
    struct error ignored;

    buf_printf(&path, "%s/trees/%s.json", hub->copies.data, hub->commit.id);
    bool read = read_small_file(buf_text(&path), &text) == 0;
    struct json_span document = {buf_text(&text), text.length};
    cJSON *tree =
        read && json_validate(&document, &ignored) == 0 ? json_parse(document, &ignored) : NULL;
    buf_free(&path);
    buf_free(&text);
    return tree;
}

/* Each file of a snapshot is a link to a blob that is named by one of its ids. */
static struct hub_ids snapshot_ids(const struct hub *hub, const cJSON *tree, const char *path,
                                   const char *blob)
{
    const char *name = strstr(path, hub->commit.id) + strlen(hub->commit.id) + 1;
    const cJSON *row = json_get(json_get(tree, "files"), name);

    if (row)
        return (struct hub_ids){json_get_string(row, "blob_id"), json_get_string(row, "lfs_sha256"),
                                json_get_string(row, "xet_hash")};
    /* A plain SHA-256 satisfies a blob id of that length too. */
    return strlen(hub->commit.id) == SHA256_DIGITS ? (struct hub_ids){.blob = blob}
                                                   : saved_ids(blob);
}

static int list_folder(struct hub *hub, char *folder, struct error *error)
{
    FTS *walk = fts_open((char *[]){folder, NULL}, FTS_LOGICAL | FTS_NOCHDIR, NULL);
    int result = 0;

    if (!walk)
        return fail_errno(error, "%s", folder);
    cJSON *tree = read_tree(hub);
    for (const FTSENT *item; result == 0 && (item = fts_read(walk));) {
        char link[PATH_MAX] = "";

        if (item->fts_info != FTS_F || item->fts_level == FTS_ROOTLEVEL)
            continue;
        bool linked = readlink(item->fts_path, link, sizeof link - 1) > 0;
        result =
            add_file(hub, path_within(item->fts_path, folder), (uint64_t)item->fts_statp->st_size,
                     snapshot_ids(hub, tree, item->fts_path, linked ? path_name(link) : ""), error);
    }
    cJSON_Delete(tree);
    fts_close(walk);
    return result;
}

static int fail_uncached(struct error *error)
{
    return fail_code(error, ENOENT,
                     "is in neither weightfs's cache nor Hugging Face's, and HF_HUB_OFFLINE "
                     "forbids fetching it; unset that, or download it first");
}

static int list_snapshot(struct hub *hub, struct error *error)
{
    struct buf path = {0};
    struct stat status;
    int result;

    buf_printf(&path, "%s/snapshots/%s", hub->copies.data, hub->commit.id);
    path_append(&path, buf_text(&hub->name.path), hub->name.path.length);
    if (path.failed) {
        result = fail_memory(error);
    } else if (stat(path.data, &status) < 0) {
        result = fail_uncached(error);
    } else {
        hub_set_root(hub, !S_ISDIR(status.st_mode));
        if (!S_ISDIR(status.st_mode))
            buf_truncate(&path, path_folder_length(path.data));
        result = list_folder(hub, path.data, error);
    }
    buf_free(&path);
    return result;
}

/* The commit that the Hub's own client last saw for the revision, and when. */
static bool read_reference(const struct hub *hub, struct commit *commit, time_t *seen)
{
    struct buf path = {0}, text = {0};
    struct stat status;

    if (commit_set_id(commit, hub->name.revision.data))
        return true;
    buf_printf(&path, "%s/refs/%s", hub->copies.data, hub->name.revision.data);
    bool found = !path.failed && stat(path.data, &status) == 0 &&
                 read_small_file(path.data, &text) == 0 && text.data &&
                 commit_set_id(commit, trimmed(text.data));
    *seen = found ? status.st_mtime : 0;
    buf_free(&path);
    buf_free(&text);
    return found;
}

/* A saved listing is complete and a snapshot may not be, so only a later commit beats it. */
int hub_open_offline(struct hub *hub, struct error *error)
{
    struct buf name = {0}, text = {0};
    struct commit theirs = {0};
    time_t saved = 0, seen = 0;
    int result;

    put_saved_name(&name, hub, hub->name.revision.data);
    bool has_saved =
        hub->base.cache && !name.failed && cache_load(hub->base.cache, name.data, &text, &saved);
    bool has_theirs = read_reference(hub, &theirs, &seen);

    if (has_saved && (seen <= saved || strcmp(text.data, theirs.id) == 0)) {
        result = list_saved(hub, &text, error);
    } else {
        hub->commit = theirs;
        result = has_theirs ? list_snapshot(hub, error) : fail_uncached(error);
    }
    buf_free(&name);
    buf_free(&text);
    return result;
}

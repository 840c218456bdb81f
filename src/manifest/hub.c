#include "manifest/hub.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "manifest/kind.h"
#include "util/path.h"
#include "util/text.h"

#define LOCAL_STATE ".cache/huggingface/"
#define RECORDS LOCAL_STATE "download/"
#define SNAPSHOTS "snapshots/"
#define REPOSITORY "models--"
#define RECORD_SUFFIX ".metadata"

enum {
    RECORD_BYTES_MAX = 4096,
    SHA1_DIGITS = 40,
    SHA256_DIGITS = 64,
};

/* The digits of the commit that text starts with, in either of git's formats; or 0. */
static size_t commit_length(const char *text)
{
    size_t digits = hex_span(text);

    return digits == SHA1_DIGITS || digits == SHA256_DIGITS ? digits : 0;
}

/*
 * An etag is the SHA-256 of a large file, or git's blob id of a small one. The two look alike
 * unless the repository is known to be in git's SHA-1 format.
 */
static bool parse_etag(const char *text, size_t length, bool sha1_format, struct digest *digest)
{
    enum digest_kind long_kind = sha1_format ? DIGEST_SHA256 : DIGEST_GIT_SHA256;

    return digest_parse(text, length, length == SHA1_DIGITS ? DIGEST_GIT_SHA1 : long_kind, digest);
}

/* Whether the path's last folder has this name. */
static bool lies_in(const char *path, const char *folder)
{
    size_t length = path_folder_length(path), tail = strlen(folder);

    return length >= tail && memcmp(path + length - tail, folder, tail) == 0 &&
           (length == tail || path[length - tail - 1] == '/');
}

static bool digest_from_name(const char *path, bool hub, bool sha1_format, struct digest *digest)
{
    const char *name = path_name(path);
    size_t length = strlen(name);

    if (lies_in(path, "blobs/sha256"))
        return digest_parse(name, length, DIGEST_SHA256, digest);
    if (lies_in(path, "blobs/sha512"))
        return digest_parse(name, length, DIGEST_SHA512, digest);
    if (!lies_in(path, "blobs"))
        return false;
    if (starts_with(name, "sha256-") || starts_with(name, "sha256:"))
        return digest_parse(name + 7, length - 7, DIGEST_SHA256, digest);
    return hub && parse_etag(name, length, sha1_format, digest);
}

bool hub_is_blob(const char *path)
{
    return lies_in(path, "blobs") || lies_in(path, "blobs/sha256") || lies_in(path, "blobs/sha512");
}

static bool in_cache(const char *path)
{
    return strstr(path, "/" REPOSITORY) || strstr(path, "/datasets--");
}

bool hub_claim_by_name(const char *root, const char *path, const char *link, struct claim *claim)
{
    char full[2 * PATH_MAX];

    *claim = (struct claim){.origin = "its blob name"};
    if (!link && hex_span(path_name(path)) < SHA1_DIGITS && !starts_with(path_name(path), "sha256"))
        return false;
    snprintf(full, sizeof full, "%s/%s", root, path);
    const char *snapshot = strstr(full, "/" SNAPSHOTS);
    bool sha1_format = !snapshot || hex_span(snapshot + strlen("/" SNAPSHOTS)) != SHA256_DIGITS;

    return (link && digest_from_name(link, true, sha1_format, &claim->digest)) ||
           digest_from_name(full, in_cache(full), false, &claim->digest);
}

bool hub_repository_of(const char *root, const char *path, size_t *length)
{
    *length = 0;
    if (path[0] == '/')
        return false;
    if (starts_with(path_name(root), REPOSITORY))
        return true;
    for (const char *at = path, *slash; (slash = strchr(at, '/')); at = slash + 1) {
        *length = (size_t)(slash - path);
        if (starts_with(at, REPOSITORY))
            return true;
    }
    return false;
}

/* What follows the folder of records, if the path lies in one. */
static const char *in_records(const char *path)
{
    const char *inner = strstr(path, RECORDS);

    return inner && (inner == path || inner[-1] == '/') ? inner + strlen(RECORDS) : NULL;
}

enum hub_record hub_wants(const char *root, const char *path)
{
    const char *name = path_name(path);
    size_t length;

    if (name == path)
        return HUB_NOTHING;
    if (ends_with(name, ".incomplete") && (in_records(path) || lies_in(path, "blobs")))
        return HUB_UNFINISHED;
    if (ends_with(name, RECORD_SUFFIX) && in_records(path))
        return HUB_DOWNLOAD_RECORD;
    if (lies_in(path, "trees") && commit_length(name) > 0 &&
        strcmp(name + commit_length(name), ".json") == 0)
        return HUB_TREE;
    bool main = strcmp(name, HUB_MAIN) == 0 && hub_repository_of(root, path, &length) &&
                strcmp(path + length + (length > 0), HUB_REFERENCES "/" HUB_MAIN) == 0;
    return main ? HUB_MAIN_REFERENCE : HUB_NOTHING;
}

const char *hub_record_of(struct arena *arena, const char *path)
{
    return arena_printf(arena, RECORDS "%s" RECORD_SUFFIX, path);
}

/* A snapshot's files are links into its repository's blobs, and those into the cache's. */
void hub_surroundings(const char *root, struct hub_surroundings *around)
{
    const char *start = strstr(root, "/" REPOSITORY), *commit = path_name(root);

    around->blobs[0][0] = around->blobs[1][0] = around->tree[0] = '\0';
    start = start ? start : strstr(root, "/datasets--");
    const char *end = start ? start + 1 + strcspn(start + 1, "/") : NULL;
    if (end && (!*end || starts_with(end, "/snapshots"))) {
        snprintf(around->blobs[0], sizeof around->blobs[0], "%.*s/blobs", (int)(end - root), root);
        snprintf(around->blobs[1], sizeof around->blobs[1], "%.*s/blobs", (int)(start - root),
                 root);
    }
    if (lies_in(root, "snapshots") && commit_length(commit) > 0)
        snprintf(around->tree, sizeof around->tree, "%.*strees/%s.json",
                 (int)(path_folder_length(root) - strlen("snapshots")), root, commit);
}

static int report(struct manifest *manifest, struct error *error)
{
    if (error->code == ENOMEM)
        return -1;
    manifest_lost(manifest, "%s", error->text);
    return 0;
}

/* A record has three lines: the commit, the etag and the time of the download. */
static int read_etag(struct source *record, struct digest *digest, struct error *error)
{
    struct buf text = {0};
    int result = source_read_text(record, RECORD_BYTES_MAX, &text, error);
    const char *commit = buf_text(&text), *etag = commit + strcspn(commit, "\n");

    etag += strspn(etag, "\n\"");
    if (result == 0 &&
        !parse_etag(etag, strcspn(etag, "\r\n\""), hex_span(commit) != SHA256_DIGITS, digest))
        result = fail(error, "its second line is not a digest");
    buf_free(&text);
    return result;
}

bool hub_digest_of(struct manifest *manifest, struct source *file, struct digest *digest)
{
    const char *listed = source_listed_digest(file), *path = source_path(file);
    struct claim named;
    struct error unused;

    if (listed)
        return digest_parse(listed, strlen(listed), DIGEST_NONE, digest);
    if (hub_claim_by_name(store_root(manifest->store), path, source_link(file), &named)) {
        *digest = named.digest;
        return true;
    }
    const char *name = hub_record_of(manifest->arena, path);
    struct source *record =
        name && store_path_kind(manifest->store, LOCAL_STATE "download") == PATH_FOLDER
            ? store_source(manifest->store, name)
            : NULL;
    return record && source_present(record) && read_etag(record, digest, &unused) == 0;
}

static int read_record(struct manifest *manifest, struct error *error)
{
    const char *record = source_path(manifest->source), *inner = in_records(record);
    const char *path =
        arena_printf(manifest->arena, "%.*s%.*s", (int)((size_t)(inner - record) - strlen(RECORDS)),
                     record, (int)(strlen(inner) - strlen(RECORD_SUFFIX)), inner);
    struct source *file = path ? store_source(manifest->store, path) : NULL;
    struct claim claim = {0};

    if (!file)
        return fail_memory(error);
    if (!source_present(file) || !source_shown(file))
        return 0;
    return read_etag(manifest->source, &claim.digest, error) < 0
               ? report(manifest, error)
               : manifest_claim(manifest, file, claim, error);
}

/* An id that is no digest of a file may still name its blob, or stand in its record. */
static int retract(struct manifest *manifest, const char *written, const char *id,
                   struct error *error)
{
    const char *list = source_path(manifest->source);
    struct claim claim = {.origin = list, .retracts = true};

    if (!id || !parse_etag(id, strlen(id), true, &claim.digest))
        return 0;
    const char *path = arena_printf(manifest->arena, "%.*sblobs/%s",
                                    (int)(path_folder_length(list) - strlen("trees")), list, id);
    struct source *file = store_resolve(manifest->store, manifest->folder, written);
    if (!path || !file)
        return fail_memory(error);
    if (source_claim(file, &claim, error) < 0)
        return -1;
    if (list[0] == '/' || store_path_kind(manifest->store, path) != PATH_FILE)
        return 0;
    struct source *blob = store_source(manifest->store, path);
    return blob ? source_claim(blob, &claim, error) : fail_memory(error);
}

/* The list covers the whole repository, so a file that is absent was simply not downloaded. */
static int claim_tree_entry(struct manifest *manifest, const cJSON *entry, struct error *error)
{
    const char *large = json_get_string(entry, "lfs_sha256"),
               *id = json_get_string(entry, "blob_id");
    const char *xet = large ? NULL : json_get_string(entry, "xet_hash"), *etag = large ? large : id;
    struct claim claim = {0};

    if (!entry->string || !manifest_finds(manifest, entry->string))
        return 0;
    if (xet && (retract(manifest, entry->string, xet, error) < 0 ||
                retract(manifest, entry->string, id, error) < 0))
        return -1;
    /* There each file has a record, and the lists of earlier commits stay behind. */
    if (strstr(source_path(manifest->source), LOCAL_STATE "trees/"))
        return 0;
    if (!xet && (!etag || !parse_etag(etag, strlen(etag), large != NULL, &claim.digest))) {
        manifest_lost(manifest, "the digest of %.300s is malformed", entry->string);
        return 0;
    }
    claim.has_size = json_get_u64(entry, large ? "lfs_size" : "size", &claim.size);
    return manifest_claim(manifest, manifest_file(manifest, entry->string), claim, error);
}

static int read_tree(struct manifest manifest, struct error *error)
{
    cJSON *root = manifest_load(manifest.source, error);
    const cJSON *entry;
    uint64_t version;
    int result = 0;

    if (!root)
        return report(&manifest, error);
    if (!json_get_u64(root, "format_version", &version) || version != 1) {
        manifest_note(&manifest, "has an unknown format_version, and is not used");
    } else {
        cJSON_ArrayForEach (entry, json_get(root, "files")) {
            if (result == 0)
                result = claim_tree_entry(&manifest, entry, error);
        }
    }
    cJSON_Delete(root);
    return result;
}

/* The client makes its lists private, even in a cache that is shared. Blob names say as much. */
static bool is_private(const struct manifest *manifest)
{
    const char *path = source_path(manifest->source);
    char full[2 * PATH_MAX];

    snprintf(full, sizeof full, "%s/%s", path[0] == '/' ? "" : store_root(manifest->store), path);
    return access(full, R_OK) < 0 && errno == EACCES;
}

/*
 * REPOSITORY/trees/COMMIT.json describes REPOSITORY/snapshots/COMMIT, which may be SOURCE itself.
 * That of a local_dir download describes the folder.
 */
static int read_snapshot_list(struct manifest *manifest, struct error *error)
{
    const char *path = source_path(manifest->source), *name = path_name(path);
    const char *local = strstr(path, LOCAL_STATE "trees/");

    if (is_private(manifest)) {
        manifest_note(manifest, "belongs to another user, and is not used");
        return 0;
    }
    if (path[0] == '/')
        manifest->folder = "";
    else if (local)
        manifest->folder =
            arena_text(manifest->arena, path, (size_t)(local - path) - (local > path));
    else
        manifest->folder = arena_printf(manifest->arena, "%.*s" SNAPSHOTS "%.*s",
                                        (int)(path_folder_length(path) - strlen("trees")), path,
                                        (int)commit_length(name), name);
    if (!manifest->folder)
        return fail_memory(error);
    return store_path_kind(manifest->store, manifest->folder) == PATH_FOLDER
               ? read_tree(*manifest, error)
               : 0;
}

int hub_read(struct manifest *manifest, struct error *error)
{
    const char *path = source_path(manifest->source);

    switch (hub_wants(store_root(manifest->store), path)) {
    case HUB_DOWNLOAD_RECORD:
        return read_record(manifest, error);
    case HUB_TREE:
        return read_snapshot_list(manifest, error);
    default:
        if (manifest->shows)
            store_problem(manifest->store, PROBLEM_UNFINISHED, path,
                          "is an incomplete download; run the download again, or delete this file");
        return 0;
    }
}

int hub_read_main_snapshot(struct manifest *manifest, const char **snapshot, struct error *error)
{
    const char *path = source_path(manifest->source);
    struct buf text = {0};
    int result = source_read_text(manifest->source, RECORD_BYTES_MAX, &text, error);
    size_t digits = hex_span(buf_text(&text));

    *snapshot = arena_printf(manifest->arena, "%.*ssnapshots/%.*s",
                             (int)(strlen(path) - strlen(HUB_REFERENCES "/" HUB_MAIN)), path,
                             (int)digits, buf_text(&text));
    buf_free(&text);
    if (!*snapshot || (result < 0 && error->code == ENOMEM))
        return fail_memory(error);
    if (result < 0 || digits == 0 || store_path_kind(manifest->store, *snapshot) != PATH_FOLDER)
        *snapshot = NULL;
    return 0;
}

/* Digests that download tools leave behind: blob names, and Hugging Face's records. */
#include <string.h>

#include "manifest/manifest.h"
#include "util/path.h"
#include "util/text.h"

#define RECORDS ".cache/huggingface/download/"
#define RECORD_SUFFIX ".metadata"

enum {
    RECORD_BYTES_MAX = 4096,
    COMMIT_DIGITS = 40
};

/* An etag is the SHA-256 of a large file, or git's blob id of a small one. */
static bool parse_etag(const char *text, size_t length, struct digest *digest)
{
    return digest_parse(text, length, length == 40 ? DIGEST_GIT_SHA1 : DIGEST_SHA256, digest);
}

/* Whether the path's last folder has this name. */
static bool lies_in(const char *path, const char *folder)
{
    size_t length = path_folder_length(path), tail = strlen(folder);

    return length >= tail && memcmp(path + length - tail, folder, tail) == 0 &&
           (length == tail || path[length - tail - 1] == '/');
}

static bool digest_from_name(const char *path, bool hub, struct digest *digest)
{
    const char *name = path_name(path);
    size_t length = strlen(name);

    if (lies_in(path, "blobs/sha256"))
        return digest_parse(name, length, DIGEST_SHA256, digest);
    if (lies_in(path, "blobs/sha512"))
        return digest_parse(name, length, DIGEST_SHA512, digest);
    if (!lies_in(path, "blobs"))
        return false;
    if (starts_with(name, "sha256-"))
        return digest_parse(name + 7, length - 7, DIGEST_SHA256, digest);
    return hub && parse_etag(name, length, digest);
}

/* Only a link's own text counts: the blob may link on into a store that names files otherwise. */
static int claim_by_name(struct manifest *base, struct source *file, struct error *error)
{
    const char *link = source_link(file);
    struct claim claim = {.origin = "its blob name"};
    struct buf full = {0};

    if (!link && hex_span(path_name(source_path(file))) < COMMIT_DIGITS &&
        !starts_with(path_name(source_path(file)), "sha256-"))
        return 0;
    buf_printf(&full, "%s/%s", store_root(base->store), source_path(file));
    bool hub = strstr(buf_text(&full), "/models--") || strstr(buf_text(&full), "/datasets--");
    bool named = digest_from_name(buf_text(&full), hub, &claim.digest) ||
                 (link && digest_from_name(link, true, &claim.digest));
    bool failed = full.failed;
    buf_free(&full);
    if (failed)
        return fail_memory(error);
    return named ? manifest_claim(base, file, claim, error) : 0;
}

static int report(struct manifest *manifest, struct error *error)
{
    if (error->code == ENOMEM)
        return -1;
    manifest_lost(manifest, "%s", error->text);
    return 0;
}

/* A record has three lines: the commit, the etag and the time of the download. */
static int read_record(struct manifest *base, struct source *record, const char *path,
                       struct error *error)
{
    struct manifest manifest = *base;
    struct source *file = store_source(base->store, path);
    struct claim claim = {0};
    struct buf text = {0};

    if (!file || !record)
        return fail_memory(error);
    if (!source_present(file) || !source_present(record))
        return 0;
    manifest.source = record;
    int result = source_read_text(record, RECORD_BYTES_MAX, &text, error);
    const char *etag = buf_text(&text) + strcspn(buf_text(&text), "\n");
    etag += strspn(etag, "\n\"");
    if (result == 0 && !parse_etag(etag, strcspn(etag, "\r\n\""), &claim.digest))
        result = fail(error, "its second line is not a digest");
    buf_free(&text);
    return result < 0 ? report(&manifest, error) : manifest_claim(&manifest, file, claim, error);
}

/* A walk of a folder meets the records. Without one, the record of each shown file is asked for. */
static int claim_by_record(struct manifest *base, struct source *source, struct error *error)
{
    const char *path = source_path(source), *inner = strstr(path, RECORDS);
    struct source *record = source;
    struct buf other = {0};
    int result = 0;

    if (inner && (inner == path || inner[-1] == '/') && ends_with(inner, RECORD_SUFFIX)) {
        buf_add(&other, path, (size_t)(inner - path));
        buf_puts(&other, inner + strlen(RECORDS));
        buf_truncate(&other, other.length - strlen(RECORD_SUFFIX));
        path = other.data;
    } else if (!base->shows && source_shown(source) && source_inside(source)) {
        buf_printf(&other, RECORDS "%s" RECORD_SUFFIX, path);
        record = other.failed ? NULL : store_source(base->store, other.data);
    }
    if (other.failed)
        result = fail_memory(error);
    else if (other.length > 0)
        result = read_record(base, record, path, error);
    buf_free(&other);
    return result;
}

/* The list covers the whole repository, so a file that is absent was simply not downloaded. */
static int claim_tree_entry(struct manifest *manifest, const cJSON *entry, struct error *error)
{
    const char *large = json_get_string(entry, "lfs_sha256");
    const char *etag = large ? large : json_get_string(entry, "blob_id");
    struct claim claim = {0};

    if (!entry->string || !manifest_finds(manifest, entry->string))
        return 0;
    if (!etag || !parse_etag(etag, strlen(etag), &claim.digest)) {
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

/* REPOSITORY/trees/COMMIT.json describes REPOSITORY/snapshots/COMMIT. */
static int claim_by_tree(struct manifest *base, struct source *source, struct error *error)
{
    const char *path = source_path(source), *name = path_name(path);
    struct manifest manifest = *base;

    if (!lies_in(path, "trees") || hex_span(name) != COMMIT_DIGITS ||
        strcmp(name + COMMIT_DIGITS, ".json") != 0)
        return 0;
    manifest.source = source;
    manifest.folder = arena_printf(base->arena, "%.*ssnapshots/%.40s",
                                   (int)(path_folder_length(path) - strlen("trees")), path, name);
    if (!manifest.folder)
        return fail_memory(error);
    return store_path_kind(base->store, manifest.folder) == PATH_FOLDER ? read_tree(manifest, error)
                                                                        : 0;
}

/* If SOURCE is itself a snapshot, its list lies above it. */
static int claim_by_tree_above(struct manifest *base, struct error *error)
{
    const char *root = store_root(base->store), *commit = path_name(root);
    struct manifest manifest = *base;

    if (!lies_in(root, "snapshots") || hex_span(commit) != COMMIT_DIGITS)
        return 0;
    const char *path =
        arena_printf(base->arena, "%.*strees/%s.json",
                     (int)(path_folder_length(root) - strlen("snapshots")), root, commit);
    manifest.source = path ? store_source(base->store, path) : NULL;
    manifest.folder = "";
    if (!manifest.source)
        return fail_memory(error);
    return source_present(manifest.source) ? read_tree(manifest, error) : 0;
}

int hub_add_claims(struct manifest *base, struct error *error)
{
    const source_list *sources = store_all_sources(base->store);

    for (size_t i = 0, count = sources->count; i < count; i++) {
        struct source *source = sources->items[i];

        if (claim_by_name(base, source, error) < 0 || claim_by_record(base, source, error) < 0 ||
            claim_by_tree(base, source, error) < 0)
            return -1;
    }
    return claim_by_tree_above(base, error);
}

int hub_main_snapshot(struct store *store, const char *folder, struct buf *snapshot,
                      struct source **reference, struct error *error)
{
    struct buf text = {0};

    buf_puts(snapshot, folder);
    path_append(snapshot, "refs/main", strlen("refs/main"));
    *reference = snapshot->failed ? NULL : store_source(store, snapshot->data);
    if (!*reference)
        return fail_memory(error);
    int result = source_read_text(*reference, RECORD_BYTES_MAX, &text, error);
    size_t digits = hex_span(buf_text(&text));
    buf_truncate(snapshot, strlen(folder));
    path_append(snapshot, "snapshots", strlen("snapshots"));
    path_append(snapshot, buf_text(&text), digits);
    buf_free(&text);
    if (snapshot->failed || (result < 0 && error->code == ENOMEM))
        return fail_memory(error);
    return result == 0 && digits > 0 && store_path_kind(store, snapshot->data) == PATH_FOLDER;
}

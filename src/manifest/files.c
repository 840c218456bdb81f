/* File manifests, known by their shape: objects with a path, a size and a digest. */
#include <string.h>

#include "manifest/entry.h"
#include "manifest/manifest.h"
#include "manifest/sums.h"
#include "util/text.h"

#define TABLE_KEYS "files artifacts assets shards entries hashes checksums digests manifest"

enum {
    DIGITS_MIN = 16 /* below this, a string is not even a damaged digest */
};

struct walk {
    struct manifest *manifest;
    size_t entries;
    struct error *error;
};

static int add_entry(struct walk *walk, const char *path, const cJSON *size,
                     const struct entry_digests *entry)
{
    struct manifest *manifest = walk->manifest;
    struct source *file = manifest_file(manifest, path);
    struct claim claim = {0};

    walk->entries++;
    claim.has_size = json_u64(size, &claim.size);
    if (size && !claim.has_size)
        manifest_lost(manifest, "the \"%.40s\" of %.300s is not a whole number of bytes",
                      size->string, path);
    if (entry->unusable && (entry->count == 0 || !is_one_of(entry->unusable, UNSUPPORTED_DIGESTS)))
        manifest_lost(manifest, "the digest (%.40s) of %.300s is malformed or not supported",
                      entry->unusable, path);
    for (size_t i = 0; i == 0 || i < entry->count; i++) {
        if (i < entry->count)
            claim.digest = entry->digests[i];
        if (manifest_claim(manifest, file, claim, walk->error) < 0)
            return -1;
    }
    return 0;
}

/* Under a key of a project's own invention, a path shows by naming a file that is there. */
static const char *any_path(struct walk *walk, const cJSON *object)
{
    const char *found = NULL;

    for (const cJSON *item = object->child; item; item = item->next) {
        if (!cJSON_IsString(item) || !manifest_finds(walk->manifest, item->valuestring))
            continue;
        if (found)
            return NULL;
        found = item->valuestring;
    }
    return found;
}

/*
 * {"name": "torch", "hash": "..."} is a dependency, and {"path": "/data/base", "sha256": "..."} is
 * provenance. Package managers write base64. So the less an object says, the more is asked of it.
 */
static int try_object(struct walk *walk, const cJSON *object, const char *algorithm, bool in_table)
{
    const char *path = entry_path(object);
    const cJSON *size = entry_size_member(object);
    bool sure = entry_has_sure_path(object), listed;
    struct entry_digests entry;

    entry_find_digests(object, algorithm, &entry);
    if (entry.count == 0 && !size && !in_table)
        return 0;
    if (!sure && !(path && manifest_finds(walk->manifest, path))) {
        const char *other = size && entry.count > 0 ? any_path(walk, object) : NULL;

        if (object->string &&
            ((in_table && !other) || manifest_finds(walk->manifest, object->string)))
            other = object->string;
        sure = other != NULL;
        path = other ? other : path;
    }
    if (!path || !*path || entry_is_folder(object))
        return 0;
    if (entry.count == 0 && !entry.unusable)
        listed = in_table && sure && size;
    else if (entry.count == 0)
        listed = sure && (size || in_table);
    else
        listed = size || in_table ||
                 (sure && entry.named_algorithm && !entry.base64 && path[0] != '/') ||
                 manifest_finds(walk->manifest, path);
    return listed ? add_entry(walk, path, size, &entry) : 0;
}

/* "model.bin": "HEX", as in the "files" of Megatron's integrity.json. */
static int try_pair(struct walk *walk, const cJSON *pair, const char *algorithm, bool in_table)
{
    struct entry_digests entry = {0};

    entry_add_digest(&entry, pair, DIGEST_NONE, algorithm);
    if (in_table && !entry.base64
            ? entry.count == 0 && hex_span(pair->valuestring) < DIGITS_MIN
            : entry.count == 0 || !manifest_finds(walk->manifest, pair->string))
        return 0;
    return add_entry(walk, pair->string, NULL, &entry);
}

/* One whole entry makes a list a table, whose other entries may lack their digest. */
static bool holds_whole_entry(const cJSON *list, const char *algorithm)
{
    struct entry_digests entry;

    for (const cJSON *item = cJSON_IsArray(list) ? list->child : NULL; item; item = item->next) {
        if (!entry_has_sure_path(item) || !entry_size_member(item))
            continue;
        entry_find_digests(item, algorithm, &entry);
        if (entry.count > 0)
            return true;
    }
    return false;
}

static int walk_value(struct walk *walk, const cJSON *value, const char *algorithm, bool in_table)
{
    size_t before = walk->entries;
    struct key key = plain_key(value);

    if (cJSON_IsObject(value) && try_object(walk, value, algorithm, in_table) < 0)
        return -1;
    bool is_entry = walk->entries > before;
    bool table =
        !is_entry && (kind_of_key(&key) != DIGEST_NONE || is_one_of(key.text, TABLE_KEYS) ||
                      holds_whole_entry(value, algorithm));

    algorithm = digest_kind_named(key.text, strlen(key.text)) != DIGEST_NONE
                    ? value->string
                    : entry_algorithm(value, algorithm);
    for (const cJSON *item = value->child; item; item = item->next) {
        struct key item_key = plain_key(item);
        bool digests = key_holds_digests(&item_key);
        int result = 0;

        if (item->child && !(is_entry && digests))
            result = walk_value(walk, item, algorithm, table);
        else if (cJSON_IsString(item) && item->string && !is_entry && !digests)
            result = try_pair(walk, item, algorithm, table);
        if (result < 0)
            return -1;
    }
    return 0;
}

int files_read(struct manifest *manifest, struct json_manifest json, struct error *error)
{
    struct walk walk = {manifest, 0, error};

    return walk_value(&walk, json.root, NULL, false) < 0 ? -1 : walk.entries > 0;
}

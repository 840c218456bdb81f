/* File manifests, known by their shape: objects with a path, a size and a digest. */
#include <ctype.h>
#include <string.h>

#include "manifest/manifest.h"
#include "manifest/sums.h"
#include "util/checked.h"
#include "util/text.h"

/* Keys are compared in lower case and without punctuation, so "sizeBytes" is "size_bytes". */
#define PATH_KEYS                                                                                  \
    "path filepath relativepath relpath localpath datapath file filename rfilename location"
#define NAME_KEYS "name key"
#define SIZE_KEYS                                                                                  \
    "bytes nbytes sizebytes numbytes bytesize sizeinbytes bytecount bytelength filesize "          \
    "filebytes filesizebytes contentlength"
#define VAGUE_SIZE_KEYS "size length len"
#define DIGEST_KEYS "digest hash checksum sum oid hexdigest filehash contenthash integrity"
#define DIGEST_GROUP_KEYS DIGEST_KEYS " digests hashes checksums lfs"
#define ALGORITHM_KEYS                                                                             \
    "algorithm algo alg hashalgorithm hashalgo hashtype checksumalgorithm checksumtype "           \
    "digestalgorithm"
#define TABLE_KEYS "files artifacts assets shards entries hashes checksums digests manifest"

enum {
    KEY_BYTES = 32,
    DIGESTS_MAX = 8
};

struct key {
    char text[KEY_BYTES];
};

struct entry {
    struct digest digests[DIGESTS_MAX];
    size_t count;
    bool named_algorithm;
    const char *unusable; /* the key of a digest that cannot be read */
};

struct walk {
    struct manifest *manifest;
    size_t entries;
    struct error *error;
};

static struct key plain_key(const cJSON *item)
{
    struct key key = {{0}};
    size_t used = 0;

    for (const char *at = item->string; at && *at && used + 1 < KEY_BYTES; at++) {
        if (!strchr("_- ", *at))
            key.text[used++] = (char)tolower((unsigned char)*at);
    }
    return key;
}

/* The member whose key comes first in the list of words. */
static const cJSON *member(const cJSON *object, const char *words)
{
    const cJSON *best = NULL;
    const char *best_at = NULL;

    for (const cJSON *item = cJSON_IsObject(object) ? object->child : NULL; item;
         item = item->next) {
        struct key key = plain_key(item);
        const char *at = is_one_of(key.text, words) ? strstr(words, key.text) : NULL;

        if (at && !cJSON_IsNull(item) && (!best || at < best_at)) {
            best = item;
            best_at = at;
        }
    }
    return best;
}

static const char *text_member(const cJSON *object, const char *words)
{
    const cJSON *item = member(object, words);

    return item && cJSON_IsString(item) ? item->valuestring : NULL;
}

const char *files_entry_path(const cJSON *entry)
{
    const char *path = text_member(entry, PATH_KEYS);

    return path ? path : text_member(entry, NAME_KEYS);
}

static const cJSON *size_member(const cJSON *entry)
{
    const cJSON *item = member(entry, SIZE_KEYS);

    return item ? item : member(entry, VAGUE_SIZE_KEYS);
}

bool files_entry_size(const cJSON *entry, uint64_t *size)
{
    return json_u64(size_member(entry), size);
}

/* "sha256", "file_sha256" or "sha256_hex", but not "producer_sha256", which is of something else.
 */
static enum digest_kind kind_of_key(const struct key *key)
{
    static const char *const tails[] = {"hex", "hash", "digest", "checksum"};
    static const char *const heads[] = {"file", "hash", "digest", "checksum", "content"};
    const char *name = key->text;

    for (size_t i = 0; i < COUNT_OF(heads) && name == key->text; i++)
        name += starts_with(name, heads[i]) ? strlen(heads[i]) : 0;
    size_t length = strlen(name);
    for (size_t i = 0; i < COUNT_OF(tails); i++)
        length -= ends_with(name, tails[i]) ? strlen(tails[i]) : 0;
    return digest_kind_named(name, length);
}

static void add_digest(struct entry *entry, const cJSON *item, enum digest_kind kind,
                       const char *algorithm)
{
    const char *text = cJSON_IsString(item) ? item->valuestring : "";
    bool unknown = false;

    text += strspn(text, " ");
    if (kind == DIGEST_NONE && algorithm && !strchr(text, ':')) {
        kind = digest_kind_named(algorithm, strlen(algorithm));
        unknown = kind == DIGEST_NONE;
    }
    entry->named_algorithm |= kind != DIGEST_NONE || strchr(text, ':');
    size_t length = strlen(text);
    while (length > 0 && isspace((unsigned char)text[length - 1]))
        length--;
    if (entry->count == DIGESTS_MAX)
        return;
    if (!unknown && digest_parse(text, length, kind, &entry->digests[entry->count]))
        entry->count++;
    else
        entry->unusable = unknown ? algorithm : item->string;
}

/* A key such as "algorithm" also names optimisers, so it counts only if it names a digest. */
static const char *algorithm_of(const cJSON *object, const char *inherited)
{
    const char *name = text_member(object, ALGORITHM_KEYS);

    return name && (digest_kind_named(name, strlen(name)) != DIGEST_NONE ||
                    is_one_of(name, UNSUPPORTED_DIGESTS) || strcasestr(name, "sha"))
               ? name
               : inherited;
}

static void find_digests(const cJSON *object, const char *algorithm, bool nested,
                         struct entry *entry)
{
    algorithm = algorithm_of(object, algorithm);
    for (const cJSON *item = object->child; item; item = item->next) {
        struct key key = plain_key(item);
        enum digest_kind kind = kind_of_key(&key);

        if (cJSON_IsObject(item) && !nested && is_one_of(key.text, DIGEST_GROUP_KEYS)) {
            /* Hugging Face's API: the outer "oid" is then that of the pointer. */
            find_digests(item, algorithm, true, entry);
        } else if (item->child || cJSON_IsNull(item)) {
            continue;
        } else if (kind != DIGEST_NONE) {
            add_digest(entry, item, kind, NULL);
        } else if (strcmp(key.text, "oid") == 0 && !nested) {
            if (!json_get(object, "lfs") && cJSON_IsString(item))
                add_digest(entry, item,
                           strlen(item->valuestring) == 40 ? DIGEST_GIT_SHA1 : DIGEST_NONE, NULL);
        } else if (is_one_of(key.text, nested ? DIGEST_KEYS " value hex" : DIGEST_KEYS)) {
            add_digest(entry, item, DIGEST_NONE, algorithm);
        } else if (is_one_of(key.text, UNSUPPORTED_DIGESTS) && !entry->unusable) {
            entry->unusable = item->string;
        }
    }
}

static int add_entry(struct walk *walk, const char *path, const cJSON *size,
                     const struct entry *entry)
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

/* {"name": "torch", "hash": "..."} is a dependency, so the less an object says, the more is asked.
 */
static int try_object(struct walk *walk, const cJSON *object, const char *algorithm, bool in_table)
{
    const char *path = files_entry_path(object);
    bool surely_path = text_member(object, PATH_KEYS) != NULL;
    const cJSON *size = size_member(object);
    struct entry entry = {0};

    find_digests(object, algorithm, false, &entry);
    if (!surely_path && object->string &&
        (in_table || manifest_finds(walk->manifest, object->string)) &&
        (!path || !manifest_finds(walk->manifest, path))) {
        path = object->string;
        surely_path = true;
    }
    if (!path || !*path)
        return 0;
    bool listed;
    if (entry.count == 0 && !entry.unusable)
        listed = in_table && surely_path && size;
    else if (entry.count == 0)
        listed = surely_path && (size || in_table);
    else
        listed = size || in_table || (surely_path && entry.named_algorithm) ||
                 manifest_finds(walk->manifest, path);
    return listed ? add_entry(walk, path, size, &entry) : 0;
}

/* "model.bin": "HEX", as in the "files" of Megatron's integrity.json. */
static int try_pair(struct walk *walk, const cJSON *pair, const char *algorithm, bool in_table)
{
    struct entry entry = {0};

    if (hex_span(pair->valuestring) < 16 && !strchr(pair->valuestring, ':'))
        return 0;
    add_digest(&entry, pair, DIGEST_NONE, algorithm);
    if (in_table ? entry.count == 0 && hex_span(pair->valuestring) < 16
                 : entry.count == 0 || !manifest_finds(walk->manifest, pair->string))
        return 0;
    return add_entry(walk, pair->string, NULL, &entry);
}

static int walk_value(struct walk *walk, const cJSON *value, const char *algorithm, bool in_table)
{
    size_t before = walk->entries;

    if (cJSON_IsObject(value) && try_object(walk, value, algorithm, in_table) < 0)
        return -1;
    bool is_entry = walk->entries > before;
    struct key key = plain_key(value);
    bool by_algorithm = kind_of_key(&key) != DIGEST_NONE;
    bool table = !is_entry && (by_algorithm || is_one_of(key.text, TABLE_KEYS));

    algorithm = by_algorithm && digest_kind_named(key.text, strlen(key.text)) != DIGEST_NONE
                    ? value->string
                    : algorithm_of(value, algorithm);
    for (const cJSON *item = value->child; item; item = item->next) {
        struct key item_key = plain_key(item);
        int result = 0;

        if (item->child && !(is_entry && is_one_of(item_key.text, DIGEST_GROUP_KEYS)))
            result = walk_value(walk, item, algorithm, table);
        else if (cJSON_IsString(item) && item->string && !is_entry &&
                 kind_of_key(&item_key) == DIGEST_NONE && !is_one_of(item_key.text, DIGEST_KEYS))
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

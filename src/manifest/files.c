/* File manifests, known by their shape: objects with a path, a size and a digest. */
#include <stdlib.h>
#include <string.h>

#include "manifest/entry.h"
#include "manifest/kind.h"
#include "util/path.h"
#include "util/text.h"

#define TABLE_KEYS "files artifacts assets shards entries hashes checksums digests manifest"
#define NAME_WORDS "manifest integrity checksum sha256 hashes digests release average -cache"

enum {
    DIGITS_MIN = 16 /* below this, a string is not even a damaged digest */
};

struct walk {
    struct manifest *manifest;
    claim_list claims;
    struct error *error;
};

static int add_entry(struct walk *walk, const char *path, const cJSON *size,
                     const struct entry_digests *entry)
{
    struct manifest *manifest = walk->manifest;
    struct claim claim = {0};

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
        if (!VEC_PUSH(&walk->claims, (struct listed_claim){path, claim}))
            return fail_memory(walk->error);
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
    if ((entry.count == 0 && !size && !in_table) || entry_is_offer(object))
        return 0;
    in_table &= sure || !entry_is_cached(object);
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

    if (is_one_of(plain_key(pair).text, UNSUPPORTED_DIGESTS " autov1 autov2 autov3"))
        return 0;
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

/* A URL, say, or a path under a key of the project's own. */
static bool has_other_text(const cJSON *object)
{
    for (const cJSON *item = object->child; item; item = item->next) {
        struct key key = plain_key(item);

        if (cJSON_IsString(item) && *item->valuestring && !key_holds_digests(&key))
            return true;
    }
    return false;
}

/* Among entries that have a path, one that has only a digest has lost it. */
static void report_nameless(struct walk *walk, const cJSON *list, const char *algorithm)
{
    struct entry_digests entry;
    size_t number = 0;

    for (const cJSON *item = list->child; item; item = item->next) {
        const char *path = entry_path(item);

        number++;
        if (!cJSON_IsObject(item) || (path && *path) || has_other_text(item))
            continue;
        entry_find_digests(item, algorithm, &entry);
        if (entry.count > 0)
            manifest_lost(walk->manifest, "entry %zu of a list of files has a digest and no path",
                          number);
    }
}

static int walk_value(struct walk *walk, const cJSON *value, const char *algorithm, bool in_table)
{
    size_t before = walk->claims.count;
    struct key key = plain_key(value);

    if (cJSON_IsObject(value) && try_object(walk, value, algorithm, in_table) < 0)
        return -1;
    bool is_entry = walk->claims.count > before;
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
    if (holds_whole_entry(value, algorithm))
        report_nameless(walk, value, algorithm);
    return 0;
}

/* ---- Records of one file, as model managers write them ---- */

/* "ink" for ink.json, ink.metadata.json and ink.cm-info.json. */
static void record_stem(const char *name, struct buf *stem)
{
    size_t length = strlen(name) - strlen(path_extension(name));

    buf_add(stem, name, length - (length > 0 && name[length - 1] == '.'));
    const char *word = path_extension(buf_text(stem));
    if (has_any_of(word, "meta info") || is_one_of(word, "civitai"))
        buf_truncate(stem, stem->length - strlen(word) - 1);
}

/*
 * Whether the document is one entry, whose path is where the file once was. If so, subject is the
 * file beside it that it is about, or else empty.
 */
static bool is_record(struct manifest *manifest, const struct manifest_document *document,
                      struct buf *subject)
{
    const char *path = entry_path(document->root), *name = path ? portable_name(path) : "";
    bool describes = entry_describes_model(document->root);
    struct buf stem = {0};

    if (!path || manifest_is_exact(manifest) ||
        (!is_absolute_anywhere(path) && manifest_finds(manifest, path)))
        return false;
    record_stem(document->name, &stem);
    bool found =
        manifest_find_subject(manifest, buf_text(&stem), path_extension(name), subject) &&
        (strcmp(subject->data, name) == 0 || describes || entry_size_member(document->root));
    subject->failed |= stem.failed;
    if (!found) {
        buf_truncate(subject, 0);
        buf_puts(subject, describes && manifest_finds(manifest, name) ? name : "");
    }
    buf_free(&stem);
    return found || describes;
}

/* Whether a member lists files, so that the document is a manifest whatever else it says. */
static bool holds_table(const cJSON *object)
{
    for (const cJSON *item = object->child; item; item = item->next) {
        struct key key = plain_key(item);

        if (holds_whole_entry(item, NULL) ||
            (item->child && is_one_of(key.text, TABLE_KEYS) && !key_holds_digests(&key) &&
             !entry_is_offer(item->child)))
            return true;
    }
    return false;
}

/* A record vouches for its own file alone. All else in it describes the model. */
static int read_entries(struct walk *walk, const struct manifest_document *document,
                        struct buf *subject)
{
    struct entry_digests own = {0};

    if (cJSON_IsObject(document->root))
        entry_find_digests(document->root, NULL, &own);
    if ((own.count == 0 && !own.unusable) || holds_table(document->root) ||
        !is_record(walk->manifest, document, subject))
        return walk_value(walk, document->root, NULL, false);
    if (subject->failed)
        return fail_memory(walk->error);
    own.unusable = NULL;
    return own.count > 0 && subject->length > 0
               ? add_entry(walk, subject->data, entry_size_member(document->root), &own)
               : 0;
}

static enum manifest_result read_files(struct manifest *manifest,
                                       struct manifest_document *document, struct error *error)
{
    struct walk walk = {.manifest = manifest, .error = error};
    struct buf subject = {0};
    int result = read_entries(&walk, document, &subject);

    if (result == 0)
        result = manifest_claim_all(manifest, &walk.claims, error);
    free(walk.claims.items);
    buf_free(&subject);
    return result == 0 && walk.claims.count == 0 ? MANIFEST_OTHER : result;
}

static enum manifest_hint hint(const char *name)
{
    const char *extension = path_extension(name);

    /* These can be tens of megabytes, and never list files. */
    if (is_one_of(name, "tokenizer.json vocab.json tekken.json encoder.json trainer_state.json"))
        return HINT_NONE;
    if (is_one_of(extension, "manifest") ||
        (has_any_of(name, NAME_WORDS) &&
         (!*extension || is_one_of(extension, "json txt asc " JSON_LINES_EXTENSIONS))))
        return HINT_POSSIBLE;
    return is_one_of(extension, "json lock") ? HINT_JSON : HINT_NONE;
}

const struct manifest_kind files_kind = {.form = FORM_JSON, .hint = hint, .read = read_files};

#include "manifest/entry.h"

#include <ctype.h>
#include <limits.h>
#include <string.h>

#include "util/checked.h"
#include "util/text.h"

/* In order of preference. */
#define PATH_KEYS                                                                                  \
    "path filepath relativepath relpath localpath datapath file filename rfilename location"
#define NAME_KEYS "name key"
#define SIZE_KEYS                                                                                  \
    "bytes nbytes sizebytes numbytes bytesize sizeinbytes bytecount bytelength filesize "          \
    "filebytes filesizebytes contentlength size length len"
#define DIGEST_KEYS "digest hash checksum sum sha oid hexdigest filehash contenthash"
#define GROUP_KEYS DIGEST_KEYS " digests hashes checksums integrity lfs"
#define GROUPED_DIGEST_KEYS DIGEST_KEYS " value hex content checksumvalue"
#define ALGORITHM_KEYS                                                                             \
    "algorithm algo alg hashalgorithm hashalgo hashtype checksumalgorithm checksumtype "           \
    "digestalgorithm"
#define MODEL_KEYS                                                                                 \
    "civitai modelid modelversionid modelname basemodel trainedwords triggerwords previewurl nsfw"

struct key plain_text(const char *text, size_t length)
{
    struct key key = {{0}};
    size_t used = 0;

    for (size_t i = 0; i < length && used + 1 < KEY_BYTES; i++) {
        if (!strchr("_- ", text[i]))
            key.text[used++] = (char)tolower((unsigned char)text[i]);
    }
    return key;
}

struct key plain_key(const cJSON *item)
{
    return plain_text(item->string, item->string ? strlen(item->string) : 0);
}

/* The member whose key comes first in the list. A URL is not a path, so it is passed over. */
static const cJSON *member(const cJSON *object, const char *words)
{
    const cJSON *best = NULL;
    int best_place = INT_MAX;

    for (const cJSON *item = object && cJSON_IsObject(object) ? object->child : NULL; item;
         item = item->next) {
        int place = word_place(plain_key(item).text, words);

        if (place >= 0 && place < best_place && !cJSON_IsNull(item) &&
            !(cJSON_IsString(item) && strstr(item->valuestring, "://"))) {
            best = item;
            best_place = place;
        }
    }
    return best;
}

static const char *text_member(const cJSON *object, const char *words)
{
    const cJSON *item = member(object, words);

    return item && cJSON_IsString(item) ? item->valuestring : NULL;
}

bool entry_has_sure_path(const cJSON *entry)
{
    return text_member(entry, PATH_KEYS) != NULL;
}

bool entry_is_folder(const cJSON *entry)
{
    const char *type = text_member(entry, "type kind");

    return (type && is_one_of(type, "directory dir folder tree")) ||
           cJSON_IsTrue(member(entry, "isdir isdirectory isfolder"));
}

static bool has_key(const cJSON *object, const char *words)
{
    for (const cJSON *item = cJSON_IsObject(object) ? object->child : NULL; item;
         item = item->next) {
        if (is_one_of(plain_key(item).text, words))
            return true;
    }
    return false;
}

bool entry_describes_model(const cJSON *entry)
{
    return has_key(entry, MODEL_KEYS);
}

/* A site rounds its sizes, and has short digests of its own. */
bool entry_is_offer(const cJSON *entry)
{
    return !entry_has_sure_path(entry) &&
           (has_key(entry, "sizekb virusscanresult picklescanresult") ||
            has_key(member(entry, "hashes"), "autov1 autov2 autov3"));
}

bool entry_is_cached(const cJSON *entry)
{
    return has_key(entry, "mtime") && !entry_size_member(entry);
}

const char *entry_path(const cJSON *entry)
{
    return text_member(entry, entry_has_sure_path(entry) ? PATH_KEYS : NAME_KEYS);
}

const cJSON *entry_size_member(const cJSON *entry)
{
    return member(entry, SIZE_KEYS);
}

bool entry_size(const cJSON *entry, uint64_t *size)
{
    return json_u64(entry_size_member(entry), size);
}

/* Not "producer_sha256", which is the digest of something else. */
enum digest_kind kind_of_key(const struct key *key)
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

bool key_holds_digests(const struct key *key)
{
    return kind_of_key(key) != DIGEST_NONE || is_one_of(key->text, GROUP_KEYS);
}

void entry_add_digest(struct entry_digests *entry, const cJSON *item, enum digest_kind kind,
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
    if (entry->count == ENTRY_DIGESTS_MAX)
        return;
    struct digest *digest = &entry->digests[entry->count];
    bool hex = !unknown && digest_parse(text, length, kind, digest);
    bool base64 = !unknown && !hex && digest_parse_base64(text, length, kind, digest);
    entry->base64 |= base64;
    if (hex || base64)
        entry->count++;
    else
        entry->unusable = unknown ? algorithm : item->string ? item->string : "in a list";
}

/* A key such as "algorithm" also names optimisers, so it counts only if it names a digest. */
const char *entry_algorithm(const cJSON *object, const char *inherited)
{
    const char *name = text_member(object, ALGORITHM_KEYS);

    return name && (digest_kind_named(name, strlen(name)) != DIGEST_NONE ||
                    is_one_of(name, UNSUPPORTED_DIGESTS) || strcasestr(name, "sha"))
               ? name
               : inherited;
}

static void find_digests(const cJSON *object, const char *algorithm, bool grouped,
                         struct entry_digests *entry)
{
    algorithm = entry_algorithm(object, algorithm);
    for (const cJSON *item = object->child; item; item = item->next) {
        struct key key = plain_key(item);
        enum digest_kind kind = kind_of_key(&key);
        bool in_list = grouped && cJSON_IsArray(object);

        if (item->child) {
            if (in_list || (!grouped && is_one_of(key.text, GROUP_KEYS)))
                find_digests(item, algorithm, true, entry);
        } else if (!cJSON_IsString(item) && !cJSON_IsNumber(item)) {
            continue;
        } else if (kind != DIGEST_NONE) {
            entry_add_digest(entry, item, kind, NULL);
        } else if (strcmp(key.text, "oid") == 0 && !grouped) {
            /* Hugging Face's API gives git's blob id, which beside "lfs" is that of the pointer. */
            if (!json_get(object, "lfs") && cJSON_IsString(item))
                entry_add_digest(entry, item,
                                 strlen(item->valuestring) == 40 ? DIGEST_GIT_SHA1 : DIGEST_NONE,
                                 NULL);
        } else if (in_list ||
                   is_one_of(key.text, grouped ? GROUPED_DIGEST_KEYS : DIGEST_KEYS " integrity")) {
            entry_add_digest(entry, item, DIGEST_NONE, algorithm);
        } else if (is_one_of(key.text, UNSUPPORTED_DIGESTS) && !entry->unusable) {
            entry->unusable = item->string;
        }
    }
}

void entry_find_digests(const cJSON *object, const char *algorithm, struct entry_digests *found)
{
    *found = (struct entry_digests){0};
    find_digests(object, algorithm, false, found);
}

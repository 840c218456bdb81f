/* One entry of a file manifest, however its project spells the keys. */
#ifndef MANIFEST_ENTRY_H
#define MANIFEST_ENTRY_H

#include "util/json.h"
#include "verify/digest.h"

enum {
    KEY_BYTES = 32,
    ENTRY_DIGESTS_MAX = 8
};

/* In lower case and without punctuation, so that "sizeBytes" is "size_bytes". */
struct key {
    char text[KEY_BYTES];
};

struct key plain_key(const cJSON *item);
/* The algorithm that a key such as "sha256", "file_sha256" or "sha256_hex" names. */
enum digest_kind kind_of_key(const struct key *key);
/* Whether a member with this key holds an object's own digest, or a group of them. */
bool key_holds_digests(const struct key *key);

struct entry_digests {
    struct digest digests[ENTRY_DIGESTS_MAX];
    size_t count;
    bool named_algorithm;
    bool base64;
    const char *unusable; /* the key or the algorithm of a digest that cannot be read */
};

/* The algorithm that an object names for the digests in it, else the inherited one. */
const char *entry_algorithm(const cJSON *object, const char *inherited);
void entry_find_digests(const cJSON *object, const char *algorithm, struct entry_digests *found);
/* Takes one string as a digest. kind, if not DIGEST_NONE, overrides algorithm. */
void entry_add_digest(struct entry_digests *found, const cJSON *item, enum digest_kind kind,
                      const char *algorithm);

/* These take NULL. A path under a key such as "name" is not surely one. */
const char *entry_path(const cJSON *entry);
bool entry_has_sure_path(const cJSON *entry);
/* Whether it says that it is one, as in the listings of rclone and Hugging Face. */
bool entry_is_folder(const cJSON *entry);
const cJSON *entry_size_member(const cJSON *entry);
bool entry_size(const cJSON *entry, uint64_t *size);

#endif

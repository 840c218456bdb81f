/* One entry of a file manifest, however its project spells the keys. */
#ifndef MANIFEST_ENTRY_H
#define MANIFEST_ENTRY_H

#include "util/json.h"
#include "verify/digest.h"

/* Digests that people use and that OpenSSL lacks, or that prove nothing. */
#define UNSUPPORTED_DIGESTS                                                                        \
    "blake3 b3 b3sum b3sums blake2s blake2s256 blake2b256 blake2b384 sha3224 sha3384 sha512224 "   \
    "sha512256 keccak256 ripemd160 rmd160 whirlpool xxhash xxh64 xxh3 xxh128 crc32 crc32c sm3"

enum {
    KEY_BYTES = 32,
    ENTRY_DIGESTS_MAX = 8
};

/* In lower case and without punctuation, so that "sizeBytes" is "size_bytes". */
struct key {
    char text[KEY_BYTES];
};

struct key plain_text(const char *text, size_t length);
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
/* Whether it has a key by which a model manager or a download site describes a model. */
bool entry_describes_model(const cJSON *entry);
/* Whether it is a download that a site offers, as a model manager copies them into its record. */
bool entry_is_offer(const cJSON *entry);
/* Whether it has a time and no size, as in a program's cache of the digests that it computed. */
bool entry_is_cached(const cJSON *entry);
/* Whether it says that it is one, as in the listings of rclone and Hugging Face. */
bool entry_is_folder(const cJSON *entry);
const cJSON *entry_size_member(const cJSON *entry);
bool entry_size(const cJSON *entry, uint64_t *size);

#endif

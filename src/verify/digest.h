/* The digests that claims use, behind one small wrapper round OpenSSL. */
#ifndef VERIFY_DIGEST_H
#define VERIFY_DIGEST_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "util/error.h"

enum digest_kind {
    DIGEST_NONE,
    DIGEST_MD5,
    DIGEST_SHA1,
    DIGEST_GIT_SHA1, /* a git blob id: SHA-1 over "blob SIZE\0" and the content */
    DIGEST_SHA224,
    DIGEST_SHA256,
    DIGEST_SHA384,
    DIGEST_SHA512,
    DIGEST_SHA3_256,
    DIGEST_SHA3_512,
    DIGEST_BLAKE2B,
    /* A blob id in git's SHA-256 format. The Hub's names do not tell that from a plain SHA-256, so
       either one satisfies such a claim. No seal holds it. */
    DIGEST_GIT_SHA256,
    DIGEST_KINDS
};

enum {
    DIGEST_BYTES_MAX = 64,
    SHA256_BYTES = 32
};

struct digest {
    enum digest_kind kind;
    uint8_t bytes[DIGEST_BYTES_MAX]; /* zero past the kind's size */
};

struct digest_text {
    char text[2 * DIGEST_BYTES_MAX + 1];
};

/* The name is stable: seals and receipts store it. */
const char *digest_name(enum digest_kind kind);
size_t digest_size(enum digest_kind kind);
/* SHA-256 or stronger. */
bool digest_is_strong(enum digest_kind kind);
/* By any common spelling: "sha256", "SHA-256", "SHA2-256", "sha256sum". DIGEST_NONE if unknown. */
enum digest_kind digest_kind_named(const char *name, size_t length);
/*
 * Reads "HEX" or "algorithm:HEX". kind, unless it is DIGEST_NONE, is the algorithm that the text
 * must have; failing that and a prefix, the length decides.
 */
bool digest_parse(const char *text, size_t length, enum digest_kind kind, struct digest *digest);
/* The same for base64, whose prefix may also be as in "sha256-". */
bool digest_parse_base64(const char *text, size_t length, enum digest_kind kind,
                         struct digest *digest);
struct digest_text digest_hex(const struct digest *digest);
bool digest_equal(const struct digest *a, const struct digest *b);

/* Loads the configuration of OpenSSL, and its providers, which it cannot do once confined. */
void digest_preload(void);

struct hasher;

/* size is the length of all that will be added. NULL if OpenSSL fails. */
struct hasher *hasher_new(enum digest_kind kind, uint64_t size);
/* Fails, with the reason why hasher_new or hasher_finish did. */
int hasher_failure(enum digest_kind kind, struct error *error);
void hasher_add(struct hasher *hasher, const void *bytes, size_t length);
/* Frees the hasher, which may be NULL. False if any step failed. */
bool hasher_finish(struct hasher *hasher, struct digest *digest);

bool sha256(const void *bytes, size_t length, uint8_t out[SHA256_BYTES]);

#endif

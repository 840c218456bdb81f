#include "verify/digest.h"

#include <ctype.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/lock.h"
#include "util/text.h"

/* FIPS mode hides these algorithms unless asked. They are what the files came with. */
#define NOT_FIPS "-fips"

static const struct {
    const char *name;
    const char *openssl;
    const char *spellings; /* without punctuation */
    uint8_t size;
    bool strong;
    const char *properties;
} kinds[DIGEST_KINDS] = {
    [DIGEST_NONE] = {"none", NULL, "", 0, false, NULL},
    [DIGEST_MD5] = {"md5", "MD5", "md5", 16, false, NOT_FIPS},
    [DIGEST_SHA1] = {"sha1", "SHA1", "sha1", 20, false, NULL},
    [DIGEST_GIT_SHA1] = {"git-sha1", "SHA1", "gitsha1", 20, false, NULL},
    [DIGEST_SHA224] = {"sha224", "SHA224", "sha224 sha2224", 28, false, NULL},
    [DIGEST_SHA256] = {"sha256", "SHA256", "sha256 sha2256", 32, true, NULL},
    [DIGEST_SHA384] = {"sha384", "SHA384", "sha384 sha2384", 48, true, NULL},
    [DIGEST_SHA512] = {"sha512", "SHA512", "sha512 sha2512", 64, true, NULL},
    [DIGEST_SHA3_256] = {"sha3-256", "SHA3-256", "sha3256", 32, true, NULL},
    [DIGEST_SHA3_512] = {"sha3-512", "SHA3-512", "sha3512", 64, true, NULL},
    [DIGEST_BLAKE2B] = {"blake2b", "BLAKE2b512", "blake2b blake2b512 blake2 b2", 64, true,
                        NOT_FIPS},
    [DIGEST_GIT_SHA256] = {"git-sha256", "SHA256", "gitsha256", 32, false, NULL},
};

struct hasher {
    EVP_MD_CTX *context;
    enum digest_kind kind;
    bool failed;
};

const char *digest_name(enum digest_kind kind)
{
    return kinds[kind].name;
}

size_t digest_size(enum digest_kind kind)
{
    return kinds[kind].size;
}

bool digest_is_strong(enum digest_kind kind)
{
    return kinds[kind].strong;
}

enum digest_kind digest_kind_named(const char *name, size_t length)
{
    char plain[24];
    size_t used = 0;

    for (size_t i = 0; i < length; i++) {
        if (used + 1 == sizeof plain)
            return DIGEST_NONE;
        if (name[i] != '-' && name[i] != '_')
            plain[used++] = (char)tolower((unsigned char)name[i]);
    }
    plain[used] = '\0';
    if (ends_with(plain, "sums"))
        plain[used - 4] = '\0';
    else if (ends_with(plain, "sum"))
        plain[used - 3] = '\0';
    for (int kind = DIGEST_MD5; kind < DIGEST_KINDS; kind++) {
        if (is_one_of(plain, kinds[kind].spellings))
            return (enum digest_kind)kind;
    }
    return DIGEST_NONE;
}

static enum digest_kind kind_of_length(size_t digits)
{
    for (int kind = DIGEST_MD5; kind < DIGEST_KINDS; kind++) {
        if (2 * (size_t)kinds[kind].size == digits)
            return (enum digest_kind)kind;
    }
    return DIGEST_NONE;
}

/* Takes off a prefix such as "sha256:". False if it is unknown, or contradicts the kind. */
static bool take_prefix(const char **text, size_t *length, char separator, enum digest_kind *kind)
{
    const char *end = memchr(*text, separator, *length);

    if (!end)
        return true;
    enum digest_kind named = digest_kind_named(*text, (size_t)(end - *text));
    if (named == DIGEST_NONE || (*kind != DIGEST_NONE && *kind != named))
        return false;
    *kind = named;
    *length -= (size_t)(end + 1 - *text);
    *text = end + 1;
    return true;
}

bool digest_parse(const char *text, size_t length, enum digest_kind kind, struct digest *digest)
{
    if (!take_prefix(&text, &length, ':', &kind))
        return false;
    *digest = (struct digest){.kind = kind != DIGEST_NONE ? kind : kind_of_length(length)};
    size_t size = digest_size(digest->kind);
    return size > 0 && length == 2 * size && hex_decode(text, digest->bytes, size);
}

bool digest_parse_base64(const char *text, size_t length, enum digest_kind kind,
                         struct digest *digest)
{
    bool dash = memchr(text, '-', length);
    unsigned char bytes[DIGEST_BYTES_MAX + 2], again[2 * DIGEST_BYTES_MAX];

    if (!take_prefix(&text, &length, dash ? '-' : ':', &kind) || length < 4 ||
        length > sizeof bytes / 3 * 4)
        return false;
    size_t padding = (size_t)(text[length - 1] == '=') + (text[length - 2] == '=');
    size_t size = length / 4 * 3 - padding;
    *digest = (struct digest){.kind = kind != DIGEST_NONE ? kind : kind_of_length(2 * size)};
    /* With no padding, dash or algorithm, this could as well be hexadecimal with a typing error. */
    if ((!dash && padding == 0 && (kind == DIGEST_NONE || hex_span(text) >= length)) ||
        size != digest_size(digest->kind) ||
        EVP_DecodeBlock(bytes, (const unsigned char *)text, (int)length) < (int)size)
        return false;
    memcpy(digest->bytes, bytes, size);
    /* OpenSSL's decoder passes over some faults. */
    return EVP_EncodeBlock(again, bytes, (int)size) == (int)length &&
           memcmp(again, text, length) == 0;
}

struct digest_text digest_hex(const struct digest *digest)
{
    struct digest_text result;

    hex_encode(digest->bytes, digest_size(digest->kind), result.text);
    return result;
}

bool digest_equal(const struct digest *a, const struct digest *b)
{
    return a->kind == b->kind && memcmp(a->bytes, b->bytes, digest_size(a->kind)) == 0;
}

/* OpenSSL 3 searches for an algorithm at every use unless it has been fetched. */
static const EVP_MD *algorithm(enum digest_kind kind)
{
#if OPENSSL_VERSION_MAJOR >= 3
    static struct lock lock = LOCK_INIT(LOCK_LEAF);
    static EVP_MD *fetched[DIGEST_KINDS];

    lock_acquire(&lock);
    if (!fetched[kind])
        fetched[kind] = EVP_MD_fetch(NULL, kinds[kind].openssl, kinds[kind].properties);
    const EVP_MD *found = fetched[kind];
    lock_release(&lock);
    return found;
#else
    return EVP_get_digestbyname(kinds[kind].openssl);
#endif
}

void digest_preload(void)
{
    OPENSSL_init_crypto(OPENSSL_INIT_LOAD_CONFIG, NULL);
}

int hasher_failure(enum digest_kind kind, struct error *error)
{
    errno = 0;
    if (algorithm(kind) || errno == ENOMEM)
        return fail_memory(error);
    return fail_code(error, ENOTSUP,
                     "its %s cannot be computed: OpenSSL does not offer it here, as in FIPS mode; "
                     "activate OpenSSL's default provider",
                     digest_name(kind));
}

struct hasher *hasher_new(enum digest_kind kind, uint64_t size)
{
    const EVP_MD *md = algorithm(kind);
    struct hasher *hasher = md ? malloc(sizeof *hasher) : NULL;

    if (!hasher)
        return NULL;
    *hasher = (struct hasher){.context = EVP_MD_CTX_new(), .kind = kind};
    if (!hasher->context || EVP_DigestInit_ex(hasher->context, md, NULL) != 1) {
        EVP_MD_CTX_free(hasher->context);
        free(hasher);
        return NULL;
    }
    if (kind == DIGEST_GIT_SHA1 || kind == DIGEST_GIT_SHA256) {
        char header[32];
        int length = snprintf(header, sizeof header, "blob %" PRIu64, size);

        hasher_add(hasher, header, (size_t)length + 1);
    }
    return hasher;
}

void hasher_add(struct hasher *hasher, const void *bytes, size_t length)
{
    if (hasher && EVP_DigestUpdate(hasher->context, bytes, length) != 1)
        hasher->failed = true;
}

bool hasher_finish(struct hasher *hasher, struct digest *digest)
{
    *digest = (struct digest){.kind = hasher ? hasher->kind : DIGEST_NONE};
    if (!hasher)
        return false;
    bool done = !hasher->failed && EVP_DigestFinal_ex(hasher->context, digest->bytes, NULL) == 1;
    EVP_MD_CTX_free(hasher->context);
    free(hasher);
    return done;
}

bool sha256(const void *bytes, size_t length, uint8_t out[SHA256_BYTES])
{
    const EVP_MD *md = algorithm(DIGEST_SHA256);

    return md && EVP_Digest(bytes, length, out, NULL, md, NULL) == 1;
}

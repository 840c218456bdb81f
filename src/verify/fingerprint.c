/*
 * OpenSSL 3 takes 2 ms to find its first algorithm, which is a fifth of the time to mount and read
 * one tensor. Its older calls do without that, and a model without digests needs no others.
 */
#define OPENSSL_SUPPRESS_DEPRECATED

#include "verify/fingerprint.h"

#include <openssl/sha.h>

#include "util/checked.h"

void fingerprint_add(uint8_t print[SHA256_BYTES], const uint8_t *bytes, size_t length)
{
    for (size_t at = 0; at < length; at += BLOCK_BYTES) {
        SHA256_CTX state;

        SHA256_Init(&state);
        SHA256_Update(&state, print, SHA256_BYTES);
        SHA256_Update(&state, bytes + at, (size_t)min_u64(BLOCK_BYTES, length - at));
        SHA256_Final(print, &state);
    }
}

/* Checksum lists: SHA256SUMS and its kin, and sidecars. */
#ifndef MANIFEST_SUMS_H
#define MANIFEST_SUMS_H

#include <stdbool.h>

/* Digests that people use and that OpenSSL lacks, or that prove nothing. */
#define UNSUPPORTED_DIGESTS                                                                        \
    "blake3 b3 b3sum b3sums blake2s xxhash xxh64 xxh3 xxh128 crc32 crc32c sm3"

/* Whether a file of this name is surely meant as one. */
bool sums_name_is_list(const char *name);

#endif

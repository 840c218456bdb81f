/* Fingerprints of headers. They never leave the process. */
#ifndef VERIFY_FINGERPRINT_H
#define VERIFY_FINGERPRINT_H

#include "verify/source.h"

/* print starts as zeros. Every run of bytes but the last is a multiple of BLOCK_BYTES long. */
void fingerprint_add(uint8_t print[SHA256_BYTES], const uint8_t *bytes, size_t length);

#endif

/* What the files of this folder share. */
#ifndef VERIFY_SIGNATURE_INTERNAL_H
#define VERIFY_SIGNATURE_INTERNAL_H

#include <openssl/x509.h>

#include "verify/digest.h"
#include "verify/signature/signature.h"

/* Either key or roots is set. */
struct signature_keys {
    EVP_PKEY *key;
    struct digest fingerprint; /* of the key's PEM text, as a bundle's hint has it */
    X509_STORE *roots;
};

/* The hash that goes with a key's curve. NULL for a key that the format does not allow. */
const EVP_MD *key_hash(EVP_PKEY *key);
#define KEY_NOT_ALLOWED "is not an ECDSA key on P-256, P-384 or P-521, as model signatures are"

/* Appends what a JSON string in standard, padded base64 stands for. "what" is for the message. */
int decode_base64(const cJSON *item, const char *what, struct buf *out, struct error *error);

/* Says that the bundle is keyless, and what to do. */
int refuse_keyless(struct error *error);

/*
 * Checks a bundle's list of certificates against the roots, and appends the signer's name. The
 * caller frees the signer's key, which is NULL on failure.
 */
EVP_PKEY *chain_verify(X509_STORE *roots, const cJSON *certificates, struct buf *signer,
                       struct error *error);

#endif

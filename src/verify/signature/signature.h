/* Who signed a Sigstore bundle, by a key or a root that the user gave. What it says is not read
 * here. */
#ifndef VERIFY_SIGNATURE_SIGNATURE_H
#define VERIFY_SIGNATURE_SIGNATURE_H

#include "util/json.h"

/* Where a signature is, at the top of SOURCE, unless signature= says otherwise. */
#define SIGNATURE_NAME "model.sig"

struct signature_keys;

/*
 * Reads the PEM file of key= or that of ca=; the other is NULL. Call it before confinement. The
 * error names the option. The result may be used from any thread.
 */
struct signature_keys *signature_keys_load(const char *key, const char *ca, struct error *error);
void signature_keys_free(struct signature_keys *keys); /* takes NULL */

/* Appends the statement that a bundle holds, and checks nothing. */
int signature_payload(const cJSON *bundle, struct buf *payload, struct error *error);

/*
 * Passes only if these very bytes were signed by the key, or by someone whom a root has certified,
 * and then appends who that was: text from the certificate, not escaped.
 */
int signature_verify(const struct signature_keys *keys, const cJSON *bundle,
                     const struct buf *payload, struct buf *signer, struct error *error);

#endif

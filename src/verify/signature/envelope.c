/* The DSSE envelope in a bundle. Only its payload and that payload's type are signed. */
#include <limits.h>
#include <openssl/err.h>
#include <stdio.h>
#include <string.h>

#include "util/text.h"
#include "verify/signature/internal.h"

#define PAYLOAD_TYPE "application/vnd.in-toto+json"

int decode_base64(const cJSON *item, const char *what, struct buf *out, struct error *error)
{
    const char *text = cJSON_IsString(item) ? item->valuestring : "";
    size_t length = strlen(text), before = out->length;

    if (length == 0 || length % 4 != 0 || length > INT_MAX)
        return fail(error, "%s is absent or is not base64", what);
    unsigned char *bytes = (unsigned char *)buf_extend(out, length / 4 * 3);
    if (!bytes)
        return fail_memory(error);
    if (EVP_DecodeBlock(bytes, (const unsigned char *)text, (int)length) != (int)(length / 4 * 3))
        return fail(error, "%s is not base64", what);
    /* OpenSSL counts the padding as data. */
    buf_truncate(out,
                 before + length / 4 * 3 - (text[length - 1] == '=') - (text[length - 2] == '='));
    return 0;
}

int signature_payload(const cJSON *bundle, struct buf *payload, struct error *error)
{
    return decode_base64(json_get(json_get(bundle, "dsseEnvelope"), "payload"), "its payload",
                         payload, error);
}

int refuse_keyless(struct error *error)
{
    return fail(error,
                "is a keyless Sigstore signature, which cannot be checked here; check it once "
                "with \"model_signing verify sigstore\", then give pin=sha256: and the "
                "digest of this file");
}

/* The message is DSSE's "pre-authentication encoding". *valid is set if this does not fail. */
static int check_message(EVP_PKEY *key, const struct buf *payload, const struct buf *signature,
                         bool *valid, struct error *error)
{
    const EVP_MD *hash = key_hash(key);
    char head[80];
    int length = snprintf(head, sizeof head, "DSSEv1 %zu " PAYLOAD_TYPE " %zu ",
                          strlen(PAYLOAD_TYPE), payload->length);

    if (!hash)
        return fail(error, "the key of its certificate " KEY_NOT_ALLOWED);
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool fed = context && EVP_DigestVerifyInit(context, NULL, hash, NULL, key) == 1 &&
               EVP_DigestVerifyUpdate(context, head, (size_t)length) == 1 &&
               EVP_DigestVerifyUpdate(context, payload->data, payload->length) == 1;
    *valid = fed && EVP_DigestVerifyFinal(context, (const unsigned char *)signature->data,
                                          signature->length) == 1;
    EVP_MD_CTX_free(context);
    return fed ? 0 : fail_code(error, ENOMEM, "OpenSSL cannot check its signature");
}

/* What the bundle says of its key is not signed, so it serves only to explain a failure. */
static int explain_failure(const struct signature_keys *keys, const cJSON *material,
                           const struct buf *payload, struct error *error)
{
    const char *hint = json_get_string(json_get(material, "publicKey"), "hint");

    if (strstr(buf_text(payload), "model_signing/Digests/v0.1"))
        return fail(error,
                    "was written by model-signing 0.2, whose signatures are faulty; have the "
                    "model signed again");
    if (keys->key && json_get(material, "x509CertificateChain"))
        return fail(error, "was signed with a certificate, and not with the key of key=; give its "
                           "root as ca=");
    if (keys->key && hint && *hint && strcmp(hint, digest_hex(&keys->fingerprint).text) != 0)
        return fail(error, "was signed by another key (%.64s), and not by that of key= (%s)", hint,
                    digest_hex(&keys->fingerprint).text);
    return fail(error, "its signature is not valid: it has been changed since it was signed, or "
                       "another key made it");
}

static int check_envelope(const struct signature_keys *keys, EVP_PKEY *key, const cJSON *bundle,
                          const struct buf *payload, struct error *error)
{
    const cJSON *envelope = json_get(bundle, "dsseEnvelope");
    const char *type = json_get_string(envelope, "payloadType");
    const cJSON *first = cJSON_GetArrayItem(json_get(envelope, "signatures"), 0);
    struct buf signature = {0};
    bool valid = false;

    if (!type || strcmp(type, PAYLOAD_TYPE) != 0)
        return fail(error, "its payloadType is not " PAYLOAD_TYPE);
    int result = decode_base64(json_get(first, "sig"), "its signature", &signature, error);
    if (result == 0)
        result = check_message(key, payload, &signature, &valid, error);
    buf_free(&signature);
    if (result < 0 || valid)
        return result;
    return explain_failure(keys, json_get(bundle, "verificationMaterial"), payload, error);
}

int signature_verify(const struct signature_keys *keys, const cJSON *bundle,
                     const struct buf *payload, struct buf *signer, struct error *error)
{
    const cJSON *material = json_get(bundle, "verificationMaterial");
    const cJSON *chain = json_get(material, "x509CertificateChain");
    EVP_PKEY *certified = NULL;
    int result;

    /* Sigstore's authority certifies anyone, so a chain to its root proves nothing. */
    if (json_get(material, "certificate") ||
        (chain && cJSON_GetArraySize(json_get(material, "tlogEntries")) > 0))
        return refuse_keyless(error);
    if (keys->key) {
        buf_printf(signer, "the key %s", digest_hex(&keys->fingerprint).text);
        result = check_envelope(keys, keys->key, bundle, payload, error);
    } else {
        certified = chain_verify(keys->roots, json_get(chain, "certificates"), signer, error);
        result = certified ? check_envelope(keys, certified, bundle, payload, error) : -1;
    }
    EVP_PKEY_free(certified);
    ERR_clear_error();
    return result == 0 && signer->failed ? fail_memory(error) : result;
}

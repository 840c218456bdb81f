/* The key or the roots that the user trusts. */
#include <openssl/err.h>
#include <openssl/pem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/text.h"
#include "verify/signature/internal.h"

enum {
    PEM_BYTES_MAX = 4 << 20
};

const EVP_MD *key_hash(EVP_PKEY *key)
{
    X509_PUBKEY *encoded = NULL;
    X509_ALGOR *algorithm = NULL;
    const void *curve = NULL;
    int type = V_ASN1_UNDEF;

    if (X509_PUBKEY_set(&encoded, key) == 1 &&
        X509_PUBKEY_get0_param(NULL, NULL, NULL, &algorithm, encoded) == 1)
        X509_ALGOR_get0(NULL, &type, &curve, algorithm);
    int name = type == V_ASN1_OBJECT ? OBJ_obj2nid(curve) : NID_undef;
    X509_PUBKEY_free(encoded);
    return name == NID_X9_62_prime256v1 ? EVP_sha256()
           : name == NID_secp384r1      ? EVP_sha384()
           : name == NID_secp521r1      ? EVP_sha512()
                                        : NULL;
}

/* It may be a pipe, as in key=<(...). */
static int read_pem(const char *path, struct buf *text, struct error *error)
{
    FILE *file = fopen(path, "re");
    char piece[4096];

    if (!file)
        return fail_errno(error, "cannot be read");
    for (size_t got; text->length <= PEM_BYTES_MAX && !text->failed &&
                     (got = fread(piece, 1, sizeof piece, file)) > 0;)
        buf_add(text, piece, got);
    int result = ferror(file) ? fail_errno(error, "cannot be read") : 0;
    fclose(file);
    if (result < 0 || text->failed)
        return result < 0 ? -1 : fail_memory(error);
    if (text->length > PEM_BYTES_MAX)
        return fail(error, "is past the limit of %s bytes", grouped(PEM_BYTES_MAX).text);
    if (text_to_utf8(text, error) < 0)
        return -1;
    /* OpenSSL would ask at the terminal for the password of one that is encrypted. */
    return strstr(buf_text(text), "PRIVATE KEY-----") || strstr(buf_text(text), "Proc-Type:")
               ? fail(
                     error,
                     "holds a private key; its public half is what \"openssl pkey -pubout\" prints")
               : 0;
}

static int load_key(struct signature_keys *keys, BIO *pem, const char *text, struct error *error)
{
    char *written = NULL;

    keys->key = PEM_read_bio_PUBKEY(pem, NULL, NULL, "");
    if (!keys->key)
        return fail(error, strstr(text, "BEGIN CERTIFICATE") ? "is a certificate; give it as ca="
                                                             : "holds no PUBLIC KEY in PEM form");
    if (!key_hash(keys->key))
        return fail(error, KEY_NOT_ALLOWED);
    BIO *out = BIO_new(BIO_s_mem());
    long length =
        out && PEM_write_bio_PUBKEY(out, keys->key) == 1 ? BIO_get_mem_data(out, &written) : 0;
    bool hashed = length > 0 && sha256(written, (size_t)length, keys->fingerprint.bytes);
    keys->fingerprint.kind = DIGEST_SHA256;
    BIO_free(out);
    return hashed ? 0 : fail_memory(error);
}

/* The store gets these alone, and never the system's roots. */
static int load_roots(struct signature_keys *keys, BIO *pem, const char *text, struct error *error)
{
    bool any = false;

    keys->roots = X509_STORE_new();
    if (!keys->roots)
        return fail_memory(error);
    for (X509 *root; (root = PEM_read_bio_X509(pem, NULL, NULL, "")); any = true) {
        int added = X509_STORE_add_cert(keys->roots, root);

        X509_free(root);
        if (added != 1)
            return fail_memory(error);
    }
    if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE)
        return fail(error, "holds a certificate that is damaged");
    if (!any)
        return fail(error, strstr(text, "BEGIN PUBLIC KEY") ? "is a public key; give it as key="
                                                            : "holds no CERTIFICATE in PEM form");
    return 0;
}

struct signature_keys *signature_keys_load(const char *key, const char *ca, struct error *error)
{
    struct signature_keys *keys = calloc(1, sizeof *keys);
    struct buf text = {0};
    BIO *pem = NULL;
    int result = keys ? read_pem(key ? key : ca, &text, error) : fail_memory(error);

    if (result == 0 && !(pem = BIO_new_mem_buf(buf_text(&text), (int)text.length)))
        result = fail_memory(error);
    if (result == 0)
        result = (key ? load_key : load_roots)(keys, pem, buf_text(&text), error);
    ERR_clear_error();
    BIO_free(pem);
    buf_free(&text);
    if (result == 0)
        return keys;
    error_prefix(error, "%s=%s", key ? "key" : "ca", key ? key : ca);
    signature_keys_free(keys);
    return NULL;
}

void signature_keys_free(struct signature_keys *keys)
{
    if (!keys)
        return;
    EVP_PKEY_free(keys->key);
    X509_STORE_free(keys->roots);
    free(keys);
}

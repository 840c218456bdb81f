/* The certificates in a bundle: from the signer's up to a root that the user trusts. */
#include <openssl/x509v3.h>
#include <time.h>

#include "util/text.h"
#include "verify/signature/internal.h"

/* The arc of the extensions in which Sigstore's authority, Fulcio, records whom it certified. */
#define FULCIO_ARC "1.3.6.1.4.1.57264.1."

enum {
    CERTIFICATES_MAX = 16
};

static int add_certificate(STACK_OF(X509) * chain, const cJSON *entry, struct error *error)
{
    struct buf der = {0};
    int result = decode_base64(json_get(entry, "rawBytes"), "a certificate in it", &der, error);
    const unsigned char *at = (const unsigned char *)der.data;
    X509 *certificate = result == 0 ? d2i_X509(NULL, &at, (long)der.length) : NULL;

    buf_free(&der);
    if (!certificate)
        return result < 0 ? -1 : fail(error, "a certificate in it is malformed");
    if (sk_X509_push(chain, certificate) > 0)
        return 0;
    X509_free(certificate);
    return fail_memory(error);
}

/* What else marks a bundle as keyless is not signed, and anyone can take it out. */
static bool is_from_fulcio(const X509 *leaf)
{
    char name[80];

    for (int i = 0; i < X509_get_ext_count(leaf); i++) {
        if (OBJ_obj2txt(name, sizeof name, X509_EXTENSION_get_object(X509_get_ext(leaf, i)), 1) >
                0 &&
            starts_with(name, FULCIO_ARC))
            return true;
    }
    return false;
}

/* OpenSSL reports every usage for an extension that is absent, which here allows none. */
static bool may_sign(X509 *leaf)
{
    uint32_t flags = X509_get_extension_flags(leaf);

    return ((flags & EXFLAG_KUSAGE) && (X509_get_key_usage(leaf) & KU_DIGITAL_SIGNATURE)) ||
           ((flags & EXFLAG_XKUSAGE) && (X509_get_extended_key_usage(leaf) & XKU_CODE_SIGN));
}

static void put_subject(struct buf *out, const X509 *certificate)
{
    BIO *text = BIO_new(BIO_s_mem());
    char *bytes = NULL;

    if (text && X509_NAME_print_ex(text, X509_get_subject_name(certificate), 0,
                                   XN_FLAG_RFC2253 & ~(unsigned long)ASN1_STRFLGS_ESC_MSB) >= 0) {
        long length = BIO_get_mem_data(text, &bytes);

        if (length > 0)
            buf_add(out, bytes, (size_t)length);
        else
            buf_puts(out, "a certificate without a name");
    } else {
        out->failed = true;
    }
    BIO_free(text);
}

/* A signature has no time, so the chain is judged as of the day that the leaf became valid. */
static int check_path(X509_STORE *roots, STACK_OF(X509) * chain, struct buf *signer,
                      struct error *error)
{
    X509 *leaf = sk_X509_value(chain, 0);
    struct tm issued;
    int result = 0;

    if (ASN1_TIME_to_tm(X509_get0_notBefore(leaf), &issued) != 1)
        return fail(error, "its certificate has a malformed date");
    X509_STORE_CTX *context = X509_STORE_CTX_new();
    if (!context || X509_STORE_CTX_init(context, roots, leaf, chain) != 1) {
        X509_STORE_CTX_free(context);
        return fail_memory(error);
    }
    X509_STORE_CTX_set_time(context, 0, timegm(&issued));
    put_subject(signer, leaf);
    if (X509_verify_cert(context) == 1) {
        STACK_OF(X509) *path = X509_STORE_CTX_get0_chain(context);

        buf_puts(signer, " (root: ");
        put_subject(signer, sk_X509_value(path, sk_X509_num(path) - 1));
        buf_putc(signer, ')');
    } else {
        result = fail(
            error, "its certificate, for %.200s, does not lead to a self-signed root in ca=: %s",
            buf_text(signer), X509_verify_cert_error_string(X509_STORE_CTX_get_error(context)));
    }
    X509_STORE_CTX_free(context);
    return result;
}

static int check_chain(X509_STORE *roots, const cJSON *certificates, STACK_OF(X509) * chain,
                       struct buf *signer, struct error *error)
{
    const cJSON *entry;

    if (cJSON_GetArraySize(certificates) == 0)
        return fail(error, "holds no certificate for ca= to check; if a key made it, give key=");
    if (cJSON_GetArraySize(certificates) > CERTIFICATES_MAX)
        return fail(error, "holds more than the limit of %d certificates", CERTIFICATES_MAX);
    cJSON_ArrayForEach (entry, certificates) {
        if (add_certificate(chain, entry, error) < 0)
            return -1;
    }
    if (is_from_fulcio(sk_X509_value(chain, 0)))
        return refuse_keyless(error);
    if (check_path(roots, chain, signer, error) < 0)
        return -1;
    if (!may_sign(sk_X509_value(chain, 0)))
        return fail(error, "its certificate is not one for signing: it has neither the key usage "
                           "digitalSignature nor the extended usage codeSigning");
    return 0;
}

EVP_PKEY *chain_verify(X509_STORE *roots, const cJSON *certificates, struct buf *signer,
                       struct error *error)
{
    STACK_OF(X509) *chain = sk_X509_new_null();
    int result =
        chain ? check_chain(roots, certificates, chain, signer, error) : fail_memory(error);
    EVP_PKEY *key = result == 0 ? X509_get_pubkey(sk_X509_value(chain, 0)) : NULL;

    if (result == 0 && !key)
        error_set(error, EINVAL, "the key of its certificate " KEY_NOT_ALLOWED);
    sk_X509_pop_free(chain, X509_free);
    return key;
}

#include "source/remote/fetch/s3_sign.h"

#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <string.h>

#include "source/remote/fetch/address.h"
#include "util/checked.h"
#include "util/text.h"

#define ALGORITHM "AWS4-HMAC-SHA256"
#define EMPTY_SHA256 "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"

struct hex {
    char text[2 * SHA256_DIGEST_LENGTH + 1];
};

/* The headers that are signed, in order of name. */
static void put_headers(struct buf *lines, struct buf *names, const struct s3_request *request,
                        const char *time, const char *session)
{
    struct site site;

    lines->failed |= !site_of(request->url, &site);
    bool usual = lines->failed || strcmp(site.port, site.secure ? "443" : "80") == 0;
    const char *const headers[][2] = {
        {"x-amz-content-sha256", EMPTY_SHA256},
        {"x-amz-date", time},
        {"x-amz-request-payer", request->requester_pays ? "requester" : ""},
        {"x-amz-security-token", session},
    };

    buf_printf(lines, "host:%s%s%s\n", site.host, usual ? "" : ":", usual ? "" : site.port);
    buf_puts(names, "host");
    for (size_t i = 0; i < COUNT_OF(headers); i++) {
        if (*headers[i][1]) {
            buf_printf(lines, "%s:%s\n", headers[i][0], headers[i][1]);
            buf_printf(names, ";%s", headers[i][0]);
        }
    }
}

static bool hash_request(const char *url, const struct buf *headers, const struct buf *names,
                         struct hex *hex)
{
    const char *host = strstr(url, "://") + strlen("://"), *path = host + strcspn(host, "/?");
    int length = (int)strcspn(path, "?");
    uint8_t hash[SHA256_DIGEST_LENGTH] = {0};
    struct buf text = {0};

    buf_printf(&text, "GET\n%s%.*s\n%s\n%s\n%s\n" EMPTY_SHA256, length > 0 ? "" : "/", length, path,
               path + length + (path[length] == '?'), buf_text(headers), buf_text(names));
    bool done = !text.failed && SHA256((const uint8_t *)text.data, text.length, hash);
    hex_encode(hash, sizeof hash, hex->text);
    buf_free(&text);
    return done;
}

/* Each text is signed with the signature of the one before it. */
static bool sign_in_turn(const char *secret, const char *const *texts, size_t count,
                         struct hex *hex)
{
    uint8_t mac[SHA256_DIGEST_LENGTH] = {0};
    struct buf key = {0};

    buf_printf(&key, "AWS4%s", secret);
    for (size_t i = 0; i < count && !key.failed; i++) {
        key.failed = !HMAC(EVP_sha256(), key.data, (int)key.length, (const uint8_t *)texts[i],
                           strlen(texts[i]), mac, NULL);
        buf_truncate(&key, 0);
        buf_add(&key, mac, sizeof mac);
    }
    bool done = !key.failed;
    hex_encode(mac, sizeof mac, hex->text);
    buf_free(&key);
    return done;
}

void s3_sign(struct buf *lines, const struct s3_request *request, const struct s3_keys *keys)
{
    struct buf names = {0}, scope = {0}, text = {0};
    char time[32] = "", day[16] = "";
    struct hex hex;
    struct tm parts;

    gmtime_r(&request->time, &parts);
    strftime(time, sizeof time, "%Y%m%dT%H%M%SZ", &parts);
    strftime(day, sizeof day, "%Y%m%d", &parts);
    put_headers(lines, &names, request, time, buf_text(&keys->session));
    bool hashed = hash_request(request->url, lines, &names, &hex);

    buf_printf(&scope, "%s/%s/s3/aws4_request", day, request->region);
    buf_printf(&text, ALGORITHM "\n%s\n%s\n%s", time, buf_text(&scope), hex.text);
    const char *const texts[] = {day, request->region, "s3", "aws4_request", buf_text(&text)};
    lines->failed |= !sign_in_turn(buf_text(&keys->secret), texts, COUNT_OF(texts), &hex) ||
                     !hashed || names.failed || scope.failed || text.failed;
    buf_printf(lines,
               "Authorization: " ALGORITHM " Credential=%s/%s, SignedHeaders=%s, Signature=%s\n",
               buf_text(&keys->id), buf_text(&scope), buf_text(&names), hex.text);
    buf_free(&names);
    buf_free(&scope);
    buf_free(&text);
}

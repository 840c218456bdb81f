#include "source/remote/fetch/address.h"

#include <curl/curl.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

static bool get_part(CURLU *parsed, CURLUPart part, char *out, size_t size)
{
    char *text = NULL;
    bool found = curl_url_get(parsed, part, &text, CURLU_DEFAULT_PORT) == CURLUE_OK &&
                 (size_t)snprintf(out, size, "%s", text) < size;

    curl_free(text);
    return found;
}

bool site_of(const char *url, struct site *site)
{
    CURLU *parsed = curl_url();
    char scheme[8] = "";
    bool valid = parsed && curl_url_set(parsed, CURLUPART_URL, url, 0) == CURLUE_OK &&
                 get_part(parsed, CURLUPART_SCHEME, scheme, sizeof scheme) &&
                 get_part(parsed, CURLUPART_HOST, site->host, sizeof site->host) &&
                 get_part(parsed, CURLUPART_PORT, site->port, sizeof site->port);

    curl_url_cleanup(parsed);
    site->secure = strcasecmp(scheme, "https") == 0;
    return valid && (site->secure || strcasecmp(scheme, "http") == 0);
}

bool site_equal(const struct site *a, const struct site *b)
{
    return a->secure == b->secure && strcasecmp(a->host, b->host) == 0 &&
           strcmp(a->port, b->port) == 0;
}

/* Spaces and non-ASCII letters are encoded, as a browser would; escapes stay as they were signed.
 */
static void put_reference(struct buf *out, const char *reference)
{
    for (const unsigned char *at = (const unsigned char *)reference; *at && *at != '#'; at++) {
        if (*at <= ' ' || *at > '~')
            buf_printf(out, "%%%02X", *at);
        else
            buf_putc(out, (char)*at);
    }
}

/* Free it with curl_free. */
static char *joined(const char *base, const char *reference)
{
    CURLU *parsed = curl_url();
    char *result = NULL;

    if (parsed && (!*base || curl_url_set(parsed, CURLUPART_URL, base, 0) == CURLUE_OK) &&
        curl_url_set(parsed, CURLUPART_URL, reference, 0) == CURLUE_OK)
        curl_url_get(parsed, CURLUPART_URL, &result, 0);
    curl_url_cleanup(parsed);
    return result;
}

int address_follow(struct buf *url, const char *reference, struct error *error)
{
    struct buf clean = {0};
    struct site from, to;
    int result = 0;

    put_reference(&clean, reference);
    char *next = clean.failed ? NULL : joined(buf_text(url), buf_text(&clean));
    if (!next || !site_of(next, &to)) {
        result = fail_code(error, EIO, "leads to something that is no http:// or https:// URL");
    } else if (site_of(buf_text(url), &from) && from.secure && !to.secure) {
        result = fail_code(error, EIO, "leads from https:// down to http://%s, which is not safe",
                           to.host);
    } else {
        buf_truncate(url, 0);
        buf_puts(url, next);
    }
    curl_free(next);
    buf_free(&clean);
    return url->failed ? fail_memory(error) : result;
}

int address_trim_endpoint(struct buf *url, struct site *site, const char *setting,
                          struct error *error)
{
    if (url->failed)
        return fail_memory(error);
    while (url->length > 0 && url->data[url->length - 1] == '/')
        buf_truncate(url, url->length - 1);
    if (strpbrk(buf_text(url), "?#") || !strstr(buf_text(url), "://") || !site_of(url->data, site))
        return fail(error, "%s must be an http:// or https:// URL with no query", setting);
    return 0;
}

static void put_encoded(struct buf *out, const char *text, size_t length)
{
    char *encoded = length > 0 ? curl_easy_escape(NULL, text, (int)length) : NULL;

    if (encoded)
        buf_puts(out, encoded);
    else if (length > 0)
        out->failed = true;
    curl_free(encoded);
}

void address_put_word(struct buf *out, const char *text)
{
    put_encoded(out, text, strlen(text));
}

void address_put_path(struct buf *out, const char *path)
{
    while (*path) {
        size_t length = strcspn(path, "/");

        put_encoded(out, path, length);
        path += length;
        if (*path)
            buf_putc(out, *path++);
    }
}

bool address_decode(struct buf *out, const char *text, size_t length)
{
    int size = 0;
    char *decoded = length > 0 ? curl_easy_unescape(NULL, text, (int)length, &size) : NULL;
    bool whole = length == 0 || (decoded && strlen(decoded) == (size_t)size);

    if (decoded && whole)
        buf_puts(out, decoded);
    else if (!decoded && length > 0)
        out->failed = true;
    curl_free(decoded);
    return whole;
}

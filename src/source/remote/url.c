#include "source/remote/remote.h"

#include <string.h>
#include <strings.h>

static bool has_scheme(const char *source, const char *scheme)
{
    return strncasecmp(source, scheme, strlen(scheme)) == 0;
}

static bool is_web_url(const char *source)
{
    return has_scheme(source, "http://") || has_scheme(source, "https://");
}

bool remote_is_url(const char *source)
{
    return has_scheme(source, "hf://") || has_scheme(source, "s3://") || is_web_url(source);
}

/* A password that was typed with a slash in it makes no valid URL, but is no less a secret. */
static const char *end_of_user(const char *host)
{
    size_t length = strcspn(host, "/");
    const char *at = memrchr(host, '@', length), *colon = memrchr(host, ':', length);

    if (at || !colon || host[0] == '[' ||
        colon + 1 + strspn(colon + 1, "0123456789") == host + length)
        return at;
    return strchr(host, '@');
}

void remote_put_public_url(struct buf *out, const char *url)
{
    if (!remote_is_url(url)) {
        buf_puts(out, url);
        return;
    }
    const char *host = strchr(url, ':') + strlen("://");
    const char *user_end = end_of_user(host);
    const char *rest = user_end ? user_end + 1 : host;

    buf_add(out, url, (size_t)(host - url));
    /* In the other two, "?" and "#" are letters of a name. */
    buf_add(out, rest, is_web_url(url) ? strcspn(rest, "?#") : strlen(rest));
}

/* A plain http:// or https:// URL of one file. */
#include <string.h>

#include "source/remote/fetch/origin.h"

struct web {
    struct origin base;
    struct buf url;
    size_t folder_length; /* of the URL, with its last slash */
};

/* A query belongs to its own file: it may be a signature, or all that says which file is meant. */
static void locate(const struct origin *self, const char *path, struct buf *url)
{
    const struct web *web = (const struct web *)self;

    if (strcmp(path, buf_text(&self->file)) == 0) {
        buf_puts(url, web->url.data);
    } else {
        buf_add(url, web->url.data, web->folder_length);
        address_put_path(url, path);
    }
}

/* libcurl sends a user and password from the URL itself, so they stay behind on leaving its site.
 */
static const struct origin_ops OPS = {.locate = locate};

static int open_web(struct origin *self, struct call *call, const char *typed, struct error *error)
{
    struct web *web = (struct web *)self;

    if (address_follow(&web->url, typed, error) < 0 || !site_of(web->url.data, &self->site))
        return fail(error, "is not a well-formed URL");
    const char *url = web->url.data;
    size_t path_end = strcspn(url, "?");
    const char *name = (const char *)memrchr(url, '/', path_end) + 1;

    self->ops = &OPS;
    self->route = ROUTE_UNKNOWN;
    self->partly_listed = true;
    web->folder_length = (size_t)(name - url);
    if (!address_decode(&self->file, name, path_end - web->folder_length) ||
        !is_clean_path(buf_text(&self->file)))
        return fail(error, "names no file, and a web server has no listing; give the URL of a "
                           "weight file, an index or a manifest");
    /* Some services put a whole path, with encoded slashes, in the last component. */
    for (char *slash = self->file.data; (slash = strchr(slash, '/'));)
        *slash = '_';
    buf_add(&self->scope.name, url, web->folder_length - 1);
    remote_put_public_url(&self->root, buf_text(&self->scope.name));
    return origin_probe(self, call, self->file.data, error);
}

const struct service WEB_SERVICE = {
    .schemes = "http https",
    .size = sizeof(struct web),
    .roots_variables = "SSL_CERT_FILE CURL_CA_BUNDLE",
    .timeout_variables = "WEIGHTFS_TIMEOUT",
    .open = open_web,
};

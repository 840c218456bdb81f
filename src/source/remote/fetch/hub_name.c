#include "source/remote/fetch/hub_name.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "source/remote/fetch/address.h"
#include "source/remote/fetch/listing.h"
#include "source/remote/fetch/settings.h"
#include "util/checked.h"
#include "util/text.h"

#define PUBLIC_HOST "huggingface.co"
#define FORM "write hf://OWNER/REPO[@REVISION][/PATH]"

static const struct {
    const char *type;
    const char *written;
} TYPES[] = {
    {"models", "models/"},
    {"datasets", "datasets/"},
    {"spaces", "spaces/"},
    {"kernels", "kernels/"},
};

static const char *take_type(struct hub_name *name, const char *text)
{
    name->type = TYPES[0].type;
    name->prefix = "";
    for (size_t i = 0; i < COUNT_OF(TYPES); i++) {
        if (starts_with(text, TYPES[i].written)) {
            name->type = TYPES[i].type;
            name->prefix = i == 0 ? "" : TYPES[i].written;
            return text + strlen(TYPES[i].written);
        }
    }
    return text;
}

/* An owner or a repository. Returns what follows it, or NULL. */
static const char *take_word(char word[HUB_WORD_SIZE], const char *text)
{
    size_t length = 0;

    while (isalnum((unsigned char)text[length]) || (text[length] && strchr("-_.", text[length])))
        length++;
    if (length == 0 || length >= HUB_WORD_SIZE)
        return NULL;
    snprintf(word, HUB_WORD_SIZE, "%.*s", (int)length, text);
    if (strchr("-.", word[0]) || strchr("-.", word[length - 1]) || strstr(word, "--") ||
        strstr(word, ".."))
        return NULL;
    return text + length;
}

/* A revision ends at a slash, but for the Hub's own two kinds of reference. */
static size_t revision_length(const char *text)
{
    size_t lead = starts_with(text, "refs/pr/")        ? strlen("refs/pr/")
                  : starts_with(text, "refs/convert/") ? strlen("refs/convert/")
                                                       : 0;

    return lead + strcspn(text + lead, "/");
}

int hub_name_parse(struct hub_name *name, const char *url, struct error *error)
{
    const char *at = url + strlen("hf://");

    if (starts_with(at, "buckets/"))
        return fail(error, "is a bucket, which has no commits; only repositories are supported");
    at = take_word(name->owner, take_type(name, at));
    at = at && *at == '/' ? take_word(name->repository, at + 1) : NULL;
    if (!at || (*at && *at != '@' && *at != '/'))
        return fail(error, "does not name an owner and a repository; " FORM);

    bool valid = true;
    if (*at == '@') {
        size_t length = revision_length(++at);

        valid = address_decode(&name->revision, at, length);
        at += length;
    } else {
        buf_puts(&name->revision, "main");
    }
    at += *at == '/';
    size_t length = strlen(at);
    buf_add(&name->path, at, length - (length > 1 && at[length - 1] == '/'));

    if (name->revision.failed || name->path.failed)
        return fail_memory(error);
    /* It becomes a path in the Hub's cache. */
    if (!valid || !is_clean_path(buf_text(&name->revision)))
        return fail(error, "has an empty or malformed revision; " FORM);
    if (name->path.length > 0 && !is_clean_path(name->path.data))
        return fail(error, "has a path with an empty, \".\" or \"..\" part; " FORM);
    return 0;
}

void hub_name_free(struct hub_name *name)
{
    buf_free(&name->revision);
    buf_free(&name->path);
}

const char *hub_endpoint(void)
{
    const char *given = setting("HF_ENDPOINT");

    return given ? given : "https://" PUBLIC_HOST;
}

static const char *path_of(const char *url)
{
    const char *host = strstr(url, "://");

    return host ? host + 3 + strcspn(host + 3, "/?#") : "";
}

/* What follows the Hub's own address, or NULL. A URL with a password is meant as it is. */
static const char *within_hub(const char *url, bool *public)
{
    const char *path = path_of(url), *base = path_of(hub_endpoint());
    size_t length = strlen(base) - ends_with(base, "/");
    struct site site, own;

    if (!site_of(url, &site) || *path != '/' || memchr(url, '@', (size_t)(path - url)))
        return NULL;
    *public = is_one_of(site.host, PUBLIC_HOST " www." PUBLIC_HOST " hf.co");
    if (*public)
        return path + 1;
    return site_of(hub_endpoint(), &own) && site_equal(&site, &own) &&
                   strncmp(path, base, length) == 0 && path[length] == '/'
               ? path + length + 1
               : NULL;
}

/* [TYPE/]OWNER/REPO[/tree|blob|resolve|raw|commit/REVISION[/PATH]] */
enum hub_page hub_name_of_page(const char *url, struct buf *out)
{
    struct hub_name name;
    char verb[HUB_WORD_SIZE];
    bool public;
    const char *start = within_hub(url, &public);
    const char *at = start ? take_word(name.owner, take_type(&name, start)) : NULL;

    if (!at || *at != '/' || !(at = take_word(name.repository, at + 1)))
        return PAGE_ELSEWHERE;
    buf_printf(out, "hf://%.*s", (int)(at - start), start);
    bool slash = *at == '/';
    if (strcspn(at + slash, "?#") == 0)
        return out->failed ? PAGE_ELSEWHERE : public || slash ? PAGE_OF_HUB : PAGE_OR_FILE;
    at = slash ? take_word(verb, at + 1) : NULL;
    if (!at || *at++ != '/' || !is_one_of(verb, "tree blob resolve raw commit"))
        return PAGE_ELSEWHERE;
    size_t length = strcspn(at, "?#"), revision = (size_t)min_u64(revision_length(at), length);
    buf_printf(out, "@%.*s", (int)revision, at);
    return address_decode(out, at + revision, length - revision) && !out->failed ? PAGE_OF_HUB
                                                                                 : PAGE_ELSEWHERE;
}

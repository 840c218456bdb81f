#include "source/remote/fetch/hub.h"

#include <string.h>
#include <unistd.h>

#include "source/remote/fetch/http.h"
#include "source/remote/fetch/ini.h"
#include "source/remote/fetch/settings.h"
#include "util/path.h"

#define LOG_IN "run \"hf auth login\" or set HF_TOKEN"

static void locate(const struct origin *self, const char *path, struct buf *url)
{
    const struct hub *hub = (const struct hub *)self;

    buf_printf(url, "%s/%s%s/%s/resolve/%s/", hub->endpoint.data, hub->name.prefix, hub->name.owner,
               hub->name.repository, hub->commit.id);
    origin_put_path(self, path, url);
}

/* A blob is named by its digest. Where links cannot be made, the snapshot holds the file itself. */
static void locate_copy(const struct origin *self, const struct row *row, struct buf *path)
{
    const struct hub *hub = (const struct hub *)self;

    if (row->digest) {
        buf_printf(path, "%s/blobs/%s", hub->copies.data, strchr(row->digest, ':') + 1);
        if (path->failed || access(path->data, F_OK) == 0)
            return;
        buf_truncate(path, 0);
    }
    buf_printf(path, "%s/snapshots/%s/%s/%s", hub->copies.data, hub->commit.id,
               buf_text(&hub->base.scope.folder), row->path);
}

static void authorize(const struct origin *self, const char *url, struct buf *lines)
{
    const struct hub *hub = (const struct hub *)self;

    (void)url;
    if (hub->token.length > 0)
        buf_printf(lines, "Authorization: Bearer %s\n", hub->token.data);
}

/* False for text that would break out of its header. */
static bool set_token(struct hub *hub, struct buf *text)
{
    const char *token = text->data ? trimmed(text->data) : "";
    bool valid = is_printable(token);

    buf_truncate(&hub->token, 0);
    buf_puts(&hub->token, valid ? token : "");
    buf_free(text);
    return valid;
}

static bool read_token_file(const struct hub *hub, struct buf *text)
{
    struct ini stored = {0};
    struct error ignored;

    if (hub->profile.length == 0)
        return hub->token_file.length > 0 && read_small_file(hub->token_file.data, text) == 0;
    ini_read(&stored, buf_text(&hub->token_file), &ignored);
    const char *token = ini_get(&stored, false, hub->profile.data, "hf_token");
    buf_puts(text, token ? token : "");
    ini_free(&stored);
    return text->length > 0;
}

static bool refresh(struct origin *self, const struct answer *answer)
{
    struct hub *hub = (struct hub *)self;
    struct buf text = {0}, old = {0};

    (void)answer;
    buf_puts(&old, buf_text(&hub->token));
    if (read_token_file(hub, &text))
        set_token(hub, &text);
    bool newer = strcmp(buf_text(&old), buf_text(&hub->token)) != 0;
    buf_free(&text);
    buf_free(&old);
    return newer;
}

/* The Hub's own words, unless they would put the token in a log. */
static const char *reason_given(const struct hub *hub, const struct headers *headers)
{
    const char *words = headers->error_message;

    return *words && !(hub->token.length > 0 && strstr(words, hub->token.data)) ? words
                                                                                : "no reason given";
}

static bool explain(struct origin *self, const struct answer *answer, struct error *error)
{
    const struct hub *hub = (const struct hub *)self;
    const char *code = answer->headers.error_code;
    unsigned status = answer->headers.status;
    bool has_token = hub->token.length > 0;

    if (strcmp(code, "GatedRepo") == 0)
        error_set(error, EACCES, "the repository is gated; accept its terms on its page at %s%s",
                  self->site.host, has_token ? ", as the owner of the token" : ", then " LOG_IN);
    else if (strcmp(code, "RevisionNotFound") == 0)
        error_set(error, EINVAL, "the repository has no branch, tag or commit \"%s\"",
                  hub->name.revision.data);
    else if (strcmp(code, "RepoNotFound") == 0 || (status == HTTP_UNAUTHORIZED && !has_token))
        error_set(error, EACCES, "the repository does not exist, or is private; check its name, %s",
                  has_token ? "and that the token may read it" : "or " LOG_IN);
    else if (status == HTTP_UNAUTHORIZED)
        error_set(error, EACCES, "the token is wrong or has expired; " LOG_IN " anew");
    else if (status == HTTP_PAYMENT_REQUIRED)
        error_set(
            error, EIO,
            "the download allowance at %s is used up (%s); wait until it is renewed, or raise it",
            self->site.host, reason_given(hub, &answer->headers));
    else if (status == HTTP_FORBIDDEN)
        error_set(error, EACCES, "%s refuses access (%s); %s", self->site.host,
                  reason_given(hub, &answer->headers),
                  has_token ? "check that the token may read this repository" : LOG_IN);
    else if (status == HTTP_TOO_MANY && !has_token)
        error_set(error, EAGAIN, "the rate limit of %s is used up; for a higher one, " LOG_IN,
                  self->site.host);
    else
        return false;
    return true;
}

static const struct origin_ops OPS = {
    .locate = locate,
    .locate_copy = locate_copy,
    .authorize = authorize,
    .refresh = refresh,
    .explain = explain,
};

/* The path in these variables, or else the one with this name in the Hub's home. */
static void put_setting_path(struct buf *out, const char *variables, const char *name)
{
    const char *path = setting(variables), *home = setting("HF_HOME");
    const char *caches = setting("XDG_CACHE_HOME");

    put_absolute(out, path ? path : home ? home : caches ? caches : "~/.cache");
    if (!path)
        buf_printf(out, "%s/%s", home ? "" : "/huggingface", name);
}

/* It names one of the logins that are stored beside the token, and comes before HF_TOKEN. */
static int read_profile(struct hub *hub, const char *name, struct error *error)
{
    put_setting_path(&hub->token_file, "HF_TOKEN_PATH", "token");
    buf_truncate(&hub->token_file, path_folder_length(buf_text(&hub->token_file)));
    buf_puts(&hub->token_file, "/stored_tokens");
    buf_printf(&hub->profile, "oauth-%s", name);
    if (hub->token_file.failed || hub->profile.failed)
        return fail_memory(error);
    if (!refresh(&hub->base, NULL))
        return fail(
            error,
            "HF_PROFILE names \"%s\", but %s has no token %s; run \"hf auth login\", or unset it",
            name, hub->token_file.data, hub->profile.data);
    return 0;
}

static int read_token(struct hub *hub, struct error *error)
{
    const char *given = setting("HF_TOKEN HUGGING_FACE_HUB_TOKEN"),
               *profile = setting("HF_PROFILE");
    struct buf text = {0};

    if (setting_is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
        return 0;
    if (profile)
        return read_profile(hub, profile, error);
    buf_puts(&text, given ? given : "");
    if (!set_token(hub, &text))
        return fail(error, "the token in HF_TOKEN holds a character that no token has");
    if (hub->token.length == 0) {
        put_setting_path(&hub->token_file, "HF_TOKEN_PATH", "token");
        refresh(&hub->base, NULL);
    }
    return hub->token.failed || hub->token_file.failed ? fail_memory(error) : 0;
}

static int read_settings(struct hub *hub, struct error *error)
{
    const struct hub_name *name = &hub->name;

    buf_puts(&hub->endpoint, hub_endpoint());
    if (read_token(hub, error) < 0 ||
        address_trim_endpoint(&hub->endpoint, &hub->base.site, "HF_ENDPOINT", error) < 0)
        return -1;
    buf_printf(&hub->base.scope.name, "%s/%s/%s/%s", hub->endpoint.data, name->type, name->owner,
               name->repository);
    put_setting_path(&hub->copies, "HF_HUB_CACHE HUGGINGFACE_HUB_CACHE", "hub");
    buf_printf(&hub->copies, "/%s--%s--%s", name->type, name->owner, name->repository);
    if (setting_is_on("HF_HUB_OFFLINE TRANSFORMERS_OFFLINE"))
        hub->base.offline = "HF_HUB_OFFLINE forbids fetching it";
    return hub->copies.failed || hub->base.scope.name.failed ? fail_memory(error) : 0;
}

static void put_api_url(struct buf *url, const struct hub *hub, const char *verb)
{
    buf_printf(url, "%s/api/%s/%s/%s/%s/", hub->endpoint.data, hub->name.type, hub->name.owner,
               hub->name.repository, verb);
}

static int get_document(struct hub *hub, struct call *call, const struct buf *url,
                        struct answer *answer, struct error *error)
{
    if (url->failed)
        return fail_memory(error);
    return http_get(&hub->base, call, &(struct get){.url = url->data}, answer, error);
}

static int resolve_revision(struct hub *hub, struct call *call, struct answer *answer,
                            struct error *error)
{
    struct buf url = {0};

    put_api_url(&url, hub, "revision");
    address_put_word(&url, hub->name.revision.data);
    int result = get_document(hub, call, &url, answer, error);
    buf_free(&url);
    return result < 0 ? -1 : hub_read_revision(&answer->body, &hub->commit, error);
}

static int list_root(struct hub *hub, struct call *call, struct answer *answer, struct error *error)
{
    struct listing *listing = &hub->base.listing;
    const char *folder = buf_text(&hub->base.scope.folder);
    struct buf url = {0};
    int result;

    put_api_url(&url, hub, "tree");
    buf_printf(&url, "%s%s", hub->commit.id, *folder ? "/" : "");
    address_put_path(&url, folder);
    buf_puts(&url, "?recursive=true");
    url.failed |= hub->base.scope.folder.failed;
    for (;;) {
        result = get_document(hub, call, &url, answer, error);
        if (result == 0)
            result = hub_read_tree(&answer->body, folder, &hub->commit, listing, error);
        if (result < 0 || answer->next_page.length == 0)
            break;
        if (listing_turn_page(listing, error) < 0 ||
            address_follow(&url, answer->next_page.data, error) < 0) {
            result = -1;
            break;
        }
    }
    buf_free(&url);
    return result;
}

void hub_set_root(struct hub *hub, bool path_is_file)
{
    const char *path = buf_text(&hub->name.path);

    buf_truncate(&hub->base.scope.folder, 0);
    buf_truncate(&hub->base.file, 0);
    buf_add(&hub->base.scope.folder, path, path_is_file ? path_folder_length(path) : strlen(path));
    buf_puts(&hub->base.file, path_is_file ? path_name(path) : "");
    listing_free(&hub->base.listing);
}

/* Only the Hub knows whether the path is a folder, so it is tried as one first. */
static int open_online(struct hub *hub, struct call *call, struct answer *answer,
                       struct error *error)
{
    struct origin *self = &hub->base;

    if (resolve_revision(hub, call, answer, error) < 0)
        return -1;
    hub_set_root(hub, false);
    int result = list_root(hub, call, answer, error);
    if (hub->name.path.length == 0 ||
        (result == 0 ? self->listing.top.members != NULL
                     : error->code != ENOENT || self->listing.pages > 0))
        return result;

    hub_set_root(hub, true);
    if (list_root(hub, call, answer, error) < 0 && error->code != ENOENT)
        return -1;
    const struct entry *entry = listing_find(&self->listing, buf_text(&self->file));
    if (!entry || entry->is_folder)
        return fail_code(error, ENOENT, "the repository has no file or folder \"%s\" at \"%s\"",
                         hub->name.path.data, hub->name.revision.data);
    return 0;
}

static int open_best(struct hub *hub, struct call *call, struct error *error)
{
    struct answer answer = {0};
    struct error ignored;

    if (hub->base.offline)
        return hub_open_offline(hub, error);
    int result = open_online(hub, call, &answer, error);
    if (result == 0) {
        hub_save_listing(hub);
    } else if (error->code == EIO && http_is_outage(&answer) &&
               hub_open_offline(hub, &ignored) == 0) {
        call_note(call, "using commit %s from the cache: %s", hub->commit.id, error->text);
        result = 0;
    }
    answer_free(&answer);
    return result;
}

static int open_hub(struct origin *self, struct call *call, const char *url, struct error *error)
{
    struct hub *hub = (struct hub *)self;
    const struct hub_name *name = &hub->name;

    self->ops = &OPS;
    self->route = ROUTE_RESOLVED;
    if (hub_name_parse(&hub->name, url, error) < 0 || read_settings(hub, error) < 0 ||
        open_best(hub, call, error) < 0)
        return -1;
    buf_printf(&self->root, "hf://%s%s/%s@%s", name->prefix, name->owner, name->repository,
               hub->commit.id);
    path_append(&self->root, buf_text(&self->scope.folder), self->scope.folder.length);
    return 0;
}

const struct service HUB_SERVICE = {
    .schemes = "hf",
    .size = sizeof(struct hub),
    .roots_variables = "SSL_CERT_FILE REQUESTS_CA_BUNDLE CURL_CA_BUNDLE",
    .timeout_variables = "WEIGHTFS_TIMEOUT HF_HUB_DOWNLOAD_TIMEOUT",
    .open = open_hub,
};

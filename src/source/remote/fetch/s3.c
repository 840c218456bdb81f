/* s3://BUCKET/PREFIX, at Amazon or at any server that speaks its protocol. */
#include <stdio.h>
#include <string.h>

#include "source/remote/fetch/http.h"
#include "source/remote/fetch/s3_login.h"
#include "source/remote/fetch/s3_xml.h"
#include "source/remote/fetch/settings.h"
#include "util/checked.h"
#include "util/path.h"
#include "util/text.h"

#define EXPIRED "ExpiredToken InvalidToken TokenRefreshRequired"

enum {
    /* One object may have millions of neighbours, and only its manifests are wanted of them. */
    NEIGHBOUR_PAGES_MAX = 10
};

struct s3 {
    struct origin base;
    struct s3_login login;
    char region[S3_WORD_SIZE];
    char bucket[S3_WORD_SIZE];
    struct buf bucket_url;
    char right_region[S3_WORD_SIZE]; /* as the last refusal named it */
};

static const struct {
    const char *codes;
    int code;
    const char *text;
} REFUSALS[] = {
    {"NoSuchBucket", EINVAL, "the bucket does not exist; check its name and the endpoint"},
    {"NoSuchKey", ENOENT, "there is no such object"},
    {"InvalidAccessKeyId", EACCES,
     "the access key is unknown; check AWS_ACCESS_KEY_ID or the profile"},
    {"SignatureDoesNotMatch", EACCES,
     "the secret key is wrong; check AWS_SECRET_ACCESS_KEY or the profile"},
    {"PathStyleRequestNotAllowed", EIO,
     "the server wants the bucket in its host name; put \"addressing_style = virtual\" under \"s3 "
     "=\" in the profile"},
    {EXPIRED, EACCES,
     "the session token is wrong or has expired; renew AWS_SESSION_TOKEN or the profile"},
    {"RequestTimeTooSkewed", EIO, "this machine's clock is too far out for a signature; set it"},
    {"InvalidObjectState", EIO, "the object is archived; restore it first"},
    {"PermanentRedirect TemporaryRedirect AuthorizationHeaderMalformed "
     "IllegalLocationConstraintException",
     EIO, "the bucket is in another region; set AWS_REGION to it"},
    {"SlowDown", EAGAIN, "the bucket's rate limit is used up; try again later"},
    {"RequestTimeout", EAGAIN, "the server gave up on the request"},
};

static void locate(const struct origin *self, const char *path, struct buf *url)
{
    const struct s3 *s3 = (const struct s3 *)self;

    buf_printf(url, "%s/", s3->bucket_url.data);
    origin_put_path(self, path, url);
}

static int renew(struct origin *self, struct call *call, struct error *error)
{
    return s3_login_renew(&((struct s3 *)self)->login, self, call, error);
}

static void authorize(const struct origin *self, const char *url, struct buf *lines)
{
    const struct s3 *s3 = (const struct s3 *)self;
    struct s3_request request = {url, s3->region, time(NULL), s3->login.profile.requester_pays};

    if (s3->login.keys.id.length > 0)
        s3_sign(lines, &request, &s3->login.keys);
}

static bool refresh(struct origin *self, const struct answer *answer)
{
    return s3_login_refresh(
        &((struct s3 *)self)->login,
        is_one_of(s3_read_error(&answer->body).code, EXPIRED " InvalidAccessKeyId"));
}

/* Only the code is used: the rest of a refusal may quote the request, session token and all. */
static bool explain(struct origin *self, const struct answer *answer, struct error *error)
{
    struct s3 *s3 = (struct s3 *)self;
    struct s3_error said = s3_read_error(&answer->body);
    const char *region = s3_is_word(answer->headers.region) ? answer->headers.region : said.region;

    if (*region && strcmp(region, s3->region) != 0 && answer->headers.status <= HTTP_BAD_REQUEST) {
        memcpy(s3->right_region, region, strlen(region) + 1);
        error_set(error, EIO, "the bucket is in %s, not %s; set AWS_REGION=%s", region, s3->region,
                  region);
        return true;
    }
    for (size_t i = 0; i < COUNT_OF(REFUSALS); i++) {
        if (is_one_of(said.code, REFUSALS[i].codes)) {
            error_set(error, REFUSALS[i].code, "%s", REFUSALS[i].text);
            return true;
        }
    }
    if (said.names_kms && !http_is_outage(answer))
        error_set(error, EIO,
                  "the object is encrypted with a KMS key that cannot be used; check that the key "
                  "is enabled, and ask for kms:Decrypt on it");
    else if (answer->headers.status != HTTP_FORBIDDEN)
        return false;
    else if (s3->login.profile.source != KEYS_NONE)
        error_set(error, EACCES,
                  "access is denied; check the name, and that the key has s3:ListBucket and "
                  "s3:GetObject%s",
                  s3->login.profile.requester_pays
                      ? ""
                      : "; if the requester pays for this bucket, set AWS_REQUEST_PAYER=requester");
    else
        error_set(error, EACCES,
                  "access is denied; no keys were found, so set AWS_ACCESS_KEY_ID and "
                  "AWS_SECRET_ACCESS_KEY, or "
                  "an AWS_PROFILE that has them. For the role of an EC2 instance, use a profile "
                  "with \"credential_process = aws configure export-credentials --profile default "
                  "--format process\"");
    return true;
}

/* The names are in order, as a signature needs them. The prefix comes last. */
static void put_list_url(struct buf *url, const struct s3 *s3, const struct buf *token, bool deep)
{
    buf_truncate(url, 0);
    buf_printf(url, "%s?", s3->bucket_url.data);
    if (token->length > 0) {
        buf_puts(url, "continuation-token=");
        address_put_word(url, token->data);
        buf_putc(url, '&');
    }
    buf_printf(url, "%sencoding-type=url&list-type=2&prefix=", deep ? "" : "delimiter=%2F&");
    address_put_word(url, buf_text(&s3->base.scope.folder));
    buf_puts(url, s3->base.scope.folder.length > 0 ? "%2F" : "");
    url->failed |= s3->base.scope.folder.failed;
}

static int confirm(struct origin *self, struct call *call, const struct row *row,
                   struct error *error)
{
    struct buf url = {0}, token = {0};
    struct answer answer = {0};
    struct listing listing;

    listing_init(&listing);
    put_list_url(&url, (struct s3 *)self, &token, false);
    address_put_word(&url, row->path);
    int result = url.failed ? fail_memory(error)
                            : http_get(self, call, &(struct get){.url = url.data}, &answer, error);
    if (result == 0)
        result = s3_read_page(&answer.body, buf_text(&self->scope.folder), &listing, &token, error);
    const struct entry *entry = listing_find(&listing, row->path);
    if (result == 0 && !(entry && entry->row.etag && strcmp(entry->row.etag, row->etag) == 0))
        result = fail_changed(error);
    listing_free(&listing);
    answer_free(&answer);
    buf_free(&url);
    buf_free(&token);
    return result;
}

static const struct origin_ops OPS = {
    .locate = locate,
    .renew = renew,
    .confirm = confirm,
    .authorize = authorize,
    .refresh = refresh,
    .explain = explain,
};

static int set_region(struct s3 *s3, const char *region, struct error *error)
{
    snprintf(s3->region, sizeof s3->region, "%s", region);
    buf_truncate(&s3->bucket_url, 0);
    if (s3_profile_bucket_url(&s3->login.profile, s3->bucket, region, &s3->bucket_url, error) < 0)
        return -1;
    return address_trim_endpoint(&s3->bucket_url, &s3->base.site, "the endpoint", error);
}

/* Sets partly_listed if it stops at the last page that it may take. */
static int list_folder(struct s3 *s3, struct call *call, bool deep, size_t pages,
                       struct error *error)
{
    struct origin *self = &s3->base;
    struct buf url = {0}, token = {0};
    struct answer answer = {0};
    int result;

    do {
        put_list_url(&url, s3, &token, deep);
        result = url.failed ? fail_memory(error)
                            : http_get(self, call, &(struct get){.url = url.data}, &answer, error);
        if (result == 0)
            result = s3_read_page(&answer.body, buf_text(&s3->base.scope.folder), &self->listing,
                                  &token, error);
        if (result == 0 && token.length > 0)
            result = listing_turn_page(&self->listing, error);
    } while (result == 0 && token.length > 0 && --pages > 0);
    self->partly_listed |= token.length > 0;
    answer_free(&answer);
    buf_free(&url);
    buf_free(&token);
    return result;
}

/* The first request is the one that learns the region. */
static int list_prefix(struct s3 *s3, struct call *call, struct error *error)
{
    if (list_folder(s3, call, true, SIZE_MAX, error) == 0)
        return 0;
    if (!s3->right_region[0])
        return -1;
    call_note(call, "%s, which saves a request", error->text);
    return set_region(s3, s3->right_region, error) < 0
               ? -1
               : list_folder(s3, call, true, SIZE_MAX, error);
}

/* An object can be read by someone who may not list, and then its neighbours are asked for. */
static int open_object(struct s3 *s3, struct call *call, struct error *error)
{
    struct origin *self = &s3->base;

    buf_puts(&self->file, path_name(s3->base.scope.folder.data));
    buf_truncate(&s3->base.scope.folder, path_folder_length(s3->base.scope.folder.data));
    if (origin_probe(self, call, buf_text(&self->file), error) < 0)
        return error->code == ENOENT
                   ? fail_code(error, ENOENT, "the bucket has no object or folder of that name")
                   : -1;
    int result = list_folder(s3, call, true, NEIGHBOUR_PAGES_MAX, error);
    if (result == 0 && self->partly_listed)
        result = list_folder(s3, call, false, NEIGHBOUR_PAGES_MAX, error);
    self->partly_listed |= result < 0;
    return result < 0 && error->code != EACCES ? -1 : 0;
}

static int parse_url(struct s3 *s3, const char *url, struct error *error)
{
    const char *bucket = url + strlen("s3://");
    size_t length = strcspn(bucket, "/");
    const char *key = bucket + length + (bucket[length] == '/');

    snprintf(s3->bucket, sizeof s3->bucket, "%.*s", (int)length, bucket);
    if (length >= sizeof s3->bucket || !s3_is_word(s3->bucket) || !is_clean_path(s3->bucket))
        return fail(error, "does not name a bucket; write s3://BUCKET/PREFIX");
    buf_add(&s3->base.scope.folder, key, strlen(key) - ends_with(key, "/"));
    if (s3->base.scope.folder.failed)
        return fail_memory(error);
    if (*key && !is_clean_path(buf_text(&s3->base.scope.folder)))
        return fail(error, "has a prefix with an empty, \".\" or \"..\" part");
    return 0;
}

static int prepare(struct origin *self, struct error *error)
{
    struct s3_login *login = &((struct s3 *)self)->login;

    if (s3_login_prepare(login, error) < 0)
        return -1;
    if (login->profile.ca_bundle) {
        buf_truncate(&self->roots_file, 0);
        put_absolute(&self->roots_file, login->profile.ca_bundle);
    }
    return 0;
}

static int open_s3(struct origin *self, struct call *call, const char *url, struct error *error)
{
    struct s3 *s3 = (struct s3 *)self;

    self->ops = &OPS;
    self->route = ROUTE_DIRECT;
    if (parse_url(s3, url, error) < 0 || set_region(s3, s3->login.profile.region, error) < 0)
        return -1;
    int result = list_prefix(s3, call, error);
    if (s3->base.scope.folder.length > 0 && !self->listing.top.members &&
        (result == 0 || error->code == EACCES))
        result = open_object(s3, call, error);

    buf_printf(&self->root, "s3://%s", s3->bucket);
    path_append(&self->root, buf_text(&self->scope.folder), self->scope.folder.length);
    buf_puts(&self->scope.name, s3->bucket_url.data);
    return result;
}

const struct service S3_SERVICE = {
    .schemes = "s3",
    .size = sizeof(struct s3),
    .roots_variables = "AWS_CA_BUNDLE SSL_CERT_FILE CURL_CA_BUNDLE",
    .timeout_variables = "WEIGHTFS_TIMEOUT",
    .prepare = prepare,
    .open = open_s3,
};

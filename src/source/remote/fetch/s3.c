/* s3://BUCKET/PREFIX, at Amazon or at any server that speaks its protocol. */
#include <stdio.h>
#include <string.h>

#include "source/remote/fetch/http.h"
#include "source/remote/fetch/s3_profile.h"
#include "source/remote/fetch/s3_xml.h"
#include "source/remote/fetch/settings.h"
#include "util/checked.h"
#include "util/path.h"
#include "util/text.h"

enum {
    /* One object may have millions of neighbours, and only its manifests are wanted of them. */
    NEIGHBOUR_PAGES_MAX = 10
};

struct s3 {
    struct origin base;
    struct s3_profile profile;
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
    {"InvalidAccessKeyId", EACCES, "the access key is unknown; check AWS_ACCESS_KEY_ID"},
    {"SignatureDoesNotMatch", EACCES, "the secret key is wrong; check AWS_SECRET_ACCESS_KEY"},
    {"ExpiredToken InvalidToken TokenRefreshRequired", EACCES,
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

static void authorize(const struct origin *self, struct credentials *credentials)
{
    const struct s3_profile *profile = &((const struct s3 *)self)->profile;

    if (profile->key.length == 0)
        return;
    buf_printf(&credentials->aws_scheme, "aws:amz:%s:s3", profile->region.data);
    buf_puts(&credentials->aws_key, profile->key.data);
    buf_puts(&credentials->aws_secret, profile->secret.data);
    if (profile->session.length > 0)
        buf_printf(&credentials->header, "x-amz-security-token: %s", profile->session.data);
}

static void refresh(struct origin *self)
{
    s3_profile_refresh(&((struct s3 *)self)->profile);
}

/* Only the code is used: the rest of a refusal may quote the request, session token and all. */
static bool explain(struct origin *self, const struct answer *answer, struct error *error)
{
    struct s3 *s3 = (struct s3 *)self;
    struct s3_error said = s3_read_error(&answer->body);
    const char *region = s3_is_word(answer->headers.region) ? answer->headers.region : said.region;

    if (*region && strcmp(region, s3->profile.region.data) != 0 &&
        answer->headers.status <= HTTP_BAD_REQUEST) {
        memcpy(s3->right_region, region, strlen(region) + 1);
        error_set(error, EIO, "the bucket is in %s, not %s; set AWS_REGION=%s", region,
                  s3->profile.region.data, region);
        return true;
    }
    for (size_t i = 0; i < COUNT_OF(REFUSALS); i++) {
        if (is_one_of(said.code, REFUSALS[i].codes)) {
            error_set(error, REFUSALS[i].code, "%s", REFUSALS[i].text);
            return true;
        }
    }
    if (answer->headers.status != HTTP_FORBIDDEN)
        return false;
    error_set(error, EACCES, "access is denied; %s",
              s3->profile.key.length > 0
                  ? "check the name, and that the key has s3:ListBucket and s3:GetObject"
                  : "no keys were found, so set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
                    "an AWS_PROFILE that has them");
    return true;
}

static const struct origin_ops OPS = {
    .locate = locate,
    .authorize = authorize,
    .refresh = refresh,
    .explain = explain,
};

/* A name with a dot would not match Amazon's certificate, and an old one may be no host name. */
static bool fits_host_name(const char *bucket)
{
    return !bucket[strspn(bucket, "abcdefghijklmnopqrstuvwxyz0123456789-")];
}

static int set_endpoint(struct s3 *s3, struct error *error)
{
    const char *given = setting("AWS_ENDPOINT_URL_S3 AWS_ENDPOINT_URL");
    const char *region = buf_text(&s3->profile.region);
    bool in_host = !given && fits_host_name(s3->bucket);
    char amazon[3 * S3_WORD_SIZE];

    if (!s3_is_word(region))
        return fail(error, "\"%s\" is not the name of a region; check AWS_REGION", region);
    snprintf(amazon, sizeof amazon, "https://%s%ss3.%s.amazonaws.com%s", in_host ? s3->bucket : "",
             in_host ? "." : "", region, starts_with(region, "cn-") ? ".cn" : "");
    if (origin_set_endpoint(&s3->base, &s3->bucket_url, given ? given : amazon, "AWS_ENDPOINT_URL",
                            error) < 0)
        return -1;
    if (!in_host)
        buf_printf(&s3->bucket_url, "/%s", s3->bucket);
    return s3->bucket_url.failed ? fail_memory(error) : 0;
}

/* libcurl before 8.3 signs a query as it is written, so the names are in order. */
static void put_page_url(struct buf *url, const struct s3 *s3, const struct buf *token, bool deep)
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

/* Sets partly_listed if it stops at the last page that it may take. */
static int list_folder(struct s3 *s3, struct call *call, bool deep, size_t pages,
                       struct error *error)
{
    struct origin *self = &s3->base;
    struct buf url = {0}, token = {0};
    struct answer answer = {0};
    int result;

    do {
        put_page_url(&url, s3, &token, deep);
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
    buf_truncate(&s3->profile.region, 0);
    buf_puts(&s3->profile.region, s3->right_region);
    return set_endpoint(s3, error) < 0 ? -1 : list_folder(s3, call, true, SIZE_MAX, error);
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

static int open_s3(struct origin *self, struct call *call, const char *url, struct error *error)
{
    struct s3 *s3 = (struct s3 *)self;

    self->ops = &OPS;
    self->route = ROUTE_DIRECT;
    if (parse_url(s3, url, error) < 0 || s3_profile_load(&s3->profile, error) < 0 ||
        set_endpoint(s3, error) < 0)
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
    .open = open_s3,
};

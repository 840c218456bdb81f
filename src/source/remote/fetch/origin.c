#include "source/remote/fetch/origin.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "source/remote/fetch/http.h"
#include "source/remote/fetch/hub_name.h"
#include "source/remote/fetch/restrict.h"
#include "source/remote/fetch/settings.h"
#include "util/checked.h"
#include "util/text.h"

enum {
    PATIENCE_SECONDS = 10,
    PATIENCE_SECONDS_MAX = 86400,
    RETRIES = 5,
    RETRIES_MAX = 1000,
    /* A file's time names its content once the file is this much older than the answer. */
    SETTLED_SECONDS = 2,
};

static const struct service *const SERVICES[] = {&HUB_SERVICE, &S3_SERVICE, &WEB_SERVICE};

static const struct service *service_for(const char *url)
{
    char scheme[8];

    snprintf(scheme, sizeof scheme, "%.*s", (int)strcspn(url, ":"), url);
    for (size_t i = 0; i < COUNT_OF(SERVICES); i++) {
        if (remote_is_url(url) && is_one_of(scheme, SERVICES[i]->schemes))
            return SERVICES[i];
    }
    return NULL;
}

/* A libcurl that came in a wheel looks for them where the system that built it keeps them. */
static const char *system_roots(void)
{
    static const char *const bundles[] = {
        "/etc/ssl/certs/ca-certificates.crt",                /* Debian, Arch */
        "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", /* Fedora, RHEL */
        "/etc/ssl/ca-bundle.pem",                            /* SUSE */
        "/etc/ssl/cert.pem",
    };
    const char *own = curl_version_info(CURLVERSION_NOW)->cainfo;

    for (size_t i = 0; i < COUNT_OF(bundles) && own && access(own, F_OK) < 0; i++) {
        if (access(bundles[i], F_OK) == 0)
            return bundles[i];
    }
    return NULL;
}

static void read_settings(struct origin *origin, const struct service *service)
{
    const char *file = setting(service->roots_variables), *folder = setting("SSL_CERT_DIR");

    origin->roots_variables = service->roots_variables;
    if (file || (file = system_roots()))
        put_absolute(&origin->roots_file, file);
    if (folder)
        put_absolute(&origin->roots_folder, folder);
    origin->retries = (unsigned)setting_number("WEIGHTFS_RETRIES", RETRIES, RETRIES_MAX);
    origin->patience =
        setting_number(service->timeout_variables, PATIENCE_SECONDS, PATIENCE_SECONDS_MAX);
}

/* *made is set if there was memory for it, and is never freed. */
static int open_service(struct origin **made, struct call *call, const char *url,
                        struct cache *cache, struct error *error)
{
    const struct service *service = service_for(url);
    struct origin *origin = *made = service ? calloc(1, service->size) : NULL;

    if (!origin)
        return service ? fail_memory(error) : fail(error, "is no hf://, s3:// or http(s):// URL");
    *origin = (struct origin){
        .cache = cache, .lock = LOCK_INIT(LOCK_REMOTE), .changed = PTHREAD_COND_INITIALIZER};
    listing_init(&origin->listing);
    read_settings(origin, service);
    if ((service->prepare && service->prepare(origin, error) < 0) ||
        restrict_self(cache ? cache_folder(cache) : -1, error) < 0 ||
        service->open(origin, call, url, error) < 0)
        return -1;
    if (origin->root.failed || origin->scope.name.failed || origin->scope.folder.failed ||
        origin->file.failed || origin->roots_file.failed || origin->roots_folder.failed)
        return fail_memory(error);
    if (origin->listing.skipped > 0)
        call_note(call, "%s: left out %s of its files, whose names cannot be paths",
                  buf_text(&origin->root), grouped(origin->listing.skipped).text);
    return 0;
}

struct origin *origin_open(struct call *call, const char *url, struct cache *cache,
                           struct error *error)
{
    struct origin *origin;
    struct buf hub = {0};
    enum hub_page page = hub_name_of_page(url, &hub);
    int result = open_service(&origin, call, page == PAGE_OF_HUB ? hub.data : url, cache, error);

    if (page == PAGE_OR_FILE && origin && origin->is_page)
        result = open_service(&origin, call, hub.data, cache, error);
    buf_free(&hub);
    return result < 0 ? NULL : origin;
}

void origin_put_path(const struct origin *origin, const char *path, struct buf *url)
{
    address_put_path(url, buf_text(&origin->scope.folder));
    buf_puts(url, origin->scope.folder.length > 0 ? "/" : "");
    address_put_path(url, path);
}

static uint64_t size_in(const struct headers *headers)
{
    if (headers->status == HTTP_BAD_RANGE)
        return headers->total == UNKNOWN || headers->total == 0 ? 0 : UNKNOWN;
    return headers->has_range ? headers->total
                              : (headers->status == HTTP_OK ? headers->length : UNKNOWN);
}

static bool names_its_version(const struct headers *headers)
{
    return (headers->etag[0] && !headers->weak_etag) ||
           (headers->modified != UNKNOWN && headers->date != UNKNOWN &&
            headers->modified + SETTLED_SECONDS <= headers->date);
}

static int list_answer(struct origin *origin, const char *path, const char *url,
                       const struct answer *answer, struct error *error)
{
    const struct headers *headers = &answer->headers;
    const char *query = strchr(url, '?');
    uint8_t random[16];
    char once[2 * sizeof random + 1];
    struct row row = {.path = path,
                      .size = size_in(headers),
                      .modified = headers->modified == UNKNOWN ? 0 : headers->modified,
                      .etag = headers->etag,
                      /* A gateway need not know the ETag of where it redirects to. */
                      .weak_etag =
                          headers->weak_etag || (origin->route == ROUTE_DIRECT && answer->hops > 0),
                      .version = query};

    if (row.size == UNKNOWN)
        return fail_code(error, EIO, "%s does not say how large the file is; download it instead",
                         answer->site.host);
    if (headers->encoded && origin->route != ROUTE_DIRECT)
        return fail_code(error, EIO, "%s sends the file only compressed; download it instead",
                         answer->site.host);
    /* Without a version, nothing that an earlier mount fetched can be trusted to be this file. */
    if (!names_its_version(headers)) {
        if (getrandom(random, sizeof random, 0) != (ssize_t)sizeof random)
            return fail_errno(error, "cannot get random bytes");
        hex_encode(random, sizeof random, once);
        row.version = once;
    }
    lock_acquire(&origin->lock);
    int result = listing_add(&origin->listing, &row, error);
    lock_release(&origin->lock);
    return result;
}

/* One byte is read, to keep the connection. A server that sends all of the file is cut off. */
static enum flow take_first_byte(void *context, const struct answer *answer, uint64_t offset,
                                 const uint8_t *bytes, size_t length, struct error *error)
{
    (void)context, (void)answer, (void)bytes, (void)error;
    return offset + length <= 1 ? FLOW_MORE : FLOW_ENOUGH;
}

int origin_probe(struct origin *origin, struct call *call, const char *path, struct error *error)
{
    struct buf url = {0};
    struct answer answer = {0};

    origin->ops->locate(origin, path, &url);
    /* Not HEAD, which a presigned URL refuses. */
    struct get get = {.url = buf_text(&url), .end = 1, .sink = take_first_byte};
    int result = url.failed ? fail_memory(error) : http_get(origin, call, &get, &answer, error);

    if (strcmp(path, buf_text(&origin->file)) == 0)
        origin->is_page = answer.headers.is_html;
    if (result == 0 || answer.headers.status == HTTP_BAD_RANGE)
        result = list_answer(origin, path, get.url, &answer, error);
    answer_free(&answer);
    buf_free(&url);
    return result;
}

static struct entry *find_listed(struct origin *origin, const char *path)
{
    lock_acquire(&origin->lock);
    struct entry *entry = listing_find(&origin->listing, path);
    lock_release(&origin->lock);
    return entry;
}

int origin_find(struct origin *origin, struct call *call, const char *path, struct entry **entry,
                struct error *error)
{
    *entry = find_listed(origin, path);
    if (*entry || !origin->partly_listed || !is_clean_path(path))
        return 0;
    /* To someone who may not list, a server often says "forbidden" for what is not there. */
    if (origin_probe(origin, call, path, error) < 0)
        return error->code == ENOENT || error->code == EACCES ? 0 : -1;
    *entry = find_listed(origin, path);
    return 0;
}

#include "source/remote/fetch/origin.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "source/remote/fetch/http.h"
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

static void read_settings(struct origin *origin, const struct service *service)
{
    const char *file = setting(service->roots_variables), *folder = setting("SSL_CERT_DIR");

    origin->roots_variables = service->roots_variables;
    if (file)
        put_absolute(&origin->roots_file, file);
    if (folder)
        put_absolute(&origin->roots_folder, folder);
    origin->retries = (unsigned)setting_number("WEIGHTFS_RETRIES", RETRIES, RETRIES_MAX);
    origin->patience =
        setting_number(service->timeout_variables, PATIENCE_SECONDS, PATIENCE_SECONDS_MAX);
}

struct origin *origin_open(struct call *call, const char *url, struct cache *cache,
                           struct error *error)
{
    const struct service *service = service_for(url);
    struct origin *origin = service ? calloc(1, service->size) : NULL;

    if (!origin) {
        (void)(service ? fail_memory(error) : fail(error, "is no hf://, s3:// or http(s):// URL"));
        return NULL;
    }
    *origin = (struct origin){
        .cache = cache, .lock = LOCK_INIT(LOCK_REMOTE), .changed = PTHREAD_COND_INITIALIZER};
    listing_init(&origin->listing);
    read_settings(origin, service);
    if (service->open(origin, call, url, error) < 0)
        return NULL; /* the program is about to end */
    if (origin->root.failed || origin->scope.name.failed || origin->scope.folder.failed ||
        origin->file.failed || origin->roots_file.failed || origin->roots_folder.failed) {
        (void)fail_memory(error);
        return NULL;
    }
    if (origin->listing.skipped > 0)
        call_note(call, "%s: left out %s of its files, whose names cannot be paths",
                  buf_text(&origin->root), grouped(origin->listing.skipped).text);
    return origin;
}

void origin_put_path(const struct origin *origin, const char *path, struct buf *url)
{
    address_put_path(url, buf_text(&origin->scope.folder));
    buf_puts(url, origin->scope.folder.length > 0 ? "/" : "");
    address_put_path(url, path);
}

int origin_set_endpoint(struct origin *origin, struct buf *endpoint, const char *url,
                        const char *variable, struct error *error)
{
    size_t length = strlen(url);

    while (length > 0 && url[length - 1] == '/')
        length--;
    buf_truncate(endpoint, 0);
    buf_add(endpoint, url, length);
    if (endpoint->failed)
        return fail_memory(error);
    if (strpbrk(url, "?#") || !site_of(buf_text(endpoint), &origin->site))
        return fail(error, "%s must be an http:// or https:// URL with no query", variable);
    return 0;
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
                      .weak_etag = headers->weak_etag,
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

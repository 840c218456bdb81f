#include "source/remote/fetch/download.h"

#include <string.h>

#include "source/remote/fetch/http.h"
#include "util/checked.h"
#include "util/parallel.h"

enum {
    SKIP_BYTES_MAX = 64 << 20,
    /* One request reads a file this small, so there is no use in learning where it is. */
    RESOLVE_BYTES_MIN = 16 << 10,
};

struct download {
    struct object *object;
    struct call *call;
    uint64_t first;
    uint64_t position;
    uint64_t end;
    download_sink sink;
    void *context;

    struct buf url;
    bool resolved;     /* the URL is not the file's own, but where that led */
    bool adopted;      /* see adopt_etag */
    unsigned expiries; /* of resolved URLs, since the last progress */
    uint64_t body_at;  /* the part of the file that this answer holds */
    uint64_t body_end;
};

/* Servers ignore If-Match, so every answer is compared too. */
static bool is_another_version(const struct object *object, const struct headers *headers)
{
    const struct row *row = object->row;
    uint64_t total = headers->has_range ? headers->total : headers->length;

    if (total != UNKNOWN && total != row->size)
        return true;
    lock_assert_held(&object->origin->lock);
    if (row->etag && headers->etag[0] && strcmp(row->etag, headers->etag) != 0 &&
        strcmp(buf_text(&object->other_etag), headers->etag) != 0)
        return true;
    return object->origin->route == ROUTE_UNKNOWN && (!row->etag || row->weak_etag) &&
           row->modified != 0 && headers->modified != UNKNOWN && headers->modified != row->modified;
}

/* Works out which part of the file an answer holds. Without Content-Range it is all of it. */
static int place_body(struct download *download, const struct answer *answer, struct error *error)
{
    const struct headers *headers = &answer->headers;
    struct object *object = download->object;
    bool whole = !headers->has_range;

    download->body_at = whole ? 0 : headers->first;
    download->body_end = whole ? object->row->size : headers->end;
    if (whole && (headers->status != HTTP_OK || headers->length == UNKNOWN))
        return fail_code(error, EIO, "%s does not say which bytes it sent", answer->site.host);
    lock_acquire(&object->origin->lock);
    bool changed = is_another_version(object, headers);
    lock_release(&object->origin->lock);
    if (changed)
        return fail_changed(error);
    if (download->body_at > download->position || download->body_end <= download->position ||
        download->body_end > object->row->size ||
        (headers->length != UNKNOWN && headers->length != download->body_end - download->body_at))
        return fail_code(error, EIO, "%s sent another range than was asked for", answer->site.host);

    lock_acquire(&object->origin->lock);
    object->ignores_ranges = whole || download->body_at < download->position;
    lock_release(&object->origin->lock);
    if (download->first > download->body_at + SKIP_BYTES_MAX)
        return fail_code(error, ESPIPE,
                         "%s ignores ranges, so the whole file must fit in the cache; raise "
                         "cache_size=, or download it",
                         answer->site.host);
    return 0;
}

static enum flow take_body(void *context, const struct answer *answer, uint64_t offset,
                           const uint8_t *bytes, size_t length, struct error *error)
{
    struct download *download = context;

    if (offset == 0 && place_body(download, answer, error) < 0)
        return FLOW_FAILED;
    uint64_t at = download->body_at + offset, end = min_u64(at + length, download->end);

    if (at + length > download->body_end) {
        error_set(error, EIO, "%s sent more than the range that it named", answer->site.host);
        return FLOW_FAILED;
    }
    call_count_fetched(length);
    if (end > download->position) {
        download->sink(download->context, bytes + (download->position - at),
                       (size_t)(end - download->position));
        download->position = end;
    }
    return end == download->end && download->body_end > end ? FLOW_ENOUGH : FLOW_MORE;
}

/* Without Range, or the signed URL would be good for that range alone. */
static int resolve(struct download *download, struct answer *answer, struct error *error)
{
    struct object *object = download->object;
    struct origin *origin = object->origin;
    struct get get = {.url = download->url.data, .head = true};

    lock_assert_held(&origin->lock);
    object->resolving = true;
    lock_release(&origin->lock);
    int result = http_get(origin, download->call, &get, answer, error);
    lock_acquire(&origin->lock);
    object->resolving = false;
    pthread_cond_broadcast(&origin->changed);

    if (result == 0) {
        buf_free(&object->location);
        object->location = answer->url;
        answer->url = (struct buf){0};
    } else if (origin->route == ROUTE_UNKNOWN && error->code != ECANCELED &&
               !http_is_outage(answer)) {
        object->unresolvable = true;
        return 0;
    }
    return result;
}

/* Resolves are rationed, so one thread does it for all. */
static int choose_url(struct download *download, struct answer *answer, struct error *error)
{
    struct object *object = download->object;
    struct origin *origin = object->origin;
    bool direct = origin->route == ROUTE_DIRECT || object->row->size <= RESOLVE_BYTES_MIN;
    int result = 0;

    buf_truncate(&download->url, 0);
    origin->ops->locate(origin, object->row->path, &download->url);
    if (download->url.failed)
        return fail_memory(error);
    lock_acquire(&origin->lock);
    while (result == 0 && object->resolving)
        result = call_wait(download->call, &origin->changed, &origin->lock, error);
    if (result == 0 && !direct && !object->unresolvable && object->location.length == 0)
        result = resolve(download, answer, error);
    download->resolved =
        object->location.length > 0 && strcmp(object->location.data, download->url.data) != 0;
    if (download->resolved) {
        buf_truncate(&download->url, 0);
        buf_puts(&download->url, object->location.data);
    }
    lock_release(&origin->lock);
    return download->url.failed ? fail_memory(error) : result;
}

/* A signed URL may expire with any status. */
static bool may_have_expired(const struct download *download, const struct answer *answer)
{
    const struct origin *origin = download->object->origin;
    unsigned status = answer->headers.status;

    return status != 0 && !answer_is_success(answer) && status != HTTP_PRECONDITION_FAILED &&
           status != HTTP_BAD_RANGE &&
           (download->resolved ||
            (answer->hops > 0 &&
             (origin->route == ROUTE_DIRECT || !site_equal(&answer->site, &origin->site))));
}

/* Unless another thread has already put a new one in its place. */
static void drop_location(struct download *download, bool refused)
{
    struct object *object = download->object;

    double now = monotonic_seconds();

    lock_acquire(&object->origin->lock);
    /* If a fresh one fails too, it may have been signed for HEAD alone. */
    if (refused && ++download->expiries > 1 && object->origin->route == ROUTE_UNKNOWN)
        object->unresolvable = true;
    /* In an outage, readers that fail at once would use up the ration of resolves. */
    if (object->unresolvable || (strcmp(buf_text(&object->location), download->url.data) == 0 &&
                                 (refused || now >= object->dropped_at + 1))) {
        buf_free(&object->location);
        object->dropped_at = now;
    }
    lock_release(&object->origin->lock);
}

/*
 * Where a gateway redirects to, the file may have an ETag of its own. The first that is seen there
 * counts as this version's, if the gateway then still lists this version.
 */
static int adopt_etag(struct download *download, const char *etag, struct error *error)
{
    struct object *object = download->object;
    struct origin *origin = object->origin;

    download->adopted = true;
    if (origin->ops->confirm(origin, download->call, object->row, error) < 0)
        return -1;
    lock_acquire(&origin->lock);
    if (object->other_etag.length == 0)
        buf_puts(&object->other_etag, etag);
    lock_release(&origin->lock);
    return 0;
}

static int ask_for_rest(struct download *download, struct answer *answer, struct error *error)
{
    const struct row *row = download->object->row;
    uint64_t before = download->position;
    struct get get = {.url = download->url.data,
                      .first = before,
                      .end = download->end,
                      .if_match = row->weak_etag ? NULL : row->etag,
                      .sink = take_body,
                      .context = download};

    if (http_try(download->object->origin, download->call, &get, answer, error) == 0) {
        if (download->position > before)
            return 0;
        return fail_code(error, EAGAIN, "%s sent none of the range", answer->site.host);
    }
    if (error->code == ESTALE && answer->hops > 0 && download->object->origin->ops->confirm &&
        row->etag && !download->adopted)
        return adopt_etag(download, answer->headers.etag, error);
    bool expired = may_have_expired(download, answer);
    if (download->position == before && error->code != ECANCELED)
        drop_location(download, expired && !http_is_outage(answer));
    if (expired) {
        error->code = EAGAIN;
    } else if (error->code == ENOENT) {
        return fail_code(error, ESTALE, "is no longer on the server");
    }
    return -1;
}

int download(struct object *object, struct call *call, uint64_t first, uint64_t end,
             download_sink sink, void *context, struct error *error)
{
    struct download download = {.object = object,
                                .call = call,
                                .first = first,
                                .position = first,
                                .end = end,
                                .sink = sink,
                                .context = context};
    struct answer answer = {0};
    struct retry retry = {0};
    int result = 0;

    while (result == 0 && download.position < end) {
        uint64_t before = download.position;

        result = choose_url(&download, &answer, error);
        if (result < 0 || ask_for_rest(&download, &answer, error) == 0)
            continue;
        if (download.position > before && error->code == EAGAIN) {
            retry = (struct retry){0};
            download.expiries = 0;
        } else if (!http_retry(object->origin, call, &retry, &answer, error)) {
            result = -1;
        }
    }
    answer_free(&answer);
    buf_free(&download.url);
    return result;
}

#include "source/remote/fetch/http.h"

#include <string.h>

#include "util/checked.h"
#include "util/parallel.h"

enum {
    REDIRECTS_MAX = 20,
    /* An address that has never answered is more likely mistyped than busy. */
    FIRST_CONTACT_RETRIES = 2,
    WAIT_SECONDS_MAX = 330, /* the Hub's quotas last five minutes */
    WARNING_SECONDS = 10,
};

static const double PAUSES[] = {0.1, 0.4, 1.5, 4, 8};

int fail_changed(struct error *error)
{
    return fail_code(error, ESTALE,
                     "has changed on the server; mount it again for the new version");
}

static bool may_pass(unsigned status)
{
    return status == HTTP_REQUEST_TIMEOUT || status == HTTP_TOO_MANY ||
           status == HTTP_SERVER_ERROR || status == HTTP_BAD_GATEWAY ||
           status == HTTP_UNAVAILABLE || status == HTTP_GATEWAY_TIMEOUT;
}

bool http_is_outage(const struct answer *answer)
{
    return answer->headers.status == 0 || may_pass(answer->headers.status);
}

static int explain_status(const struct answer *answer, struct error *error)
{
    const char *host = answer->site.host;
    unsigned status = answer->headers.status;

    switch (status) {
    case HTTP_UNAUTHORIZED:
    case HTTP_FORBIDDEN:
        return fail_code(error, EACCES,
                         "%s refuses access (HTTP %u); check the password, or whether a signed "
                         "URL has expired",
                         host, status);
    case HTTP_NOT_FOUND:
    case HTTP_GONE:
        return fail_code(error, ENOENT, "%s does not have it (HTTP %u)", host, status);
    case HTTP_PRECONDITION_FAILED:
    case HTTP_BAD_RANGE:
        return fail_changed(error);
    case HTTP_TOO_MANY:
        return fail_code(error, EAGAIN, "the rate limit of %s is used up; try again later", host);
    default:
        return fail_code(error, may_pass(status) ? EAGAIN : EIO, "%s answered HTTP %u", host,
                         status);
    }
}

static void credentials_free(struct credentials *credentials)
{
    buf_free(&credentials->header);
    buf_free(&credentials->aws_scheme);
    buf_free(&credentials->aws_key);
    buf_free(&credentials->aws_secret);
}

static bool same_text(const struct buf *a, const struct buf *b)
{
    return strcmp(buf_text(a), buf_text(b)) == 0;
}

/* A login may have been renewed on disk, by another program, since these were read. */
static bool has_newer_credentials(struct origin *origin, const struct credentials *used)
{
    struct credentials now = {0};

    if (!origin->ops->refresh)
        return false;
    origin->ops->refresh(origin);
    origin->ops->authorize(origin, &now);
    bool newer = !same_text(&now.header, &used->header) ||
                 !same_text(&now.aws_key, &used->aws_key) ||
                 !same_text(&now.aws_secret, &used->aws_secret);
    credentials_free(&now);
    return newer;
}

/* With the lock held. */
static int explain_refusal(struct origin *origin, const struct credentials *used,
                           const struct answer *answer, struct error *error)
{
    unsigned status = answer->headers.status;
    bool own = site_equal(&answer->site, &origin->site);

    if (!own || !origin->ops->explain || !origin->ops->explain(origin, answer, error))
        explain_status(answer, error);
    if (own && status >= HTTP_BAD_REQUEST && status <= HTTP_FORBIDDEN &&
        has_newer_credentials(origin, used))
        error->code = EAGAIN;
    return -1;
}

/* Succeeds for a success, and for a redirect that may be followed. */
static int ask_site(struct origin *origin, struct call *call, const struct get *get,
                    struct answer *answer, struct error *error)
{
    struct credentials credentials = {0};

    lock_acquire(&origin->lock);
    if (origin->ops->authorize && site_equal(&answer->site, &origin->site))
        origin->ops->authorize(origin, &credentials);
    lock_release(&origin->lock);

    int result = exchange(origin, call, get, &credentials, answer, error);

    lock_acquire(&origin->lock);
    origin->has_answered |= answer->headers.status != 0;
    if (result == 0 && !answer_is_success(answer) &&
        !(answer_is_redirect(answer) && origin->route != ROUTE_DIRECT))
        result = explain_refusal(origin, &credentials, answer, error);
    lock_release(&origin->lock);
    credentials_free(&credentials);
    return result;
}

static int move_to(struct answer *answer, const char *reference, struct error *error)
{
    if (address_follow(&answer->url, reference, error) < 0)
        return -1;
    return site_of(answer->url.data, &answer->site) ? 0 : fail_memory(error);
}

int http_try(struct origin *origin, struct call *call, const struct get *get, struct answer *answer,
             struct error *error)
{
    answer_free(answer);
    if (origin->offline)
        return fail_code(error, EIO, "is not in the cache, and %s", origin->offline);
    if (move_to(answer, get->url, error) < 0)
        return -1;
    for (answer->hops = 0; answer->hops <= REDIRECTS_MAX; answer->hops++) {
        if (ask_site(origin, call, get, answer, error) < 0)
            return -1;
        if (!answer_is_redirect(answer))
            return 0;
        if (move_to(answer, answer->location.data, error) < 0)
            return fail_within(error, "a redirect");
        if (get->head && !site_equal(&answer->site, &origin->site))
            return 0;
    }
    return fail_code(error, EIO, "is redirected more than %d times", REDIRECTS_MAX);
}

/* Many threads meet the same outage, and one line for each would flood the log. */
static void warn(struct origin *origin, struct call *call, double pause, const struct error *error)
{
    double now = monotonic_seconds();

    lock_acquire(&origin->lock);
    bool due = origin->last_warning == 0 || now - origin->last_warning >= WARNING_SECONDS;
    origin->last_warning = due ? now : origin->last_warning;
    lock_release(&origin->lock);
    if (due)
        call_note(call, "waiting %.0f s: %s", pause, error->text);
}

bool http_retry(struct origin *origin, struct call *call, struct retry *retry,
                const struct answer *answer, struct error *error)
{
    uint64_t asked = answer->headers.wait;

    if (error->code != EAGAIN)
        return false;
    if (answer->hops > retry->hops) /* it got further, and this is another server's fault */
        *retry = (struct retry){.hops = answer->hops, .waited = retry->waited};
    lock_acquire(&origin->lock);
    uint64_t allowed =
        origin->has_answered ? origin->retries : min_u64(origin->retries, FIRST_CONTACT_RETRIES);
    lock_release(&origin->lock);

    double pause = PAUSES[min_u64(retry->count, COUNT_OF(PAUSES) - 1)];

    error->code = EIO;
    if (asked != UNKNOWN && may_pass(answer->headers.status)) {
        pause += (double)asked;
        retry->waited += (double)asked;
    }
    if (retry->waited > WAIT_SECONDS_MAX) {
        error_prefix(error, "was told to wait %.0f s", (double)asked);
        return false;
    }
    if (retry->count++ >= allowed)
        return false;
    if (pause >= 1)
        warn(origin, call, pause, error);
    return call_sleep(call, pause, error) == 0;
}

int http_get(struct origin *origin, struct call *call, const struct get *get, struct answer *answer,
             struct error *error)
{
    struct retry retry = {0};

    while (http_try(origin, call, get, answer, error) < 0) {
        if (!http_retry(origin, call, &retry, answer, error))
            return -1;
    }
    return 0;
}

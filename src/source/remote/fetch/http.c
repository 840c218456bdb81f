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
    OUTAGE_SECONDS = 60, /* for which it is remembered, after the last failure */
    SHUNNED_TRIES = 4,   /* no try is made for as long as these would have taken */
};

#define SLOW_SECONDS 0.25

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
    case HTTP_PAYMENT_REQUIRED:
        return fail_code(
            error, EIO, "%s wants payment (HTTP 402); its download allowance may be used up", host);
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

/* login is the one that the request was made with, if it had the origin's credentials. */
static int explain_refusal(struct origin *origin, const unsigned *login,
                           const struct answer *answer, struct error *error)
{
    unsigned status = answer->headers.status;

    lock_assert_held(&origin->lock);
    if (!login || !origin->ops->explain || !origin->ops->explain(origin, answer, error))
        explain_status(answer, error);
    if (!login || status < HTTP_BAD_REQUEST || status > HTTP_FORBIDDEN)
        return -1;
    if (origin->login == *login && origin->ops->refresh)
        origin->login += origin->ops->refresh(origin, answer);
    if (origin->login != *login)
        error->code = EAGAIN;
    return -1;
}

static bool is_out(const struct origin *origin, const struct site *site)
{
    lock_assert_held(&origin->lock);
    return monotonic_seconds() < origin->outage.ends && site_equal(site, &origin->outage.site);
}

/* A try that began at start has ended. */
static void follow_outage(struct origin *origin, const struct answer *answer, double start)
{
    double now = monotonic_seconds();

    origin->has_answered |= answer->headers.status != 0;
    if (!is_out(origin, &answer->site))
        return;
    origin->outage.ends = http_is_outage(answer) ? now + OUTAGE_SECONDS : 0;
    if (answer->headers.status == 0 && now - start > SLOW_SECONDS)
        origin->outage.shunned_until = now + SHUNNED_TRIES * (now - start);
}

/* Succeeds for a success, and for a redirect that may be followed. */
static int ask_site(struct origin *origin, struct call *call, const struct get *get,
                    struct answer *answer, struct error *error)
{
    bool direct = origin->route == ROUTE_DIRECT;
    bool own =
        !get->login && site_equal(&answer->site, &origin->site) && !(direct && answer->hops > 0);
    bool follows = !get->login && (!direct || get->sink);
    struct buf lines = {0};

    answer_reset(answer);
    if (own && origin->ops->renew && origin->ops->renew(origin, call, error) < 0)
        return -1;
    double start = monotonic_seconds();
    lock_acquire(&origin->lock);
    unsigned login = origin->login;
    bool shunned = is_out(origin, &answer->site) && start < origin->outage.shunned_until;
    if (shunned)
        *error = origin->outage.error;
    else if (own && origin->ops->authorize)
        origin->ops->authorize(origin, get->url, &lines);
    lock_release(&origin->lock);
    if (shunned)
        return -1;

    buf_puts(&lines, get->login ? get->login : "");
    int result = exchange(origin, call, get, &lines, answer, error);
    buf_free(&lines);

    lock_acquire(&origin->lock);
    if (result == 0 || error->code != ECANCELED)
        follow_outage(origin, answer, start);
    if (result == 0 && !answer_is_success(answer) && !(follows && answer_is_redirect(answer)))
        result = explain_refusal(origin, own ? &login : NULL, answer, error);
    lock_release(&origin->lock);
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

/* Whether the tries are used up, or the site has already used up those of another call. */
static bool gives_up(struct origin *origin, struct retry *retry, const struct answer *answer,
                     const struct error *error)
{
    lock_acquire(&origin->lock);
    uint64_t allowed =
        origin->has_answered ? origin->retries : min_u64(origin->retries, FIRST_CONTACT_RETRIES);
    bool unreachable = http_is_outage(answer) && answer->headers.status != HTTP_TOO_MANY;
    bool known = unreachable && is_out(origin, &answer->site), spent = retry->count++ >= allowed;

    if (unreachable && spent && !known)
        origin->outage =
            (struct outage){answer->site, *error, 0, monotonic_seconds() + OUTAGE_SECONDS};
    lock_release(&origin->lock);
    return known || spent;
}

bool http_retry(struct origin *origin, struct call *call, struct retry *retry,
                const struct answer *answer, struct error *error)
{
    uint64_t asked = answer->headers.wait;

    if (error->code != EAGAIN)
        return false;
    if (answer->hops > retry->hops) /* it got further, and this is another server's fault */
        *retry = (struct retry){.hops = answer->hops, .waited = retry->waited};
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
    if (gives_up(origin, retry, answer, error))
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

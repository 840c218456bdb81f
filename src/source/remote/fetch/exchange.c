#include "source/remote/fetch/exchange.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "util/parallel.h"
#include "util/text.h"

enum {
    RECEIVE_BYTES = 256 << 10,
    REFUSAL_BYTES_MAX = 64 << 10,
    HEADER_BYTES_MAX = 256 << 10,
    POLL_MILLISECONDS = 200,
};

struct exchange {
    const struct origin *origin;
    const struct get *get;
    struct answer *answer;
    struct error *error;
    CURL *curl;
    struct curl_slist *lines;
    enum flow flow;
    uint64_t header_bytes;
    uint64_t body_bytes;
    double last_heard;
    char detail[CURL_ERROR_SIZE];
};

static enum flow refuse_size(struct exchange *exchange, const char *what, uint64_t limit)
{
    error_set(exchange->error, EIO, "%s sent %s larger than the limit of %s",
              exchange->answer->site.host, what, human_size(limit).text);
    return FLOW_FAILED;
}

static size_t on_header(char *line, size_t size, size_t count, void *context)
{
    struct exchange *exchange = context;
    size_t length = size * count;

    exchange->last_heard = monotonic_seconds();
    exchange->header_bytes += length;
    if (exchange->header_bytes > HEADER_BYTES_MAX)
        exchange->flow = refuse_size(exchange, "headers", HEADER_BYTES_MAX);
    else if (exchange->body_bytes == 0) /* a trailer must not change what the body was taken for */
        answer_add_line(exchange->answer, line, length);
    return exchange->flow == FLOW_MORE ? length : 0;
}

static enum flow take_body(struct exchange *exchange, const uint8_t *bytes, size_t length)
{
    const struct get *get = exchange->get;
    struct answer *answer = exchange->answer;
    bool success = answer_is_success(answer);

    if (success && get->sink)
        return get->sink(get->context, answer, exchange->body_bytes, bytes, length,
                         exchange->error);
    if (!success && exchange->body_bytes + length > REFUSAL_BYTES_MAX)
        return FLOW_ENOUGH;
    if (exchange->body_bytes + length > DOCUMENT_BYTES_MAX)
        return refuse_size(exchange, "a listing", DOCUMENT_BYTES_MAX);
    buf_add(&answer->body, bytes, length);
    return FLOW_MORE;
}

static size_t on_body(char *bytes, size_t size, size_t count, void *context)
{
    struct exchange *exchange = context;
    size_t length = size * count;

    exchange->flow = take_body(exchange, (const uint8_t *)bytes, length);
    exchange->body_bytes += length;
    exchange->last_heard = monotonic_seconds();
    return exchange->flow == FLOW_MORE ? length : 0;
}

static bool set_text(CURL *curl, CURLoption option, const struct buf *text)
{
    return !text->failed &&
           (text->length == 0 || curl_easy_setopt(curl, option, text->data) == CURLE_OK);
}

static bool set_headers(struct exchange *exchange, struct buf *lines)
{
    const struct get *get = exchange->get;

    buf_puts(lines, "Accept-Encoding: identity\nExpect:");
    if (get->end > 0)
        buf_printf(lines, "\nRange: bytes=%" PRIu64 "-%" PRIu64, get->first, get->end - 1);
    if (get->if_match && (exchange->answer->hops == 0 || exchange->origin->route != ROUTE_DIRECT))
        buf_printf(lines, "\nIf-Match: \"%s\"", get->if_match);
    for (char *rest = lines->data, *line; !lines->failed && (line = strsep(&rest, "\n"));) {
        struct curl_slist *list = curl_slist_append(exchange->lines, line);

        lines->failed = !list;
        exchange->lines = list ? list : exchange->lines;
    }
    return !lines->failed &&
           curl_easy_setopt(exchange->curl, CURLOPT_HTTPHEADER, exchange->lines) == CURLE_OK;
}

static bool prepare(struct exchange *exchange, struct buf *lines)
{
    CURL *curl = exchange->curl;

    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_NOBODY, (long)exchange->get->head);
    /* Speed comes from many connections, which HTTP/2 would only add flow control to. */
    curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)RECEIVE_BYTES);
    if (exchange->get->form)
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, exchange->get->form);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, exchange->detail);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, exchange);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, exchange);
    return curl_easy_setopt(curl, CURLOPT_USERAGENT, "weightfs/" PACKAGE_VERSION) == CURLE_OK &&
           set_text(curl, CURLOPT_URL, &exchange->answer->url) &&
           set_text(curl, CURLOPT_CAINFO, &exchange->origin->roots_file) &&
           set_text(curl, CURLOPT_CAPATH, &exchange->origin->roots_folder) &&
           (!exchange->get->no_proxy || curl_easy_setopt(curl, CURLOPT_PROXY, "") == CURLE_OK) &&
           set_headers(exchange, lines);
}

/* libcurl's detail is shown for certificates alone: elsewhere it may quote a proxy's password. */
static int explain_fault(const struct exchange *exchange, CURLcode code)
{
    const struct site *site = &exchange->answer->site;
    const char *variables = exchange->origin->roots_variables;
    const struct headers *headers = &exchange->answer->headers;
    struct error *error = exchange->error;
    long tunnel = 0;

    curl_easy_getinfo(exchange->curl, CURLINFO_HTTP_CONNECTCODE, &tunnel);
    if (tunnel > HTTP_PARTIAL)
        return fail_code(error, tunnel < HTTP_SERVER_ERROR ? EIO : EAGAIN,
                         "cannot reach %s:%s: the proxy answered \"%ld %s\"; have it allow that "
                         "host, or check https_proxy and no_proxy",
                         site->host, site->port, tunnel, headers->phrase);
    switch (code) {
    case CURLE_OUT_OF_MEMORY:
        return fail_memory(error);
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
        return fail_code(error, EIO,
                         "cannot trust the certificate of %s (%s); if a private authority signed "
                         "it, set %.*s to a file with that authority's certificate",
                         site->host, exchange->detail, (int)strcspn(variables, " "), variables);
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_CONNECT:
        return fail_code(error, EAGAIN,
                         "cannot reach %s:%s (%s); check the address and the network", site->host,
                         site->port, curl_easy_strerror(code));
    default:
        return fail_code(error, EAGAIN, "the connection to %s failed (%s)", site->host,
                         curl_easy_strerror(code));
    }
}

/* The multi interface, because it can also wait on the channel, and so be cancelled at once. */
static int perform(struct exchange *exchange, struct call *call)
{
    struct curl_waitfd channel = {.fd = call->channel, .events = CURL_WAIT_POLLIN};
    double patience = exchange->origin->patience;
    struct error *error = exchange->error;
    int running, queued;

    exchange->last_heard = monotonic_seconds();
    for (;;) {
        if (curl_multi_perform(call->connections, &running) != CURLM_OK)
            return fail_memory(error);
        if (!running)
            break;
        if (patience > 0 && monotonic_seconds() - exchange->last_heard > patience)
            return fail_code(error, EAGAIN, "%s was silent for %g s", exchange->answer->site.host,
                             patience);
        if (curl_multi_poll(call->connections, &channel, call->channel != NO_CHANNEL,
                            POLL_MILLISECONDS, NULL) != CURLM_OK)
            return fail_memory(error);
        if (channel.revents && call_sleep(call, 0, error) < 0)
            return -1;
    }
    const CURLMsg *done = curl_multi_info_read(call->connections, &queued);
    if (exchange->flow != FLOW_MORE)
        return exchange->flow == FLOW_ENOUGH ? 0 : -1;
    CURLcode code = done ? done->data.result : CURLE_OUT_OF_MEMORY;
    return code == CURLE_OK ? 0 : explain_fault(exchange, code);
}

int exchange(const struct origin *origin, struct call *call, const struct get *get,
             struct buf *lines, struct answer *answer, struct error *error)
{
    struct exchange exchange = {
        .origin = origin, .get = get, .answer = answer, .error = error, .curl = curl_easy_init()};
    int result;

    answer_reset(answer);
    if (!call->connections)
        call->connections = curl_multi_init();
    if (!call->connections || !exchange.curl || !prepare(&exchange, lines) ||
        curl_multi_add_handle(call->connections, exchange.curl) != CURLM_OK) {
        result = fail_memory(error);
    } else {
        long status = 0;

        result = perform(&exchange, call);
        curl_easy_getinfo(exchange.curl, CURLINFO_RESPONSE_CODE, &status);
        if (status == 0) /* all that was heard came from a proxy */
            answer_reset(answer);
        curl_multi_remove_handle(call->connections, exchange.curl);
    }
    curl_easy_cleanup(exchange.curl);
    curl_slist_free_all(exchange.lines);
    if (answer->body.failed || answer->location.failed || answer->next_page.failed)
        return fail_memory(error);
    return result;
}

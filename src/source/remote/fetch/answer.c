#include "source/remote/fetch/answer.h"

#include <curl/curl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>

#include "source/remote/fetch/settings.h"
#include "util/checked.h"
#include "util/text.h"

void answer_reset(struct answer *answer)
{
    answer->headers = (struct headers){.length = UNKNOWN,
                                       .first = UNKNOWN,
                                       .end = UNKNOWN,
                                       .total = UNKNOWN,
                                       .wait = UNKNOWN,
                                       .date = UNKNOWN,
                                       .modified = UNKNOWN};
    buf_free(&answer->location);
    buf_free(&answer->next_page);
    buf_free(&answer->body);
}

void answer_free(struct answer *answer)
{
    answer_reset(answer);
    buf_free(&answer->url);
}

bool answer_is_success(const struct answer *answer)
{
    return answer->headers.status == HTTP_OK || answer->headers.status == HTTP_PARTIAL;
}

bool answer_is_redirect(const struct answer *answer)
{
    return answer->headers.status / 100 == 3 && answer->location.length > 0;
}

static void copy_text(char *out, size_t size, const char *text)
{
    if ((size_t)snprintf(out, size, "%s", text) >= size)
        out[0] = '\0';
}

void etag_copy(char out[ETAG_SIZE], const char *text)
{
    size_t length = strlen(text);
    bool quoted = length >= 2 && text[0] == '"' && text[length - 1] == '"';

    copy_text(out, ETAG_SIZE, text + quoted);
    if (quoted && out[0])
        out[length - 2] = '\0';
    if (!is_printable(out) || strchr(out, '"'))
        out[0] = '\0';
}

/* Moves past the digits. */
static uint64_t take_number(const char **text)
{
    size_t length = strspn(*text, "0123456789");
    uint64_t value;
    bool sound = parse_u64(*text, length, &value) && value <= INT64_MAX;

    *text += length;
    return sound ? value : UNKNOWN;
}

static bool take(const char **text, const char *expected)
{
    size_t length = strlen(expected);
    bool found = strncasecmp(*text, expected, length) == 0;

    *text += found ? length : 0;
    return found;
}

static uint64_t whole_number(const char *text)
{
    uint64_t value = take_number(&text);

    return *text ? UNKNOWN : value;
}

static uint64_t date_of(const char *text)
{
    time_t date = curl_getdate(text, NULL);

    return date < 0 ? UNKNOWN : (uint64_t)date;
}

/* "bytes FIRST-LAST/TOTAL", with a star for the range or for the total. */
static void read_range(struct headers *headers, const char *text)
{
    uint64_t first = UNKNOWN, last = UNKNOWN;

    headers->has_range = true;
    headers->first = headers->end = headers->total = UNKNOWN;
    if (!take(&text, "bytes "))
        return;
    if (!take(&text, "*")) {
        first = take_number(&text);
        last = take(&text, "-") ? take_number(&text) : UNKNOWN;
    }
    if (!take(&text, "/"))
        return;
    headers->total = whole_number(text);
    if (first <= last && last < headers->total &&
        (headers->total != UNKNOWN || strcmp(text, "*") == 0)) {
        headers->first = first;
        headers->end = last + 1;
    }
}

/* "resolvers";r=0;t=172: none of that quota is left, and it is whole again in t seconds. */
static void read_rate_limit(struct headers *headers, char *text)
{
    for (const char *quota; headers->status == HTTP_TOO_MANY && (quota = strsep(&text, ","));) {
        uint64_t left = UNKNOWN, wait = UNKNOWN;

        while ((quota = strchr(quota, ';'))) {
            quota += 1 + strspn(quota + 1, " ");
            if (take(&quota, "r="))
                left = take_number(&quota);
            else if (take(&quota, "t="))
                wait = take_number(&quota);
        }
        if (left == 0 && wait != UNKNOWN)
            headers->wait = wait;
    }
}

static void read_retry_after(struct headers *headers, const char *text)
{
    uint64_t date = date_of(text), now = (uint64_t)time(NULL);

    if (headers->wait == UNKNOWN)
        headers->wait = whole_number(text);
    if (headers->wait == UNKNOWN && date != UNKNOWN)
        headers->wait = max_u64(date, now) - now;
}

/* <URL>; rel="prev", <URL>; rel="next" */
static void read_link(struct buf *next_page, char *text)
{
    for (char *open = strchr(text, '<'), *close; open && (close = strchr(open, '>'));) {
        const char *url = open + 1;

        *close = '\0';
        open = strchr(close + 1, '<');
        if (open)
            *open = '\0';
        if (strcasestr(close + 1, "rel=\"next\"") || strcasestr(close + 1, "rel=next")) {
            buf_truncate(next_page, 0);
            buf_puts(next_page, url);
        }
        if (open)
            *open = '<';
    }
}

static void read_header(struct answer *answer, const char *name, char *value)
{
    struct headers *headers = &answer->headers;

    if (is_one_of(name, "content-length")) {
        headers->length = whole_number(value);
    } else if (is_one_of(name, "content-range")) {
        read_range(headers, value);
    } else if (is_one_of(name, "content-encoding")) {
        headers->encoded = is_one_of(value, "gzip x-gzip deflate compress br zstd");
    } else if (is_one_of(name, "content-type")) {
        headers->is_html = starts_with(value, "text/html");
    } else if (is_one_of(name, "etag")) {
        headers->weak_etag = starts_with(value, "W/");
        etag_copy(headers->etag, value + (headers->weak_etag ? 2 : 0));
    } else if (is_one_of(name, "date")) {
        headers->date = date_of(value);
    } else if (is_one_of(name, "last-modified")) {
        headers->modified = date_of(value);
    } else if (is_one_of(name, "location")) {
        buf_truncate(&answer->location, 0);
        buf_puts(&answer->location, value);
    } else if (is_one_of(name, "link")) {
        read_link(&answer->next_page, value);
    } else if (is_one_of(name, "ratelimit")) {
        read_rate_limit(headers, value);
    } else if (is_one_of(name, "retry-after")) {
        read_retry_after(headers, value);
    } else if (is_one_of(name, "x-amz-bucket-region")) {
        copy_text(headers->region, sizeof headers->region, value);
    } else if (is_one_of(name, "x-error-code")) {
        copy_text(headers->error_code, sizeof headers->error_code, value);
    } else if (is_one_of(name, "x-error-message")) {
        copy_text(headers->error_message, sizeof headers->error_message, value);
    }
}

void answer_add_line(struct answer *answer, const char *line, size_t length)
{
    char *text = strndup(line, length), *mark;

    if (!text) {
        answer->body.failed = true;
    } else if (starts_with(text, "HTTP/") && (mark = strchr(text, ' '))) {
        const char *digits = mark + 1;

        answer_reset(answer);
        answer->headers.status = (unsigned)min_u64(take_number(&digits), 999);
        copy_text(answer->headers.phrase, sizeof answer->headers.phrase,
                  trimmed(text + (digits - text)));
    } else if ((mark = strchr(text, ':'))) {
        *mark = '\0';
        read_header(answer, text, trimmed(mark + 1));
    }
    free(text);
}

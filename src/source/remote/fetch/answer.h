/* What a server said: the status and the headers that matter. All of it is untrusted. */
#ifndef SOURCE_REMOTE_FETCH_ANSWER_H
#define SOURCE_REMOTE_FETCH_ANSWER_H

#include "source/remote/fetch/address.h"

#define UNKNOWN UINT64_MAX

enum {
    ETAG_SIZE = 256
};

enum http_status {
    HTTP_OK = 200,
    HTTP_PARTIAL = 206,
    HTTP_BAD_REQUEST = 400,
    HTTP_UNAUTHORIZED = 401,
    HTTP_PAYMENT_REQUIRED = 402,
    HTTP_FORBIDDEN = 403,
    HTTP_NOT_FOUND = 404,
    HTTP_REQUEST_TIMEOUT = 408,
    HTTP_GONE = 410,
    HTTP_PRECONDITION_FAILED = 412,
    HTTP_BAD_RANGE = 416,
    HTTP_TOO_MANY = 429,
    HTTP_SERVER_ERROR = 500,
    HTTP_BAD_GATEWAY = 502,
    HTTP_UNAVAILABLE = 503,
    HTTP_GATEWAY_TIMEOUT = 504,
};

/* A number that was not given, or makes no sense, is UNKNOWN. A text that is too long is empty. */
struct headers {
    unsigned status;
    char phrase[64]; /* that follows the status */
    uint64_t length;
    bool has_range; /* there was a Content-Range, sound or not */
    uint64_t first; /* of the range */
    uint64_t end;   /* one past its last byte */
    uint64_t total; /* the size of the file */
    uint64_t wait;  /* seconds, from RateLimit or Retry-After */
    uint64_t date;  /* these two are in seconds since 1970 */
    uint64_t modified;
    bool encoded; /* the body is compressed */
    bool is_html;
    bool weak_etag;
    char etag[ETAG_SIZE]; /* without quotes or W/ */
    char region[64];
    char error_code[64];
    char error_message[256];
};

struct answer {
    struct headers headers;
    struct buf location;
    struct buf next_page;
    struct buf body;  /* unless a sink took it */
    struct buf url;   /* that gave this answer; may hold a secret */
    struct site site; /* of that URL */
    unsigned hops;    /* redirects that led to it */
};

/* Forgets the headers and the body. A zeroed answer needs this before its first line. */
void answer_reset(struct answer *answer);
/* Takes the status line, which starts afresh, or one header line. */
void answer_add_line(struct answer *answer, const char *line, size_t length);
void answer_free(struct answer *answer);

bool answer_is_success(const struct answer *answer);
bool answer_is_redirect(const struct answer *answer);

/* Copies an ETag without its quotes. It is left empty unless it could be sent back in a header. */
void etag_copy(char out[ETAG_SIZE], const char *text);

#endif

#include "source/remote/fetch/s3_xml.h"

#include <ctype.h>
#include <expat.h>
#include <stdlib.h>
#include <string.h>

#include "source/remote/fetch/answer.h"
#include "util/text.h"

enum {
    DEPTH_MAX = 16
};

/* Gets each element as it ends, by its path from the top ("/Error/Code"), with its last text. */
typedef int (*element_visit)(void *context, const char *path, const char *text,
                             struct error *error);

struct walk {
    XML_Parser parser;
    element_visit visit;
    void *context;
    struct error *error;
    struct buf path;
    struct buf text;
    size_t depth;
    bool failed;
};

static void stop(struct walk *walk)
{
    walk->failed = true;
    XML_StopParser(walk->parser, XML_FALSE);
}

static void on_start(void *context, const char *name, const char **attributes)
{
    struct walk *walk = context;

    (void)attributes;
    buf_printf(&walk->path, "/%s", name);
    buf_truncate(&walk->text, 0);
    if (++walk->depth > DEPTH_MAX) {
        error_set(walk->error, EINVAL, "is nested too deeply");
        stop(walk);
    }
}

static void on_text(void *context, const char *text, int length)
{
    buf_add(&((struct walk *)context)->text, text, (size_t)length);
}

static void on_end(void *context, const char *name)
{
    struct walk *walk = context;

    if (walk->failed)
        return;
    if ((walk->path.failed || walk->text.failed
             ? fail_memory(walk->error)
             : walk->visit(walk->context, walk->path.data, buf_text(&walk->text), walk->error)) <
        0) {
        stop(walk);
        return;
    }
    buf_truncate(&walk->path, walk->path.length - strlen(name) - 1);
    buf_truncate(&walk->text, 0);
    walk->depth--;
}

/* S3 declares no entities, and with none declared no text can expand. */
static void on_doctype(void *context, const char *name, const char *system, const char *public,
                       int has_subset)
{
    struct walk *walk = context;

    (void)name, (void)system, (void)public, (void)has_subset;
    error_set(walk->error, EINVAL, "is a web page or other XML; is the endpoint an S3 server?");
    stop(walk);
}

static int walk_xml(const struct buf *body, element_visit visit, void *context, struct error *error)
{
    struct walk walk = {
        .parser = XML_ParserCreate(NULL), .visit = visit, .context = context, .error = error};

    if (!walk.parser)
        return fail_memory(error);
    XML_SetUserData(walk.parser, &walk);
    XML_SetElementHandler(walk.parser, on_start, on_end);
    XML_SetCharacterDataHandler(walk.parser, on_text);
    XML_SetStartDoctypeDeclHandler(walk.parser, on_doctype);
    bool parsed =
        XML_Parse(walk.parser, buf_text(body), (int)body->length, XML_TRUE) == XML_STATUS_OK;
    if (!parsed && !walk.failed)
        error_set(error, EINVAL, "is not XML (%s); is the endpoint an S3 server?",
                  XML_ErrorString(XML_GetErrorCode(walk.parser)));
    XML_ParserFree(walk.parser);
    buf_free(&walk.path);
    buf_free(&walk.text);
    return parsed && !walk.failed ? 0 : -1;
}

/* The rows wait for the end of the page, since EncodingType may come after them. */
struct page {
    struct arena arena;
    VEC(struct row) rows;
    struct row row;
    struct buf *token;
    bool is_listing;
    bool truncated;
    bool encoded;
};

static const struct row NO_ROW = {.size = UNKNOWN};

static int take_field(struct page *page, const char *field, const char *text, struct error *error)
{
    struct row *row = &page->row;
    char etag[ETAG_SIZE];

    if (strcmp(field, "/Key") == 0)
        return (row->path = arena_string(&page->arena, text)) ? 0 : fail_memory(error);
    if (strcmp(field, "/ETag") == 0) {
        etag_copy(etag, text);
        return (row->etag = arena_string(&page->arena, etag)) ? 0 : fail_memory(error);
    }
    if (strcmp(field, "/Size") == 0 && !parse_u64(text, strlen(text), &row->size))
        row->size = UNKNOWN;
    if (strcmp(field, "/LastModified") == 0)
        row->modified = listing_time(text);
    if (*field)
        return 0;
    if (!row->path || row->size > INT64_MAX)
        return fail(error, "has an object with no key or no size");
    bool kept = VEC_PUSH(&page->rows, *row);
    *row = NO_ROW;
    return kept ? 0 : fail_memory(error);
}

static int visit_page(void *context, const char *path, const char *text, struct error *error)
{
    struct page *page = context;
    const char *element = strchr(path + 1, '/');

    if (!element)
        page->is_listing = starts_with(path, "/ListBucket");
    else if (starts_with(element, "/Contents"))
        return take_field(page, element + strlen("/Contents"), text, error);
    else if (strcmp(element, "/IsTruncated") == 0)
        page->truncated = is_one_of(text, "true");
    else if (strcmp(element, "/EncodingType") == 0)
        page->encoded = is_one_of(text, "url");
    else if (strcmp(element, "/NextContinuationToken") == 0)
        buf_puts(page->token, text);
    return 0;
}

/* In an encoded key, "+" is a space. */
static bool decode_key(struct buf *out, const char *key)
{
    for (;; key++) {
        size_t length = strcspn(key, "+");

        if (!address_decode(out, key, length))
            return false;
        key += length;
        if (!*key)
            return true;
        buf_putc(out, ' ');
    }
}

static int add_rows(const struct page *page, const char *folder, struct listing *listing,
                    struct error *error)
{
    struct buf key = {0};
    int result = 0;

    for (size_t i = 0; result == 0 && i < page->rows.count; i++) {
        struct row row = page->rows.items[i];

        buf_truncate(&key, 0);
        bool valid = !page->encoded || decode_key(&key, row.path);
        row.path = page->encoded ? buf_text(&key) : row.path;
        if (key.failed)
            result = fail_memory(error);
        else if (!valid)
            listing->skipped++;
        else if (!ends_with(row.path, "/")) /* which is how consoles mark a folder */
            result = listing_add_within(listing, folder, row, error);
    }
    buf_free(&key);
    return result;
}

int s3_read_page(const struct buf *body, const char *folder, struct listing *listing,
                 struct buf *token, struct error *error)
{
    struct page page = {.row = NO_ROW, .token = token};

    buf_truncate(token, 0);
    int result = walk_xml(body, visit_page, &page, error);
    if (result == 0 && token->failed)
        result = fail_memory(error);
    if (result == 0 && !page.is_listing)
        result = fail(error, "is not that of a bucket; is the endpoint an S3 server?");
    if (result == 0 && page.truncated && token->length == 0)
        result = fail(error, "is cut short, and does not say how to go on");
    if (!page.truncated)
        buf_truncate(token, 0);
    if (result < 0)
        error_prefix(error, "the server's listing");
    else
        result = add_rows(&page, folder, listing, error);
    free(page.rows.items);
    arena_free(&page.arena);
    return result;
}

bool s3_is_word(const char *text)
{
    size_t length = 0;

    while (isalnum((unsigned char)text[length]) || (text[length] && strchr("-_.", text[length])))
        length++;
    return length > 0 && length < S3_WORD_SIZE && !text[length];
}

static int visit_error(void *context, const char *path, const char *text, struct error *error)
{
    struct s3_error *found = context;

    (void)error;
    if (ends_with(path, "/Error/Code") && s3_is_word(text))
        memcpy(found->code, text, strlen(text) + 1);
    if (strcmp(path, "/Error/Region") == 0 && s3_is_word(text))
        memcpy(found->region, text, strlen(text) + 1);
    found->names_kms |=
        (strcmp(path, "/Error/Code") == 0 && starts_with(text, "KMS")) ||
        (strcmp(path, "/Error/Message") == 0 &&
         (strstr(text, "kms:") || strstr(text, "KMS") || strstr(text, "ciphertext")));
    return 0;
}

struct s3_error s3_read_error(const struct buf *body)
{
    struct s3_error found = {"", "", false};
    struct error ignored;

    walk_xml(body, visit_error, &found, &ignored);
    return found;
}

static int visit_keys(void *context, const char *path, const char *text, struct error *error)
{
    struct s3_keys *keys = context;

    if (ends_with(path, "/Credentials/AccessKeyId"))
        buf_puts(&keys->id, text);
    else if (ends_with(path, "/Credentials/SecretAccessKey"))
        buf_puts(&keys->secret, text);
    else if (ends_with(path, "/Credentials/SessionToken"))
        buf_puts(&keys->session, text);
    else if (ends_with(path, "/Credentials/Expiration") && !(keys->expires = listing_time(text)))
        return fail(error, "has an Expiration that is no ISO 8601 time");
    return 0;
}

int s3_read_keys(const struct buf *body, struct s3_keys *keys, struct error *error)
{
    return walk_xml(body, visit_keys, keys, error) < 0 ? fail_within(error, "its answer") : 0;
}

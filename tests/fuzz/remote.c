/* What servers say goes straight to the parsers of weightfs-fetch, which are checked as they go. */
#include <string.h>

#include "harness.h"
#include "source/remote/fetch/answer.h"
#include "source/remote/fetch/hub_json.h"
#include "source/remote/fetch/hub_name.h"
#include "source/remote/fetch/s3_login.h"
#include "source/remote/fetch/s3_xml.h"
#include "source/remote/fetch/settings.h"
#include "util/path.h"

#define FOLDER "model"

/* Every path is clean and lies in its folder, and every ETag could be sent back. */
static size_t check_folder(struct listing *listing, const struct entry *folder)
{
    size_t files = 0;

    for (const struct entry *entry = folder->members; entry; entry = entry->next) {
        const struct row *row = &entry->row;
        const char *name = path_within(row->path, folder->row.path);

        REQUIRE(is_clean_path(row->path) && name && !strchr(name, '/'));
        REQUIRE(listing_find(listing, row->path) == entry && row->size <= INT64_MAX);
        REQUIRE(!row->etag || (is_printable(row->etag) && strlen(row->etag) < ETAG_SIZE));
        files += entry->is_folder ? check_folder(listing, entry) : 1;
    }
    return files;
}

static size_t read_listing(const char *kind, const struct buf *body)
{
    struct listing listing;
    struct commit commit = {0};
    struct buf token = {0};
    struct error error;

    listing_init(&listing);
    if (strcmp(kind, "hub") == 0) {
        hub_read_revision(body, &commit, &error);
        hub_read_tree(body, FOLDER, &commit, &listing, &error);
    } else {
        struct s3_error said = s3_read_error(body);

        REQUIRE(!said.region[0] || s3_is_word(said.region));
        s3_read_page(body, FOLDER, &listing, &token, &error);
    }
    size_t files = check_folder(&listing, &listing.top);
    listing_free(&listing);
    buf_free(&token);
    return files;
}

static void check_reference(const struct buf *reference)
{
    struct buf url = {0};
    struct site site;
    struct error error;

    buf_puts(&url, "https://user:password@one.invalid/a/b?c");
    if (address_follow(&url, buf_text(reference), &error) == 0) {
        REQUIRE(site_of(url.data, &site) && site.secure && !strpbrk(url.data, " \t\r\n"));
        REQUIRE(strcmp(site.host, "one.invalid") == 0 || !strstr(url.data, "user:password@") ||
                strstr(buf_text(reference), "user:password"));
    }
    buf_free(&url);
}

static size_t read_headers(const struct buf *text)
{
    struct answer answer = {0};
    const struct headers *headers = &answer.headers;

    answer_reset(&answer);
    for (size_t at = 0; at < text->length;) {
        const char *end = memchr(text->data + at, '\n', text->length - at);
        size_t length = end ? (size_t)(end - text->data) + 1 - at : text->length - at;

        answer_add_line(&answer, text->data + at, length);
        at += length;
    }
    REQUIRE((headers->first == UNKNOWN) == (headers->end == UNKNOWN));
    REQUIRE(headers->first == UNKNOWN ||
            (headers->first < headers->end && headers->end <= headers->total));
    REQUIRE(is_printable(headers->etag) && !strchr(headers->etag, '"'));
    check_reference(&answer.location);
    check_reference(&answer.next_page);
    size_t ranges = headers->first != UNKNOWN;
    answer_free(&answer);
    return ranges;
}

static size_t read_url(const struct buf *text)
{
    struct hub_name name = {0};
    struct buf url = {0}, public = {0};
    struct error error;

    buf_printf(&url, "hf://%s", buf_text(text));
    remote_put_public_url(&public, url.data);
    bool valid = hub_name_parse(&name, url.data, &error) == 0;
    REQUIRE(!valid || is_clean_path(name.revision.data));
    hub_name_free(&name);
    buf_truncate(&url, 0);
    valid |= hub_name_of_page(buf_text(text), &url) != PAGE_ELSEWHERE;
    buf_free(&url);
    buf_free(&public);
    return valid;
}

/* Keys that are accepted fit in a header. */
static size_t read_login(const struct buf *text)
{
    struct s3_keys json = {0}, xml = {0};
    struct ini ini = {0};
    struct error error;
    size_t found = s3_keys_from_json(&json, buf_text(text), &error) == 0;

    REQUIRE(!found || (is_printable(json.id.data) && is_printable(buf_text(&json.session))));
    found += s3_read_keys(text, &xml, &error) == 0;
    buf_add(&ini.text, buf_text(text), text->length);
    found += ini_parse(&ini, &error) == 0 && ini_get(&ini, false, "a b", "s3.endpoint_url");
    ini_free(&ini);
    s3_keys_free(&json);
    s3_keys_free(&xml);
    return found;
}

size_t fuzz_remote(const char *kind, const uint8_t *data, size_t size)
{
    struct buf text = {0};

    buf_add(&text, data, size);
    size_t found = strcmp(kind, "headers") == 0 ? read_headers(&text)
                   : strcmp(kind, "login") == 0 ? read_login(&text)
                   : strcmp(kind, "url") == 0   ? read_url(&text)
                                                : read_listing(kind, &text);
    buf_free(&text);
    return found;
}

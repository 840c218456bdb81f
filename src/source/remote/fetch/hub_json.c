#include "source/remote/fetch/hub_json.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "util/json.h"
#include "util/text.h"

#define NOT_THE_HUB "; is HF_ENDPOINT a Hub, and is no login page in the way?"

enum {
    ROW_BYTES_MAX = 1 << 20
};

static bool is_hex(const char *text, size_t digits)
{
    return text && hex_span(text) == digits && !text[digits];
}

static void lower(char *text)
{
    for (; *text; text++)
        *text = (char)tolower((unsigned char)*text);
}

bool commit_set_id(struct commit *commit, const char *text)
{
    if (!is_hex(text, SHA1_DIGITS) && !is_hex(text, SHA256_DIGITS))
        return false;
    snprintf(commit->id, sizeof commit->id, "%s", text);
    lower(commit->id);
    return true;
}

void hub_digest(char out[DIGEST_TEXT_SIZE], const struct commit *commit, struct hub_ids ids)
{
    size_t digits = strlen(commit->id);

    out[0] = '\0';
    if (is_hex(ids.lfs, SHA256_DIGITS))
        snprintf(out, DIGEST_TEXT_SIZE, "sha256:%s", ids.lfs);
    else if (!ids.lfs && !ids.xet && is_hex(ids.blob, digits))
        snprintf(out, DIGEST_TEXT_SIZE, "git-sha%s:%s", digits == SHA1_DIGITS ? "1" : "256",
                 ids.blob);
    lower(out);
}

static void put_member(struct buf *out, struct json_span object, const char *name)
{
    struct json_span value;

    if (json_is_object(object) && json_member(object, name, &value) && json_is_string(value))
        json_unquote(out, value);
}

int hub_read_revision(const struct buf *body, struct commit *commit, struct error *error)
{
    struct json_span document = {buf_text(body), body->length};
    struct buf id = {0}, time = {0};

    if (json_validate(&document, error) == 0) {
        put_member(&id, document, "sha");
        put_member(&time, document, "lastModified");
    }
    commit->time = listing_time(time.data);
    int result = id.failed || time.failed ? fail_memory(error) : 0;
    if (result == 0 && !commit_set_id(commit, id.data))
        result = fail(error, "the server names no commit for the revision" NOT_THE_HUB);
    buf_free(&id);
    buf_free(&time);
    return result;
}

static struct hub_ids read_ids(const cJSON *row)
{
    const cJSON *lfs = json_get(row, "lfs");
    const char *sha256 = json_get_string(lfs, "oid");

    return (struct hub_ids){json_get_string(row, "oid"),
                            !sha256 && cJSON_IsObject(lfs) ? "" : sha256,
                            json_get_string(row, "xetHash")};
}

static int read_row(struct json_span text, const char *folder, const struct commit *commit,
                    struct listing *listing, struct error *error)
{
    if (text.length > ROW_BYTES_MAX)
        return fail(error, "has a row larger than the limit of 1 MiB");
    cJSON *item = json_parse(text, error);
    if (!item)
        return -1;
    char digest[DIGEST_TEXT_SIZE];
    const char *type = json_get_string(item, "type");
    struct row row = {
        .path = json_get_string(item, "path"), .modified = commit->time, .digest = digest};
    int result = 0;

    hub_digest(digest, commit, read_ids(item));
    row.version = digest[0] ? NULL : commit->id;
    if (!type || !row.path)
        result = fail(error, "has a row with no type or no path");
    else if (strcmp(type, "file") == 0)
        result = json_get_u64(item, "size", &row.size)
                     ? listing_add_within(listing, folder, row, error)
                     : fail(error, "gives no size for %s", row.path);
    cJSON_Delete(item);
    return result;
}

int hub_read_tree(const struct buf *body, const char *folder, const struct commit *commit,
                  struct listing *listing, struct error *error)
{
    struct json_span document = {buf_text(body), body->length}, row;

    if (json_validate(&document, error) < 0 || !json_is_array(document))
        return fail(error, "the server's listing is not a JSON array" NOT_THE_HUB);
    for (struct json_iter rows = json_iterate(document); json_next(&rows, NULL, &row);) {
        if (read_row(row, folder, commit, listing, error) < 0)
            return fail_within(error, "the server's listing");
    }
    return 0;
}

/* Which files may be manifests, which kind reads one, and what the kinds share. */
#include "manifest/manifest.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "manifest/sums.h"
#include "util/checked.h"
#include "util/path.h"
#include "util/text.h"

enum {
    BASE64_DIGITS_MIN = 22, /* of MD5, less its padding */
    BASE64_DIGITS_MAX = 86, /* of SHA-512 */
};

/* The first that knows the document has it, so the most general is last. */
static const struct {
    const char *key; /* a member that such a document must have, or NULL */
    int (*read)(struct manifest *, struct json_manifest, struct error *);
} kinds[] = {
    {"checkpoints", average_read},   {"rank_stats", dataset_read}, {"checkpoints", release_read},
    {"dsseEnvelope", sigstore_read}, {"schemaVersion", oci_read},  {NULL, files_read},
};

static bool name_suggests_manifest(const char *name)
{
    static const char *const words[] = {"manifest", "integrity", "checksum", "sha256", "hashes",
                                        "digests",  "release",   "average",  "-cache"};

    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (strcasestr(name, words[i]))
            return true;
    }
    return false;
}

enum manifest_hint manifest_hint(const char *name)
{
    const char *extension = path_extension(name);

    if (is_one_of(extension, "seal"))
        return HINT_SEAL;
    if (sums_name_is_list(name))
        return HINT_LIST;
    /* These can be tens of megabytes, and never list files. */
    if (is_one_of(name, "tokenizer.json vocab.json tekken.json encoder.json trainer_state.json"))
        return HINT_NONE;
    if (is_one_of(extension, "sig sigstore manifest") ||
        (name_suggests_manifest(name) &&
         (!*extension || is_one_of(extension, "json txt asc " JSON_LINES_EXTENSIONS))))
        return HINT_POSSIBLE;
    return is_one_of(extension, "json lock") ? HINT_JSON : HINT_NONE;
}

static bool mentions(struct json_span text, const char *word)
{
    return text.length > 0 && memmem(text.text, text.length, word, strlen(word));
}

/* Whether some string ends as a digest in base64 does. */
static bool may_hold_base64(struct json_span text)
{
    size_t run = 0;

    for (size_t i = 0; i < text.length; i++) {
        unsigned char c = (unsigned char)text.text[i];

        if (c == '=' && run >= BASE64_DIGITS_MIN && run <= BASE64_DIGITS_MAX)
            return true;
        run = isalnum(c) || c == '+' || c == '/' ? run + 1 : 0;
    }
    return mentions(text, "\"sha384-");
}

/* A cheap test that spares most JSON files a parse. */
static bool may_hold_digest(struct json_span text)
{
    size_t run = 0;

    for (size_t i = 0; i < text.length && run < 32; i++)
        run = hex_digit(text.text[i]) >= 0 ? run + 1 : 0;
    return run == 32 || mentions(text, "\"sha256\"") || mentions(text, "\"md5\"");
}

/* Whether text that is not valid JSON seems to have been a manifest. */
static bool manifest_suspected(const struct buf *text)
{
    struct json_span span = {text->data, text->length};

    return may_hold_digest(span) || mentions(span, "\"checkpoints\"") ||
           mentions(span, "\"rank_stats\"") || mentions(span, "\"config_splits\"");
}

static int read_json_kinds(struct manifest *manifest, struct json_span document,
                           struct error *error)
{
    struct json_span unused;
    cJSON *root = NULL;
    int result = 0;

    for (size_t i = 0; i < COUNT_OF(kinds) && result == 0; i++) {
        if (kinds[i].key ? !json_member(document, kinds[i].key, &unused)
                         : !may_hold_digest(document) && !may_hold_base64(document))
            continue;
        /* Vocabularies are full of base64, so that alone is no ground for a problem. */
        if (!root && !(root = json_parse(document, error)))
            return error->code == EINVAL && !kinds[i].key && !may_hold_digest(document) ? 0 : -1;
        result = kinds[i].read(manifest, (struct json_manifest){document, root}, error);
    }
    cJSON_Delete(root);
    return result;
}

static bool starts_as_json(const struct buf *text)
{
    const char *start = buf_text(text) + strspn(buf_text(text), " \t\r\n");

    return *start == '{' || *start == '[';
}

static int read_json(struct manifest *manifest, const char *name, const struct buf *text,
                     enum manifest_hint hint, struct error *error)
{
    struct json_span document = {text->data, text->length};

    if (json_validate(&document, error) < 0)
        return manifest->index || hint != HINT_JSON || manifest->given ||
                       (ends_with(name, ".json") && manifest_suspected(text))
                   ? -1
                   : 0;
    int result = manifest->offer ? manifest->offer(manifest->offer_context, document, error) : 0;
    return result != 0 ? result : read_json_kinds(manifest, document, error);
}

static int read_text(struct manifest *manifest, const char *name, enum manifest_hint hint,
                     struct error *error)
{
    struct buf text = {0};
    bool json = is_one_of(path_extension(name), "json");
    int result = source_read_text(manifest->source, MANIFEST_BYTES_MAX, &text, error);

    if (result == 0 && is_one_of(path_extension(name), JSON_LINES_EXTENSIONS))
        result = json_from_lines(&text, error);
    /* A detached signature, or a large JSON file of some other kind, is no fault. */
    if (result < 0 && error->code == EINVAL && !manifest->given && !manifest->trusted &&
        !manifest->index && (hint == HINT_JSON || (hint == HINT_POSSIBLE && !json)))
        result = 0;
    else if (result == 0 && (json || starts_as_json(&text)))
        result = read_json(manifest, name, &text, hint, error);
    else if (result == 0 && hint != HINT_JSON)
        result = sums_read(manifest, &text, error);
    buf_free(&text);
    return result;
}

enum manifest_result manifest_read(struct manifest *manifest, const char *name,
                                   enum manifest_hint hint, struct error *error)
{
    size_t mark = source_header_mark(manifest->source);
    int result =
        hint == HINT_SEAL || manifest->trusted || manifest->given ? seal_read(manifest, error) : 0;
    enum problem_kind kind = result < 0 ? PROBLEM_BAD_SEAL : PROBLEM_LOST_CLAIMS;

    if (result == 0 && hint != HINT_SEAL)
        result = read_text(manifest, name, hint, error);
    if (result == 0)
        source_forget_headers(manifest->source, mark);
    if (result >= 0)
        return result > 0 ? MANIFEST_READ : MANIFEST_OTHER;
    if (manifest->trusted || error->code == ENOMEM) {
        error_prefix(error, "%s", source_path(manifest->source));
        return MANIFEST_FAILED;
    }
    store_problem(manifest->store, kind, source_path(manifest->source), "%s", error->text);
    return MANIFEST_REFUSED;
}

struct source *manifest_file(struct manifest *manifest, const char *written)
{
    struct source *file = store_resolve(manifest->store, manifest->folder, written);

    if (file && manifest->shows)
        source_show(file);
    return file;
}

int manifest_claim(struct manifest *manifest, struct source *file, struct claim claim,
                   struct error *error)
{
    if (!file)
        return fail_memory(error);
    /* "sha256sum * > SHA256SUMS" lists the list, as it was while half written. */
    if (file == manifest->source)
        return 0;
    if (!claim.origin)
        claim.origin = source_path(manifest->source);
    claim.trusted = manifest->trusted;
    manifest->findings->claims += source_shown(file);
    return source_claim(file, &claim, error);
}

bool manifest_finds(struct manifest *manifest, const char *written)
{
    struct buf path = {0};
    bool found = store_locate(manifest->store, manifest->folder, written, 1, &path) &&
                 !path.failed && store_path_kind(manifest->store, buf_text(&path)) == PATH_FILE;

    buf_free(&path);
    return found;
}

cJSON *manifest_load(struct source *source, struct error *error)
{
    struct buf text = {0};
    cJSON *root = NULL;

    if (source_read_text(source, MANIFEST_BYTES_MAX, &text, error) == 0) {
        struct json_span document = {text.data, text.length};

        if (json_validate(&document, error) == 0)
            root = json_parse(document, error);
    }
    buf_free(&text);
    return root;
}

const char *manifest_keep(struct manifest *manifest, struct json_span span)
{
    struct buf text = {0};

    json_put_span(&text, span);
    const char *kept = text.failed ? NULL : arena_string(manifest->arena, buf_text(&text));
    buf_free(&text);
    return kept;
}

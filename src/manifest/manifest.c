/* Which files may be manifests, and which kind reads one. */
#include "manifest/manifest.h"

#include <ctype.h>
#include <string.h>

#include "manifest/kind.h"
#include "util/checked.h"
#include "util/path.h"
#include "util/text.h"

enum {
    HEX_DIGITS_MIN = 32,    /* of MD5 */
    BASE64_DIGITS_MIN = 22, /* of MD5, less its padding */
    BASE64_DIGITS_MAX = 86, /* of SHA-512 */
};

/* The first that knows a file has it, so the most general of each form is last. */
static const struct manifest_kind *const kinds[] = {
    &seal_kind,     &average_kind, &dataset_kind, &release_kind,
    &sigstore_kind, &oci_kind,     &files_kind,   &sums_kind,
};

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

static bool holds_hex(struct json_span text)
{
    size_t run = 0;

    for (size_t i = 0; i < text.length && run < HEX_DIGITS_MIN; i++)
        run = hex_digit(text.text[i]) >= 0 ? run + 1 : 0;
    return run == HEX_DIGITS_MIN;
}

/* A cheap test that spares most JSON files a parse. */
static bool may_hold_digest(struct json_span text)
{
    return holds_hex(text) || mentions(text, "\"sha256\"") || mentions(text, "\"md5\"");
}

enum manifest_hint manifest_hint(const char *name)
{
    enum manifest_hint strongest = HINT_NONE;

    /* "sha256-HEX" is a blob, and not a list of SHA-256 digests. */
    if (!*path_extension(name) && holds_hex((struct json_span){name, strlen(name)}))
        return HINT_NONE;
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        enum manifest_hint hint = kinds[i]->hint ? kinds[i]->hint(name) : HINT_NONE;

        strongest = hint > strongest ? hint : strongest;
    }
    return strongest;
}

/* Whether text that is not valid JSON seems to have been a manifest. */
static bool is_suspected(struct json_span text)
{
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        for (size_t j = 0; j < COUNT_OF(kinds[i]->marks) && kinds[i]->marks[j]; j++) {
            if (mentions(text, kinds[i]->marks[j]))
                return true;
        }
    }
    return may_hold_digest(text);
}

static enum manifest_result offer_json(const struct manifest_kind *kind, struct manifest *manifest,
                                       struct manifest_document *document, struct error *error)
{
    struct json_span json = document->json, unused;

    if (kind->key ? !json_member(json, kind->key, &unused)
                  : !may_hold_digest(json) && !may_hold_base64(json))
        return MANIFEST_OTHER;
    if (document->root || (document->root = json_parse(json, error)))
        return kind->read(manifest, document, error);
    /* Vocabularies are full of base64, so that alone is no ground for a problem. */
    return error->code == EINVAL && !kind->key && !may_hold_digest(json) ? MANIFEST_OTHER
                                                                         : MANIFEST_FAILED;
}

static enum manifest_result try_kinds(enum manifest_form form, struct manifest *manifest,
                                      struct manifest_document *document, struct error *error)
{
    enum manifest_result result = MANIFEST_OTHER;

    for (size_t i = 0; i < COUNT_OF(kinds) && result == MANIFEST_OTHER; i++) {
        if (kinds[i]->form != form || (manifest->keys && !kinds[i]->checks_signature))
            continue;
        result = form == FORM_JSON ? offer_json(kinds[i], manifest, document, error)
                                   : kinds[i]->read(manifest, document, error);
    }
    return result;
}

/* Whether the user, or its name, says that the file is meant to be read. */
static bool is_expected(const struct manifest *manifest, const struct manifest_document *document)
{
    return manifest->given || manifest->trusted || manifest->index || document->hint == HINT_LIST ||
           (document->hint == HINT_POSSIBLE && is_one_of(path_extension(document->name), "json"));
}

static enum manifest_result read_json(struct manifest *manifest, struct manifest_document *document,
                                      struct error *error)
{
    const char *extension = path_extension(document->name);

    document->json = (struct json_span){document->text.data, document->text.length};
    if (json_validate(&document->json, error) < 0) {
        /* Other programs' locks and caches may be any text. */
        bool matters = is_expected(manifest, document) ||
                       (document->hint == HINT_POSSIBLE && !is_one_of(extension, "txt log")) ||
                       (!is_one_of(extension, "lock") && is_suspected(document->json));

        return matters ? MANIFEST_FAILED : MANIFEST_OTHER;
    }
    enum manifest_result result =
        manifest->offer && !manifest->keys
            ? manifest->offer(manifest->offer_context, document->json, error)
            : MANIFEST_OTHER;
    return result != MANIFEST_OTHER ? result : try_kinds(FORM_JSON, manifest, document, error);
}

static enum manifest_result read_json_lines(struct manifest *manifest,
                                            struct manifest_document *document, struct error *error)
{
    struct json_span whole = {document->text.data, document->text.length};
    bool suspected = is_suspected(whole);

    /* One value may take any number of lines. */
    if ((json_validate(&whole, error) == 0 && json_is_array(whole)) ||
        json_from_lines(&document->text, error) == 0)
        return read_json(manifest, document, error);
    return error->code != EINVAL || suspected || is_expected(manifest, document) ? MANIFEST_FAILED
                                                                                 : MANIFEST_OTHER;
}

/* A list may start with a heading such as "[SHA256]". */
static bool starts_as_json(const char *text)
{
    text += strspn(text, " \t\r\n");
    return *text == '{' || (*text == '[' && !isalpha((unsigned char)text[1]));
}

static enum manifest_result read_text(struct manifest *manifest, struct manifest_document *document,
                                      struct error *error)
{
    const char *extension = path_extension(document->name);

    if (source_read_text(manifest->source, MANIFEST_BYTES_MAX, &document->text, error) < 0) {
        /* A detached signature, or a large JSON file of some other kind, is no fault. */
        bool matters = error->code != EINVAL || is_expected(manifest, document) ||
                       text_is_wide(&document->text);

        return matters ? MANIFEST_FAILED : MANIFEST_OTHER;
    }
    if (is_one_of(extension, JSON_LINES_EXTENSIONS))
        return read_json_lines(manifest, document, error);
    if (is_one_of(extension, "json") || starts_as_json(buf_text(&document->text)))
        return read_json(manifest, document, error);
    return document->hint == HINT_JSON ? MANIFEST_OTHER
                                       : try_kinds(FORM_TEXT, manifest, document, error);
}

/* Under key= or ca=, whatever is not an accepted signature is a rejected one. */
static enum manifest_result read_signature(struct manifest *manifest,
                                           struct manifest_document *document, struct error *error)
{
    manifest->folder = "";
    enum manifest_result result = read_text(manifest, document, error);

    if (result == MANIFEST_OTHER)
        result = fail(error, "is not a model signature: it has no dsseEnvelope");
    if (result == MANIFEST_FAILED && error->code == EINVAL)
        error->code = EKEYREJECTED;
    return result;
}

enum manifest_result manifest_read(struct manifest *manifest, const char *name,
                                   enum manifest_hint hint, struct error *error)
{
    struct manifest_document document = {.name = name, .hint = hint};
    size_t mark = source_header_mark(manifest->source);
    enum manifest_result result = manifest->keys
                                      ? read_signature(manifest, &document, error)
                                      : try_kinds(FORM_BINARY, manifest, &document, error);
    enum problem_kind kind = result == MANIFEST_FAILED ? PROBLEM_BAD_SEAL : PROBLEM_LOST_CLAIMS;

    if (result == MANIFEST_OTHER && hint != HINT_SEAL)
        result = read_text(manifest, &document, error);
    manifest_forget_paths(manifest);
    cJSON_Delete(document.root);
    buf_free(&document.text);
    if (result == MANIFEST_OTHER)
        source_forget_headers(manifest->source, mark);
    if (result != MANIFEST_FAILED)
        return result;
    if (manifest->trusted || manifest->keys || error->code == ENOMEM) {
        error_prefix(error, "%s", source_path(manifest->source));
        return MANIFEST_FAILED;
    }
    store_problem(manifest->store, kind, source_path(manifest->source), "%s", error->text);
    return MANIFEST_REFUSED;
}

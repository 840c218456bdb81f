#include "manifest/sums.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "manifest/manifest.h"
#include "util/checked.h"
#include "util/path.h"
#include "util/text.h"

#define BLANKS " \t"

struct line {
    struct digest digest;
    char *name; /* empty for a bare digest */
};

static size_t first_word(const char *name)
{
    return strcspn(name, ".");
}

/* The algorithm that "SHA256SUMS", "sha256.txt" or "model.bin.sha256" names. */
static enum digest_kind kind_from_name(const char *name)
{
    const char *extension = path_extension(name);
    enum digest_kind kind = digest_kind_named(extension, strlen(extension));

    return kind != DIGEST_NONE ? kind : digest_kind_named(name, first_word(name));
}

static bool names_unsupported(const char *name)
{
    return is_one_of(name, UNSUPPORTED_DIGESTS) ||
           is_one_of(path_extension(name), UNSUPPORTED_DIGESTS);
}

bool sums_name_is_list(const char *name)
{
    const char *extension = path_extension(name);
    char word[NAME_MAX + 1];

    if (digest_kind_named(extension, strlen(extension)) != DIGEST_NONE || names_unsupported(name) ||
        is_one_of(extension, "checksum checksums") || ends_with_any_case(name, "checklist.chk"))
        return true;
    if (*extension && !is_one_of(extension, "txt"))
        return false;
    snprintf(word, sizeof word, "%.*s", (int)first_word(name), name);
    return kind_from_name(name) != DIGEST_NONE || is_one_of(word, "checksum checksums shasums") ||
           strcasestr(name, "sha256sum") || strcasestr(name, "md5sum") ||
           strcasestr(name, "sha512sum") || strcasestr(name, "shasums");
}

/*
 * The list's name settles an algorithm only where the length allows it. But b2sum writes any
 * length, and a short digest of its own must not be taken for SHA-256.
 */
static bool parse_digest(const char *text, size_t length, enum digest_kind named,
                         struct digest *digest)
{
    return digest_parse(text, length, named, digest) ||
           (named != DIGEST_BLAKE2B && digest_parse(text, length, DIGEST_NONE, digest));
}

/* GNU: "HEX  name" or "HEX *name". */
static bool parse_plain(char *text, enum digest_kind named, struct line *line)
{
    size_t length = strcspn(text, BLANKS);

    if (!parse_digest(text, length, named, &line->digest))
        return false;
    line->name = text + length + (text[length] != '\0');
    line->name += *line->name == ' ' || *line->name == '*';
    return true;
}

/* BSD: "SHA256 (name) = HEX". OpenSSL: "SHA2-256(name)= HEX". */
static bool parse_tagged(char *text, struct line *line)
{
    char *open = strchr(text, '('), *close = strrchr(text, ')');
    enum digest_kind kind = digest_kind_named(text, strcspn(text, BLANKS "("));

    if (!open || !close || close < open || kind == DIGEST_NONE)
        return false;
    const char *digits = close + 1 + strspn(close + 1, BLANKS);
    if (*digits++ != '=')
        return false;
    digits += strspn(digits, BLANKS);
    if (!digest_parse(digits, strcspn(digits, BLANKS), kind, &line->digest))
        return false;
    *close = '\0';
    line->name = open + 1;
    return true;
}

/* A row of PowerShell's Get-FileHash: "SHA256   HEX   C:\path". */
static bool parse_table_row(char *text, struct line *line)
{
    size_t length = strcspn(text, BLANKS);
    enum digest_kind kind = digest_kind_named(text, length);

    text += length + strspn(text + length, BLANKS);
    length = strcspn(text, BLANKS);
    line->name = text + length + strspn(text + length, BLANKS);
    return kind != DIGEST_NONE && digest_parse(text, length, kind, &line->digest);
}

static void unescape(char *name)
{
    char *out = name;

    for (; *name; name++) {
        bool escape = *name == '\\' && name[1];

        name += escape;
        *out++ = (char)(escape && *name == 'n' ? '\n' : escape && *name == 'r' ? '\r' : *name);
    }
    *out = '\0';
}

static bool parse_line(char *text, enum digest_kind named, struct line *line)
{
    bool escaped = *text == '\\';

    text += escaped;
    if (!parse_plain(text, named, line) && !parse_tagged(text, line) &&
        !parse_table_row(text, line))
        return false;
    if (escaped)
        unescape(line->name);
    return true;
}

static char *trimmed(char *name)
{
    name += strspn(name, BLANKS);
    for (size_t end = strlen(name); end > 0 && strchr(BLANKS, name[end - 1]); end--)
        name[end - 1] = '\0';
    return name;
}

/* The file that a sidecar is named after: model.bin for model.bin.sha256, or for model.sha256. */
static bool find_sidecar_subject(struct manifest *manifest, char name[PATH_MAX])
{
    static const char *const extensions[] = {"safetensors", "gguf", "bin",  "pt",
                                             "pth",         "ckpt", "onnx", "npz"};
    size_t matches = 0, last = 0;

    snprintf(name, NAME_MAX + 1, "%s", path_name(source_path(manifest->source)));
    if (ends_with_any_case(name, ".txt"))
        name[strlen(name) - strlen(".txt")] = '\0';
    char *dot = strrchr(name, '.');
    *(dot ? dot : name) = '\0';
    if (!*name || manifest_finds(manifest, name))
        return *name;
    size_t stem = strlen(name);
    for (size_t i = 0; i < COUNT_OF(extensions); i++) {
        snprintf(name + stem, PATH_MAX - stem, ".%s", extensions[i]);
        if (manifest_finds(manifest, name) && matches++ == 0)
            last = i;
    }
    name[stem] = '\0';
    if (matches == 1)
        snprintf(name + stem, PATH_MAX - stem, ".%s", extensions[last]);
    return matches == 1;
}

struct sidecar {
    char subject[PATH_MAX];
    bool present;
};

/* The file that a line is about; NULL if a bare digest is beside no file that it could mean. */
static const char *subject(struct manifest *manifest, char *name, const struct sidecar *sidecar)
{
    if (*name && manifest_finds(manifest, name))
        return name;
    name = trimmed(name);
    if (!*name || strcmp(name, "-") == 0 || strcmp(name, "stdin") == 0)
        return sidecar->present || *path_extension(sidecar->subject) ? sidecar->subject : NULL;
    /* A sidecar that was made from another folder keeps that folder in its line. */
    return sidecar->present && strcmp(path_name(name), sidecar->subject) == 0 ? sidecar->subject
                                                                              : name;
}

/* Comments, PGP armour, and the heading of a PowerShell table. */
static bool is_framing(const char *text, bool *in_signature)
{
    if (starts_with(text, "-----BEGIN PGP SIGNATURE") || starts_with(text, "-----END PGP"))
        *in_signature = text[5] == 'B';
    return *in_signature || !*text || *text == '#' || *text == ';' || starts_with(text, "-----") ||
           starts_with(text, "Hash: ") || starts_with(text, "Algorithm ");
}

int sums_read(struct manifest *manifest, struct buf *text, struct error *error)
{
    const char *own = path_name(source_path(manifest->source));
    enum digest_kind named = kind_from_name(own);
    size_t usable = 0, unusable = 0, first_unusable = 0, number = 0;
    bool in_signature = false;
    struct sidecar sidecar;

    if (names_unsupported(own))
        return fail(error, "holds digests of a kind that is not supported; make a SHA256SUMS");
    sidecar.present = find_sidecar_subject(manifest, sidecar.subject);
    for (size_t at = 0; at < text->length;) {
        char *start = text->data + at;
        size_t length = strcspn(start, "\r\n");
        bool binary = !start[length] && at + length < text->length;
        struct line line;

        at += length + 1 + (start[length] == '\r' && start[length + 1] == '\n');
        start[length] = '\0';
        start += strspn(start, BLANKS);
        number++;
        if (!binary && is_framing(start, &in_signature))
            continue;
        const char *name = !binary && parse_line(start, named, &line)
                               ? subject(manifest, line.name, &sidecar)
                               : NULL;
        if (!name && unusable++ == 0)
            first_unusable = number;
        if (name && manifest_claim(manifest, manifest_file(manifest, name),
                                   (struct claim){.digest = line.digest}, error) < 0)
            return -1;
        usable += name != NULL;
    }
    if (usable == 0 && !sums_name_is_list(own))
        return 0;
    if (usable == 0)
        return fail(error,
                    "has no usable checksum line; a line is a digest%s, two spaces and a name",
                    named == DIGEST_BLAKE2B ? " of 512 bits" : "");
    if (unusable > 0)
        manifest_lost(manifest, "line %zu is not a digest and a file name (%zu such in all)",
                      first_unusable, unusable);
    return 1;
}

/* There are no dialects: a line's digests are found by their shape, and the rest is its name. */
#include "manifest/sums/line.h"

#include <ctype.h>
#include <string.h>

#include "util/text.h"

enum {
    SPOILT_DIGITS_MIN = 20, /* fewer are an abbreviation, a CRC or a number */
    SPOILT_FORMAL_DIGITS_MIN = 6,
    BASE64_LENGTH_MAX = 88,
};

/* ---- Digests ---- */

static bool decode(struct span word, enum digest_kind kind, struct digest *digest)
{
    return digest_parse(word.start, span_length(word), kind, digest) ||
           digest_parse_base64(word.start, span_length(word), kind, digest);
}

/* Takes the next word as a digest would be written: with its padding, and without a full stop. */
static struct span take_value(struct span *rest)
{
    struct span word = take_word(rest);
    struct digest digest;

    while (span_length(word) > 1 && word.end[-1] == '.')
        word.end--;
    if (word.end != rest->start || decode(word, DIGEST_NONE, &digest))
        return word;
    while (word.end < rest->end && *word.end == '=' && span_length(word) % 4 != 0)
        word.end++;
    return word;
}

/* Whether it was meant as a digest, though it may be cut short or mistyped. */
static bool resembles_digest(struct span word)
{
    size_t length = span_length(word), digits = 0;
    struct digest digest;

    if (length < SPOILT_DIGITS_MIN)
        return false;
    if (decode(word, DIGEST_NONE, &digest))
        return true;
    if (word.end[-1] == '=')
        return length <= BASE64_LENGTH_MAX && (!*word.end || isblank((unsigned char)*word.end));
    for (const char *at = word.start; at < word.end; at++) {
        if (is_in(*at, "-_./\\"))
            return false;
        digits += hex_digit(*at) >= 0;
    }
    return digits >= length - length / 10;
}

/*
 * A list's name or title settles an algorithm only where the length allows it. But b2sum writes any
 * length, and a short digest of its own must not be taken for SHA-256.
 */
static bool read_digest(struct span word, struct algorithm tag, const struct sums_context *context,
                        struct digest *digest)
{
    if (is_named(tag))
        return !tag.unsupported && decode(word, tag.kind, digest);
    if (context->by_name != DIGEST_NONE && decode(word, context->by_name, digest))
        return true;
    if (context->by_name == DIGEST_BLAKE2B || context->by_title.unsupported)
        return false;
    return decode(word, context->by_title.kind, digest) ||
           (context->by_title.kind != DIGEST_BLAKE2B && decode(word, DIGEST_NONE, digest));
}

/* ---- Lines ---- */

/* "HEX  NAME" or "HEX *NAME". The name may itself be a digest, as a blob's is. */
static bool parse_plain(struct span text, const struct sums_context *context,
                        struct sums_line *line)
{
    struct span word = {text.start, text.start + strcspn(text.start, BLANKS)};
    struct span rest = {word.end, text.end}, after = rest;
    bool marked = starts_with(rest.start, "  ") || starts_with(rest.start, " *");

    if (span_length(span_trimmed(rest, BLANKS)) == 0 ||
        (resembles_digest(take_value(&after)) && span_length(take_word(&after)) > 0))
        return false;
    if (!read_digest(word, (struct algorithm){0}, context, line->digests)) {
        line->spoilt = marked && hex_span(word.start) == span_length(word) &&
                       span_length(word) >= SPOILT_FORMAL_DIGITS_MIN && !is_noise(word);
        return false;
    }
    rest.start += marked ? 2 : 1;
    line->digest_count = 1;
    if (marked) {
        find_formal_name(line, rest);
    } else {
        add_reading(line, rest);
        line->form = LINE_FORMAL;
        find_free_name(line, &rest, 1);
    }
    return true;
}

/* "SHA256 (NAME) = HEX", with any spacing. The name may hold anything. */
static bool parse_tagged(struct span text, const struct sums_context *context,
                         struct sums_line *line)
{
    struct span tag = {text.start, text.start + strcspn(text.start, BLANKS "(.:,")};
    const char *open = tag.end + strspn(tag.end, BLANKS), *close = strrchr(open, ')');
    struct algorithm algorithm = algorithm_of(tag);

    if (*open != '(')
        return false;
    if (!close) {
        line->spoilt = is_named(algorithm);
        return false;
    }
    struct span rest = {close + 1 + strspn(close + 1, BLANKS), text.end};
    if (*rest.start != '=')
        return false;
    algorithm.unsupported |= !is_noise(tag);
    line->digest_count = read_digest(take_value(&rest), algorithm, context, line->digests);
    line->spoilt = line->digest_count == 0;
    find_formal_name(line, (struct span){open + 1, close});
    return true;
}

static bool has_kind(const struct sums_line *line, enum digest_kind kind)
{
    for (size_t i = 0; i < line->digest_count; i++) {
        if (line->digests[i].kind == kind)
            return true;
    }
    return false;
}

static void parse_free(struct span text, struct sums_context *context, struct sums_line *line)
{
    struct span parts[LINE_DIGESTS_MAX + 1] = {text}, rest = text;
    size_t count = 1;
    bool doubtful = false;

    for (struct span word; span_length(word = take_value(&rest)) > 0 && !doubtful;) {
        struct span before = {parts[count - 1].start, word.start};
        struct algorithm tag = {0};
        struct digest digest;

        if (span_length(word) < SPOILT_DIGITS_MIN || count > LINE_DIGESTS_MAX)
            continue;
        /* Base64 of SHA-384 has no padding to be known by. */
        if (!resembles_digest(word) &&
            !(decode(word, DIGEST_SHA384, &digest) && context->by_name == DIGEST_SHA384))
            continue;
        tag = sole_algorithm(before);
        if (!is_named(tag) && count == 1)
            tag = sole_algorithm(last_word(span_trimmed(rest, DELIMITERS)));
        line->spoilt = true;
        parts[count - 1] = before;
        parts[count++] = (struct span){word.end > rest.start ? word.end : rest.start, text.end};
        if (!read_digest(word, tag, context, &digest))
            continue;
        /* Two digests of one length are of two things, or by an algorithm that is not named. */
        doubtful = has_kind(line, digest.kind);
        line->digests[line->digest_count++] = digest;
    }
    if (doubtful)
        line->digest_count = 0;
    line->spoilt &= line->digest_count == 0;
    if (count == 1 && !line->spoilt && is_named(sole_algorithm(text)))
        context->by_title = sole_algorithm(text);
    find_free_name(line, parts, count);
}

void sums_line_parse(const char *text, struct sums_context *context, struct sums_line *line)
{
    *line = (struct sums_line){.escaped = text[0] == '\\' && isalnum((unsigned char)text[1])};
    struct span whole = {text, text + strlen(text)}, inner = {text + line->escaped, whole.end};

    if (parse_plain(inner, context, line) || parse_tagged(inner, context, line))
        return;
    line->escaped = false;
    parse_free(whole, context, line);
}

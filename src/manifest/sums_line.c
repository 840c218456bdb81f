/*
 * There are no dialects here. A line's digests are found by their shape, and its name is what is
 * left once labels, sizes, dates and punctuation have been peeled off.
 */
#include "manifest/sums_line.h"

#include <ctype.h>
#include <string.h>

#include "manifest/entry.h"
#include "util/text.h"

#define BLANKS " \t"
#define COLUMN_MARKS "\t,;|"
#define SEPARATORS BLANKS ",;|:="
#define QUOTES "\"'`"
#define DELIMITERS SEPARATORS QUOTES "*#()[]<>{}"

#define NAME_LABELS "path file filename filepath name"
#define UNITS "b k m g t kb mb gb tb kib mib gib tib byte bytes"
#define LABELS                                                                                     \
    NAME_LABELS " hash hashes checksum checksums digest sum algorithm size length hex base64 "     \
                "stdin ok of for the is \xe2\x80\x93 \xe2\x80\x94 \xe2\x80\xa2"

enum {
    SPOILT_DIGITS_MIN = 20, /* fewer are an abbreviation, a CRC or a number */
    SPOILT_FORMAL_DIGITS_MIN = 6,
    BASE64_LENGTH_MAX = 88,
};

static bool is_in(char c, const char *set)
{
    return c && strchr(set, c);
}

static struct span trimmed(struct span span, const char *set)
{
    while (span.start < span.end && is_in(*span.start, set))
        span.start++;
    while (span.start < span.end && is_in(span.end[-1], set))
        span.end--;
    return span;
}

/* ---- Words ---- */

/* Takes the next word off the front of rest. It is empty at the end. */
static struct span take_word(struct span *rest)
{
    while (rest->start < rest->end && is_in(*rest->start, DELIMITERS))
        rest->start++;
    const char *start = rest->start;
    while (rest->start < rest->end && !is_in(*rest->start, DELIMITERS))
        rest->start++;
    return (struct span){start, rest->start};
}

static struct span last_word(struct span span)
{
    const char *start = span.end;

    while (start > span.start && !is_in(start[-1], DELIMITERS))
        start--;
    return (struct span){start, span.end};
}

static bool word_is(struct span word, const char *words)
{
    return is_one_of(plain_text(word.start, span_length(word)).text, words);
}

static struct algorithm algorithm_of(struct span word)
{
    struct key key = plain_text(word.start, span_length(word));

    /* B2 and B3 are more often sizes of a model. */
    if (strlen(key.text) <= 2)
        return (struct algorithm){0};
    return (struct algorithm){kind_of_key(&key), is_one_of(key.text, UNSUPPORTED_DIGESTS)};
}

static bool is_named(struct algorithm algorithm)
{
    return algorithm.kind != DIGEST_NONE || algorithm.unsupported;
}

/* The algorithm that a text names, if it names just one. A CRC is too short to be confused. */
static struct algorithm sole_algorithm(struct span text)
{
    struct algorithm found = {0};

    for (struct span word; span_length(word = take_word(&text)) > 0;) {
        struct algorithm named = algorithm_of(word);

        if (!is_named(named) || word_is(word, "crc32 crc32c"))
            continue;
        if (is_named(found) && found.kind != named.kind)
            return (struct algorithm){0};
        found = named;
    }
    return found;
}

/* A label, an algorithm, a size, a date or a dash. */
static bool is_noise(struct span word)
{
    struct span unit = word;

    while (unit.start < unit.end && is_in(*unit.start, "0123456789.-+/"))
        unit.start++;
    /* The rest of a time such as 2026-01-31T12:00:00Z. */
    while (unit.start > word.start && unit.start < unit.end && is_in(*unit.start, "0123456789TZ"))
        unit.start++;
    return span_length(unit) == 0 || word_is(word, LABELS) || is_named(algorithm_of(word)) ||
           (word_is(unit, UNITS) &&
            (unit.start == word.start ? span_length(word) > 1 || *word.start == 'B'
                                      : isdigit((unsigned char)unit.start[-1])));
}

bool looks_like_file(struct span name)
{
    const char *at = name.end;
    bool letter = false;

    if (span_length(name) == 0 || memmem(name.start, span_length(name), "://", 3))
        return false;
    for (; at > name.start && (isalnum((unsigned char)at[-1]) || at[-1] == '_'); at--)
        letter |= isalpha((unsigned char)at[-1]) != 0;
    return at > name.start && (at[-1] == '.' ? letter : at < name.end && is_in(at[-1], "/\\"));
}

/* ---- Names ---- */

static void add_reading(struct sums_line *line, struct span name)
{
    for (size_t i = 0; i < line->reading_count; i++) {
        if (line->readings[i].start == name.start && line->readings[i].end == name.end)
            return;
    }
    if (span_length(name) > 0 && line->reading_count < LINE_READINGS_MAX)
        line->readings[line->reading_count++] = name;
}

static struct span unquoted(struct span span)
{
    bool quoted = span_length(span) >= 2 && is_in(*span.start, QUOTES) &&
                  memchr(span.start + 1, *span.start, span_length(span) - 1) == span.end - 1;

    return (struct span){span.start + quoted, span.end - quoted};
}

static bool is_all_noise(struct span text)
{
    for (struct span word; span_length(word = take_word(&text)) > 0;) {
        if (!is_noise(word))
            return false;
    }
    return true;
}

/* What is left of a text without the noise at its ends. Each stage is a reading. */
static struct span peel(struct sums_line *line, struct span text)
{
    if (is_all_noise(text))
        return (struct span){text.start, text.start};
    for (bool tail_done = false;;) {
        text = trimmed(text, SEPARATORS);
        add_reading(line, text);
        struct span word = tail_done ? text : last_word(text), rest = text;

        if (!tail_done && span_length(word) == 0 && looks_like_file(unquoted(text))) {
            add_reading(line, unquoted(text));
            return unquoted(text);
        }
        if (!tail_done && is_noise(word)) {
            text.end = span_length(word) > 0 ? word.start : text.end - 1;
            continue;
        }
        tail_done = true;
        if (is_in(*text.start, DELIMITERS)) {
            text.start++;
            continue;
        }
        word = take_word(&rest);
        if (!is_noise(word))
            return text;
        if (line->form == LINE_FREE && word_is(word, NAME_LABELS))
            line->form = LINE_LABELLED;
        text = rest;
    }
}

/* Takes the next column off the front of rest: up to one of marks or two blanks, outside quotes. */
static struct span take_column(struct span *rest, const char *marks)
{
    const char *start = rest->start, *at = start;

    for (bool quoted = false; at < rest->end; at++) {
        quoted ^= *at == '"';
        if (!quoted && (is_in(*at, marks) || (*at == ' ' && at + 1 < rest->end && at[1] == ' ')))
            break;
    }
    rest->start = at + (at < rest->end);
    return (struct span){start, at};
}

/* Of several columns, the name is the only one with any text, or else the only one like a file's.
 */
struct choice {
    struct span name;
    size_t columns;
    size_t files;
};

static void read_columns(struct sums_line *line, struct span text, const char *marks,
                         struct choice *choice)
{
    peel(line, text);
    while (span_length(text) > 0) {
        struct span name = peel(line, take_column(&text, marks));

        if (span_length(name) == 0)
            continue;
        if (choice->columns++ == 0 || looks_like_file(name))
            choice->name = name;
        choice->files += looks_like_file(name);
    }
}

static void read_sentence(struct sums_line *line, struct span text)
{
    struct span rest = line->name;

    while (looks_like_file(line->name) && span_length(take_word(&rest)) > 0)
        add_reading(line, trimmed(rest, BLANKS));
    for (struct span word; span_length(word = take_word(&text)) > 0;) {
        if (looks_like_file(word) && !starts_with(word.start, "//"))
            add_reading(line, word);
    }
}

/* parts are the stretches of the line between its digests. */
static void find_free_name(struct sums_line *line, const struct span *parts, size_t count)
{
    struct choice choice = {0};

    for (size_t i = 0; i < count; i++)
        read_columns(line, parts[i], COLUMN_MARKS, &choice);
    if (choice.columns == 1 || choice.files == 1)
        line->name = choice.name;
    /* "old model.bin" is a name, but "SHA256-Hash von model.bin" is a sentence. */
    for (size_t i = 0; i < count; i++) {
        if (!looks_like_file(line->name) || is_named(sole_algorithm(parts[i])))
            read_sentence(line, parts[i]);
    }
}

/* Where a program wrote the name, "01 intro.bin" is one. Only whole columns are dropped. */
static void find_formal_name(struct sums_line *line, struct span text)
{
    struct span kept = {0};

    line->form = LINE_FORMAL;
    add_reading(line, text);
    text = trimmed(text, BLANKS);
    for (struct span rest = text; span_length(rest) > 0;) {
        struct span column = trimmed(take_column(&rest, "\t"), BLANKS);

        if (!is_all_noise(column))
            kept = (struct span){kept.start ? kept.start : column.start, column.end};
    }
    if (kept.start || !word_is(text, " stdin"))
        line->name = unquoted(kept.start ? kept : text);
    add_reading(line, line->name);
    read_columns(line, text, "\t", &(struct choice){0});
}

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

    if (span_length(trimmed(rest, BLANKS)) == 0 ||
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
            tag = sole_algorithm(last_word(trimmed(rest, DELIMITERS)));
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

#include "manifest/sums/words.h"

#include <ctype.h>
#include <string.h>

#include "manifest/entry.h"
#include "util/text.h"

#define UNITS "b k m g t kb mb gb tb kib mib gib tib byte bytes"
#define LABELS                                                                                     \
    NAME_LABELS " hash hashes checksum checksums digest sum algorithm size length hex base64 "     \
                "stdin ok of for the is \xe2\x80\x93 \xe2\x80\x94 \xe2\x80\xa2"

bool is_in(char c, const char *set)
{
    return c && strchr(set, c);
}

struct span span_trimmed(struct span span, const char *set)
{
    while (span.start < span.end && is_in(*span.start, set))
        span.start++;
    while (span.start < span.end && is_in(span.end[-1], set))
        span.end--;
    return span;
}

struct span take_word(struct span *rest)
{
    while (rest->start < rest->end && is_in(*rest->start, DELIMITERS))
        rest->start++;
    const char *start = rest->start;
    while (rest->start < rest->end && !is_in(*rest->start, DELIMITERS))
        rest->start++;
    return (struct span){start, rest->start};
}

struct span last_word(struct span span)
{
    const char *start = span.end;

    while (start > span.start && !is_in(start[-1], DELIMITERS))
        start--;
    return (struct span){start, span.end};
}

/* Most words that are asked about are file names, which this spares a search of every list. */
static bool has_dot(struct span word)
{
    return memchr(word.start, '.', span_length(word)) != NULL;
}

bool word_is(struct span word, const char *words)
{
    return !has_dot(word) && is_one_of(plain_text(word.start, span_length(word)).text, words);
}

struct algorithm algorithm_of(struct span word)
{
    struct key key = plain_text(word.start, span_length(word));

    /* B2 and B3 are more often sizes of a model. */
    if (has_dot(word) || strlen(key.text) <= 2)
        return (struct algorithm){0};
    return (struct algorithm){kind_of_key(&key), is_one_of(key.text, UNSUPPORTED_DIGESTS)};
}

bool is_named(struct algorithm algorithm)
{
    return algorithm.kind != DIGEST_NONE || algorithm.unsupported;
}

struct algorithm sole_algorithm(struct span text)
{
    struct algorithm found = {0};

    for (struct span word; span_length(word = take_word(&text)) > 0;) {
        struct algorithm named = algorithm_of(word);

        /* A CRC is too short to be confused with a digest. */
        if (!is_named(named) || word_is(word, "crc32 crc32c"))
            continue;
        if (is_named(found) && found.kind != named.kind)
            return (struct algorithm){0};
        found = named;
    }
    return found;
}

bool is_noise(struct span word)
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

/* The words of a line in a checksum list, and which of them are no part of a file's name. */
#ifndef MANIFEST_SUMS_WORDS_H
#define MANIFEST_SUMS_WORDS_H

#include "verify/digest.h"

#define BLANKS " \t"
#define COLUMN_MARKS "\t,;|"
#define SEPARATORS BLANKS ",;|:="
#define QUOTES "\"'`"
#define DELIMITERS SEPARATORS QUOTES "*#()[]<>{}"

#define NAME_LABELS "path file filename filepath name"

struct span {
    const char *start;
    const char *end;
};

static inline size_t span_length(struct span span)
{
    return (size_t)(span.end - span.start);
}

struct algorithm {
    enum digest_kind kind;
    bool unsupported; /* one was named, and it is none that can be computed */
};

/* Whether c is in the set. NUL is in none. */
bool is_in(char c, const char *set);
struct span span_trimmed(struct span span, const char *set);

/* Takes the next word off the front of rest. It is empty at the end. */
struct span take_word(struct span *rest);
/* Empty if the span ends in a delimiter. */
struct span last_word(struct span span);
/* Whether it is one of a space-separated list, in any letter case and with any dashes. */
bool word_is(struct span word, const char *words);

struct algorithm algorithm_of(struct span word);
/* The algorithm that a text names, if it names just one. */
struct algorithm sole_algorithm(struct span text);
bool is_named(struct algorithm algorithm);

/* A label, an algorithm, a size, a date or a dash; or the empty word. */
bool is_noise(struct span word);
/* Whether it has an extension or a folder, and is no URL. */
bool looks_like_file(struct span name);

#endif

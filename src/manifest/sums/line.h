/* One line of a checksum list, taken apart by its text alone. */
#ifndef MANIFEST_SUMS_LINE_H
#define MANIFEST_SUMS_LINE_H

#include "manifest/sums/words.h"

enum {
    LINE_DIGESTS_MAX = 8,
    LINE_READINGS_MAX = 32
};

/* What a list has said of its algorithm so far. A line's own word comes first, the length last. */
struct sums_context {
    enum digest_kind by_name;
    struct algorithm by_title;
};

enum line_form {
    LINE_FREE,
    LINE_FORMAL,  /* "HEX  NAME" or "ALGORITHM (NAME) = HEX", so the name can be anything */
    LINE_LABELLED /* it says "Path:", or the like, before the name */
};

struct sums_line {
    struct digest digests[LINE_DIGESTS_MAX]; /* each of another kind */
    size_t digest_count;
    bool spoilt;  /* it has no digest that can be used, but something that was meant as one */
    bool escaped; /* its name has coreutils' backslashes */
    enum line_form form;
    /* The name, if the text leaves only one; else empty. */
    struct span name;
    /* All that the name might be, the most literal first. The files that are there settle it. */
    struct span readings[LINE_READINGS_MAX];
    size_t reading_count;
};

/* The spans point into text. A line without a digest may name an algorithm for the context. */
void sums_line_parse(const char *text, struct sums_context *context, struct sums_line *line);

/* For sums_line_parse, in file_name.c. parts are the stretches of a line between its digests. */
void find_free_name(struct sums_line *line, const struct span *parts, size_t count);
/* The same where a program wrote the name, so that "01 intro.bin" is one. */
void find_formal_name(struct sums_line *line, struct span text);
void add_reading(struct sums_line *line, struct span name);

#endif

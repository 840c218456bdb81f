/* Text from files: its encodings, its safe forms, and numbers for people. */
#ifndef UTIL_TEXT_H
#define UTIL_TEXT_H

#include "util/buf.h"

#define UTF8_MARK "\xef\xbb\xbf"

bool starts_with(const char *text, const char *prefix);
bool ends_with(const char *text, const char *suffix);
bool ends_with_any_case(const char *text, const char *suffix);

/* These take a list of words with spaces between them. The first two give -1 for none. */
int word_place(const char *text, const char *words);
int word_place_any_case(const char *text, const char *words);
/* Whether text is one of them, and whether it has one anywhere in it, in any letter case. */
bool is_one_of(const char *text, const char *words);
bool has_any_of(const char *text, const char *words);

bool is_ascii(const char *text);
/* The length of the valid UTF-8 sequence at text, or 0. code may be NULL. */
size_t utf8_decode(const char *text, size_t length, uint32_t *code);
void utf8_encode(struct buf *out, uint32_t code);
bool utf8_valid(const char *text, size_t length);
/* C0 and C1 controls and DEL: what a terminal or a log would act on. */
bool is_control(uint32_t code);
/* Appends a form that is the same whatever the letter case or Unicode form. Not for display. */
void text_fold(struct buf *out, const char *text, size_t length);

/* Turns a text file into UTF-8, in place, by its byte order mark. Without one it is left alone. */
int text_to_utf8(struct buf *text, struct error *error);
/* Whether it starts with a zero byte beside each character, for which text_to_utf8 refuses it. */
bool text_is_wide(const struct buf *text);
/* Loads what text_to_utf8 needs from disk. Call it on one thread, before confinement. */
void text_preload(void);

/* Appends text with controls and invalid UTF-8 as \xNN, fit for a terminal or a log line. */
void text_escape(struct buf *out, const char *text, size_t length);
void put_escaped(struct buf *out, const char *text);

/* strcmp, except that runs of digits compare as numbers. Those padded with 0 come first. */
int natural_compare(const char *a, const char *b);

/* The value of a hexadecimal digit, or -1. */
int hex_digit(char c);
/* How many hexadecimal digits text starts with. */
size_t hex_span(const char *text);
/* Reads 2 * size digits. False if one is not hexadecimal. */
bool hex_decode(const char *text, uint8_t *bytes, size_t size);
/* Writes 2 * size digits and a NUL. */
void hex_encode(const uint8_t *bytes, size_t size, char *text);

/* Decimal digits alone, without overflow. */
bool parse_u64(const char *text, size_t length, uint64_t *value);

/* Returned by value, for use within one expression: printf("%s", grouped(n).text). */
struct number_text {
    char text[40];
};

struct number_text grouped(uint64_t value);    /* 25,861,120 */
struct number_text human_size(uint64_t bytes); /* 24.7 MiB */

#endif

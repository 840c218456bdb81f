#include "util/text.h"

#include <iconv.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <utf8proc.h>

#include "util/checked.h"

bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool ends_with(const char *text, const char *suffix)
{
    size_t length = strlen(text), tail = strlen(suffix);

    return length >= tail && strcmp(text + length - tail, suffix) == 0;
}

bool ends_with_any_case(const char *text, const char *suffix)
{
    size_t length = strlen(text), tail = strlen(suffix);

    return length >= tail && strcasecmp(text + length - tail, suffix) == 0;
}

static int find_word(const char *text, const char *words,
                     int (*compare)(const char *, const char *, size_t))
{
    size_t length = strlen(text);

    for (int place = 0; *words; place++) {
        size_t word = strcspn(words, " ");

        if (word == length && compare(text, words, length) == 0)
            return place;
        words += word + (words[word] == ' ');
    }
    return -1;
}

int word_place(const char *text, const char *words)
{
    return find_word(text, words, strncmp);
}

int word_place_any_case(const char *text, const char *words)
{
    return find_word(text, words, strncasecmp);
}

bool is_one_of(const char *text, const char *words)
{
    return word_place_any_case(text, words) >= 0;
}

bool has_any_of(const char *text, const char *words)
{
    for (size_t length; *words; words += length + (words[length] == ' ')) {
        char word[32];

        length = strcspn(words, " ");
        *(char *)mempcpy(word, words, min_u64(length, sizeof word - 1)) = '\0';
        if (strcasestr(text, word))
            return true;
    }
    return false;
}

bool is_ascii(const char *text)
{
    while (*text && (unsigned char)*text < 0x80)
        text++;
    return !*text;
}

size_t utf8_decode(const char *text, size_t length, uint32_t *code)
{
    utf8proc_int32_t value;
    utf8proc_ssize_t size =
        utf8proc_iterate((const utf8proc_uint8_t *)text, (utf8proc_ssize_t)length, &value);

    if (size > 0 && code)
        *code = (uint32_t)value;
    return size > 0 ? (size_t)size : 0;
}

void utf8_encode(struct buf *out, uint32_t code)
{
    utf8proc_uint8_t bytes[4];

    buf_add(out, bytes, (size_t)utf8proc_encode_char((utf8proc_int32_t)code, bytes));
}

bool utf8_valid(const char *text, size_t length)
{
    for (size_t at = 0, size; at < length; at += size) {
        size = (uint8_t)text[at] < 0x80 ? 1 : utf8_decode(text + at, length - at, NULL);
        if (size == 0)
            return false;
    }
    return true;
}

bool is_control(uint32_t code)
{
    return code < 0x20 || (code >= 0x7f && code < 0xa0);
}

void text_fold(struct buf *out, const char *text, size_t length)
{
    utf8proc_uint8_t *folded = NULL;
    utf8proc_ssize_t size =
        utf8proc_map((const utf8proc_uint8_t *)text, (utf8proc_ssize_t)length, &folded,
                     UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT | UTF8PROC_CASEFOLD);

    out->failed |= size == UTF8PROC_ERROR_NOMEM;
    if (size >= 0)
        buf_add(out, folded, (size_t)size);
    else
        buf_add(out, text, length);
    free(folded);
}

static iconv_t open_utf16(void)
{
    return iconv_open("UTF-8", "UTF-16");
}

void text_preload(void)
{
    /* The converter is a module, which stays loaded while a descriptor uses it. */
    static iconv_t kept;

    if (!kept)
        kept = open_utf16();
}

static int from_utf16(struct buf *text, struct error *error)
{
    struct buf out = {0};
    size_t left = text->length, room = left / 2 * 3;
    char *from = text->data, *to = buf_extend(&out, room);
    iconv_t converter = open_utf16();
    int result = 0;

    if ((intptr_t)converter == -1) {
        buf_free(&out);
        return fail_errno(error, "is UTF-16, which this system cannot convert");
    }
    if (!to)
        result = fail_memory(error);
    else if (iconv(converter, &from, &left, &to, &room) == (size_t)-1)
        result = fail(error, "is broken UTF-16 at byte %zu", text->length - left);
    iconv_close(converter);
    if (result < 0) {
        buf_free(&out);
        return -1;
    }
    buf_truncate(&out, out.length - room);
    buf_free(text);
    *text = out;
    return 0;
}

bool text_is_wide(const struct buf *text)
{
    const char *bytes = text->data;

    return text->length >= 4 && !bytes[0] != !bytes[1] && !bytes[0] == !bytes[2] &&
           !bytes[1] == !bytes[3];
}

int text_to_utf8(struct buf *text, struct error *error)
{
    const char *bytes = buf_text(text);

    if (starts_with(bytes, UTF8_MARK)) {
        memmove(text->data, bytes + 3, text->length - 3);
        buf_truncate(text, text->length - 3);
    } else if ((starts_with(bytes, "\xff\xfe") || starts_with(bytes, "\xfe\xff")) &&
               from_utf16(text, error) < 0) {
        return -1;
    }
    return text_is_wide(text)
               ? fail(error,
                      "seems to be UTF-16 without a byte order mark, or UTF-32; save it as UTF-8")
               : 0;
}

void text_escape(struct buf *out, const char *text, size_t length)
{
    for (size_t at = 0; at < length;) {
        uint32_t code = 0;
        size_t size = utf8_decode(text + at, length - at, &code);

        bool reorders = (code >= 0x202a && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);

        if (size == 0 || is_control(code) || reorders) {
            buf_printf(out, "\\x%02x", (uint8_t)text[at++]);
        } else {
            buf_add(out, text + at, size);
            at += size;
        }
    }
}

void put_escaped(struct buf *out, const char *text)
{
    text_escape(out, text, strlen(text));
}

int natural_compare(const char *a, const char *b)
{
    return strverscmp(a, b);
}

int hex_digit(char c)
{
    if (c >= '0' && c <= '9')
        return c - '0';
    if (c >= 'a' && c <= 'f')
        return c - 'a' + 10;
    return c >= 'A' && c <= 'F' ? c - 'A' + 10 : -1;
}

size_t hex_span(const char *text)
{
    return strspn(text, "0123456789abcdefABCDEF");
}

bool hex_decode(const char *text, uint8_t *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        int high = hex_digit(text[2 * i]);
        int low = high < 0 ? -1 : hex_digit(text[2 * i + 1]);

        if (low < 0)
            return false;
        bytes[i] = (uint8_t)(high << 4 | low);
    }
    return true;
}

void hex_encode(const uint8_t *bytes, size_t size, char *text)
{
    static const char digits[] = "0123456789abcdef";

    for (size_t i = 0; i < size; i++) {
        *text++ = digits[bytes[i] >> 4];
        *text++ = digits[bytes[i] & 15];
    }
    *text = '\0';
}

bool parse_u64(const char *text, size_t length, uint64_t *value)
{
    *value = 0;
    for (size_t i = 0; i < length; i++) {
        if (text[i] < '0' || text[i] > '9' || !mul_u64(*value, 10, value) ||
            !add_u64(*value, (uint64_t)(text[i] - '0'), value))
            return false;
    }
    return length > 0;
}

struct number_text grouped(uint64_t value)
{
    struct number_text result;
    char digits[24];
    int length = snprintf(digits, sizeof digits, "%" PRIu64, value);
    char *out = result.text;

    for (int i = 0; i < length; i++) {
        if (i > 0 && (length - i) % 3 == 0)
            *out++ = ',';
        *out++ = digits[i];
    }
    *out = '\0';
    return result;
}

struct number_text human_size(uint64_t bytes)
{
    struct number_text result;
    double value = (double)bytes / 1024;
    const char *unit = "KMGTPE";

    for (; value >= 1023.95; unit++)
        value /= 1024;
    if (bytes < 1024)
        snprintf(result.text, sizeof result.text, "%" PRIu64 " B", bytes);
    else
        snprintf(result.text, sizeof result.text, "%.1f %ciB", value, *unit);
    return result;
}

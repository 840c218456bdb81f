/* Writes JSON text. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/json.h"
#include "util/text.h"

/* Appends the character at text, escaped if it is a control, and returns its length. */
static size_t put_character(struct buf *out, const char *text, size_t length)
{
    uint32_t code = 0;
    size_t size = utf8_decode(text, length, &code);

    if (size == 0)
        buf_puts(out, "\\ufffd");
    else if (is_control(code))
        buf_printf(out, "\\u%04x", code);
    else
        buf_add(out, text, size);
    return size ? size : 1;
}

static size_t plain_span(const char *text, size_t length)
{
    size_t i = 0;

    while (i < length && (uint8_t)text[i] >= 0x20 && (uint8_t)text[i] < 0x7f && text[i] != '"' &&
           text[i] != '\\')
        i++;
    return i;
}

void json_put_text(struct buf *out, const char *text, size_t length)
{
    buf_putc(out, '"');
    for (size_t at = 0; at < length;) {
        size_t plain = plain_span(text + at, length - at);

        buf_add(out, text + at, plain);
        at += plain;
        if (at == length)
            break;
        if (text[at] == '"' || text[at] == '\\')
            buf_putc(out, '\\');
        at += put_character(out, text + at, length - at);
    }
    buf_putc(out, '"');
}

void json_put_string(struct buf *out, const char *text)
{
    if (text)
        json_put_text(out, text, strlen(text));
    else
        buf_puts(out, "null");
}

void json_put_double(struct buf *out, double value)
{
    char text[32] = "null";

    for (int digits = 15; isfinite(value) && digits <= 17; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        if (strtod(text, NULL) == value)
            break;
    }
    buf_puts(out, text);
}

/* How long the NaN or infinity at text is; 0 for anything else. */
static size_t nonfinite_span(const char *text, size_t length)
{
    if (text[0] == 'N')
        return strlen("NaN");
    if (text[0] == 'I')
        return strlen("Infinity");
    return length > 1 && text[0] == '-' && text[1] == 'I' ? strlen("-Infinity") : 0;
}

void json_put_span(struct buf *out, struct json_span span)
{
    bool quoted = false;

    for (size_t at = 0; at < span.length;) {
        const char *text = span.text + at;
        size_t left = span.length - at;
        size_t nonfinite = quoted ? 0 : nonfinite_span(text, left);

        if (nonfinite) {
            buf_puts(out, "null");
            at += nonfinite;
        } else if (*text == '\\') {
            buf_add(out, text, 2);
            at += 2;
        } else if (!quoted && (uint8_t)*text <= ' ') {
            at++;
        } else {
            quoted ^= *text == '"';
            at += put_character(out, text, left);
        }
    }
}

int json_from_lines(struct buf *text, struct error *error)
{
    struct buf array = {0};
    bool first = true;

    buf_putc(&array, '[');
    for (size_t at = 0, length; at < text->length; at += length) {
        const char *line = text->data + at, *end = memchr(line, '\n', text->length - at);

        length = end ? (size_t)(end + 1 - line) : text->length - at;
        bool blank = strchr("\n", line[strspn(line, " \t\r")]) != NULL;
        buf_puts(&array, blank || first ? "" : ",");
        buf_add(&array, line, length);
        first &= blank;
    }
    buf_putc(&array, ']');
    buf_free(text);
    *text = array;
    return array.failed ? fail_memory(error) : 0;
}

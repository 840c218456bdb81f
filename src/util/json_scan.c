/* Validates JSON text and walks it without building a tree. */
#include <string.h>

#include "util/checked.h"
#include "util/json.h"
#include "util/text.h"

struct scanner {
    const char *at;
    const char *end;
    const char *fault;
};

static bool is_space(char c)
{
    return c == ' ' || c == '\n' || c == '\r' || c == '\t';
}

static const char *skip_space(const char *at, const char *end)
{
    while (at < end && is_space(*at))
        at++;
    return at;
}

static bool refuse(struct scanner *s, const char *fault)
{
    s->fault = s->at < s->end ? fault : "the text ends too soon";
    return false;
}

static bool take(struct scanner *s, char c)
{
    bool found = s->at < s->end && *s->at == c;

    s->at += found;
    return found;
}

static bool take_mark(struct scanner *s, char c)
{
    s->at = skip_space(s->at, s->end);
    return take(s, c);
}

static bool take_digits(struct scanner *s)
{
    const char *start = s->at;

    while (s->at < s->end && *s->at >= '0' && *s->at <= '9')
        s->at++;
    return s->at > start;
}

static bool scan_escape(struct scanner *s)
{
    uint8_t unit[2];

    if (take(s, 'u')) {
        if (s->end - s->at < 4 || !hex_decode(s->at, unit, 2))
            return refuse(s, "a bad \\u escape");
        s->at += 4;
        return true;
    }
    if (s->at == s->end || !*s->at || !strchr("\"\\/bfnrt", *s->at))
        return refuse(s, "a bad escape (a backslash is written \\\\)");
    s->at++;
    return true;
}

/* Starts after the opening quote. */
static bool scan_string(struct scanner *s)
{
    while (!take(s, '"')) {
        if (s->at == s->end || (uint8_t)*s->at < 0x20)
            return refuse(s, "a control character in a string");
        if (take(s, '\\')) {
            if (!scan_escape(s))
                return false;
            continue;
        }
        size_t size =
            (uint8_t)*s->at < 0x80 ? 1 : utf8_decode(s->at, (size_t)(s->end - s->at), NULL);
        if (size == 0)
            return refuse(s, "text that is not UTF-8 (save the file as UTF-8)");
        s->at += size;
    }
    return true;
}

static bool scan_scalar(struct scanner *s)
{
    static const char *const words[] = {"true", "false", "null", "NaN", "Infinity", "-Infinity"};
    const char *start = s->at;

    take(s, '-');
    if (take(s, '0') || take_digits(s)) {
        if (take(s, '.') && !take_digits(s))
            return refuse(s, "a bad number");
        if (!take(s, 'e') && !take(s, 'E'))
            return true;
        if (!take(s, '+'))
            take(s, '-');
        return take_digits(s) || refuse(s, "a bad number");
    }
    s->at = start;
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        size_t length = strlen(words[i]);

        if ((size_t)(s->end - s->at) >= length && memcmp(s->at, words[i], length) == 0) {
            s->at += length;
            return true;
        }
    }
    return refuse(s, "expected a value");
}

static bool scan_value(struct scanner *s, int depth)
{
    if (take_mark(s, '"'))
        return scan_string(s);
    bool object = take(s, '{');
    if (!object && !take(s, '['))
        return scan_scalar(s);
    if (depth == JSON_DEPTH_MAX) {
        s->fault = "nested deeper than the limit of 128";
        return false;
    }
    char close = object ? '}' : ']';
    if (take_mark(s, close))
        return true;
    do {
        if (object && !take_mark(s, '"'))
            return refuse(s, "expected a name in double quotes");
        if (object && !scan_string(s))
            return false;
        if (object && !take_mark(s, ':'))
            return refuse(s, "expected a colon");
        if (!scan_value(s, depth + 1))
            return false;
    } while (take_mark(s, ','));
    return take(s, close) || refuse(s, "expected a comma or a closing bracket");
}

int json_validate(struct json_span *document, struct error *error)
{
    if (document->length == 0)
        return fail(error, "malformed JSON: the text is empty");
    const char *end = document->text + document->length;
    const char *start = skip_space(document->text, end);
    struct scanner s = {start, end, "more text after the value"};

    if (scan_value(&s, 0) && skip_space(s.at, end) == end) {
        *document = (struct json_span){start, (size_t)(s.at - start)};
        return 0;
    }
    size_t line = 1;
    for (const char *at = document->text; at < s.at; at++)
        line += *at == '\n';
    return fail(error, "malformed JSON at line %zu (byte %td): %s", line, s.at - document->text,
                s.fault);
}

bool json_is_object(struct json_span span)
{
    return span.length > 0 && span.text[0] == '{';
}

bool json_is_array(struct json_span span)
{
    return span.length > 0 && span.text[0] == '[';
}

bool json_is_string(struct json_span span)
{
    return span.length > 0 && span.text[0] == '"';
}

static const char *string_end(const char *at)
{
    for (at++; *at != '"'; at++)
        at += *at == '\\';
    return at + 1;
}

/* The value is within a valid container, so something always follows it. */
static const char *value_end(const char *at)
{
    if (*at == '"')
        return string_end(at);
    if (*at != '{' && *at != '[') {
        while (*at != ',' && *at != '}' && *at != ']' && !is_space(*at))
            at++;
        return at;
    }
    size_t depth = 0;
    do {
        if (*at == '"') {
            at = string_end(at);
            continue;
        }
        depth += *at == '{' || *at == '[';
        depth -= *at == '}' || *at == ']';
        at++;
    } while (depth > 0);
    return at;
}

struct json_iter json_iterate(struct json_span container)
{
    if (!json_is_object(container) && !json_is_array(container))
        return (struct json_iter){0};
    return (struct json_iter){container.text + 1, container.text + container.length - 1,
                              json_is_object(container)};
}

static struct json_span next_span(struct json_iter *iter)
{
    const char *start = iter->at, *end = value_end(start);

    iter->at = skip_space(end, iter->end);
    if (iter->at < iter->end)
        iter->at = skip_space(iter->at + 1, iter->end);
    return (struct json_span){start, (size_t)(end - start)};
}

bool json_next(struct json_iter *iter, struct json_span *key, struct json_span *value)
{
    if (!iter->at)
        return false;
    iter->at = skip_space(iter->at, iter->end);
    if (iter->at == iter->end)
        return false;
    struct json_span name = iter->object ? next_span(iter) : (struct json_span){"", 0};
    if (key)
        *key = name;
    *value = next_span(iter);
    return true;
}

bool json_member(struct json_span object, const char *name, struct json_span *value)
{
    struct json_span key, found;

    for (struct json_iter iter = json_iterate(object); json_next(&iter, &key, &found);) {
        if (json_string_equals(key, name)) {
            *value = found;
            return true;
        }
    }
    return false;
}

static uint32_t escaped_unit(const char *digits)
{
    uint8_t bytes[2] = {0};

    hex_decode(digits, bytes, 2);
    return (uint32_t)bytes[0] << 8 | bytes[1];
}

/* Decodes the escape at *at and steps over it. */
static uint32_t unescape(const char **at)
{
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *escape = *at;

    if (escape[1] != 'u') {
        *at += 2;
        return (uint8_t)meanings[strchr(letters, escape[1]) - letters];
    }
    uint32_t code = escaped_unit(escape + 2);
    *at += 6;
    if (code >= 0xd800 && code < 0xdc00 && escape[6] == '\\' && escape[7] == 'u') {
        uint32_t low = escaped_unit(escape + 8);

        if (low >= 0xdc00 && low < 0xe000) {
            *at += 6;
            return 0x10000 + ((code - 0xd800) << 10) + (low - 0xdc00);
        }
    }
    return code;
}

struct json_span json_find(struct json_span object, const char *name)
{
    struct json_span value;

    return json_member(object, name, &value) ? value : (struct json_span){"", 0};
}

void json_unquote(struct buf *out, struct json_span string)
{
    if (!json_is_string(string))
        return;
    const char *at = string.text + 1, *end = string.text + string.length - 1;

    while (at < end) {
        const char *escape = memchr(at, '\\', (size_t)(end - at));

        buf_add(out, at, (size_t)((escape ? escape : end) - at));
        if (!escape)
            break;
        at = escape;
        utf8_encode(out, unescape(&at));
    }
}

/* text is ASCII. */
bool json_string_equals(struct json_span string, const char *text)
{
    if (!json_is_string(string))
        return false;
    const char *at = string.text + 1, *end = string.text + string.length - 1;

    for (; at < end && *text; text++) {
        if ((*at == '\\' ? unescape(&at) : (uint8_t)*at++) != (uint8_t)*text)
            return false;
    }
    return at == end && !*text;
}

/* The name in a line: what is left once labels, sizes, dates and punctuation are peeled off. */
#include <string.h>

#include "manifest/sums/line.h"
#include "util/text.h"

void add_reading(struct sums_line *line, struct span name)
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
        text = span_trimmed(text, SEPARATORS);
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

/* Of several columns, the name is the only one with text, or else the only one like a file's. */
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
        add_reading(line, span_trimmed(rest, BLANKS));
    for (struct span word; span_length(word = take_word(&text)) > 0;) {
        if (looks_like_file(word) && !starts_with(word.start, "//"))
            add_reading(line, word);
    }
}

void find_free_name(struct sums_line *line, const struct span *parts, size_t count)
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

/* Only whole columns are dropped. */
void find_formal_name(struct sums_line *line, struct span text)
{
    struct span kept = {0};

    line->form = LINE_FORMAL;
    add_reading(line, text);
    text = span_trimmed(text, BLANKS);
    for (struct span rest = text; span_length(rest) > 0;) {
        struct span column = span_trimmed(take_column(&rest, "\t"), BLANKS);

        if (!is_all_noise(column))
            kept = (struct span){kept.start ? kept.start : column.start, column.end};
    }
    if (kept.start || !word_is(text, " stdin"))
        line->name = unquoted(kept.start ? kept : text);
    add_reading(line, line->name);
    read_columns(line, text, "\t", &(struct choice){0});
}

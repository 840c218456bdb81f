#include "cli/output.h"

#include <string.h>

#include "cli/cli.h"
#include "util/checked.h"
#include "util/text.h"

enum {
    FLUSH_BYTES = 64 << 10,
    HELD_BYTES = 4 << 20,
    WIDTH_MAX = 100, /* a longer cell pushes its own row out, not every row */
};

bool output_flush(struct output *output)
{
    if (output->status == EXIT_DONE && (output->text.length >= FLUSH_BYTES || output->text.failed))
        output->status = put_output(&output->text);
    return output->status == EXIT_DONE;
}

struct json_writer *output_begin_json(struct output *output, enum json_layout layout)
{
    output->json = (struct json_writer){.out = &output->text};
    json_begin_object(&output->json, NULL, layout);
    return &output->json;
}

static void end_json(struct output *output, int status)
{
    struct buf said = {0};
    bool failed =
        put_said(&said) || output->failure || (status != EXIT_FAILED && status != EXIT_NO_DIGEST);

    while (output->json.depth > 1)
        json_end(&output->json);
    if (status != EXIT_DONE && failed)
        json_write_string(&output->json, "error",
                          said.length > 0   ? said.data
                          : output->failure ? output->failure
                                            : "standard error has the cause");
    json_end(&output->json);
    buf_putc(&output->text, '\n');
    buf_free(&said);
}

void output_failure(int status)
{
    struct output output = {.failure = "standard error has the cause"};

    output_begin_json(&output, JSON_LINES);
    output_finish(&output, status);
}

int output_finish(struct output *output, int status)
{
    if (output->json.depth > 0)
        end_json(output, status);
    if (output->status == EXIT_DONE)
        output->status = put_output(&output->text);
    buf_free(&output->text);
    return output->status == EXIT_DONE ? status : output->status;
}

/* ---- Tables ---- */

static size_t characters_in(const char *text, size_t length)
{
    size_t count = 0;

    for (size_t i = 0; i < length; i++)
        count += (text[i] & 0xc0) != 0x80;
    return count;
}

struct cell {
    const char *text;
    size_t length;
};

/* Returns the number of cells, and moves *row to the next. */
static size_t split_row(const char **row, struct cell cells[COLUMNS_MAX])
{
    size_t count = 0;

    for (bool more = true; more && count < COLUMNS_MAX; count++) {
        cells[count] = (struct cell){*row, strcspn(*row, "\t\n")};
        *row += cells[count].length;
        more = *(*row)++ == '\t';
    }
    return count;
}

static void widen(struct table *table, const struct cell *cells, size_t count)
{
    for (size_t i = 0; i < count; i++)
        table->widths[i] = (size_t)max_u64(
            table->widths[i], min_u64(characters_in(cells[i].text, cells[i].length), WIDTH_MAX));
}

static void put_row(struct table *table, const struct cell *cells, size_t count, const bool *right)
{
    struct buf *out = &table->output->text;

    for (size_t i = 0; i < count; i++) {
        size_t used = characters_in(cells[i].text, cells[i].length);
        size_t spare = table->widths[i] > used ? table->widths[i] - used : 0;

        buf_fill(out, ' ', right[i] ? spare : 0);
        buf_add(out, cells[i].text, cells[i].length);
        buf_fill(out, ' ', i + 1 == count ? 0 : right[i] ? 2 : 2 + spare);
    }
    buf_putc(out, '\n');
}

static void put_rows(struct table *table)
{
    struct cell heads[COLUMNS_MAX], cells[COLUMNS_MAX];
    bool right[COLUMNS_MAX] = {false};
    const char *heading = table->heading, *end = buf_text(&table->rows) + table->rows.length;
    size_t columns = split_row(&heading, heads);

    table->output->text.failed |= table->rows.failed;
    if (table->rows.failed || table->rows.length == 0)
        return;
    for (size_t i = 0; i < columns; i++) {
        right[i] = heads[i].text[0] == '>';
        heads[i] = (struct cell){heads[i].text + right[i], heads[i].length - right[i]};
    }
    widen(table, heads, columns);
    for (const char *row = table->rows.data; row < end;) {
        size_t count = split_row(&row, cells);

        widen(table, cells, count < columns ? count - 1 : count);
    }
    if (!table->begun && heads[0].length > 0)
        put_row(table, heads, columns, right);
    table->begun = true;
    for (const char *row = table->rows.data; row < end && output_flush(table->output);) {
        size_t count = split_row(&row, cells);

        put_row(table, cells, count, right);
    }
    buf_truncate(&table->rows, 0);
}

bool table_end_row(struct table *table)
{
    buf_putc(&table->rows, '\n');
    if (table->rows.length >= HELD_BYTES || table->rows.failed)
        put_rows(table);
    return output_flush(table->output);
}

void table_finish(struct table *table)
{
    put_rows(table);
    buf_free(&table->rows);
}

/* ---- Phrases ---- */

void put_subject(struct buf *out, const struct subject *subject, bool qualified)
{
    if (qualified) {
        put_escaped(out, subject->checkpoint->name);
        buf_putc(out, '/');
    }
    text_escape(out, subject->tensor->name, subject->tensor->name_length);
}

void put_count(struct buf *out, uint64_t count, const char *noun)
{
    buf_printf(out, "%s %s%s", grouped(count).text, noun, count == 1 ? "" : "s");
}

void put_left_out(struct buf *out, uint64_t count)
{
    if (count > 0)
        buf_printf(out,
                   "graph constants and random states not shown: %s; the glob '*' shows them\n",
                   grouped(count).text);
}

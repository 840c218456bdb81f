/* Generated files that are too large to keep: their text is written again for each read. */
#include <string.h>

#include "util/checked.h"
#include "view/document.h"

enum {
    GROUP_ROWS = 32
};

struct rows {
    struct reader reader;
    void (*row)(const void *context, size_t index, struct buf *out);
    const void *context;
    size_t count;
    size_t groups;
    uint64_t starts[]; /* of each group of rows, and then the end */
};

struct document *document_new(struct arena *arena, const struct checkpoint *checkpoint,
                              const void *context,
                              const struct reader *(*lay_out)(struct document *))
{
    struct document *document = arena_alloc(arena, sizeof *document);

    if (document)
        *document = (struct document){.checkpoint = checkpoint,
                                      .context = context,
                                      .lay_out = lay_out,
                                      .lock = LOCK_INIT(LOCK_READER)};
    return document;
}

void document_free(struct document *document)
{
    if (document)
        arena_free(&document->arena);
}

const struct reader *document_reader(struct document *document, struct error *error)
{
    const struct reader *reader = document->reader;

    if (reader)
        return reader;
    lock_acquire(&document->lock);
    reader = document->reader;
    if (!reader)
        document->reader = reader = document->lay_out(document);
    if (!reader) {
        arena_free(&document->arena);
        error_set(error, ENOMEM, "out of memory");
    }
    lock_release(&document->lock);
    return reader;
}

static void write_group(const struct rows *rows, size_t group, struct buf *text)
{
    buf_truncate(text, 0);
    for (size_t i = group * GROUP_ROWS; i < rows->count && i < (group + 1) * GROUP_ROWS; i++)
        rows->row(rows->context, i, text);
}

static size_t group_at(const struct rows *rows, uint64_t offset)
{
    size_t low = 0, high = rows->groups;

    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;

        *(rows->starts[middle] <= offset ? &low : &high) = middle;
    }
    return low;
}

static int read_rows(const struct reader *self, struct read_ctx *ctx, uint64_t offset,
                     size_t length, uint8_t *out, struct error *error)
{
    const struct rows *rows = (const struct rows *)self;
    struct buf text = {0};
    int result = 0;

    (void)ctx;
    for (size_t group = group_at(rows, offset); length > 0 && result == 0; group++) {
        size_t skip = (size_t)(offset - rows->starts[group]);

        write_group(rows, group, &text);
        if (text.failed) {
            result = fail_memory(error);
        } else if (text.length != rows->starts[group + 1] - rows->starts[group]) {
            result = fail(error, "a generated file no longer has its size; mount again");
        } else {
            size_t step = (size_t)min_u64(length, text.length - skip);

            memcpy(out, buf_text(&text) + skip, step);
            out += step;
            offset += step;
            length -= step;
        }
    }
    buf_free(&text);
    return result;
}

static const struct reader_ops rows_ops = {.read = read_rows};

const struct reader *reader_rows(struct arena *arena, size_t count,
                                 void (*row)(const void *context, size_t index, struct buf *out),
                                 const void *context)
{
    size_t groups = (size_t)divide_up(count, GROUP_ROWS);
    struct rows *rows = arena_alloc(arena, sizeof *rows + (groups + 1) * sizeof(uint64_t));
    struct buf text = {0};

    if (!rows)
        return NULL;
    *rows = (struct rows){{&rows_ops, 0}, row, context, count, groups};
    for (size_t group = 0; group < groups; group++) {
        write_group(rows, group, &text);
        rows->reader.size += text.length;
        rows->starts[group + 1] = rows->reader.size;
    }
    bool failed = text.failed;
    buf_free(&text);
    return failed ? NULL : &rows->reader;
}

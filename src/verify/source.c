/* A source during discovery: what was found, and the headers that were read from it. */
#include <stdlib.h>
#include <string.h>

#include "source/lfs.h"
#include "util/checked.h"
#include "util/text.h"
#include "verify/internal.h"

const char *source_path(const struct source *source)
{
    return source->path;
}

bool source_present(const struct source *source)
{
    return source->present;
}

uint64_t source_found_size(const struct source *source)
{
    return source->found.size;
}

void source_show(struct source *source)
{
    source->shown = !source->excluded;
}

bool source_shown(const struct source *source)
{
    return source->shown;
}

bool source_inside(const struct source *source)
{
    return source->inside;
}

bool source_executable(const struct source *source)
{
    return source->executable;
}

struct timespec source_modified(const struct source *source)
{
    uint64_t time = source->found.modified;

    return (struct timespec){(time_t)(time / 1000000000), (long)(time % 1000000000)};
}

const char *source_link(const struct source *source)
{
    return source->link;
}

bool source_same_file(const struct source *a, const struct source *b)
{
    return a == b || (a->present && b->present && identity_equal(&a->found, &b->found));
}

uint64_t source_epoch(const struct source *source)
{
    return source->store->epoch;
}

bool source_reads_blocks(const struct source *source)
{
    const struct file_state *record = source->record;

    return record && record->hashed;
}

int source_read_unverified(struct source *source, uint64_t offset, size_t length, void *out,
                           struct error *error)
{
    struct descriptor *descriptor = descriptor_get(source, error);

    if (!descriptor)
        return -1;
    int result = descriptor_read(source->store, descriptor, offset, length, out, error);
    descriptor_put(source->store, descriptor);
    return result;
}

int source_read_header(struct source *source, uint64_t offset, size_t length, void *out,
                       struct error *error)
{
    struct peek peek = {.offset = offset, .length = length};

    if (!range_fits(offset, length, source->found.size))
        return fail(error, "is cut short: it ends at byte %s", grouped(source->found.size).text);
    if (source_read_unverified(source, offset, length, out, error) < 0)
        return -1;
    struct file_state *record = source->record;
    if (!sha256(out, length, peek.digest) || !VEC_PUSH(&record->peeks, peek))
        return fail_memory(error);
    return 0;
}

int source_read_text(struct source *source, uint64_t limit, struct buf *text, struct error *error)
{
    uint64_t size = source->found.size;

    if (size > limit)
        return fail(error, "is %s bytes, past the limit of %s", grouped(size).text,
                    grouped(limit).text);
    char *bytes = buf_extend(text, (size_t)size);
    if (!bytes)
        return fail_memory(error);
    if (source_read_header(source, 0, (size_t)size, bytes, error) < 0)
        return -1;
    if (lfs_is_pointer(bytes, (size_t)size, size))
        return fail(error, "is a Git LFS pointer (%s bytes); run \"git lfs pull\"",
                    grouped(size).text);
    return text_to_utf8(text, error);
}

size_t source_header_mark(const struct source *source)
{
    const struct file_state *record = source->record;

    return record ? record->peeks.count : 0;
}

void source_forget_headers(struct source *source, size_t mark)
{
    struct file_state *record = source->record;

    if (record)
        record->peeks.count = mark;
}

void source_expect_extent(struct source *source, uint64_t size)
{
    struct file_state *record = source_state_of(source);

    if (record)
        record->extent = max_u64(record->extent, size);
    else
        source->refusal = "out of memory";
}

int need_add(need_list *needs, struct source *source, enum need_kind kind, uint64_t offset,
             uint64_t length, struct error *error)
{
    struct need *last = needs->count ? &needs->items[needs->count - 1] : NULL;

    if (kind != NEED_DATA && kind != NEED_PIECE)
        offset = length = 0;
    if (!range_fits(offset, length, INT64_MAX))
        return fail(error, "%s: a tensor lies past the end of any file", source->path);
    if (last && last->source == source && last->kind == kind && offset >= last->offset &&
        offset - last->offset <= last->length) {
        last->length = max_u64(last->length, offset - last->offset + length);
        return 0;
    }
    return VEC_PUSH(needs, (struct need){source, kind, offset, length}) ? 0 : fail_memory(error);
}

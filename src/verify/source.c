/* A source before it is checked: what was found, and the headers that were read from it. */
#include <stdlib.h>
#include <string.h>

#include "source/lfs.h"
#include "source/listing.h"
#include "util/checked.h"
#include "util/text.h"
#include "verify/file_state.h"
#include "verify/fingerprint.h"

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
    if (!source->excluded && !source->shown)
        source->shown = true;
}

bool source_shown(const struct source *source)
{
    return source->shown || ledger_shown_at(source->store->ledger, source->path) == PATH_FILE;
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

const char *source_listed_digest(const struct source *source)
{
    return source->listed_digest;
}

const char *source_link(const struct source *source)
{
    return source->link;
}

bool source_same_file(const struct source *a, const struct source *b)
{
    return a == b || (a->present && b->present && identity_equal(&a->found, &b->found));
}

const struct store_options *source_options(const struct source *source)
{
    return store_options(source->store);
}

bool source_reads_blocks(const struct source *source)
{
    const struct file_state *state = source->state;

    return state && state->hashed;
}

struct notes *source_notes(struct source *source)
{
    lock_assert_held(&source->store->ledger->lock);
    if (!source->notes)
        source->notes = calloc(1, sizeof *source->notes);
    return source->notes;
}

void notes_free(struct notes *notes)
{
    if (!notes)
        return;
    version_release(notes->version);
    version_release(notes->table.seal);
    free(notes->claims.items);
    free(notes->headers.items);
    free(notes);
}

struct version *source_version(struct source *source)
{
    struct notes *notes = source_notes(source);

    if (notes && !notes->version)
        notes->version = version_new(source->store->ledger->volume, source->path, &source->found);
    return notes ? notes->version : NULL;
}

int source_read_unverified(struct source *source, uint64_t offset, size_t length, void *out,
                           struct error *error)
{
    struct ledger *ledger = source->store->ledger;

    if (source->refusal)
        return fail(error, "%s", source->refusal);
    if (!source->present)
        return fail_code(error, ENOENT, "is missing");
    lock_acquire(&ledger->lock);
    struct version *version = source_version(source);
    lock_release(&ledger->lock);
    if (!version)
        return fail_memory(error);
    if (version_read(version, offset, length, out, error) == 0)
        return 0;
    /* What was made of the file must not be taken for a verdict on the one that is there now. */
    if (error->code == ESTALE || error->code == EINVAL || error->code == ENOENT) {
        if (!ledger->options.fixed || error->code != ENOENT)
            volume_refresh(ledger->volume, source->path);
    } else
        source->store->had_io_error = true;
    return -1;
}

void source_note_io_error(struct source *source, const char *what, const struct error *error)
{
    if (source->store->had_io_error)
        store_problem(source->store, PROBLEM_NOTE, source->path, "%s could not be read: %s", what,
                      error->text);
}

int source_read_header(struct source *source, uint64_t offset, size_t length, void *out,
                       struct error *error)
{
    struct ledger *ledger = source->store->ledger;
    struct header header = {.offset = offset, .length = length};

    if (!range_fits(offset, length, source->found.size))
        return fail(error, "is cut short: it ends at byte %s", grouped(source->found.size).text);
    if (source_read_unverified(source, offset, length, out, error) < 0)
        return -1;
    fingerprint_add(header.digest, out, length);
    lock_acquire(&ledger->lock);
    bool stored = VEC_PUSH(&source->notes->headers, header);
    lock_release(&ledger->lock);
    return stored ? 0 : fail_memory(error);
}

static int compare_headers(const void *a, const void *b)
{
    const struct header *x = a, *y = b;

    return x->offset != y->offset ? (x->offset > y->offset) - (x->offset < y->offset)
                                  : memcmp(x, y, sizeof *x);
}

void headers_tidy(struct notes *notes)
{
    struct header *items = notes->headers.items;
    size_t kept = 0;

    if (notes->comparing || notes->compared == notes->headers.count)
        return;
    VEC_SORT(&notes->headers, compare_headers);
    for (size_t i = 0; i < notes->headers.count; i++) {
        if (kept == 0 || compare_headers(&items[kept - 1], &items[i]) != 0)
            items[kept++] = items[i];
    }
    notes->headers.count = kept;
    notes->compared = 0;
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
    lock_acquire(&source->store->ledger->lock);
    size_t mark = source->notes ? source->notes->headers.count : 0;
    lock_release(&source->store->ledger->lock);
    return mark;
}

void source_forget_headers(struct source *source, size_t mark)
{
    lock_acquire(&source->store->ledger->lock);
    struct notes *notes = source->notes;
    if (notes && !notes->comparing && mark < notes->headers.count) {
        notes->headers.count = mark;
        notes->compared = (size_t)min_u64(notes->compared, mark);
    }
    lock_release(&source->store->ledger->lock);
}

void source_expect_extent(struct source *source, uint64_t size)
{
    lock_acquire(&source->store->ledger->lock);
    struct notes *notes = source_notes(source);
    if (notes)
        notes->extent = max_u64(notes->extent, size);
    else
        source->refusal = "out of memory";
    lock_release(&source->store->ledger->lock);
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

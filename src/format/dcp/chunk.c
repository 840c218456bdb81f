#include "format/dcp/chunk.h"

#include "format/ranks/saved.h"
#include "reader/chunks/frame.h"
#include "reader/chunks/piece.h"

enum {
    ZIP_OVERHEAD_MAX = 1 << 20
};

struct chunk {
    struct lazy lazy;
    struct chunk_form form;
};

struct opening {
    const struct chunk *chunk;
    const struct reader *zip;
    struct read_ctx *ctx;
    bool read_failed; /* the error names the file already */
};

static int fetch(void *context, uint64_t offset, size_t length, void *out, struct error *error)
{
    struct opening *opening = context;
    int result = reader_read(opening->zip, opening->ctx, offset, length, out, error);

    opening->read_failed = result < 0;
    return result;
}

/* A tensor with a fault is given a reader that fails with it. */
static void ignore_problem(void *context, const struct source *file, enum problem_kind kind,
                           const char *text)
{
    (void)context, (void)file, (void)kind, (void)text;
}

static int view_storage(const struct opening *opening, struct saved *saved,
                        const struct object *object, struct zip_entry *member,
                        struct tensor *tensor)
{
    const struct chunk_form *form = &opening->chunk->form;
    struct arena *arena = saved->parse.arena;
    const struct reader *bytes =
        form->zstd ? reader_window(arena, opening->zip, member->start, member->size)
                   : reader_slice(arena, form->source, form->offset + member->start, member->size);

    member->data =
        reader_with_checksum(arena, bytes, form->source,
                             zip_checksum(member, form->offset, opening->chunk->lazy.stored->size));
    if (!member->data)
        return fail_memory(saved->parse.error);
    int found = saved_object(saved, object, "chunk", tensor);
    if (found < 0)
        return -1;
    if (!found || !tensor_has_form(tensor, form->type, form->rank, form->sizes))
        return fail(saved->parse.error, "has another type or shape than the index gives");
    return 0;
}

static int read_tensor(struct opening *opening, struct saved *saved, struct tensor *tensor)
{
    const struct chunk *chunk = opening->chunk;
    struct error *error = saved->parse.error;
    struct object object;

    if (zip_open_over(&saved->torch.zip, chunk->form.source, fetch, opening, opening->zip->size,
                      error) < 0 ||
        saved_read(saved) < 0)
        return -1;
    if (!saved_unwrap(saved->root, &object))
        return fail(error, "is not a plain tensor");
    struct zip_entry *member = saved_member(saved, &object);
    if (!member || member->method != ZIP_STORED)
        return fail(error, "has no stored tensor");
    if (zip_find_start(&saved->torch.zip, member, error) < 0)
        return -1;
    saved->parse.arena = lazy_lock(&chunk->lazy);
    int result = view_storage(opening, saved, &object, member, tensor);
    lazy_unlock(&chunk->lazy);
    return result;
}

static const struct reader *unpack(const struct chunk *chunk, struct read_ctx *ctx,
                                   struct error *error)
{
    const struct lazy *lazy = &chunk->lazy;
    const struct reader *zip =
        reader_zstd_unsized(lazy_lock(lazy), lazy->stored, 2 * lazy->reader.size + ZIP_OVERHEAD_MAX,
                            source_path(chunk->form.source));

    lazy_unlock(lazy);
    if (!zip)
        (void)fail_memory(error);
    return zip && reader_prepare(zip, ctx, error) == 0 ? zip : NULL;
}

static const struct reader *open_chunk(const struct lazy *lazy, struct read_ctx *ctx,
                                       struct error *error)
{
    const struct chunk *chunk = (const struct chunk *)lazy;
    struct opening opening = {chunk, chunk->form.zstd ? unpack(chunk, ctx, error) : lazy->stored,
                              ctx, false};
    struct saved saved = {
        .torch = {.parse = &saved.parse},
        .parse = {.error = error,
                  .source = chunk->form.source,
                  .name = "",
                  .tensors = &saved.tensors,
                  .problem = ignore_problem},
    };
    struct tensor tensor;

    if (!opening.zip)
        return NULL;
    int result = read_tensor(&opening, &saved, &tensor);
    saved_close(&saved);
    if (result < 0 && !opening.read_failed)
        error_prefix(error, "%s: a chunk", source_path(chunk->form.source));
    return result < 0 ? NULL : tensor.data;
}

struct lazy_group *dcp_chunk_group(struct arena *arena)
{
    return lazy_group_new(arena, open_chunk);
}

const struct reader *dcp_chunk(struct arena *arena, struct lazy_group *group,
                               const struct chunk_form *form, uint64_t length, uint64_t bytes)
{
    struct chunk *chunk = form->sizes ? arena_alloc(arena, sizeof *chunk) : NULL;

    if (!chunk)
        return NULL;
    chunk->form = *form;
    return reader_lazy(&chunk->lazy, group, reader_piece(arena, form->source, form->offset, length),
                       bytes);
}

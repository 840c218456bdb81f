/* Opening a file of the tree: what it rests on is checked first. */
#include <stdlib.h>
#include <string.h>

#include "format/checksums.h"
#include "tree/node.h"
#include "util/checked.h"
#include "util/text.h"
#include "verify/expect.h"

struct handle {
    struct target target;
    struct arena arena;
    const struct reader *reader; /* NULL for status.json */
    struct buf snapshot;
    need_list needs;
    bool pinned;
    atomic_uint_fast64_t *bytes_read; /* of its checkpoint, or NULL */
};

/* A source that the daemon itself may not read is an I/O error to the caller, not a denial. */
static int check(struct handle *handle, const struct opening *how, struct error *error)
{
    if (target_needs(&handle->target, &handle->needs, error) < 0 ||
        needs_admit(&handle->needs, how->visitor, false, error) < 0)
        return -1;
    if ((how->final ? needs_check_finally : needs_check)(&handle->needs, error) == 0)
        return needs_admit(&handle->needs, how->visitor, true, error);
    if (error->code == EACCES)
        error->code = EIO;
    return -1;
}

/* index.json gives offsets, some of which lie in small headers that have not been read yet. */
static int find_offsets(const struct checkpoint *checkpoint, const struct opening *how,
                        struct error *error)
{
    const tensor_list *list = &checkpoint->params.list;
    struct place place;
    int result = 0;

    store_io_allow_unchecked(read_ctx_io(how->ctx), true);
    for (size_t i = 0; i < list->count && result == 0; i++) {
        if (reader_locate(list->items[i].data, LOCATE_KNOWN, &place) == LOCATE_LATER)
            result = reader_prepare(list->items[i].data, how->ctx, error);
    }
    store_io_allow_unchecked(read_ctx_io(how->ctx), false);
    return result;
}

static int check_checksums(const struct handle *handle, struct read_ctx *ctx, struct error *error)
{
    struct source *file = handle->target.source;
    const struct tensor *tensor = handle->target.tensor;

    if (file && handle->target.node->kind == NODE_SOURCE)
        return format_check_file(file, CHECK_FOR_OPEN, ctx, error);
    if (reader_check(handle->reader, ctx, error) == 0)
        return 0;
    struct error cause = *error;
    return tensor ? fail_code(error, cause.code, "%.500s (tensor \"%.200s\")", cause.text,
                              tensor->name)
                  : -1;
}

static int check_target(struct handle *handle, const struct opening *how, struct error *error)
{
    const struct target *target = &handle->target;
    const struct document *document = target->file ? target->file->document : NULL;
    struct place place;
    bool settled =
        !document && (!target->tensor ||
                      reader_locate(target->tensor->data, LOCATE_KNOWN, &place) == LOCATE_FOUND);

    if (check(handle, how, error) < 0)
        return -1;
    if (document && document->offsets_pending)
        return find_offsets(document->checkpoint, how, error);
    read_ctx_set_checkpoint_key(how->ctx, target->layout);
    store_io_expect(read_ctx_io(how->ctx), &handle->needs);
    int prepared = check_checksums(handle, how->ctx, error) < 0
                       ? -1
                       : reader_prepare(handle->reader, how->ctx, error);
    store_io_expect(read_ctx_io(how->ctx), NULL);
    if (prepared < 0)
        return -1;
    /* Preparing may have found where the bytes are. */
    return settled ? 0 : check(handle, how, error);
}

static const struct reader *reader_for(struct handle *handle, struct error *error)
{
    const struct target *target = &handle->target;
    const struct reader *reader = NULL;
    struct source_facts facts;

    if (target->tensor)
        reader = target->view ? view_file_reader(&handle->arena, target->view, target->tensor)
                              : target->tensor->data;
    else if (target->file && target->file->document)
        return document_reader(target->file->document, error);
    else if (target->file && target->file->text)
        return target->file->text;
    else if (target->node->kind == NODE_SUMMARY)
        return reading_dataset(target->node->reading)->summary;
    else if (source_facts(target->source, &facts, error) == 0)
        reader = reader_slice(&handle->arena, target->source, 0, facts.size);
    if (!reader)
        error_set(error, ENOMEM, "out of memory");
    return reader;
}

/* A failure that no file's state explains, such as a bad checksum within one, becomes a problem. */
static void note_failure(const struct handle *handle, const struct error *error)
{
    const struct target *target = &handle->target;
    const char *path = target->tensor   ? source_path(target->tensor->source)
                       : target->layout ? target->layout->checkpoint->path
                                        : "";
    const char *cause = starts_with(error->text, path) ? error->text + strlen(path) : "";

    if (target->layout && !needs_have_failed(&handle->needs))
        store_problem(reading_store(target->layout->body->reading), PROBLEM_NOTE, path, "%s",
                      starts_with(cause, ": ") ? cause + 2 : error->text);
    log_line(target->tree->log, "%s", error->text);
}

/* What was wrong with a checkpoint that has changed since may be mended, as by a late rank file. */
static bool may_be_mended(const struct target *target)
{
    const struct reading *reading = target->node && target->body ? target->body->reading : NULL;

    return reading && !target->final && store_is_stale(reading_store(reading));
}

static int open_target(struct tree *tree, struct handle *handle, const struct opening *how,
                       struct error *error)
{
    const struct target *target = &handle->target;

    if (target->tensor)
        handle->bytes_read = ahead_note_open(tree->ahead, target->layout, target->tensor->source);
    if (!(handle->reader = reader_for(handle, error)))
        return -1;
    if (check_target(handle, how, error) == 0) {
        if ((handle->pinned = needs_pin(&handle->needs, error) == 0))
            return 0;
        error->code = error->code == EACCES ? EIO : error->code;
    }
    if (error->code == EINVAL && may_be_mended(target))
        error->code = ESTALE;
    if (error->code == EINVAL)
        note_failure(handle, error);
    return -1;
}

static int open_node(struct tree *tree, node_id id, struct handle *handle,
                     const struct opening *how, struct error *error)
{
    struct target *target = &handle->target;

    if (target_get(tree, id, target, error) < 0)
        return -1;
    if (!target->is_tensor && (node_is_folder(target->node) || target->node->kind == NODE_LATEST))
        return fail_code(error, EISDIR, "is a folder");
    target->final = how->final;
    if (target->node->kind != NODE_STATUS)
        return target_open(target, error) < 0 ? -1 : open_target(tree, handle, how, error);
    if (target->node->index != (how->visitor ? how->visitor->uid + 1 : 0))
        return fail_code(error, ESTALE, "status.json: is another user's");
    return status_snapshot(tree, how->visitor, &handle->snapshot, error);
}

struct handle *tree_open(struct tree *tree, node_id node, const struct opening *how,
                         struct error *error)
{
    struct handle *handle = calloc(1, sizeof *handle);

    if ((handle ? open_node(tree, node, handle, how, error) : fail_memory(error)) == 0)
        return handle;
    handle_close(handle);
    return NULL;
}

struct handle *tree_open_tensor(struct tree *tree, const struct checkpoint *checkpoint,
                                const struct tensor *tensor, const struct opening *how,
                                struct error *error)
{
    const struct layout *layout = layout_of(checkpoint);
    struct handle *handle = calloc(1, sizeof *handle);

    if (handle)
        handle->target = (struct target){
            .tree = tree, .body = body_hold(layout->body), .layout = layout, .tensor = tensor};
    if ((handle ? open_target(tree, handle, how, error) : fail_memory(error)) == 0)
        return handle;
    handle_close(handle);
    return NULL;
}

void handle_close(struct handle *handle)
{
    if (!handle)
        return;
    if (handle->pinned)
        needs_unpin(&handle->needs);
    arena_free(&handle->arena);
    target_put(&handle->target);
    buf_free(&handle->snapshot);
    free(handle->needs.items);
    free(handle);
}

uint64_t handle_size(const struct handle *handle)
{
    return handle->reader ? handle->reader->size : handle->snapshot.length;
}

bool handle_live(const struct handle *handle)
{
    return !handle->reader;
}

bool handle_cacheable(const struct handle *handle)
{
    return handle->reader;
}

int handle_read(const struct handle *handle, struct read_ctx *ctx, uint64_t offset, size_t length,
                void *out, struct error *error)
{
    if (!range_fits(offset, length, handle_size(handle)))
        return fail(error, "a read goes past the end of a file");
    if (!handle->reader) {
        memcpy(out, handle->snapshot.data + offset, length);
        return 0;
    }
    read_ctx_set_checkpoint_key(ctx, handle->target.layout);
    store_io_expect(read_ctx_io(ctx), &handle->needs);
    int result = reader_read(handle->reader, ctx, offset, length, out, error);
    store_io_expect(read_ctx_io(ctx), NULL);
    if (result < 0) {
        /* Only an open can be tried again on a new version. */
        error->code = error->code == ESTALE ? EINVAL : error->code;
        return -1;
    }
    if (handle->bytes_read)
        *handle->bytes_read += length;
    return 0;
}

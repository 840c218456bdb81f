/* Opening a file of the tree: what it rests on is checked first. */
#include <stdlib.h>
#include <string.h>

#include "tree/internal.h"
#include "util/checked.h"

enum {
    ATTEMPTS_MAX = 4 /* when files change under an open */
};

struct handle {
    struct arena arena;
    const struct reader *reader; /* NULL for status.json */
    struct buf snapshot;
    need_list needs;
    uint64_t epoch;
    atomic_uint_fast64_t *bytes_read; /* of its checkpoint, or NULL */
};

/* A source file as itself. Its size may be known only once it has been checked. */
struct whole_file {
    struct reader reader;
    struct source *source;
};

static int read_whole_file(const struct reader *self, struct read_ctx *ctx, uint64_t offset,
                           size_t length, uint8_t *out, struct error *error)
{
    return source_read(((const struct whole_file *)self)->source, read_ctx_io(ctx), offset, length,
                       out, error);
}

static const struct reader_ops whole_file_ops = {.read = read_whole_file};

static int need_all(need_list *needs, const source_list *sources, struct error *error)
{
    for (size_t i = 0; i < sources->count; i++) {
        if (need_add(needs, sources->items[i], NEED_INDEX, 0, 0, error) < 0)
            return -1;
    }
    return 0;
}

static int tensor_needs(const struct target *target, need_list *needs, struct error *error)
{
    const struct checkpoint *checkpoint = target->checkpoint;
    bool decoded = target->node ? target->node->view->decoded : target->set == &checkpoint->merged;
    struct source *scheme = decoded ? checkpoint->scheme_source : NULL;

    if (need_all(needs, &checkpoint->indexes, error) < 0 ||
        need_add(needs, target->tensor->header, NEED_INDEX, 0, 0, error) < 0 ||
        (scheme && need_add(needs, scheme, NEED_INDEX, 0, 0, error) < 0))
        return -1;
    return reader_needs(target->tensor->data, needs, error);
}

int target_needs(const struct target *target, need_list *needs, struct error *error)
{
    const struct node *node = target->node;

    if (target->tensor)
        return tensor_needs(target, needs, error);
    if (node->kind == NODE_SOURCE || node->kind == NODE_TEXT) {
        if (node->kind == NODE_TEXT && need_add(needs, node->source, NEED_INDEX, 0, 0, error) < 0)
            return -1;
        return need_add(needs, node->source, NEED_FILE, 0, 0, error);
    }
    if (node->kind != NODE_DOCUMENT)
        return 0;
    const struct reader *reader = node->document->reader;
    if (need_all(needs, &target->checkpoint->indexes, error) < 0 ||
        need_all(needs, &target->checkpoint->headers, error) < 0)
        return -1;
    return reader ? reader_needs(reader, needs, error) : 0;
}

static int admit(struct tree *tree, const need_list *needs, const struct visitor *visitor,
                 bool checked, struct error *error)
{
    for (size_t i = 0; visitor && i < needs->count; i++) {
        struct source *source = needs->items[i].source;

        if (i > 0 && needs->items[i - 1].source == source)
            continue;
        if (checked ? !source_readable_by(source, visitor)
                    : !store_path_readable_by(tree->store, source_path(source), visitor))
            return fail_code(error, EACCES, "%s: user %u may not read it", source_path(source),
                             (unsigned)visitor->uid);
    }
    return 0;
}

/* A source that the daemon itself may not read is an I/O error to the caller, not a denial. */
static int check(struct tree *tree, need_list *needs, const struct opening *how,
                 struct error *error)
{
    if (admit(tree, needs, how->visitor, false, error) < 0)
        return -1;
    if (store_check(tree->store, needs, how->may_wait, error) == 0)
        return admit(tree, needs, how->visitor, true, error);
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

    for (size_t i = 0; i < list->count; i++) {
        if (reader_locate(list->items[i].data, LOCATE_KNOWN, &place) != LOCATE_LATER)
            continue;
        if (!how->may_wait)
            return fail_code(error, EAGAIN, "offsets have yet to be read");
        if (reader_prepare(list->items[i].data, how->ctx, true, error) < 0)
            return -1;
    }
    return 0;
}

static int check_target(struct tree *tree, const struct target *target, struct handle *handle,
                        const struct opening *how, struct error *error)
{
    const struct document *document =
        !target->tensor && target->node->kind == NODE_DOCUMENT ? target->node->document : NULL;
    need_list *needs = &handle->needs;
    struct place place;

    handle->epoch = store_epoch(tree->store);
    needs->count = 0;
    bool settled =
        !document && (!target->tensor ||
                      reader_locate(target->tensor->data, LOCATE_KNOWN, &place) == LOCATE_FOUND);
    if (target_needs(target, needs, error) < 0 || check(tree, needs, how, error) < 0)
        return -1;
    if (document && document->offsets_pending)
        return find_offsets(target->checkpoint, how, error);
    if (handle->reader && reader_prepare(handle->reader, how->ctx, how->may_wait, error) < 0)
        return -1;
    if (settled)
        return 0;
    /* Preparing may have found where the bytes are. */
    return target_needs(target, needs, error) < 0 ? -1 : check(tree, needs, how, error);
}

static int open_checked(struct tree *tree, const struct target *target, struct handle *handle,
                        const struct opening *how, struct error *error)
{
    for (int attempt = 0; attempt < ATTEMPTS_MAX; attempt++) {
        if (check_target(tree, target, handle, how, error) < 0)
            return -1;
        if (needs_unchanged(&handle->needs, handle->epoch, error) == 0)
            return 0;
    }
    return -1;
}

static int open_source_file(struct tree *tree, const struct target *target, struct handle *handle,
                            const struct opening *how, struct error *error)
{
    struct whole_file *file = arena_alloc(&handle->arena, sizeof *file);
    bool final;

    if (!file)
        return fail_memory(error);
    if (open_checked(tree, target, handle, how, error) < 0)
        return -1;
    file->source = target->node->source;
    file->reader = (struct reader){&whole_file_ops, source_size(file->source, &final)};
    handle->reader = &file->reader;
    return 0;
}

static int open_target(struct tree *tree, const struct target *target, struct handle *handle,
                       const struct opening *how, struct error *error)
{
    const struct node *node = target->node;
    const struct tensor *tensor = target->tensor;

    if (tensor) {
        handle->bytes_read = ahead_note_open(tree, target->checkpoint, tensor->source);
        handle->reader = node ? view_file_reader(&handle->arena, node->view, tensor) : tensor->data;
    } else if (node->kind == NODE_DOCUMENT) {
        handle->reader = document_reader(node->document, error);
    } else if (node->kind == NODE_TEXT) {
        handle->reader = node->text;
    } else if (node->kind == NODE_SOURCE) {
        return open_source_file(tree, target, handle, how, error);
    } else if (node->kind == NODE_STATUS) {
        return status_snapshot(tree, how->visitor, &handle->snapshot, error);
    } else {
        return fail_code(error, EISDIR, "is a folder");
    }
    return handle->reader ? open_checked(tree, target, handle, how, error) : fail_memory(error);
}

static struct handle *open_handle(struct tree *tree, const struct target *target,
                                  const struct opening *how, struct error *error)
{
    struct handle *handle = calloc(1, sizeof *handle);

    if ((handle ? open_target(tree, target, handle, how, error) : fail_memory(error)) == 0)
        return handle;
    handle_close(handle);
    if (error->code == EINVAL)
        store_note_failure(tree->store, error);
    return NULL;
}

struct handle *tree_open(struct tree *tree, node_id node, const struct opening *how,
                         struct error *error)
{
    struct target target;

    if (node_target(tree, node, &target))
        return open_handle(tree, &target, how, error);
    error_set(error, ENOENT, "no such file");
    return NULL;
}

struct handle *tree_open_tensor(struct tree *tree, const struct checkpoint *checkpoint,
                                const struct tensor *tensor, const struct opening *how,
                                struct error *error)
{
    const tensor_list *params = &checkpoint->params.list;
    bool own = (uintptr_t)tensor - (uintptr_t)params->items < params->count * sizeof *tensor;
    struct target target = {NULL, checkpoint, own ? &checkpoint->params : checkpoint->decoded,
                            tensor};

    return open_handle(tree, &target, how, error);
}

void handle_close(struct handle *handle)
{
    if (!handle)
        return;
    arena_free(&handle->arena);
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
    return handle->reader && needs_cacheable(&handle->needs);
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
    if (reader_read(handle->reader, ctx, offset, length, out, error) < 0)
        return -1;
    if (handle->bytes_read)
        *handle->bytes_read += length;
    return needs_unchanged(&handle->needs, handle->epoch, error);
}

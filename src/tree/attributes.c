/* What can be learnt of a node without opening it, and by whom. */
#include <stdlib.h>
#include <string.h>

#include "tree/internal.h"
#include "util/text.h"

#define PREFIX "user.weightfs."

static void put(struct buf *out, const char *name, const char *value, size_t length)
{
    uint32_t size = (uint32_t)length;

    buf_puts(out, PREFIX);
    buf_add(out, name, strlen(name) + 1);
    buf_add(out, &size, sizeof size);
    buf_add(out, value, length);
}

/* Moves what is in value to out. */
static void put_buf(struct buf *out, const char *name, struct buf *value)
{
    put(out, name, value->data, value->length);
    out->failed |= value->failed;
    buf_truncate(value, 0);
}

/* getfattr prints a value as it is, so text from files is escaped. */
static void put_text(struct buf *out, const char *name, const char *text, struct buf *value)
{
    text_escape(value, text, strlen(text));
    put_buf(out, name, value);
}

static void put_tensor(struct buf *out, const struct target *target, struct buf *value)
{
    const struct tensor *tensor = target->tensor;
    const struct view *view = target->node->view;
    enum dtype type = view->type(tensor);
    struct place place;

    text_escape(value, tensor->name, tensor->name_length);
    put_buf(out, "name", value);
    buf_printf(value, "%s.%s", target->set->stems[tensor - target->set->list.items],
               view_suffix(view, tensor));
    put_buf(out, "file", value);
    put_text(out, "dtype", dtype_info(type)->name, value);
    tensor_put_shape(value, tensor);
    put_buf(out, "shape", value);
    buf_put_u64(value, tensor_bytes_as(tensor, type));
    put_buf(out, "bytes", value);
    put_text(out, "source", source_path(tensor->source), value);
    if (type != tensor->type ||
        reader_locate(tensor->data, LOCATE_UNVERIFIED, &place) != LOCATE_FOUND)
        return;
    buf_put_u64(value, place.offset);
    put_buf(out, "offset", value);
}

static int severity(enum source_state state)
{
    static const int order[] = {[STATE_VERIFIED] = 0,
                                [STATE_PENDING] = 1,
                                [STATE_UNHASHED] = 2,
                                [STATE_MISSING] = 3,
                                [STATE_FAILED] = 4};

    return order[state];
}

/* The worst state of the files that the bytes come from. An index counts only if it is bad. */
static void put_state(struct buf *out, const struct target *target, struct buf *value)
{
    struct source_status worst = {.state = STATE_UNHASHED}, status;
    need_list needs = {0};
    struct error error;
    int level = -1;
    bool data = false;

    if (target_needs(target, &needs, &error) < 0) {
        out->failed |= error.code == ENOMEM;
        worst.state = STATE_FAILED;
        memcpy(worst.reason, error.text, sizeof worst.reason);
        needs.count = 0;
    }
    for (size_t i = 0; i < needs.count; i++)
        data |= needs.items[i].kind != NEED_INDEX;
    for (size_t i = 0; i < needs.count; i++) {
        source_status(needs.items[i].source, &status);
        if (status.state == STATE_VERIFIED && status.header_unchecked &&
            needs.items[i].kind != NEED_FILE)
            status.state = STATE_PENDING;
        if (severity(status.state) > level && (!data || needs.items[i].kind != NEED_INDEX ||
                                               severity(status.state) > severity(STATE_UNHASHED))) {
            worst = status;
            level = severity(status.state);
        }
    }
    free(needs.items);
    put_text(out, "state", state_name(worst.state), value);
    put_text(out, "reason", worst.reason, value);
}

void tree_attributes(struct tree *tree, node_id id, struct buf *out)
{
    struct target target;
    struct buf value = {0};
    struct error error;

    if (!node_target(tree, id, &target) || tree_is_folder(tree, id) ||
        target.node->kind == NODE_STATUS)
        return;
    if (target.tensor) {
        put_tensor(out, &target, &value);
    } else if (target.node->kind == NODE_DOCUMENT) {
        out->failed |= !document_reader(target.node->document, &error);
    } else {
        put_text(out, "source", source_path(target.node->source), &value);
    }
    put_state(out, &target, &value);
    buf_free(&value);
}

static bool all_readable(struct store *store, const source_list *sources,
                         const struct visitor *visitor)
{
    for (size_t i = 0; i < sources->count; i++) {
        if (!store_path_readable_by(store, source_path(sources->items[i]), visitor))
            return false;
    }
    return true;
}

static bool needs_readable(struct store *store, const struct target *target,
                           const struct visitor *visitor)
{
    need_list needs = {0};
    struct error error;
    bool readable = target_needs(target, &needs, &error) == 0 || error.code != ENOMEM;

    for (size_t i = 0; i < needs.count && readable; i++) {
        if (i == 0 || needs.items[i - 1].source != needs.items[i].source)
            readable = store_path_readable_by(store, source_path(needs.items[i].source), visitor);
    }
    free(needs.items);
    return readable;
}

bool tree_permits(struct tree *tree, node_id id, const struct visitor *visitor)
{
    struct target target;

    if (!visitor || !node_target(tree, id, &target) || target.node->kind == NODE_STATUS)
        return true;
    const struct node *node = target.node;
    const struct checkpoint *checkpoint = target.checkpoint;
    const char *path = NULL;

    if (!tree_is_folder(tree, id))
        return needs_readable(tree->store, &target, visitor);
    if (node->kind == NODE_FOLDER) {
        path = node->folder->mirrors;
        checkpoint = node->folder->checkpoint;
    }
    if (path && !store_path_readable_by(tree->store, path, visitor))
        return false;
    return !checkpoint || (all_readable(tree->store, &checkpoint->indexes, visitor) &&
                           all_readable(tree->store, &checkpoint->headers, visitor));
}

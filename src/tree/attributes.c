/* What can be learnt of a node without opening it. */
#include <stdlib.h>
#include <string.h>

#include "tree/node.h"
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
    put_escaped(value, text);
    put_buf(out, name, value);
}

static void put_tensor(struct buf *out, const struct target *target, struct buf *value)
{
    const struct tensor *tensor = target->tensor;
    const struct view *view = target->view;
    enum dtype type = view->type(tensor);
    struct place place;

    text_escape(value, tensor->name, tensor->name_length);
    put_buf(out, "name", value);
    buf_printf(value, "%s.%s", view_set(view, target->layout->checkpoint)->stems[target->position],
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
    static const int order[] = {[STATE_VERIFIED] = 0, [STATE_PENDING] = 1, [STATE_STREAMED] = 2,
                                [STATE_UNHASHED] = 3, [STATE_MISSING] = 4, [STATE_FAILED] = 5};

    return order[state];
}

static bool is_index(const struct need *need)
{
    return need->kind == NEED_INDEX || need->kind == NEED_LISTING;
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
        data |= !is_index(&needs.items[i]);
    for (size_t i = 0; i < needs.count; i++) {
        source_status(needs.items[i].source, &status);
        if (status.state == STATE_VERIFIED && status.header_unchecked &&
            needs.items[i].kind != NEED_FILE)
            status.state = STATE_PENDING;
        if (severity(status.state) > level && (!data || !is_index(&needs.items[i]) ||
                                               severity(status.state) > severity(STATE_UNHASHED))) {
            worst = status;
            level = severity(status.state);
        }
    }
    free(needs.items);
    put_text(out, "state", state_name(worst.state), value);
    put_text(out, "reason", worst.reason, value);
}

static int put_attributes(struct target *target, struct buf *out, struct error *error)
{
    struct buf value = {0};

    if (target_open(target, error) < 0)
        return -1;
    if (target->tensor)
        put_tensor(out, target, &value);
    else if (target->source)
        put_text(out, "source", source_path(target->source), &value);
    else if (!target->file)
        return 0;
    else if (!document_reader(target->file->document, error))
        return -1;
    put_state(out, target, &value);
    buf_free(&value);
    return out->failed ? fail_memory(error) : 0;
}

int tree_attributes(struct tree *tree, node_id id, const struct visitor *visitor, struct buf *out,
                    struct error *error)
{
    struct target target;
    int result =
        target_get(tree, id, &target, error) < 0 || target_permits(&target, visitor, error) < 0 ? -1
                                                                                                : 0;

    target.final = true; /* a file that was only touched has the attributes of its new version */
    if (result == 0 && (target.is_tensor || !node_is_folder(target.node)))
        result = put_attributes(&target, out, error);
    target_put(&target);
    return result;
}

static struct timespec time_of(const struct target *target)
{
    const source_list *headers = target->layout ? &target->layout->checkpoint->headers : NULL;
    const struct source *source = target->tensor                  ? target->tensor->source
                                  : target->source                ? target->source
                                  : headers && headers->count > 0 ? headers->items[0]
                                                                  : NULL;

    return source && source_present(source) ? source_modified(source) : target->tree->built;
}

static int stat_made(const struct target *target, struct node_info *info, struct error *error)
{
    const struct view_file *file = target->file;
    struct source_facts facts = {0};

    if (!file) {
        info->size = reading_dataset(target->node->reading)->summary->size;
        return 0;
    }
    const struct reader *reader =
        file->document ? document_reader(file->document, error) : file->text;
    if (!reader && (file->document || source_facts(file->source, &facts, error) < 0))
        return -1;
    info->size = reader ? reader->size : facts.size;
    info->executable = !reader && source_executable(file->source);
    return 0;
}

static int stat_link(const struct tree *tree, node_id id, struct node_info *info,
                     struct error *error)
{
    struct buf path = {0};
    int result = tree_read_link(tree, id, &path, error);

    info->link = info->uncached = true;
    info->size = path.length;
    buf_free(&path);
    return result;
}

static int stat_target(struct tree *tree, node_id id, struct target *target, struct node_info *info,
                       struct error *error)
{
    const struct tree_inode *inode = target->inode;
    enum node_kind kind = target->node->kind;

    if (kind == NODE_SOURCE) {
        *info = (struct node_info){.executable = inode->executable,
                                   .uncached = inode->facts.doubtful,
                                   .size = inode->facts.size,
                                   .modified = inode->modified};
        return 0;
    }
    if (target_open(target, error) < 0)
        return -1;
    *info = (struct node_info){.modified = time_of(target)};
    if (target->tensor)
        return view_file_size(target->view, target->tensor, &info->size, error);
    if (kind == NODE_MADE || kind == NODE_SUMMARY)
        return stat_made(target, info, error);
    if (kind == NODE_LATEST)
        return stat_link(tree, id, info, error);
    info->uncached = kind == NODE_STATUS;
    info->size = kind == NODE_STATUS ? status_size(tree) : 0;
    info->folder = kind != NODE_STATUS;
    info->fixed = kind == NODE_VIEW;
    return 0;
}

int tree_stat(struct tree *tree, node_id id, struct node_info *info, struct error *error)
{
    struct target target;
    int result =
        target_get(tree, id, &target, error) < 0 ? -1 : stat_target(tree, id, &target, info, error);

    target_put(&target);
    return result;
}

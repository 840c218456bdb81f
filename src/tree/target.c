/* From a node to what it shows, what that rests on, and who may see it. */
#include <stdlib.h>

#include "tree/node.h"

bool node_is_folder(const struct node *node)
{
    return node->kind <= NODE_DATASET;
}

static int open_source(struct target *target, struct error *error)
{
    struct source_facts facts;

    target->store = store_new(target->tree->source->ledger, STORE_FOLLOWED);
    target->source = target->store ? store_source(target->store, target->node->path) : NULL;
    if (!target->source)
        return fail_memory(error);
    if (source_facts(target->source, &facts, error) < 0)
        return -1;
    const struct source_facts *listed = &target->inode->facts;
    if (source_stamp_equal(&facts.stamp, &listed->stamp))
        return 0;
    /* What passes the same digest has the same bytes. */
    if (target->final && facts.hashed && facts.stamp.claims == listed->stamp.claims &&
        facts.size == listed->size)
        return 0;
    return fail_code(error, ESTALE, "%s: has changed on disk; try again", target->node->path);
}

static int open_edition(struct target *target, struct error *error)
{
    const struct node *node = target->node;

    if (!(target->body = body_open(node->reading, error)))
        return -1;
    const struct layout *layout = target->layout = target->body->editions[node->edition].layout;
    if (layout && node->kind == NODE_MADE && node->index < layout->files.count) {
        target->file = &layout->files.items[node->index];
        target->source = target->file->source;
    } else if (layout && node->kind == NODE_VIEW) {
        const tensor_list *list =
            &view_set(target->view = view_at(node->index), layout->checkpoint)->list;

        if (target->is_tensor && target->position < list->count &&
            view_tensor(target->view, layout->checkpoint, &list->items[target->position],
                        &target->copy))
            target->tensor = &target->copy;
    }
    if (layout && (node->kind != NODE_MADE || target->file) &&
        (!target->is_tensor || target->tensor))
        return 0;
    return fail_code(error, ESTALE, "the file has gone");
}

int target_open(struct target *target, struct error *error)
{
    if (target->body || target->store)
        return 0;
    switch (target->node->kind) {
    case NODE_SOURCE:
        return open_source(target, error);
    case NODE_SUMMARY:
        target->source = reading_dataset(target->node->reading)->record;
        return 0;
    case NODE_VIEW:
    case NODE_BUNDLE:
    case NODE_MADE:
        return open_edition(target, error);
    default:
        return 0;
    }
}

void target_close(struct target *target)
{
    body_release(target->body);
    store_free(target->store);
    target->body = NULL;
    target->store = NULL;
}

static int need_all(need_list *needs, const source_list *sources, enum need_kind kind,
                    struct error *error)
{
    for (size_t i = 0; i < sources->count; i++) {
        if (need_add(needs, sources->items[i], kind, 0, 0, error) < 0)
            return -1;
    }
    return 0;
}

static int tensor_needs(const struct target *target, need_list *needs, struct error *error)
{
    const struct checkpoint *checkpoint = target->layout->checkpoint;
    const tensor_list *params = &checkpoint->params.list;
    bool stored = (uintptr_t)target->tensor - (uintptr_t)params->items <
                  params->count * sizeof(struct tensor);
    struct source *scheme =
        (target->view ? target->view->decoded : !stored) ? checkpoint->scheme_source : NULL;

    if (need_all(needs, &checkpoint->indexes, NEED_INDEX, error) < 0 ||
        need_add(needs, target->tensor->header, NEED_INDEX, 0, 0, error) < 0 ||
        (scheme && need_add(needs, scheme, NEED_INDEX, 0, 0, error) < 0))
        return -1;
    return reader_needs(target->tensor->data, needs, error);
}

int target_needs(const struct target *target, need_list *needs, struct error *error)
{
    const struct document *document = target->file ? target->file->document : NULL;

    if (target->tensor)
        return tensor_needs(target, needs, error);
    if (document) {
        const struct reader *reader = document->reader;

        if (need_all(needs, &document->checkpoint->indexes, NEED_INDEX, error) < 0 ||
            need_all(needs, &document->checkpoint->headers, NEED_LISTING, error) < 0)
            return -1;
        return reader ? reader_needs(reader, needs, error) : 0;
    }
    if (!target->source)
        return 0;
    bool made = target->node->kind == NODE_SUMMARY || (target->file && target->file->text);
    if (made && need_add(needs, target->source, NEED_INDEX, 0, 0, error) < 0)
        return -1;
    return need_add(needs, target->source, NEED_FILE, 0, 0, error);
}

static int folder_needs(const struct target *target, need_list *needs, struct body **body,
                        struct error *error)
{
    const struct node *node = target->node;
    struct reading *reading = node->kind == NODE_DATASET ? NULL : reading_hold(node->reading);
    bool root = node->kind == NODE_HOST && node->part == ROOT_MAIN && node->edition == EDITION_OWN;

    if (node->kind == NODE_DATASET)
        return need_add(needs, reading_dataset(node->reading)->record, NEED_INDEX, 0, 0, error);
    if (node->kind == NODE_HOST && !root && host_reading(target->tree, node, &reading, error) < 0)
        return -1;
    if (!reading)
        return 0;
    *body = body_open(reading, error);
    reading_release(reading);
    const struct checkpoint *checkpoint =
        *body ? &(*body)->editions[node->edition].checkpoint : NULL;
    return !checkpoint || need_all(needs, &checkpoint->indexes, NEED_INDEX, error) < 0
               ? -1
               : need_all(needs, &checkpoint->headers, NEED_INDEX, error);
}

int needs_admit(const need_list *needs, const struct visitor *visitor, bool checked,
                struct error *error)
{
    for (size_t i = 0; visitor && i < needs->count; i++) {
        struct source *source = needs->items[i].source;

        if (i > 0 && needs->items[i - 1].source == source)
            continue;
        if (checked ? !source_readable_by(source, visitor)
                    : !source_path_readable_by(source, visitor))
            return fail_code(error, EACCES, "%s: user %u may not read it", source_path(source),
                             (unsigned)visitor->uid);
    }
    return 0;
}

int target_permits(struct target *target, const struct visitor *visitor, struct error *error)
{
    const struct node *node = target->node;
    struct body *body = NULL;
    need_list needs = {0};
    int result = 0;

    if (!visitor)
        return 0;
    if (node_is_folder(node) && !target->is_tensor)
        result = folder_needs(target, &needs, &body, error);
    else if (target_open(target, error) < 0 ||
             (target_needs(target, &needs, error) < 0 && error->code == ENOMEM))
        result = -1;
    if (result == 0 && node->mirrors &&
        !path_readable_by(target->tree->source->volume, node->mirrors, false, visitor))
        result = fail_code(error, EACCES, "user %u may not read it", (unsigned)visitor->uid);
    if (result == 0)
        result = needs_admit(&needs, visitor, false, error);
    free(needs.items);
    body_release(body);
    return result;
}

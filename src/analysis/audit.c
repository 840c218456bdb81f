#include "analysis/audit.h"

#include <stdlib.h>

#include "format/checksums.h"
#include "load/reading.h"
#include "util/path.h"

static struct verdict *verdict_on(const struct audit *audit, const struct source *source)
{
    return map_find(&audit->by_path, source_path(source));
}

static bool list_sources(struct audit *audit, const source_list *sources)
{
    audit->verdicts = arena_array(&audit->arena, sources->count + 1, sizeof *audit->verdicts);
    for (size_t i = 0; audit->verdicts && i < sources->count; i++) {
        struct verdict *verdict = &audit->verdicts[audit->count++];

        verdict->source = sources->items[i];
        if (!map_add(&audit->by_path, source_path(verdict->source), verdict))
            return false;
    }
    return audit->verdicts != NULL;
}

/* Links to one file are counted as one, and the file that they lead to is not counted again. */
static bool mark_repeats(struct audit *audit, struct verdict *link, struct buf *path)
{
    const char *own = source_path(link->source), *text = source_link(link->source);

    buf_truncate(path, 0);
    buf_add(path, own, path_folder_length(own));
    struct verdict *target = text && text[0] != '/' && path_resolve(path, text, 0)
                                 ? map_find(&audit->by_path, buf_text(path))
                                 : NULL;
    if (target && !source_link(target->source) && source_same_file(target->source, link->source)) {
        link->repeat = target->repeat;
        target->repeat = true;
    }
    return !path->failed;
}

static bool examine_files(struct audit *audit)
{
    struct buf scratch = {0};
    bool done = true;

    for (size_t i = 0; done && i < audit->count; i++) {
        struct verdict *verdict = &audit->verdicts[i];
        struct source_status status;

        source_status(verdict->source, &status);
        if (status.state == STATE_FAILED && !source_find_damage(verdict->source, &verdict->damage))
            verdict->damage.count = 0;
        done = mark_repeats(audit, verdict, &scratch);
    }
    buf_free(&scratch);
    return done;
}

static bool name_damaged(struct audit *audit, struct verdict *verdict, const tensor_list *tensors)
{
    for (size_t i = 0; verdict->damage.count > 0 && i < tensors->count; i++) {
        const struct tensor *tensor = &tensors->items[i];

        if (!tensor_touches(tensor, verdict->source, &verdict->damage))
            continue;
        const char *name = arena_text(&audit->arena, tensor->name, tensor->name_length);
        if (!name || !VEC_PUSH(&verdict->damaged, (struct damaged){name, tensor->name_length}))
            return false;
    }
    return true;
}

/* Before any option chose among them. */
static const tensor_list *stored_tensors(const struct checkpoint *checkpoint)
{
    return checkpoint->stored.count > 0 ? &checkpoint->stored : &checkpoint->params.list;
}

static int check_tensors(const struct checkpoint *checkpoint, enum checksum_scope scope,
                         struct read_ctx *ctx, struct error *error)
{
    const tensor_list *tensors = stored_tensors(checkpoint);
    const struct reader **readers = calloc(tensors->count + 1, sizeof(const struct reader *));

    if (!readers)
        return fail_memory(error);
    for (size_t i = 0; i < tensors->count; i++)
        readers[i] = tensors->items[i].data;
    int result = readers_check(readers, tensors->count, scope, ctx, error);
    free(readers);
    return result;
}

/* A digest tells a half-written file by itself. */
static void mark_weights(struct audit *audit, const source_list *files)
{
    for (size_t i = 0; i < files->count; i++) {
        struct verdict *verdict = verdict_on(audit, files->items[i]);

        if (!verdict || verdict->weights)
            continue;
        verdict->weights = true;
        if (!source_vouched_for(verdict->source) && source_is_being_written(verdict->source))
            store_problem(tree_store(audit->tree), PROBLEM_UNFINISHED, source_path(verdict->source),
                          "is still being written; try again once it is whole");
    }
}

static int check_checkpoint(struct audit *audit, const struct checkpoint *checkpoint,
                            struct error *error)
{
    mark_weights(audit, &checkpoint->files);
    return check_tensors(checkpoint, audit->scope, audit->ctx, error);
}

static int name_all_damaged(struct audit *audit, const struct checkpoint *checkpoint,
                            struct error *error)
{
    for (size_t i = 0; i < checkpoint->files.count; i++) {
        struct verdict *verdict = verdict_on(audit, checkpoint->files.items[i]);

        if (verdict && !name_damaged(audit, verdict, &checkpoint->params.list))
            return fail_memory(error);
    }
    return 0;
}

static int each_checkpoint(struct audit *audit,
                           int (*visit)(struct audit *, const struct checkpoint *, struct error *),
                           struct error *error)
{
    int result = 0;

    for (size_t i = 0; i < audit->names.count && result == 0; i++) {
        const char *name =
            arena_printf(&audit->arena, CHECKPOINTS "/%s", audit->names.items[i].name);
        const struct checkpoint *checkpoint = NULL;

        result =
            name ? tree_get_checkpoint(audit->tree, name, &checkpoint, error) : fail_memory(error);
        if (checkpoint)
            result = visit(audit, checkpoint, error);
        tree_put_checkpoint(checkpoint);
    }
    return result;
}

static int check_checksums(struct audit *audit, struct error *error)
{
    if (!(audit->ctx = tree_read_ctx(audit->tree)))
        return fail_memory(error);
    store_io_allow_unchecked(read_ctx_io(audit->ctx), true);
    int result = each_checkpoint(audit, check_checkpoint, error);
    for (size_t i = 0; result == 0 && i < audit->count; i++)
        result = format_check_file(audit->verdicts[i].source, audit->scope, audit->ctx, error);
    read_ctx_free(audit->ctx);
    return result;
}

int audit_run(struct audit *audit, struct tree *tree, enum checksum_scope scope,
              struct error *error)
{
    bool damage = false;

    *audit = (struct audit){.tree = tree, .scope = scope};
    if (scope == CHECK_FOR_VERIFY && store_check_all(tree_store(tree), error) < 0)
        return -1;
    if (!list_sources(audit, store_sources(tree_store(tree))))
        return fail_memory(error);
    if (tree_list_checkpoints(tree, &audit->arena, &audit->names, error) < 0 ||
        check_checksums(audit, error) < 0)
        return -1;
    if (!examine_files(audit))
        return fail_memory(error);
    for (size_t i = 0; i < audit->count; i++)
        damage |= audit->verdicts[i].damage.count > 0;
    return damage ? each_checkpoint(audit, name_all_damaged, error) : 0;
}

void audit_free(struct audit *audit)
{
    for (size_t i = 0; i < audit->count; i++) {
        free(audit->verdicts[i].damage.items);
        free(audit->verdicts[i].damaged.items);
    }
    free(audit->names.items);
    map_free(&audit->by_path);
    arena_free(&audit->arena);
}

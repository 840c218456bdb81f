/* Lays a parsed checkpoint out as the files of its views. */
#include <stdlib.h>

#include "tree/state.h"

static void layout_free(void *memory)
{
    struct layout *layout = memory;

    for (size_t i = 0; i < layout->files.count; i++)
        document_free(layout->files.items[i].document);
    free(layout->files.items);
    shards_free(layout->shards);
    read_cache_evict(layout->cache, layout);
}

static void *lay_out(void *context, struct body *body, struct store *store,
                     const struct checkpoint *checkpoint, struct error *error)
{
    const struct tree *tree = context;
    struct layout *layout = arena_alloc(&body->arena, sizeof *layout);
    struct view_job job = {.arena = &body->arena, .store = store, .checkpoint = checkpoint};
    const struct view *view;

    if (!layout)
        return fail_memory_null(error);
    *layout = (struct layout){.body = body, .checkpoint = checkpoint, .cache = tree->cache};
    int result = shards_prepare(layout, error);
    for (size_t i = 0; checkpoint->params.list.count > 0 && result == 0 && (view = view_at(i));
         i++) {
        if (!view->always && !(tree->options.views >> i & 1))
            continue;
        if (view->files)
            result = view->files(&job, &layout->files, error);
        else if (view_count_tensors(view, &job) > 0)
            layout->tensor_views |= 1U << i;
    }
    if (result == 0)
        return layout;
    layout_free(layout);
    return NULL;
}

/* A view that is shown on request takes no name from a checkpoint that had it without. */
static bool is_reserved(const char *name)
{
    const struct view *view = view_called(name);

    return view && !view->on_request;
}

struct presenter layout_presenter(struct tree *tree)
{
    return (struct presenter){
        .lay_out = lay_out, .free = layout_free, .is_reserved = is_reserved, .context = tree};
}

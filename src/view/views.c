/* The table of views. */
#include <string.h>

#include "util/checked.h"
#include "view/view.h"

#define VIEWS(ROW)                                                                                 \
    ROW(params_view) ROW(npy_view) ROW(f32_view) ROW(safetensors_view) ROW(png_view) ROW(index_view)

#define DECLARE(name) extern const struct view name;
#define ADDRESS(name) &(name),
VIEWS(DECLARE)
static const struct view *const views[] = {VIEWS(ADDRESS)};

const struct view *view_at(size_t index)
{
    return index < COUNT_OF(views) ? views[index] : NULL;
}

const struct view *view_called(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(views); i++) {
        if (strcmp(views[i]->name, name) == 0)
            return views[i];
    }
    return NULL;
}

unsigned view_named(const char *name, size_t length)
{
    for (size_t i = 0; i < COUNT_OF(views); i++) {
        if (!views[i]->always && strlen(views[i]->name) == length &&
            memcmp(views[i]->name, name, length) == 0)
            return 1U << i;
    }
    return 0;
}

unsigned views_by_default(void)
{
    unsigned chosen = 0;

    for (size_t i = 0; i < COUNT_OF(views); i++)
        chosen |= views[i]->on_request ? 0 : 1U << i;
    return chosen;
}

const struct tensor_set *view_set(const struct view *view, const struct checkpoint *checkpoint)
{
    return view->decoded ? checkpoint_values(checkpoint) : &checkpoint->params;
}

bool view_tensor(const struct view *view, const struct checkpoint *checkpoint,
                 const struct tensor *listed, struct tensor *tensor)
{
    *tensor = *listed;
    return (!view->decoded || checkpoint_value(checkpoint, listed, tensor)) &&
           view->type(tensor) != DTYPE_COUNT;
}

const char *view_suffix(const struct view *view, const struct tensor *tensor)
{
    return view->suffix ? view->suffix : dtype_info(view->type(tensor))->name;
}

int view_file_size(const struct view *view, const struct tensor *tensor, uint64_t *size,
                   struct error *error)
{
    *size = view->size(tensor, view->type(tensor));
    return *size == VIEW_SIZE_UNKNOWN ? fail_memory(error) : 0;
}

const struct reader *view_file_reader(struct arena *arena, const struct view *view,
                                      const struct tensor *tensor)
{
    return view->reader(arena, tensor, view->type(tensor));
}

size_t view_count_tensors(const struct view *view, const struct view_job *job)
{
    const tensor_list *list = &view_set(view, job->checkpoint)->list;
    size_t shown = 0;

    for (size_t i = 0; i < list->count; i++) {
        const struct tensor *tensor = &list->items[i];
        const struct dtype_info *type = dtype_info(tensor->type);
        struct tensor copy;

        if (view_tensor(view, job->checkpoint, tensor, &copy))
            shown++;
        else if (type->class != CLASS_COMPLEX && !dtype_decodable(tensor->type))
            store_problem(job->store, PROBLEM_NOTE, source_path(tensor->header),
                          "%.300s is left out of %s/: %s cannot be decoded", tensor->name,
                          view->name, type->name);
    }
    return shown;
}

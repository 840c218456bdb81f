/* The table of views, and those that have a file for each tensor: params/, npy/ and f32/. */
#include <string.h>

#include "reader/convert.h"
#include "util/checked.h"
#include "view/view.h"

enum {
    NPY_PREAMBLE_BYTES = 10,
    NPY_ALIGNMENT = 64
};

static enum dtype own_type(const struct tensor *tensor)
{
    return tensor->type;
}

static enum dtype f32_type(const struct tensor *tensor)
{
    return dtype_decodable(tensor->type) ? DTYPE_F32 : DTYPE_COUNT;
}

static enum dtype npy_type(const struct tensor *tensor)
{
    return dtype_info(tensor->type)->numpy ? tensor->type : f32_type(tensor);
}

/* Version 1.0, whose 16-bit length is ample for the highest rank. */
static void npy_header(struct buf *out, const struct tensor *tensor, enum dtype type)
{
    buf_add(out, "\x93NUMPY\1\0\0\0", NPY_PREAMBLE_BYTES);
    buf_puts(out, "{'descr': '");
    buf_puts(out, dtype_info(type)->numpy);
    buf_puts(out, "', 'fortran_order': False, 'shape': (");
    for (size_t i = 0; i < tensor->rank; i++) {
        buf_puts(out, i > 0 ? ", " : "");
        buf_put_u64(out, tensor->shape[i]);
    }
    buf_puts(out, tensor->rank == 1 ? ",), }" : "), }");
    buf_fill(out, ' ', NPY_ALIGNMENT - 1 - out->length % NPY_ALIGNMENT);
    buf_putc(out, '\n');
    uint16_t length = (uint16_t)(out->length - NPY_PREAMBLE_BYTES);
    if (!out->failed)
        memcpy(out->data + NPY_PREAMBLE_BYTES - sizeof length, &length, sizeof length);
}

static const struct view views[] = {
    {.name = "params", .type = own_type},
    {.name = "npy", .type = npy_type, .suffix = "npy", .header = npy_header},
    {.name = "f32", .decoded = true, .type = f32_type},
    {.name = "safetensors", .files = safetensors_files},
    {.name = "index.json", .always = true, .files = index_files},
};

const struct view *view_at(size_t index)
{
    return index < COUNT_OF(views) ? &views[index] : NULL;
}

unsigned view_named(const char *name, size_t length)
{
    for (size_t i = 0; i < COUNT_OF(views); i++) {
        if (!views[i].always && strlen(views[i].name) == length &&
            memcmp(views[i].name, name, length) == 0)
            return 1U << i;
    }
    return 0;
}

unsigned views_by_default(void)
{
    return (1U << COUNT_OF(views)) - 1;
}

bool view_is_chosen(const struct view *view, unsigned chosen)
{
    return view->always || (chosen >> (view - views) & 1);
}

const struct tensor_set *view_set(const struct view *view, const struct checkpoint *checkpoint)
{
    return view->decoded ? checkpoint->decoded : &checkpoint->params;
}

const char *view_suffix(const struct view *view, const struct tensor *tensor)
{
    enum dtype type = view->type(tensor);

    if (type == DTYPE_COUNT)
        return NULL;
    return view->suffix ? view->suffix : dtype_info(type)->name;
}

uint64_t tensor_bytes_as(const struct tensor *tensor, enum dtype type)
{
    return type == tensor->type ? tensor->data->size : tensor_elements(tensor) * sizeof(float);
}

const struct reader *tensor_reader_as(struct arena *arena, const struct tensor *tensor,
                                      enum dtype type)
{
    return type == tensor->type
               ? tensor->data
               : reader_f32(arena, tensor->data, tensor->type, tensor_elements(tensor));
}

int view_file_size(const struct view *view, const struct tensor *tensor, uint64_t *size,
                   struct error *error)
{
    enum dtype type = view->type(tensor);
    struct buf header = {0};

    if (type == DTYPE_COUNT)
        return fail_code(error, ENOENT, "no such file");
    if (view->header)
        view->header(&header, tensor, type);
    *size = header.length + tensor_bytes_as(tensor, type);
    bool failed = header.failed;
    buf_free(&header);
    return failed ? fail_memory(error) : 0;
}

const struct reader *view_file_reader(struct arena *arena, const struct view *view,
                                      const struct tensor *tensor)
{
    enum dtype type = view->type(tensor);
    const struct reader *parts[2] = {NULL, tensor_reader_as(arena, tensor, type)};
    struct buf header = {0};

    if (!view->header)
        return parts[1];
    view->header(&header, tensor, type);
    parts[0] = header.failed ? NULL : reader_memory(arena, header.data, header.length);
    buf_free(&header);
    return reader_concat(arena, parts, 2);
}

size_t view_count_tensors(const struct view *view, const struct view_job *job)
{
    const tensor_list *list = &view_set(view, job->checkpoint)->list;
    size_t shown = 0;

    for (size_t i = 0; i < list->count; i++) {
        const struct tensor *tensor = &list->items[i];
        const struct dtype_info *type = dtype_info(tensor->type);

        if (view->type(tensor) != DTYPE_COUNT)
            shown++;
        else if (type->class != CLASS_COMPLEX)
            store_problem(job->store, PROBLEM_NOTE, source_path(tensor->header),
                          "%.300s is left out of %s/: %s cannot be decoded", tensor->name,
                          view->name, type->name);
    }
    return shown;
}

/* npy/: each tensor behind a NumPy header. */
#include <string.h>

#include "view/view.h"

enum {
    NPY_PREAMBLE_BYTES = 10,
    NPY_ALIGNMENT = 64
};

static enum dtype npy_type(const struct tensor *tensor)
{
    if (dtype_info(tensor->type)->numpy)
        return tensor->type;
    return dtype_decodable(tensor->type) ? DTYPE_F32 : DTYPE_COUNT;
}

/* Version 1.0, whose 16-bit length is ample for the highest rank. */
static void put_header(struct buf *out, const struct tensor *tensor, enum dtype type)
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

static uint64_t npy_size(const struct tensor *tensor, enum dtype type)
{
    struct buf header = {0};

    put_header(&header, tensor, type);
    uint64_t size =
        header.failed ? VIEW_SIZE_UNKNOWN : header.length + tensor_bytes_as(tensor, type);
    buf_free(&header);
    return size;
}

static const struct reader *npy_reader(struct arena *arena, const struct tensor *tensor,
                                       enum dtype type)
{
    struct buf header = {0};

    put_header(&header, tensor, type);
    const struct reader *parts[] = {
        header.failed ? NULL : reader_memory(arena, header.data, header.length),
        tensor_reader_as(arena, tensor, type)};
    buf_free(&header);
    return reader_concat(arena, parts, 2);
}

const struct view npy_view = {
    .name = "npy", .type = npy_type, .suffix = "npy", .size = npy_size, .reader = npy_reader};

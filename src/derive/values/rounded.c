/* Between tensors and float32 values. */
#include "derive/values/patch.h"
#include "dtype/floats.h"
#include "reader/convert.h"
#include "reader/layout.h"

struct rounded {
    struct unit_reader units;
    const struct reader *inner;
    enum dtype from; /* f32 or f64 */
    enum dtype to;
};

bool dtype_is_plain_float(enum dtype type)
{
    return type == DTYPE_F64 || type == DTYPE_F32 || type == DTYPE_F16 || type == DTYPE_BF16;
}

static void widen(const float *values, size_t count, uint8_t *out)
{
    for (size_t i = 0; i < count; i++)
        memcpy(out + i * sizeof(double), &(double){values[i]}, sizeof(double));
}

static int fill_rounded(const struct reader *self, struct read_ctx *ctx, uint64_t first,
                        size_t count, uint8_t *out, struct error *error)
{
    const struct rounded *rounded = (const struct rounded *)self;
    size_t width = dtype_info(rounded->from)->block_bytes;
    void *values = read_ctx_push(ctx, count * width);

    if (!values)
        return fail_memory(error);
    int result = reader_read(rounded->inner, ctx, first * width, count * width, values, error);
    if (result == 0 && rounded->from == DTYPE_F64)
        round_doubles(rounded->to, values, count, out);
    else if (result == 0 && rounded->to == DTYPE_F64)
        widen(values, count, out);
    else if (result == 0)
        arithmetic()->narrow(rounded->to, values, count, out);
    read_ctx_pop(ctx);
    return result;
}

static int rounded_parts(const struct reader *self, uint64_t offset, uint64_t length,
                         reader_visit visit, void *context, struct error *error)
{
    const struct rounded *rounded = (const struct rounded *)self;

    return unit_visit(&rounded->units, offset, length, rounded->inner,
                      dtype_info(rounded->from)->block_bytes, visit, context, error);
}

static const struct reader_ops rounded_ops = {.read = unit_read, .parts = rounded_parts};

static const struct reader *rounded_from(struct arena *arena, const struct reader *inner,
                                         enum dtype from, enum dtype to)
{
    if (!inner || from == to)
        return inner;
    uint32_t width = dtype_info(to)->block_bytes;
    uint64_t size = inner->size / dtype_info(from)->block_bytes * width;
    struct rounded rounded = {
        {{&rounded_ops, size}, fill_rounded, width, BATCH_VALUES}, inner, from, to};
    return arena_copy(arena, &rounded, sizeof rounded);
}

const struct reader *reader_rounded(struct arena *arena, const struct reader *values,
                                    enum dtype type)
{
    return rounded_from(arena, values, DTYPE_F32, type);
}

const struct reader *tensor_floats(struct arena *arena, const struct tensor *tensor)
{
    const struct rounded *rounded = (const struct rounded *)tensor->data;

    if (tensor->data->ops == &rounded_ops && rounded->from == DTYPE_F32)
        return rounded->inner;
    return reader_f32(arena, tensor->data, tensor->type, tensor_elements(tensor));
}

struct tensor tensor_unrounded(struct tensor tensor)
{
    const struct rounded *rounded = (const struct rounded *)tensor.data;

    if (tensor.data->ops == &rounded_ops) {
        tensor.type = (uint8_t)rounded->from;
        tensor.data = rounded->inner;
    }
    return tensor;
}

bool tensor_retype(struct arena *arena, struct tensor *tensor, enum dtype type)
{
    if (tensor->type == type || !dtype_is_plain_float(tensor->type))
        return true;
    tensor->data = tensor->type == DTYPE_F64
                       ? rounded_from(arena, tensor->data, DTYPE_F64, type)
                       : reader_rounded(arena, tensor_floats(arena, tensor), type);
    tensor->type = (uint8_t)type;
    return tensor->data != NULL;
}

const struct reader *reader_constant(struct arena *arena, float value)
{
    return reader_memory(arena, &value, sizeof value);
}

const struct reader *reader_transposed(struct arena *arena, const struct reader *inner,
                                       size_t element_bytes, uint64_t rows, uint64_t columns)
{
    if (!inner || inner->size == 0)
        return inner;
    const uint64_t shape[] = {inner->size / element_bytes / (rows * columns), columns, rows};
    const uint64_t strides[] = {rows * columns, 1, columns};
    return reader_strided(arena, inner, element_bytes, 0, COUNT_OF(shape), shape, strides);
}

/* Stored elements are moved before they are decoded, where they can be: there is less to move. */
const struct reader *tensor_floats_transposed(struct arena *arena, const struct tensor *tensor)
{
    const struct dtype_info *info = dtype_info(tensor->type);
    uint64_t count = tensor_elements(tensor);
    uint64_t rows = tensor->shape[0], columns = count / max_u64(rows, 1);

    if (info->block_elements > 1 || tensor->data->ops == &rounded_ops)
        return reader_transposed(arena, tensor_floats(arena, tensor), sizeof(float), rows, columns);
    return reader_f32(arena,
                      reader_transposed(arena, tensor->data, info->block_bytes, rows, columns),
                      tensor->type, count);
}

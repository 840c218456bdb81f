#include "reader/tensor.h"

#include "util/checked.h"

bool shape_elements(const uint64_t *shape, size_t rank, uint64_t *count)
{
    uint64_t product = 1;

    /* The product saturates instead of failing at once, since a later 0 makes the tensor empty. */
    for (size_t i = 0; i < rank; i++) {
        if (shape[i] > TENSOR_SIZE_MAX)
            return false;
        if (!mul_u64(product, shape[i], &product))
            product = UINT64_MAX;
    }
    *count = product;
    return product <= TENSOR_SIZE_MAX;
}

uint64_t tensor_elements(const struct tensor *tensor)
{
    uint64_t count = 1;

    for (size_t i = 0; i < tensor->rank; i++)
        count *= tensor->shape[i];
    return count;
}

bool tensor_same_shape(const struct tensor *a, const struct tensor *b)
{
    return a->rank == b->rank &&
           (a->rank == 0 || memcmp(a->shape, b->shape, a->rank * sizeof *a->shape) == 0);
}

void tensor_put_shape(struct buf *out, const struct tensor *tensor)
{
    buf_putc(out, '[');
    for (size_t i = 0; i < tensor->rank; i++) {
        if (i)
            buf_putc(out, ',');
        buf_put_u64(out, tensor->shape[i]);
    }
    buf_putc(out, ']');
}

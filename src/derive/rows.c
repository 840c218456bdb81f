#include "derive/rows.h"

#include "reader/layout.h"
#include "util/checked.h"

/* Whether its first axis can be cut into a * b parts, each of whole blocks. */
static bool divides(const struct tensor *tensor, uint64_t a, uint64_t b)
{
    return a > 0 && b > 0 && tensor->rank > 0 && tensor->data->size > 0 &&
           tensor->shape[0] % a == 0 && tensor->shape[0] / a % b == 0 &&
           tensor_elements(tensor) / a / b % dtype_info(tensor->type)->block_elements == 0;
}

bool rows_choose(struct arena *arena, struct tensor *tensor, struct row_choice choice)
{
    if (!tensor->data)
        return true;
    if (!divides(tensor, choice.groups, choice.parts) ||
        !range_fits(choice.first, choice.count, choice.parts))
        return false;
    uint64_t part = tensor->data->size / choice.groups / choice.parts;
    const uint64_t sizes[] = {choice.groups, choice.count * part};
    const uint64_t strides[] = {choice.parts * part, 1};
    uint64_t *shape = arena_copy(arena, tensor->shape, tensor->rank * sizeof *shape);

    tensor->data = reader_strided(arena, shape ? tensor->data : NULL, 1, choice.first * part,
                                  COUNT_OF(sizes), sizes, strides);
    if (shape) {
        shape[0] = shape[0] / choice.parts * choice.count;
        tensor->shape = shape;
    }
    return true;
}

bool rows_take(struct arena *arena, struct tensor *tensor, uint64_t index)
{
    if (tensor->rank < 2 ||
        !rows_choose(arena, tensor, (struct row_choice){1, tensor->shape[0], index, 1}))
        return false;
    tensor->rank--;
    tensor->shape++;
    return true;
}

bool rows_unpair(struct arena *arena, struct tensor *tensor, uint64_t heads)
{
    if (!tensor->data)
        return true;
    if (!divides(tensor, heads, 2) || !divides(tensor, tensor->shape[0], 1))
        return false;
    uint64_t half = tensor->shape[0] / heads / 2, row = tensor->data->size / tensor->shape[0];
    const uint64_t shape[] = {heads, 2, half, row}, strides[] = {2 * half * row, row, 2 * row, 1};

    tensor->data = reader_strided(arena, tensor->data, 1, 0, COUNT_OF(shape), shape, strides);
    return true;
}

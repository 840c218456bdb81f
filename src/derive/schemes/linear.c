#include "derive/schemes/linear.h"

static bool fits_blocks(const struct tensor *codes, const struct tensor *scales, size_t axis,
                        uint64_t block)
{
    for (size_t i = 0; i < codes->rank && scales->rank == codes->rank; i++) {
        if (scales->shape[i] != divide_up(codes->shape[i], i == axis ? block : 1))
            return false;
    }
    return scales->rank == codes->rank;
}

static bool find_grid(const struct quantizer *node, const struct tensor *codes,
                      const struct tensor *scales, struct grid *grid)
{
    uint64_t count = tensor_elements(codes), inner = 1;

    *grid = (struct grid){.rows = 1, .columns = count, .block_rows = 1, .block_columns = count};
    if (tensor_elements(scales) == 1)
        return true;
    if (node->axis < -codes->rank || node->axis >= codes->rank)
        return false;
    size_t axis = (size_t)(node->axis < 0 ? node->axis + codes->rank : node->axis);
    uint64_t length = codes->shape[axis];
    bool blocked = node->block_size > 0;
    uint64_t block = blocked ? min_u64((uint64_t)node->block_size, length) : 1;

    for (size_t i = axis + 1; i < codes->rank; i++)
        inner *= codes->shape[i];
    if (inner > 1) /* the axis is the rows of each matrix of a stack */
        *grid = (struct grid){length, inner, block, blocked ? 1 : inner, !blocked, NULL};
    else
        *grid =
            (struct grid){count / length, length, blocked ? 1 : count / length, block, false, NULL};
    return blocked ? fits_blocks(codes, scales, axis, block)
                   : scales->rank == 1 && scales->shape[0] == length;
}

int linear_unpack(struct module *module, const struct linear_parts *parts,
                  const struct quantizer *node)
{
    const struct tensor *codes = parts->codes, *zeros = parts->zeros;
    struct arena *arena = module->arena;
    struct grid grid;

    if (!dtype_decodable(codes->type) || !holds_floats(parts->scales) ||
        !find_grid(node, codes, parts->scales, &grid))
        return module_misfit(module);
    const struct reader *values = tensor_floats(arena, codes);
    if (zeros) {
        struct grid zero_grid = grid;

        if (!dtype_decodable(zeros->type) ||
            (tensor_elements(zeros) != tensor_elements(parts->scales) &&
             !(tensor_elements(zeros) == 1 && find_grid(node, codes, zeros, &zero_grid))))
            return module_misfit(module);
        values = reader_combined(arena, values, OPERATION_SUBTRACT, tensor_floats(arena, zeros),
                                 zero_grid);
    }
    module->values = reader_combined(arena, values, OPERATION_MULTIPLY,
                                     tensor_floats(arena, parts->scales), grid);
    return 0;
}

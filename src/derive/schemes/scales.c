/* What the schemes share that keep a grid of scales beside each weight. */
#include "derive/schemes/scheme.h"
#include "reader/convert.h"
#include "reader/layout.h"

#define ACTIVATION_SCALES                                                                          \
    ".input_scale _proj_input_scale .input_zero_point .input_global_scale .input_scale_ub "        \
    ".output_scale "                                                                               \
    ".output_zero_point .activation_scale .k_scale .v_scale .q_scale .kv_scale"

enum {
    MXFP4_GROUP = 32,
    NVFP4_GROUP = 16,
};

void fold_activation_scales(struct unpacking *all)
{
    for (size_t i = 0; i < all->tensors->count; i++)
        all->fates[i].folded |=
            name_before(&all->tensors->items[i], ACTIVATION_SCALES) != NO_MODULE;
}

static bool is_narrow_weight(const struct tensor *tensor)
{
    bool bytes = tensor->type == DTYPE_I8 || tensor->type == DTYPE_U8;

    return holds_float8(tensor) || (bytes && name_before(tensor, ".weight") != NO_MODULE);
}

size_t claim_scaled(struct unpacking *all, const struct tensor *tensor, const char *suffixes)
{
    size_t length = name_before(tensor, suffixes);

    if (length == NO_MODULE)
        return is_narrow_weight(tensor) && tensor->rank >= 2 ? tensor->name_length : NO_MODULE;
    /* Models have parameters of their own with such names, as layer_scale. */
    const struct tensor *weight = stored_tensor(all, tensor->name, length, "");
    bool part = length_before(tensor->name, length, ".weight") != NO_MODULE ||
                (weight && (holds_float8(weight) || weight->type == DTYPE_U8));
    return part ? length : NO_MODULE;
}

bool block_sizes_add(struct block_sizes *sizes, struct block_size size)
{
    for (size_t i = 0; i < sizes->count; i++) {
        if (sizes->items[i].rows == size.rows && sizes->items[i].columns == size.columns)
            return true;
    }
    if (size.rows == 0 || size.columns == 0 || sizes->count == COUNT_OF(sizes->items))
        return false;
    sizes->items[sizes->count++] = size;
    return true;
}

bool block_sizes_read(struct block_sizes *sizes, const cJSON *pair)
{
    struct block_size size;

    if (!pair || cJSON_IsNull(pair))
        return true;
    return cJSON_IsArray(pair) && cJSON_GetArraySize(pair) == 2 &&
           json_u64(pair->child, &size.rows) && json_u64(pair->child->next, &size.columns) &&
           block_sizes_add(sizes, size);
}

/* One scale for the tensor, for each matrix or for each row, with or without axes of one after. */
static bool covers_runs(const struct module *module, const struct tensor *scales)
{
    size_t rank = scales->rank;

    while (rank > 0 && scales->shape[rank - 1] == 1)
        rank--;
    return rank == 0 || (rank <= module->rank &&
                         memcmp(scales->shape, module->shape, rank * sizeof(uint64_t)) == 0);
}

/* Dividing gives no block's size: 136 rows in two blocks are 128 and 8. It does give a group's. */
static bool find_block(struct grid *grid, uint64_t down, uint64_t across,
                       const struct block_sizes *sizes)
{
    bool groups = down == grid->rows && grid->columns % across == 0;
    struct block_size found = {1, grid->columns / across};
    size_t fitting = 0;

    for (size_t i = 0; sizes && i < sizes->count; i++) {
        struct block_size size = sizes->items[i];

        if (divide_up(grid->rows, size.rows) != down ||
            divide_up(grid->columns, size.columns) != across)
            continue;
        found = size;
        fitting++;
        if (groups && size.columns == grid->columns / across) {
            fitting = 1;
            break;
        }
    }
    grid->block_rows = found.rows;
    grid->block_columns = found.columns;
    return fitting == 1 || (fitting == 0 && groups);
}

bool module_grid(const struct module *module, const struct tensor *scales,
                 const struct block_sizes *sizes, struct grid *grid)
{
    size_t rank = module->rank;

    if (covers_runs(module, scales)) {
        uint64_t count = tensor_elements(scales);
        uint64_t run = module_rows(module) * module_columns(module) / count;

        *grid = (struct grid){.rows = count, .columns = run, .block_rows = 1, .block_columns = run};
        return true;
    }
    if (rank < 2 || scales->rank != rank ||
        memcmp(scales->shape, module->shape, (rank - 2) * sizeof(uint64_t)) != 0)
        return false;
    *grid = (struct grid){.rows = module->shape[rank - 2], .columns = module->shape[rank - 1]};
    return find_block(grid, scales->shape[rank - 2], scales->shape[rank - 1], sizes);
}

const struct reader *module_e2m1(const struct module *module, const struct tensor *packed)
{
    return reader_codes_along_rows(module->arena, packed->data,
                                   (struct packed){.bits = 4,
                                                   .rows = module_rows(module),
                                                   .columns = module_columns(module),
                                                   .meanings = reader_e2m1_meanings()});
}

const struct reader *scale_floats(struct arena *arena, const struct tensor *scales,
                                  enum dtype byte_type)
{
    return scales->type == DTYPE_U8 ? reader_f32(arena, scales->data, byte_type, scales->data->size)
                                    : tensor_floats(arena, scales);
}

static bool holds_scales(const struct tensor *scales)
{
    return holds_floats(scales) || scales->type == DTYPE_U8;
}

int unpack_float8(struct module *module, const struct tensor *weight, const struct tensor *scales,
                  enum operation operation, const struct block_sizes *sizes)
{
    struct grid grid;

    module_is_like(module, weight, 1, 1);
    if (!module_is_whole(module) || !holds_float8(weight) || !holds_scales(scales) ||
        !module_grid(module, scales, sizes, &grid))
        return module_misfit(module);
    module->values = reader_combined(module->arena, tensor_floats(module->arena, weight), operation,
                                     scale_floats(module->arena, scales, DTYPE_F8_E8M0), grid);
    return 0;
}

int unpack_mxfp4(struct module *module, const struct tensor *packed, const struct tensor *scales)
{
    module_is_like(module, packed, 2, 1);
    if (!module_is_whole(module) || packed->rank < 2 || !holds_scales(scales) ||
        !has_groups_of(scales, module->shape, module->rank, module->rank - 1, MXFP4_GROUP))
        return module_misfit(module);
    module->values =
        reader_combined_runs(module->arena, module_e2m1(module, packed), OPERATION_MULTIPLY,
                             scale_floats(module->arena, scales, DTYPE_F8_E8M0), MXFP4_GROUP);
    return 0;
}

/* A byte has the codes of two rows, so four rows of bytes side by side are words of eight. */
static const struct reader *e2m1_down_columns(const struct module *module,
                                              const struct tensor *packed)
{
    uint64_t rows = module_rows(module), columns = module_columns(module);
    const uint64_t shape[] = {rows / 8, columns, 4}, strides[] = {4 * columns, 1, columns};

    return reader_codes_down_columns(
        module->arena,
        reader_strided(module->arena, packed->data, 1, 0, COUNT_OF(shape), shape, strides),
        (struct packed){
            .bits = 4, .rows = rows, .columns = columns, .meanings = reader_e2m1_meanings()});
}

int unpack_nvfp4(struct module *module, const struct tensor *packed, const struct tensor *scales,
                 enum operation operation, const struct tensor *global)
{
    static const struct block_sizes sixteens = {1, {{1, NVFP4_GROUP}}};
    struct arena *arena = module->arena;
    /* Experts that are used as [experts, in, out] are packed down the columns. */
    bool down = packed && scales && packed->rank == 3 && scales->rank == 3 &&
                packed->shape[2] == scales->shape[2];

    module_is_like(module, packed, down ? 1 : 2, 1);
    module->shape[1] *= down ? 2 : 1;
    struct grid grid = {.rows = module_rows(module),
                        .columns = module_columns(module),
                        .block_rows = NVFP4_GROUP,
                        .block_columns = 1};
    if (!packed || !scales || !module_is_whole(module) || packed->type != DTYPE_U8 ||
        packed->rank < 2 || !holds_floats(scales) || !holds_floats(global) ||
        tensor_elements(global) != 1 ||
        !(down ? has_groups_of(scales, module->shape, module->rank, 1, NVFP4_GROUP)
               : module_grid(module, scales, &sixteens, &grid)))
        return module_misfit(module);
    module->values = reader_combined(
        arena, (down ? e2m1_down_columns : module_e2m1)(module, packed), OPERATION_MULTIPLY,
        reader_combined_all(arena, tensor_floats(arena, scales), operation,
                            tensor_floats(arena, global)),
        grid);
    return 0;
}

/* Finding the parts of a module, and making a weight of what a scheme does with them. */
#include "derive/schemes/scheme.h"

enum {
    UNVERIFIED_BYTES_MAX = 4096
};

/* A module without a name is the model itself, and its parts' names lack their leading dot. */
static void put_name(struct buf *out, const char *name, size_t length, const char *suffix)
{
    buf_truncate(out, 0);
    buf_add(out, name, length);
    buf_puts(out, suffix + (length == 0 && *suffix == '.'));
}

const struct tensor *stored_tensor(struct unpacking *all, const char *name, size_t length,
                                   const char *suffix)
{
    put_name(&all->name, name, length, suffix);
    return map_get(&all->by_name, buf_text(&all->name), all->name.length);
}

struct fate *fate_of(const struct unpacking *all, const struct tensor *tensor)
{
    return &all->fates[tensor - all->tensors->items];
}

size_t name_before(const struct tensor *tensor, const char *suffixes)
{
    return length_before(tensor->name, tensor->name_length, suffixes);
}

const struct tensor *module_adopt(struct module *module, const struct tensor *part)
{
    for (size_t i = 0; i < module->part_count; i++) {
        if (module->parts[i] == part)
            return part;
    }
    if (part && module->part_count < MODULE_PARTS_MAX) {
        fate_of(module->all, part)->folded = true;
        module->parts[module->part_count++] = part;
    }
    return part;
}

const struct tensor *module_part(struct module *module, const char *suffix)
{
    return module_adopt(module,
                        stored_tensor(module->all, module->name, module->name_length, suffix));
}

const struct tensor *module_need(struct module *module, const char *suffix)
{
    const struct tensor *part = module_part(module, suffix);

    if (!part && !module->missing)
        module->missing = suffix;
    return part;
}

bool module_is_whole(const struct module *module)
{
    for (size_t i = 0; i < module->part_count; i++) {
        if (module->parts[i]->data->size == 0)
            return false;
    }
    return !module->missing;
}

int module_misfit(const struct module *module)
{
    struct error *error = module->all->error;
    struct buf parts = {0};

    if (module->missing)
        return fail(error, "%s needs %.*s%.200s, which is not there", module->all->title,
                    (int)min_u64(module->name_length, 200), module->name, module->missing);
    for (size_t i = 0; i < module->part_count; i++) {
        const struct tensor *part = module->parts[i];
        const char *dot = strrchr(part->name, '.');

        buf_printf(&parts, "%s%.40s is %s ", i ? ", " : "", dot ? dot + 1 : part->name,
                   dtype_info(part->type)->name);
        tensor_put_shape(&parts, part);
    }
    error_set(error, EINVAL, "its parts do not fit %s as configured: %s", module->all->title,
              buf_text(&parts));
    buf_free(&parts);
    return -1;
}

/* ---- Shapes ---- */

void module_is_matrix(struct module *module, uint64_t rows, uint64_t columns)
{
    module->rank = 2;
    module->shape[0] = rows;
    module->shape[1] = columns;
}

void module_is_like(struct module *module, const struct tensor *part, uint64_t times, uint64_t over)
{
    if (!part)
        return;
    module->rank = part->rank;
    for (size_t i = 0; i < part->rank; i++)
        module->shape[i] = i + 1 < part->rank ? part->shape[i] : part->shape[i] * times / over;
}

uint64_t module_columns(const struct module *module)
{
    return module->rank > 0 ? module->shape[module->rank - 1] : 1;
}

uint64_t module_rows(const struct module *module)
{
    uint64_t rows = 1;

    for (size_t i = 0; i + 1 < module->rank; i++)
        rows *= module->shape[i];
    return rows;
}

bool module_is_conv1d(const struct module *module)
{
    return module->all->conv1d && module->rank == 2 &&
           gpt2_keeps_transposed(module->name, module->name_length);
}

void module_transpose(struct module *module)
{
    module->values = reader_transposed(module->arena, module->values, sizeof(float),
                                       module->shape[0], module->shape[1]);
    module_is_matrix(module, module->shape[1], module->shape[0]);
}

bool is_matrix(const struct tensor *tensor, enum dtype type)
{
    return tensor->rank == 2 && tensor->type == type;
}

bool has_shape(const struct tensor *tensor, uint64_t rows, uint64_t columns)
{
    return tensor->rank == 2 && tensor->shape[0] == rows && tensor->shape[1] == columns;
}

bool has_groups_of(const struct tensor *tensor, const uint64_t *shape, size_t rank, size_t axis,
                   uint64_t size)
{
    bool same = tensor->rank == rank && shape[axis] % size == 0;

    for (size_t i = 0; i < rank && same; i++)
        same = tensor->shape[i] == (i == axis ? shape[i] / size : shape[i]);
    return same;
}

bool holds_floats(const struct tensor *tensor)
{
    return dtype_info(tensor->type)->class == CLASS_FLOAT && dtype_decodable(tensor->type);
}

bool holds_float8(const struct tensor *tensor)
{
    const struct dtype_info *info = dtype_info(tensor->type);

    return holds_floats(tensor) && info->block_elements == 1 && info->block_bytes == 1 &&
           tensor->type != DTYPE_F8_E8M0;
}

/* ---- Parts that steer ---- */

const void *module_read_unverified(struct module *module, const struct tensor *part)
{
    struct error *error = module->all->error;
    struct place place;

    if (part->data->size > UNVERIFIED_BYTES_MAX ||
        reader_locate(part->data, LOCATE_UNVERIFIED, &place) != LOCATE_FOUND)
        return fail_null(error, "%.300s is not a plain run of at most %d bytes", part->name,
                         UNVERIFIED_BYTES_MAX);
    void *bytes = arena_alloc(module->arena, (size_t)part->data->size + 1);
    int result = bytes ? source_read_header(place.source, place.offset, (size_t)part->data->size,
                                            bytes, error)
                       : fail_memory(error);
    if (result < 0)
        error_prefix(error, "%s", source_path(place.source));
    return result < 0 ? NULL : bytes;
}

const struct grouping *module_grouping(struct module *module, const struct tensor *indices,
                                       uint64_t groups, uint64_t size, bool may_be_unset)
{
    return grouping_new(
        module->arena, indices->data, groups, size, may_be_unset,
        arena_printf(module->arena, "%s: %.300s", source_path(indices->source), indices->name));
}

/* ---- Weights ---- */

int weight_break(const struct unpacking *all, struct weight *weight)
{
    struct error *error = all->error;
    const char *path = source_path(weight->tensor.header);

    error_prefix(error, "%.300s cannot be dequantised", weight->tensor.name);
    store_problem(all->job->store, PROBLEM_NOTE, path, "%s", error->text);
    weight->why_broken = arena_printf(all->job->arena, "%s: %s", path, error->text);
    return weight->why_broken ? 0 : fail_memory(error);
}

static bool module_describe(const struct module *module, struct tensor *tensor)
{
    struct buf name = {0};

    put_name(&name, module->name, module->name_length, module->suffix);
    tensor->name = name.failed ? NULL : arena_text(module->arena, buf_text(&name), name.length);
    tensor->name_length = (uint32_t)name.length;
    tensor->type = (uint8_t)module->type;
    tensor->rank = (uint8_t)module->rank;
    tensor->shape =
        arena_copy(module->arena, module->shape, sizeof(uint64_t) * max_u64(module->rank, 1));
    buf_free(&name);
    return tensor->name && tensor->shape;
}

int unpack_module(struct unpacking *all, const struct tensor *tensor, size_t name_length,
                  module_unpack unpack, const void *context)
{
    struct module module = {.all = all,
                            .arena = all->job->arena,
                            .context = context,
                            .claimed = tensor,
                            .name = tensor->name,
                            .name_length = name_length,
                            .suffix = "",
                            .rank = 1,
                            .type = DTYPE_COUNT};
    int result = unpack(&module);
    uint64_t count;

    if (result < 0 && all->error->code != EINVAL)
        return -1;
    if (!shape_elements(module.shape, module.rank, &count) ||
        count > TENSOR_SIZE_MAX / sizeof(float)) {
        module_is_matrix(&module, 0, 0);
        result =
            fail(all->error, "it would pass the limit of %s", human_size(TENSOR_SIZE_MAX).text);
    }
    module_adopt(&module, tensor);
    struct weight *weight =
        arena_copy(module.arena, &(struct weight){*module.parts[0], NULL}, sizeof *weight);
    if (!weight || !module_describe(&module, &weight->tensor))
        return fail_memory(all->error);
    all->weights++;
    *fate_of(all, tensor) = (struct fate){true, weight, weight};
    for (size_t i = 0; i < module.part_count; i++)
        fate_of(all, module.parts[i])->owner = weight;
    if (result < 0)
        return weight_break(all, weight);
    weight->tensor.data =
        reader_resting_on(module.arena, module.values, module.parts, module.part_count);
    return weight->tensor.data ? 0 : fail_memory(all->error);
}

int unpack_modules(struct unpacking *all, module_claim claim, module_unpack unpack,
                   const void *context)
{
    for (size_t i = 0; i < all->tensors->count; i++) {
        const struct tensor *tensor = &all->tensors->items[i];
        size_t length = all->fates[i].folded ? NO_MODULE : claim(all, tensor);

        if (length != NO_MODULE && unpack_module(all, tensor, length, unpack, context) < 0)
            return -1;
    }
    return 0;
}

/* ZeRO's model files: names and shapes, buffers, and the parameters that were not trained. */
#include "format/zero/zero.h"
#include "util/checked.h"
#include "util/text.h"

static int fail_model(struct zero *zero, const char *key)
{
    return fail(zero->parse->error, "is part of a ZeRO checkpoint whose %s has no usable %s",
                source_path(zero->model.source), key);
}

static int check_room(struct zero *zero, const parameter_list *list)
{
    if (list->count < PARAMETERS_MAX)
        return 0;
    return fail(zero->parse->error,
                "is part of a ZeRO checkpoint with more than the limit of %s parameters",
                grouped(PARAMETERS_MAX).text);
}

static int add_shapes(struct zero *zero, struct value *value, parameter_list *list, const char *key)
{
    const struct value *shapes = value_dict(value);

    for (size_t i = 0; shapes && i < shapes->count; i += 2) {
        const struct value *name = shapes->items[i];
        struct parameter parameter = {
            .type = DTYPE_F32, .source = zero->model.source, .trained = list == &zero->trained};
        struct entry sizes = {0};

        if (!zero_is_name(name) || !torch_read_shape(shapes->items[i + 1], &sizes) ||
            sizes.rank > TENSOR_RANK_MAX ||
            !shape_elements(sizes.shape, sizes.rank, &parameter.count))
            return fail_model(zero, key);
        if (check_room(zero, list) < 0)
            return -1;
        parameter.name = name->text;
        parameter.name_length = name->count;
        parameter.rank = sizes.rank;
        parameter.shape = arena_copy(&zero->arena, sizes.shape, sizes.rank * sizeof *sizes.shape);
        if (!parameter.shape || !VEC_PUSH(list, parameter))
            return fail_memory(zero->parse->error);
    }
    return 0;
}

static int add_groups(struct zero *zero, const struct value *groups)
{
    if (!value_is(groups, VALUE_LIST) || groups->count > PARAMETERS_MAX)
        return fail_model(zero, "param_shapes");
    for (size_t i = 0; i < groups->count; i++) {
        struct group group = {.first = zero->trained.count};

        if (add_shapes(zero, groups->items[i], &zero->trained, "param_shapes") < 0)
            return -1;
        group.count = zero->trained.count - group.first;
        if (!VEC_PUSH(&zero->groups, group))
            return fail_memory(zero->parse->error);
    }
    return 0;
}

/* Indexes a dict by its keys, or a list by its items. False when memory runs out. */
static bool map_names(struct value *value, struct map *map)
{
    const struct value *dict = value_dict(value);
    size_t step = dict ? 2 : 1, count = dict ? dict->count : value_length(value);

    for (size_t i = 0; i < count; i += step) {
        struct value *const *item = (dict ? dict : value)->items + i;

        if (zero_is_name(*item) && !map_put(map, item[0]->text, item[0]->count, item[step - 1]))
            return false;
    }
    return true;
}

int zero_add_buffer(struct zero *zero, struct saved *saved, const struct value *name,
                    const struct value *value)
{
    struct tensor tensor;
    int found =
        check_room(zero, &zero->whole) < 0 ? -1 : saved_tensor(saved, value, name->text, &tensor);

    zero->parse->incomplete |= found == 0;
    if (found <= 0)
        return found;
    struct parameter buffer = {
        .name = name->text,
        .name_length = name->count,
        .type = tensor.type,
        .rank = tensor.rank,
        .shape = tensor.shape,
        .count = tensor_elements(&tensor),
        .data = tensor.data,
        .source = tensor.source,
    };
    return VEC_PUSH(&zero->whole, buffer) ? 0 : fail_memory(zero->parse->error);
}

/* The parameters beside the buffers are rounded copies, or in stage 3 empty. */
static int add_buffers(struct zero *zero, struct saved *saved)
{
    const struct value *module = value_dict(value_lookup(saved->root, "module"));
    struct map names = {0};
    int result = map_names(value_lookup(saved->root, "buffer_names"), &names)
                     ? 0
                     : fail_memory(zero->parse->error);

    for (size_t i = 0; module && i < module->count && result == 0; i += 2) {
        const struct value *name = module->items[i];

        if (zero_is_name(name) && map_get(&names, name->text, name->count))
            result = zero_add_buffer(zero, saved, name, module->items[i + 1]);
    }
    map_free(&names);
    return result;
}

int zero_read_model(struct zero *zero, struct saved *saved)
{
    struct value *root = saved->root;
    uint64_t model_ranks;

    if (value_u64(value_lookup(root, "mp_world_size"), &model_ranks) && model_ranks > 1)
        return fail(zero->parse->error,
                    "is from a run with tensor or pipeline parallelism, " ZERO_UNSUPPORTED);
    if (value_length(value_lookup(root, "ds_autoep_layers")) ||
        value_length(value_lookup(root, "autoep_layers")))
        return fail(zero->parse->error, "is from a run with expert parallelism, " ZERO_UNSUPPORTED);
    if (add_groups(zero, value_lookup(root, "param_shapes")) < 0 || add_buffers(zero, saved) < 0)
        return -1;
    zero->first_frozen = zero->whole.count;
    return add_shapes(zero, value_lookup(root, "frozen_param_shapes"), &zero->whole,
                      "frozen_param_shapes");
}

/* The first file gives a frozen parameter its type. */
static int read_fragment(struct zero *zero, struct saved *saved, const struct value *value,
                         struct parameter *parameter, uint64_t share, struct slab *slab)
{
    struct source *source = saved->parse.source;
    struct tensor tensor;
    int found = saved_tensor(saved, value, parameter->name, &tensor);

    if (found < 0)
        return -1;
    if (found && source == zero->model.source)
        parameter->type = tensor.type;
    if (!found || tensor.type != parameter->type || tensor_elements(&tensor) != share ||
        dtype_info(parameter->type)->block_elements > 1)
        return fail(zero->parse->error, ZERO_SIZES " (%s has no fitting piece of %.200s)",
                    source_path(source), parameter->name);
    *slab = (struct slab){tensor.data, source};
    return 0;
}

/* Fills one rank's column of a table that has a row of "ranks" slabs for each frozen parameter. */
static int read_fragments(struct zero *zero, struct saved *saved, const struct rank_file *file,
                          uint64_t ranks, struct slab *column)
{
    struct slab lost = file->lost ? zero_lost_slab(zero, file) : (struct slab){0};
    struct map fragments = {0};
    int result = map_names(value_lookup(saved->root, "frozen_param_fragments"), &fragments)
                     ? 0
                     : fail_memory(zero->parse->error);

    for (size_t i = zero->first_frozen; i < zero->whole.count && result == 0;
         i++, column += ranks) {
        struct parameter *parameter = &zero->whole.items[i];

        *column = lost;
        if (!file->lost)
            result = read_fragment(zero, saved,
                                   map_get(&fragments, parameter->name, parameter->name_length),
                                   parameter, divide_up(parameter->count, ranks), column);
    }
    map_free(&fragments);
    return result;
}

int zero_read_frozen(struct zero *zero, struct saved *first)
{
    uint64_t ranks = zero->stage_3 ? zero->world : 1,
             count = zero->whole.count - zero->first_frozen;
    uint64_t cells = 0;

    if (count == 0)
        return 0;
    if (folder_count_pieces(&cells, count * ranks, zero->parse->error) < 0)
        return -1;
    struct slab *slabs = arena_array(&zero->arena, (size_t)cells, sizeof *slabs);
    int result = slabs ? read_fragments(zero, first, &zero->model, ranks, slabs)
                       : fail_memory(zero->parse->error);

    for (uint64_t rank = 1; rank < ranks && result == 0; rank++) {
        struct rank_file file;
        struct saved saved;

        result = zero_open(zero, "", rank, MODEL_SUFFIX, &file, &saved);
        if (result == 0)
            result = read_fragments(zero, &saved, &file, ranks, slabs + rank);
        saved_close(&saved);
    }
    for (size_t i = 0; i < count && result == 0; i++) {
        struct parameter *parameter = &zero->whole.items[zero->first_frozen + i];

        result =
            zero_join(zero, parameter, slabs + i * ranks, 0, divide_up(parameter->count, ranks), 0);
    }
    return result;
}

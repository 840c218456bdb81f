/* DeepSpeed's ZeRO: what zero_to_fp32.py would make of a folder of model and optimizer files. */
#include "format/zero/zero.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "reader/convert.h"
#include "util/checked.h"
#include "util/text.h"

#define OPTIMIZER_PATTERN "zero_pp_rank_#_mp_rank_#_optim_states.pt"
#define STAGE_3_PATTERN "zero_pp_rank_#_mp_rank_#_model_states.pt"
#define BF16_PREFIX "bf16_"

/* The numbers in a name. */
enum {
    DATA_RANK,
    MODEL_RANK,
    NUMBERS
};

static bool is_optimizer_name(const char *name, uint64_t *numbers)
{
    return name_fits(name, OPTIMIZER_PATTERN, numbers) ||
           name_fits(name, BF16_PREFIX OPTIMIZER_PATTERN, numbers);
}

static bool marks_folder(const char *name)
{
    uint64_t numbers[NUMBERS];

    return is_optimizer_name(name, numbers) || name_fits(name, STAGE_3_PATTERN, numbers);
}

static bool is_part(const char *name)
{
    return ends_with(name, "_states.pt");
}

/* The kind of parallelism that a file's name gives away, or NULL. */
static const char *parallelism_of(const char *name)
{
    const char *model_rank = strstr(name, "mp_rank_");

    if (!is_part(name))
        return NULL;
    if (strstr(name, "expert_") || starts_with(name, "expp_rank_"))
        return "expert";
    if (starts_with(name, "layer_"))
        return "pipeline";
    return model_rank && !starts_with(model_rank, "mp_rank_00_") ? "tensor or pipeline" : NULL;
}

static int note_name(void *context, const char *name, struct error *error)
{
    struct zero *zero = context;
    const char *parallelism = parallelism_of(name);
    uint64_t numbers[NUMBERS];

    if (parallelism)
        return fail(error, "is from a run with %s parallelism (%s), " ZERO_UNSUPPORTED, parallelism,
                    name);
    zero->stage_3 |= name_fits(name, STAGE_3_PATTERN, numbers);
    zero->stage_2 |= strcmp(name, "mp_rank_00" MODEL_SUFFIX) == 0;
    if (!is_optimizer_name(name, numbers))
        return 0;
    const char *prefix = starts_with(name, BF16_PREFIX) ? BF16_PREFIX : "";
    if (zero->prefix && strcmp(zero->prefix, prefix) != 0)
        return fail(error, "lies with the files of two saves, with and without " BF16_PREFIX
                           "; remove one of them");
    zero->prefix = prefix;
    zero->last_rank = max_u64(zero->last_rank, numbers[DATA_RANK]);
    if (zero->last_rank >= RANKS_MAX)
        return fail(error, "is one of more than the limit of %s ranks", grouped(RANKS_MAX).text);
    return 0;
}

int zero_open(struct zero *zero, const char *prefix, uint64_t rank, const char *suffix,
              struct rank_file *file, struct saved *saved)
{
    const struct neighbours *neighbours = zero->parse->neighbours;
    char name[NAME_MAX];

    *saved = (struct saved){0};
    snprintf(name, sizeof name, "%szero_pp_rank_%" PRIu64 "_mp_rank_00%s", prefix, rank, suffix);
    if (!neighbours->find(neighbours->context, name) && ++zero->missing > MISSING_NAMED_MAX) {
        *file = (struct rank_file){zero->model.source,
                                   arena_printf(&zero->arena, "%s: is missing", name)};
        return file->lost ? 0 : fail_memory(zero->parse->error);
    }
    if (rank_file_find(zero->parse, name, file) < 0)
        return -1;
    return saved_open(saved, zero->parse, file);
}

struct slab zero_lost_slab(struct zero *zero, const struct rank_file *file)
{
    return (struct slab){reader_broken(zero->parse->arena, UINT64_MAX, file->lost), file->source};
}

typedef VEC(const struct reader *) reader_list;

static int add_part(struct zero *zero, const struct parameter *parameter, const struct slab *slab,
                    uint64_t first, uint64_t count, reader_list *parts)
{
    uint64_t element = dtype_info(parameter->type)->block_bytes;

    if (slab->data && !range_fits(first, count, slab->data->size / element))
        return fail(zero->parse->error, ZERO_SIZES " (%s has too little of %.200s)",
                    source_path(slab->source), parameter->name);
    const struct reader *part =
        reader_window(zero->parse->arena, slab->data, first * element, count * element);
    if (!part || !VEC_PUSH(parts, part))
        return fail_memory(zero->parse->error);
    return folder_count_pieces(&zero->pieces, 1, zero->parse->error);
}

int zero_join(struct zero *zero, struct parameter *parameter, const struct slab *slabs,
              uint64_t place, uint64_t share, uint64_t skip)
{
    uint64_t end = skip + parameter->count;
    reader_list parts = {0};
    int result = 0;

    if (parameter->count > 0)
        parameter->source = slabs[skip / share].source;
    for (uint64_t at = skip, step; at < end && result == 0; at += step) {
        step = min_u64(share - at % share, end - at);
        result = add_part(zero, parameter, &slabs[at / share], place + at % share, step, &parts);
    }
    if (result == 0)
        parameter->data = reader_concat(zero->parse->arena, parts.items, parts.count);
    free(parts.items);
    return result;
}

static int list_parameter(struct zero *zero, const struct parameter *parameter)
{
    struct parse *parse = zero->parse;
    const struct reader *data = parameter->data;
    struct entry entry = {.name = parameter->name,
                          .name_length = parameter->name_length,
                          .type = parameter->type,
                          .rank = parameter->rank,
                          .source = parameter->source};

    memcpy(entry.shape, parameter->shape, entry.rank * sizeof *entry.shape);
    if (dtype_info(entry.type)->class == CLASS_FLOAT && dtype_decodable(entry.type)) {
        data = reader_f32(parse->arena, data, entry.type, parameter->count);
        entry.type = DTYPE_F32;
    }
    int result = entry_measure(parse, &entry);
    if (result <= 0)
        return result;
    if (entry_add(parse, &entry, data) < 0)
        return -1;
    parse->tensors->items[parse->tensors->count - 1].header = zero->model.source;
    return 0;
}

/* As in a Python dict, a name that is set again keeps its place and takes the later value. */
struct state_dict {
    struct map by_name;
    VEC(struct parameter *) items;
};

static bool set_item(struct zero *zero, struct state_dict *dict, const struct parameter *parameter)
{
    struct parameter *item = map_get(&dict->by_name, parameter->name, parameter->name_length);

    if (item) {
        *item = *parameter;
        return true;
    }
    item = arena_copy(&zero->arena, parameter, sizeof *parameter);
    return item && VEC_PUSH(&dict->items, item) &&
           map_put(&dict->by_name, item->name, item->name_length, item);
}

static bool set_aliases(struct zero *zero, struct state_dict *dict, const struct value *aliases)
{
    for (size_t i = 0; aliases && i < aliases->count; i += 2) {
        const struct value *name = aliases->items[i], *target = aliases->items[i + 1];
        const struct parameter *original =
            zero_is_name(target) ? map_get(&dict->by_name, target->text, target->count) : NULL;

        if (!original || !zero_is_name(name))
            continue;
        struct parameter alias = *original;
        alias.name = name->text;
        alias.name_length = name->count;
        if (!set_item(zero, dict, &alias))
            return false;
    }
    return true;
}

static struct zip_entry *storage_of(const struct saved *model, const struct value *tensor)
{
    struct object object;

    return saved_unwrap(tensor, &object) ? saved_member(model, &object) : NULL;
}

/* False when memory runs out. */
static bool map_trained_storages(const struct state_dict *dict, const struct saved *model,
                                 const struct value *module, struct map *storages)
{
    for (size_t i = 0; module && i < module->count; i += 2) {
        const struct value *name = module->items[i];
        const struct parameter *known =
            zero_is_name(name) ? map_get(&dict->by_name, name->text, name->count) : NULL;
        struct zip_entry *storage = storage_of(model, module->items[i + 1]);

        if (known && known->trained && storage && !map_add(storages, storage->name, storage))
            return false;
    }
    return true;
}

/*
 * Stage 1 does not record which parameters were frozen, and its converter leaves them out. They are
 * exact in the module. One that shares its storage with a trained one there is only a rounded copy.
 */
static int set_untrained(struct zero *zero, struct state_dict *dict, struct saved *model)
{
    const struct value *module = value_dict(value_lookup(model->root, "module"));
    struct map trained = {0};
    int result =
        map_trained_storages(dict, model, module, &trained) ? 0 : fail_memory(zero->parse->error);

    for (size_t i = 0; module && i < module->count && result == 0; i += 2) {
        const struct value *name = module->items[i];
        const struct zip_entry *storage = storage_of(model, module->items[i + 1]);
        size_t count = zero->whole.count;

        if (!zero_is_name(name) || !saved_unwrap(module->items[i + 1], &(struct object){0}) ||
            map_get(&dict->by_name, name->text, name->count))
            continue;
        if (storage && storage->size > 0 && !map_find(&trained, storage->name))
            result = zero_add_buffer(zero, model, name, module->items[i + 1]);
        else
            result = entry_drop(
                zero->parse, &(struct entry){.name = name->text, .name_length = name->count},
                "is in %s, but its exact values are in no file", source_path(zero->model.source));
        if (zero->whole.count > count && !set_item(zero, dict, &zero->whole.items[count]))
            result = fail_memory(zero->parse->error);
    }
    map_free(&trained);
    return result;
}

static int list_all(struct zero *zero, struct saved *model)
{
    struct state_dict dict = {0};
    bool fine = true;

    for (size_t i = 0; i < zero->whole.count && fine; i++)
        fine = set_item(zero, &dict, &zero->whole.items[i]);
    for (size_t i = 0; i < zero->trained.count && fine; i++)
        fine = set_item(zero, &dict, &zero->trained.items[i]);
    fine = fine && set_aliases(zero, &dict, value_dict(value_lookup(model->root, "shared_params")));
    int result = fine ? set_untrained(zero, &dict, model) : fail_memory(zero->parse->error);
    for (size_t i = 0; i < dict.items.count && result == 0; i++)
        result = list_parameter(zero, dict.items.items[i]);
    map_free(&dict.by_name);
    free(dict.items.items);
    return result;
}

static int read_folder(struct zero *zero, struct saved *model)
{
    struct parse *parse = zero->parse;

    if (folder_visit(parse, note_name, zero) < 0)
        return -1;
    if (zero->stage_2 && zero->stage_3)
        return fail(parse->error,
                    "lies with the files of two saves, of ZeRO stages 2 and 3; remove one of them");
    if (!zero->prefix)
        return fail_unfinished(parse, "is part of a ZeRO checkpoint whose *_optim_states.pt, "
                                      "which hold the weights, are missing");
    const char *name =
        zero->stage_3 ? "zero_pp_rank_0_mp_rank_00" MODEL_SUFFIX : "mp_rank_00" MODEL_SUFFIX;
    if (rank_file_find(parse, name, &zero->model) < 0 || saved_open(model, parse, &zero->model) < 0)
        return -1;
    if (!model->root)
        return fail_unfinished(parse, "is part of a ZeRO checkpoint that has no names without %s",
                               zero->model.lost);
    if (zero_read_model(zero, model) < 0 || zero_read_trained(zero) < 0 ||
        zero_read_frozen(zero, model) < 0)
        return -1;
    torch_metadata(parse, model->root);
    return list_all(zero, model);
}

static int parse_zero(struct parse *parse)
{
    struct zero zero = {.parse = parse};
    struct saved model = {0};
    int result = read_folder(&zero, &model);

    saved_close(&model);
    free(zero.whole.items);
    free(zero.trained.items);
    free(zero.groups.items);
    arena_free(&zero.arena);
    return result;
}

const struct format format_zero = {
    .name = "deepspeed-zero",
    .rank = 103,
    .marks_folder = marks_folder,
    .is_part = is_part,
    .parse = parse_zero,
};

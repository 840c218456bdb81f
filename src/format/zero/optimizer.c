/*
 * ZeRO's optimizer files, which hold the trained parameters in float32. Each file must agree with
 * the layout that the first gave, so a parameter's place rests on no file but those that it is in.
 */
#include <stdlib.h>

#include "format/zero/zero.h"
#include "util/checked.h"
#include "util/text.h"

#define OPTIMIZER_SUFFIX "_optim_states.pt"

struct optimizer {
    struct zero *zero;
    struct saved saved; /* the file at hand */
    struct value *state;
    uint64_t rank;
    bool first;
    uint64_t flat_elements; /* in stage 3, of each rank */
    struct slab *slabs;     /* a row of ranks for each group; in stage 3, one row */
};

static int fail_sizes(const struct optimizer *optimizer)
{
    return fail(optimizer->zero->parse->error, ZERO_SIZES " (see %s)",
                source_path(optimizer->saved.parse.source));
}

/* BF16_Optimizer, which some runs of stage 1 use, records no stage. */
static uint64_t read_stage(struct value *state)
{
    const struct value *stage = value_lookup(state, "zero_stage");
    uint64_t number;

    if (value_is(stage, VALUE_OBJECT))
        stage = value_item(stage->object->arguments, 0);
    return value_u64(stage, &number) ? number : 0;
}

static uint64_t read_world(struct value *state)
{
    const struct value *counts = value_lookup(state, "partition_count");
    uint64_t world = 0, count;

    value_u64(counts, &world);
    for (size_t i = 0; i < value_length(counts); i++)
        if (value_u64(counts->items[i], &count))
            world = max_u64(world, count);
    return world;
}

static int read_flat(struct optimizer *optimizer, const struct value *value,
                     const struct reader **data)
{
    struct tensor tensor;
    int found = saved_tensor(&optimizer->saved, value, "flat parameters", &tensor);

    if (found < 0)
        return -1;
    if (!found || tensor.type != DTYPE_F32)
        return fail(optimizer->zero->parse->error,
                    "is part of a ZeRO checkpoint whose %s has no float32 weights",
                    source_path(optimizer->saved.parse.source));
    *data = tensor.data;
    return 0;
}

/* Sets a number of the layout from the first file, and compares it with each later one's. */
static bool agree(const struct optimizer *optimizer, uint64_t *layout, uint64_t number)
{
    if (optimizer->first)
        *layout = number;
    return *layout == number;
}

/* ---- Stages 1 and 2: a group's parameters follow each other, and the whole is cut once ---- */

static bool place_group(const struct optimizer *optimizer, struct group *group,
                        const struct value *gaps)
{
    struct parameter *parameters = optimizer->zero->trained.items;
    uint64_t end = 0, gap = 0;

    if (optimizer->first)
        group->has_gaps = gaps != NULL;
    else if (!gaps)
        return !group->has_gaps;
    if (gaps && value_length(gaps) != group->count)
        return false;
    for (size_t i = 0; i < group->count; i++) {
        struct parameter *parameter = &parameters[group->first + i];

        if (!agree(optimizer, &parameter->start, end) ||
            (gaps && (!value_u64(gaps->items[i], &gap) || gap > TENSOR_SIZE_MAX)))
            return false;
        end += parameter->count + gap;
    }
    return agree(optimizer, &group->elements, end);
}

/* A group is padded to a multiple of twice the ranks, and is saved without that padding. */
static bool partition_fits(const struct optimizer *optimizer, struct group *group, uint64_t length,
                           uint64_t padding)
{
    uint64_t world = optimizer->zero->world;
    uint64_t padded = divide_up(group->elements, 2 * world) * 2 * world;

    if (padding > TENSOR_SIZE_MAX)
        return false;
    /* A partition that is all padding has been recorded in several ways. */
    if (!agree(optimizer, &group->partition, length + padding))
        return optimizer->rank * group->partition >= group->elements;
    return group->partition * world >= group->elements &&
           (length == 0 || optimizer->rank * group->partition + length <= padded);
}

static int read_partitions(struct optimizer *optimizer)
{
    struct zero *zero = optimizer->zero;
    const struct value *flats = value_lookup(optimizer->state, "single_partition_of_fp32_groups");
    const struct value *gaps = value_lookup(optimizer->state, "param_alignment_paddings");
    /* BF16_Optimizer leaves the padding in. */
    const struct value *paddings =
        read_stage(optimizer->state) ? value_lookup(optimizer->state, "group_paddings") : NULL;

    if (value_length(flats) != zero->groups.count)
        return fail_sizes(optimizer);
    for (size_t i = 0; i < zero->groups.count; i++) {
        struct slab *slab = &optimizer->slabs[i * zero->world + optimizer->rank];
        uint64_t padding = 0;

        if (read_flat(optimizer, flats->items[i], &slab->data) < 0)
            return -1;
        slab->source = optimizer->saved.parse.source;
        value_u64(value_item(paddings, i), &padding);
        if (!place_group(optimizer, &zero->groups.items[i], value_item(gaps, i)) ||
            !partition_fits(optimizer, &zero->groups.items[i], slab->data->size / sizeof(float),
                            padding))
            return fail_sizes(optimizer);
    }
    return 0;
}

static int join_partitions(struct optimizer *optimizer)
{
    struct zero *zero = optimizer->zero;

    for (size_t i = 0; i < zero->groups.count; i++) {
        const struct group *group = &zero->groups.items[i];

        for (size_t j = 0; j < group->count; j++) {
            struct parameter *parameter = &zero->trained.items[group->first + j];

            if (zero_join(zero, parameter, optimizer->slabs + i * zero->world, 0, group->partition,
                          parameter->start) < 0)
                return -1;
        }
    }
    return 0;
}

/* ---- Stage 3: each parameter is cut by itself, and a rank's shares follow each other ---- */

static void place_shares(struct optimizer *optimizer)
{
    struct zero *zero = optimizer->zero;

    for (size_t i = 0; i < zero->trained.count; i++) {
        zero->trained.items[i].start = optimizer->flat_elements;
        optimizer->flat_elements += divide_up(zero->trained.items[i].count, zero->world);
    }
}

static int read_shares(struct optimizer *optimizer)
{
    struct zero *zero = optimizer->zero;
    const struct value *flats = value_lookup(optimizer->state, "fp32_flat_groups");
    size_t count = value_length(flats);

    if (folder_count_pieces(&zero->pieces, count, zero->parse->error) < 0)
        return -1;
    const struct reader **parts = arena_array(&zero->arena, count, sizeof(const struct reader *));
    if (!parts)
        return fail_memory(zero->parse->error);
    if (count > PARAMETERS_MAX)
        return fail_sizes(optimizer);
    for (size_t i = 0; i < count; i++)
        if (read_flat(optimizer, flats->items[i], &parts[i]) < 0)
            return -1;
    const struct reader *flat = reader_concat(zero->parse->arena, parts, count);
    if (!flat)
        return fail_memory(zero->parse->error);
    if (optimizer->first)
        place_shares(optimizer);
    optimizer->slabs[optimizer->rank] = (struct slab){flat, optimizer->saved.parse.source};
    return flat->size / sizeof(float) == optimizer->flat_elements ? 0 : fail_sizes(optimizer);
}

static int join_shares(struct optimizer *optimizer)
{
    struct zero *zero = optimizer->zero;

    for (size_t i = 0; i < zero->trained.count; i++) {
        struct parameter *parameter = &zero->trained.items[i];

        if (zero_join(zero, parameter, optimizer->slabs, parameter->start,
                      divide_up(parameter->count, zero->world), 0) < 0)
            return -1;
    }
    return 0;
}

/* ---- The files ---- */

static size_t rows(const struct zero *zero)
{
    return zero->stage_3 ? 1 : zero->groups.count;
}

static int start_layout(struct optimizer *optimizer, uint64_t world)
{
    struct zero *zero = optimizer->zero;
    uint64_t cells = 0;

    if (world > RANKS_MAX)
        return fail(zero->parse->error, "is one of more than the limit of %s ranks",
                    grouped(RANKS_MAX).text);
    if (world <= zero->last_rank)
        return fail(zero->parse->error,
                    "is part of a ZeRO checkpoint of %s ranks, but lies with the file of rank %s; "
                    "remove what an earlier save has left",
                    grouped(world).text, grouped(zero->last_rank).text);
    if (folder_count_pieces(&cells, world * rows(zero), zero->parse->error) < 0)
        return -1;
    zero->world = world;
    optimizer->slabs = arena_array(&zero->arena, (size_t)cells, sizeof *optimizer->slabs);
    return optimizer->slabs ? 0 : fail_memory(zero->parse->error);
}

static int read_file(struct optimizer *optimizer)
{
    struct zero *zero = optimizer->zero;

    optimizer->state = value_lookup(optimizer->saved.root, "optimizer_state_dict");
    optimizer->first = zero->world == 0;
    uint64_t world = read_world(optimizer->state), stage = read_stage(optimizer->state);
    if (world == 0 || stage > 3)
        return fail(zero->parse->error,
                    "is part of a checkpoint whose %s is not of ZeRO's stages 1 to 3",
                    source_path(optimizer->saved.parse.source));
    if ((stage == 3) != zero->stage_3)
        return fail(
            zero->parse->error,
            "is part of a checkpoint whose model and optimizer files are of different ZeRO stages");
    if (optimizer->first && start_layout(optimizer, world) < 0)
        return -1;
    if (world != zero->world)
        return fail_sizes(optimizer);
    return zero->stage_3 ? read_shares(optimizer) : read_partitions(optimizer);
}

struct lost_rank {
    uint64_t rank;
    struct slab slab;
};

int zero_read_trained(struct zero *zero)
{
    struct optimizer optimizer = {.zero = zero};
    VEC(struct lost_rank) lost = {0};
    int result = 0;

    for (; result == 0 && optimizer.rank < max_u64(zero->world, zero->last_rank + 1);
         optimizer.rank++) {
        struct rank_file file;

        result = zero_open(zero, zero->prefix, optimizer.rank, OPTIMIZER_SUFFIX, &file,
                           &optimizer.saved);
        if (result == 0 && !file.lost)
            result = read_file(&optimizer);
        else if (result == 0 &&
                 !VEC_PUSH(&lost, (struct lost_rank){optimizer.rank, zero_lost_slab(zero, &file)}))
            result = fail_memory(zero->parse->error);
        saved_close(&optimizer.saved);
    }
    if (result == 0 && zero->world == 0)
        result = fail_unfinished(
            zero->parse, "is part of a ZeRO checkpoint none of whose optimizer files is whole");
    for (size_t i = 0; i < lost.count && result == 0; i++)
        for (size_t row = 0; row < rows(zero); row++)
            optimizer.slabs[row * zero->world + lost.items[i].rank] = lost.items[i].slab;
    free(lost.items);
    if (result < 0)
        return -1;
    return zero->stage_3 ? join_shares(&optimizer) : join_partitions(&optimizer);
}

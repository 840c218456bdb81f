/* One torch.save for each rank, of a state dict of DTensors or ShardedTensors, as verl writes. */
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "format/ranks/assembly.h"
#include "format/ranks/saved.h"
#include "util/text.h"

#define PATTERN "model_world_size_#_rank_#.pt"

/* The numbers in a name. */
enum {
    WORLD,
    RANK,
    NUMBERS
};

/* The arguments of _rebuild_wrapper_subclass. */
enum {
    CLASS,
    TYPE,
    SHAPE
};

struct ranks {
    struct saved saved; /* the file at hand; first, since its walk gives back only this */
    struct assembly assembly;
    uint64_t world;
    size_t files_read;
};

static bool read_name(const char *name, uint64_t *numbers)
{
    return name_fits(name, PATTERN, numbers) && numbers[RANK] < numbers[WORLD];
}

static bool marks_folder(const char *name)
{
    uint64_t numbers[NUMBERS];

    return read_name(name, numbers);
}

static int add_box(struct ranks *ranks, struct whole *whole, const struct value *local,
                   const uint64_t *offsets, const uint64_t *sizes)
{
    struct source *source = ranks->saved.parse.source;
    struct tensor tensor;
    uint64_t count;

    /* An empty local tensor need not have the shape of its box. */
    if (shape_elements(sizes, whole->boxes.rank, &count) && count == 0)
        return 0;
    int found = saved_tensor(&ranks->saved, local, whole->name, &tensor);
    if (found < 0)
        return -1;
    if (!found || !tensor_has_form(&tensor, whole->type, whole->boxes.rank, sizes))
        return assembly_break(&ranks->assembly, whole,
                              "has a piece in %s that does not fit its place", source_path(source));
    return assembly_add(&ranks->assembly, whole,
                        &(struct piece){offsets, sizes, tensor.data, source, false});
}

static int add_dtensor(struct ranks *ranks, struct whole *whole, const struct value *dtensor)
{
    const struct value *spec = attribute(dtensor, "_spec");
    uint64_t offsets[TENSOR_RANK_MAX] = {0}, sizes[TENSOR_RANK_MAX];

    if (!spec_has_place(spec))
        return 0;
    memcpy(sizes, whole->boxes.shape, whole->boxes.rank * sizeof *sizes);
    const char *fault = place_local_tensor(spec, whole->boxes.rank, offsets, sizes);
    if (fault)
        return assembly_break(&ranks->assembly, whole, "%s", fault);
    return add_box(ranks, whole, attribute(dtensor, "_local_tensor"), offsets, sizes);
}

static int add_shards(struct ranks *ranks, struct whole *whole, const struct value *shards)
{
    uint64_t offsets[TENSOR_RANK_MAX], sizes[TENSOR_RANK_MAX];
    int result = folder_count_pieces(&ranks->assembly.mentions, value_length(shards),
                                     ranks->assembly.parse->error);

    for (size_t i = 0; i < value_length(shards) && result == 0 && whole_is_sound(whole); i++) {
        const struct value *box = attribute(shards->items[i], "metadata");

        if (read_numbers(attribute(box, "shard_offsets"), whole->boxes.rank, offsets) &&
            read_numbers(attribute(box, "shard_sizes"), whole->boxes.rank, sizes))
            result = add_box(ranks, whole, attribute(shards->items[i], "tensor"), offsets, sizes);
        else
            result = assembly_break(&ranks->assembly, whole, "has a shard with no place");
    }
    return result;
}

static int take_subclass(struct ranks *ranks, const struct object *object, struct entry *entry)
{
    const struct value *arguments = object->arguments;
    const char *class = value_global(value_item(arguments, CLASS), "torch");
    bool dtensor = strcmp(class, "DTensor") == 0;
    const char *refusal = NULL;

    if (!dtensor && strcmp(class, "ShardedTensor") != 0)
        refusal =
            "is a tensor subclass other than DTensor and ShardedTensor, which is not supported";
    else if (!torch_find_type(value_global(value_item(arguments, TYPE), "torch"), &entry->type) ||
             !torch_read_shape(value_item(arguments, SHAPE), entry))
        refusal = "has a malformed shape, or a type that is not supported";
    struct whole *whole =
        assembly_find(&ranks->assembly, entry, ranks->saved.parse.source, refusal);
    if (!whole || !whole_is_sound(whole))
        return whole ? 0 : -1;
    if (!dtensor)
        return add_shards(ranks, whole, value_item(object->state, 0));
    return add_dtensor(ranks, whole,
                       &(struct value){.kind = VALUE_OBJECT, .object = (struct object *)object});
}

/* Each rank keeps its own statistics for batch normalisation, and any one's will do. */
static bool may_differ(const char *name)
{
    return ends_with(name, "running_mean") || ends_with(name, "running_var") ||
           ends_with(name, "num_batches_tracked");
}

/* Every rank has saved all of a plain tensor. */
static int add_plain(struct ranks *ranks, const struct tensor *tensor)
{
    static const uint64_t origin[TENSOR_RANK_MAX];
    struct entry entry = {
        .name = tensor->name, .name_length = tensor->name_length, .type = tensor->type};

    for (size_t axis = 0; axis < tensor->rank; axis++)
        entry_add_dimension(&entry, tensor->shape[axis]);
    if (entry.rank > 0)
        entry.shape[entry.rank - 1] /= dtype_info(entry.type)->block_elements;
    struct whole *whole = assembly_find(&ranks->assembly, &entry, tensor->source, NULL);
    if (!whole)
        return -1;
    if (whole->mentions > 1 && may_differ(whole->name))
        return 0;
    return assembly_add(&ranks->assembly, whole,
                        &(struct piece){origin, entry.shape, tensor->data, tensor->source, false});
}

static int take_plain(struct ranks *ranks, const struct object *object, const struct entry *entry)
{
    struct tensor tensor;
    int found = saved_object(&ranks->saved, object, entry->name, &tensor);

    tensor.name = entry->name;
    tensor.name_length = (uint32_t)entry->name_length;
    return found > 0 ? add_plain(ranks, &tensor) : found;
}

static int take(struct torch *torch, const struct object *object, struct entry *entry)
{
    struct ranks *ranks = (struct ranks *)torch;

    if (strcmp(value_global(object->callable, "torch"), "_rebuild_wrapper_subclass") == 0)
        return take_subclass(ranks, object, entry);
    return take_plain(ranks, object, entry);
}

static int read_rank(struct ranks *ranks, struct rank_file *file)
{
    struct assembly *assembly = &ranks->assembly;
    struct saved *saved = &ranks->saved;
    int result = saved_open(saved, assembly->parse, file);

    if (result == 0 && saved->root) {
        saved->torch.take = take;
        result = torch_walk(&saved->torch, saved->root);
        /* The walk has listed NumPy's arrays by itself. */
        for (size_t i = 0; i < saved->tensors.count && result == 0; i++)
            result = add_plain(ranks, &saved->tensors.items[i]);
        assembly->parse->incomplete |= saved->parse.incomplete;
        ranks->files_read++;
    }
    if (!assembly->lost)
        assembly->lost = file->lost;
    saved_close(saved);
    return result;
}

static int read_ranks(struct ranks *ranks)
{
    struct parse *parse = ranks->assembly.parse;
    const struct neighbours *neighbours = parse->neighbours;
    size_t missing = 0;

    for (uint64_t rank = 0; rank < ranks->world; rank++) {
        char name[NAME_MAX];
        struct rank_file file;

        snprintf(name, sizeof name, "model_world_size_%" PRIu64 "_rank_%" PRIu64 ".pt",
                 ranks->world, rank);
        if (!neighbours->find(neighbours->context, name) && ++missing > MISSING_NAMED_MAX)
            continue;
        if (rank_file_find(parse, name, &file) < 0 || read_rank(ranks, &file) < 0)
            return -1;
    }
    return 0;
}

/* If the files that are there hold different names, so may a lost one. */
static void note_absent_tensors(const struct ranks *ranks)
{
    const struct assembly *assembly = &ranks->assembly;

    for (size_t i = 0; assembly->lost && i < assembly->wholes.count; i++)
        assembly->parse->incomplete |= assembly->wholes.items[i]->mentions < ranks->files_read;
}

static int note_world(void *context, const char *name, struct error *error)
{
    uint64_t *world = context, numbers[NUMBERS];

    if (!read_name(name, numbers))
        return 0;
    if (numbers[WORLD] > RANKS_MAX)
        return fail(error, "is one of more than the limit of %s ranks", grouped(RANKS_MAX).text);
    if (*world && *world != numbers[WORLD])
        return fail(error,
                    "lies with the files of two saves, by %s and %s ranks; remove one of them",
                    grouped(*world).text, grouped(numbers[WORLD]).text);
    *world = numbers[WORLD];
    return 0;
}

static int parse_ranks(struct parse *parse)
{
    struct ranks ranks = {.assembly = {.parse = parse}};
    bool failed = folder_visit(parse, note_world, &ranks.world) < 0 || read_ranks(&ranks) < 0 ||
                  assembly_list(&ranks.assembly) < 0;

    note_absent_tensors(&ranks);
    assembly_free(&ranks.assembly);
    return failed ? -1 : 0;
}

const struct format format_ranks = {
    .name = "pytorch-ranks",
    .rank = 102,
    .marks_folder = marks_folder,
    .parse = parse_ranks,
};

/* names=hf: a GGUF's tensors as they were before conversion. Blocks stay packed where they can. */
#include <stdio.h>
#include <stdlib.h>

#include "derive/hf/families.h"
#include "derive/model_config.h"
#include "derive/naming.h"
#include "derive/rows.h"
#include "derive/schemes/gguf.h"
#include "derive/values/values.h"
#include "util/checked.h"
#include "util/text.h"

#define LAYER_MARK "blk."

enum {
    EXPERTS_MAX = 4096
};

struct translating {
    const struct derivation *job;
    struct arena *arena;
    const struct family *family;
    uint64_t query_heads; /* 0 if it is not known */
    uint64_t key_heads;
    tensor_list out;
    struct error *error;
};

/* A tensor's name, taken apart. */
struct place_in_model {
    const struct translation *translation;
    const char *layer; /* its number and a dot, or "" */
    int layer_length;
    const char *suffix; /* ".weight" or ".bias" */
};

static const struct translation *find_in(const struct translation *list, const char *name,
                                         size_t length)
{
    for (; list && list->gguf; list++) {
        if (strlen(list->gguf) == length && memcmp(list->gguf, name, length) == 0)
            return list;
    }
    return NULL;
}

static bool find_place(const struct family *family, const struct tensor *tensor,
                       struct place_in_model *place)
{
    size_t end = length_before(tensor->name, tensor->name_length, ".weight .bias");
    const char *name = tensor->name;

    if (end == NO_SUFFIX)
        return false;
    *place = (struct place_in_model){find_in(family->outer, name, end), "", 0, name + end};
    if (!starts_with(name, LAYER_MARK))
        return place->translation != NULL;
    place->layer = name + strlen(LAYER_MARK);
    place->layer_length = (int)strspn(place->layer, "0123456789") + 1;
    name = place->layer + place->layer_length;
    if (name > place->suffix || name[-1] != '.')
        return false;
    for (size_t i = 0; i < FAMILY_LISTS && !place->translation; i++)
        place->translation = find_in(family->layer[i], name, (size_t)(place->suffix - name));
    return place->translation != NULL;
}

/* Lists the tensor under its new name, in which "part" stands for the *. */
static int add_named(struct translating *all, struct tensor tensor,
                     const struct place_in_model *place, const char *part)
{
    const char *hf = place->translation->hf;
    int before = (int)strcspn(hf, "*");

    tensor.name =
        arena_printf(all->arena, "%s%.*s%.*s%s%s%s", *place->layer ? all->family->layer_prefix : "",
                     place->layer_length, place->layer, before, hf, part,
                     hf[before] ? hf + before + 1 : "", place->suffix);
    if (!tensor.name || !tensor.data || (tensor.rank > 0 && !tensor.shape))
        return fail_memory(all->error);
    tensor.name_length = (uint32_t)strlen(tensor.name);
    return VEC_PUSH(&all->out, tensor) ? 0 : fail_memory(all->error);
}

static int keep_as_stored(struct translating *all, const struct tensor *tensor, const char *why)
{
    store_problem(all->job->store, PROBLEM_NOTE, source_path(tensor->header),
                  "%.300s stays as it is under names=hf: %s", tensor->name, why);
    return VEC_PUSH(&all->out, *tensor) ? 0 : fail_memory(all->error);
}

static int add_transposed(struct translating *all, struct tensor tensor,
                          const struct place_in_model *place)
{
    const struct dtype_info *info = dtype_info(tensor.type);

    if (tensor.rank != 2)
        return add_named(all, tensor, place, "");
    uint64_t rows = tensor.shape[0], columns = tensor.shape[1];
    if (info->block_elements == 1) {
        tensor.data = reader_transposed(all->arena, tensor.data, info->block_bytes, rows, columns);
    } else {
        tensor.data = tensor_floats_transposed(all->arena, &tensor);
        tensor.type = DTYPE_F32;
    }
    tensor.shape = arena_copy(all->arena, (uint64_t[]){columns, rows}, 2 * sizeof(uint64_t));
    return add_named(all, tensor, place, "");
}

static int add_experts(struct translating *all, const struct tensor *stack,
                       const struct place_in_model *place)
{
    if (stack->rank < 2 || stack->shape[0] > EXPERTS_MAX || stack->data->size == 0)
        return keep_as_stored(all, stack, "it is no stack of at most 4,096 experts");
    for (unsigned i = 0; i < stack->shape[0]; i++) {
        struct tensor expert = *stack;
        char number[16];

        snprintf(number, sizeof number, "%u", i);
        rows_take(all->arena, &expert, i);
        if (add_named(all, expert, place, number) < 0)
            return -1;
    }
    return 0;
}

static int add_thirds(struct translating *all, const struct tensor *joined,
                      const struct place_in_model *place)
{
    static const char *const letters[] = {"q", "k", "v"};

    for (size_t i = 0; i < COUNT_OF(letters); i++) {
        struct tensor third = *joined;

        if (all->key_heads != all->query_heads ||
            !rows_choose(all->arena, &third, (struct row_choice){1, COUNT_OF(letters), i, 1}))
            return keep_as_stored(all, joined, "it is not queries, keys and values of one size");
        if (add_named(all, third, place, letters[i]) < 0)
            return -1;
    }
    return 0;
}

static int add_tensor(struct translating *all, struct tensor tensor)
{
    struct arena *arena = all->arena;
    struct place_in_model place;

    if (!find_place(all->family, &tensor, &place))
        return keep_as_stored(all, &tensor, "its family has no tensor of that name");
    enum undo undo = place.translation->undo;
    switch (undo) {
    case UNDO_ADDED:
        return 0;
    case UNDO_ROTARY_QUERIES:
    case UNDO_ROTARY_KEYS:
        if (!rows_unpair(arena, &tensor,
                         undo == UNDO_ROTARY_KEYS ? all->key_heads : all->query_heads))
            return keep_as_stored(all, &tensor,
                                  "its rows do not fit the metadata's count of heads");
        break;
    case UNDO_TRANSPOSE:
        return add_transposed(all, tensor, &place);
    case UNDO_STACK:
        return add_experts(all, &tensor, &place);
    case UNDO_JOINED_QKV:
        return add_thirds(all, &tensor, &place);
    case UNDO_UNSQUEEZE:
        if (tensor.rank == 1) {
            tensor.shape =
                arena_copy(arena, (uint64_t[]){1, tensor.shape[0]}, 2 * sizeof(uint64_t));
            tensor.rank = 2;
        }
        break;
    case UNDO_NOTHING:
        break;
    }
    if (all->family->norms_raised && ends_with(tensor.name, "norm.weight")) {
        tensor.data = reader_combined_all(arena, tensor_floats(arena, &tensor), OPERATION_SUBTRACT,
                                          reader_constant(arena, 1));
        tensor.type = DTYPE_F32;
    }
    return add_named(all, tensor, &place, "");
}

static uint64_t count_of(struct json_span metadata, const char *architecture, const char *what,
                         uint64_t fallback)
{
    char key[80];
    struct json_span value;
    uint64_t count;

    snprintf(key, sizeof key, "%.40s.attention.%s", architecture, what);
    if (!json_member(metadata, key, &value))
        return fallback;
    return parse_u64(value.text, value.length, &count) && count <= UINT32_MAX ? count : 0;
}

static int find_family(struct translating *all, const struct checkpoint *checkpoint)
{
    struct json_span metadata = checkpoint_metadata(checkpoint);
    struct json_word name = gguf_architecture(checkpoint);
    struct buf known = {0};

    if ((all->family = family_of(name.text))) {
        all->query_heads = count_of(metadata, name.text, "head_count", 0);
        all->key_heads = count_of(metadata, name.text, "head_count_kv", all->query_heads);
        return 0;
    }
    families_list(&known);
    error_set(all->error, EINVAL,
              "names=hf does not know the architecture \"%.100s\", only these: %s", name.text,
              buf_text(&known));
    buf_free(&known);
    return -1;
}

/* Its tensors keep their names, and fail to open. */
static int refuse_all(const struct derivation *job, struct checkpoint *checkpoint,
                      struct error *error)
{
    store_problem(job->store, PROBLEM_NOTE, checkpoint->path, "names=hf is refused: %s",
                  error->text);
    error_prefix(error, "%s: names=hf is refused", checkpoint->path);
    const struct reader *broken = reader_broken(job->arena, TENSOR_SIZE_MAX, error->text);

    for (size_t i = 0; i < checkpoint->params.list.count; i++) {
        struct tensor *tensor = &checkpoint->params.list.items[i];

        if (!(tensor->data = reader_window(job->arena, broken, 0, tensor->data->size)))
            return fail_memory(error);
    }
    return 0;
}

int naming_translate(const struct derivation *job, struct checkpoint *checkpoint,
                     struct error *error)
{
    struct translating all = {.job = job, .arena = job->arena, .error = error};
    tensor_list *list = &checkpoint->params.list;

    if (gguf_refuse_rotated(checkpoint, error) < 0)
        return refuse_all(job, checkpoint, error);
    if (find_family(&all, checkpoint) < 0 || gguf_fold_scales(job, checkpoint, list, error) < 0)
        return -1;
    int result = 0;
    for (size_t i = 0; result == 0 && i < list->count; i++) {
        result = add_tensor(&all, list->items[i]);
        if (all.out.count > TENSOR_COUNT_MAX)
            result = fail(error, "would have more tensors than the limit of %s",
                          grouped(TENSOR_COUNT_MAX).text);
    }
    free(list->items);
    *list = all.out;
    return result;
}

/*
 * Tied weights. PyTorch lists one under each of its names and safetensors under only one, so a name
 * on one side only may be no loss. Likely twins are found by hashing and then compared in full.
 */
#include <stdlib.h>

#include "analysis/compare.h"
#include "util/checked.h"
#include "util/json.h"
#include "util/map.h"

enum {
    HEAD_BYTES = 4096
};

/* Hashes of a tensor's type and shape with something more. 0 stands for none. */
struct marks {
    uint64_t place; /* where it is stored */
    uint64_t head;  /* its first bytes, unless they are as featureless as a new bias */
};

struct search {
    struct outcome *outcomes;
    size_t count;
    size_t side; /* the one with the extra names */
    struct arena arena;
    struct map lone_forms;   /* the types and shapes of those names */
    struct map shared_forms; /* those of them that a name on both sides has too */
    struct map by_mark;      /* the tensors that are on both sides */
    struct map declared;     /* a name that the other side dropped, to the name that it kept */
    struct read_ctx *ctx;
    need_list needs;
    bool out_of_memory;
};

static uint64_t mix(uint64_t hash, const void *bytes, size_t length)
{
    const uint64_t pair[] = {hash, hash_bytes(length ? bytes : "", length)};

    return hash_bytes(pair, sizeof pair) | 1;
}

static uint64_t form_of(const struct tensor *tensor)
{
    return mix(tensor->type, tensor->shape, tensor->rank * sizeof *tensor->shape);
}

static const struct tensor *recall(const struct map *map, uint64_t hash)
{
    return map_get(map, &hash, sizeof hash);
}

static void remember(struct search *search, struct map *map, uint64_t hash,
                     const struct tensor *tensor)
{
    if (hash == 0 || recall(map, hash))
        return;
    const void *key = arena_copy(&search->arena, &hash, sizeof hash);
    search->out_of_memory |= !key || !map_put(map, key, sizeof hash, (void *)tensor);
}

static uint64_t place_of(struct search *search, const struct tensor *tensor)
{
    uint64_t hash = form_of(tensor);
    struct error error;

    search->needs.count = 0;
    if (reader_needs(tensor->data, &search->needs, &error) < 0 || search->needs.count == 0)
        return 0;
    for (size_t i = 0; i < search->needs.count; i++) {
        const struct need *need = &search->needs.items[i];
        const char *path = source_path(need->source);
        const uint64_t range[] = {need->offset, need->length};

        hash = mix(mix(hash, path, strlen(path)), range, sizeof range);
    }
    return hash;
}

/* A tensor that cannot be read has no marks, and so no twin. */
static struct marks marks_of(struct search *search, const struct subject *subject)
{
    const struct tensor *tensor = subject->tensor;
    size_t unit = dtype_info(tensor->type)->block_bytes;
    size_t length = (size_t)min_u64(HEAD_BYTES, tensor->data->size);
    const struct opening how = {.ctx = search->ctx};
    struct marks marks = {0};
    uint8_t head[HEAD_BYTES];
    struct error error;
    struct handle *handle =
        tree_open_tensor(subject->tree, subject->checkpoint, tensor, &how, &error);

    if (!handle)
        return marks;
    if (length && handle_read(handle, search->ctx, 0, length, head, &error) == 0) {
        marks.place = place_of(search, tensor);
        if (length > unit && memcmp(head, head + unit, length - unit) != 0)
            marks.head = mix(form_of(tensor), head, length);
    }
    handle_close(handle);
    return marks;
}

static bool is_lone(const struct search *search, const struct outcome *outcome)
{
    return outcome->sides[search->side].tensor && !outcome->sides[1 - search->side].tensor;
}

static bool is_shared(const struct outcome *outcome)
{
    return outcome->sides[0].tensor && outcome->sides[1].tensor;
}

/* safetensors' save_model notes each name that it drops in the metadata. */
static void read_declarations(struct search *search, const struct outcome *shared)
{
    const struct checkpoint *other = shared->sides[1 - search->side].checkpoint;
    const struct tensor_set *own = valued_tensors(shared->sides[search->side].checkpoint);
    struct json_span dropped, kept;
    struct buf name = {0};

    if (!other->metadata)
        return;
    struct json_iter iter =
        json_iterate((struct json_span){other->metadata, strlen(other->metadata)});
    while (json_next(&iter, &dropped, &kept)) {
        buf_truncate(&name, 0);
        json_unquote(&name, kept);
        const struct tensor *twin = tensor_set_find(own, buf_text(&name), name.length);
        if (!twin || !tensor_set_find(&other->params, buf_text(&name), name.length))
            continue;
        buf_truncate(&name, 0);
        json_unquote(&name, dropped);
        remember(search, &search->declared, mix(form_of(twin), name.data, name.length), twin);
    }
    search->out_of_memory |= name.failed;
    buf_free(&name);
}

static void index_shared(struct search *search)
{
    for (size_t i = 0; i < search->count; i++) {
        const struct tensor *tensor = search->outcomes[i].sides[search->side].tensor;

        if (is_lone(search, &search->outcomes[i]))
            remember(search, &search->lone_forms, form_of(tensor), tensor);
    }
    for (size_t i = 0; search->lone_forms.count && i < search->count; i++) {
        const struct outcome *outcome = &search->outcomes[i];
        const struct subject *subject = &outcome->sides[search->side];

        if (!is_shared(outcome) || !recall(&search->lone_forms, form_of(subject->tensor)))
            continue;
        if (!search->ctx) {
            search->ctx = tree_read_ctx(subject->tree);
            search->out_of_memory |= !search->ctx;
            read_declarations(search, outcome);
        }
        if (search->out_of_memory)
            return;
        struct marks marks = marks_of(search, subject);
        remember(search, &search->shared_forms, form_of(subject->tensor), subject->tensor);
        remember(search, &search->by_mark, marks.place, subject->tensor);
        remember(search, &search->by_mark, marks.head, subject->tensor);
    }
}

static void propose_twin(struct search *search, struct outcome *outcome)
{
    const struct subject *subject = &outcome->sides[search->side];
    const struct tensor *tensor = subject->tensor;

    if (!recall(&search->shared_forms, form_of(tensor)))
        return;
    struct marks marks = marks_of(search, subject);
    const struct tensor *twin = recall(&search->by_mark, marks.place);
    if (!twin)
        twin = recall(&search->declared, mix(form_of(tensor), tensor->name, tensor->name_length));
    outcome->tied = twin != NULL;
    if (!twin)
        twin = recall(&search->by_mark, marks.head);
    outcome->twin = twin && tensor_same_shape(tensor, twin) ? twin : NULL;
}

static bool propose_twins(struct outcome *outcomes, size_t count, size_t side)
{
    struct search search = {.outcomes = outcomes, .count = count, .side = side};

    index_shared(&search);
    for (size_t i = 0; !search.out_of_memory && i < count; i++)
        if (is_lone(&search, &outcomes[i]))
            propose_twin(&search, &outcomes[i]);
    free(search.needs.items);
    read_ctx_free(search.ctx);
    map_free(&search.declared);
    map_free(&search.by_mark);
    map_free(&search.shared_forms);
    map_free(&search.lone_forms);
    arena_free(&search.arena);
    return !search.out_of_memory;
}

bool find_twins(struct outcome *outcomes, size_t count, struct meter *meter)
{
    static const struct tolerance none = {0};
    const struct sweep sweep = distance_sweep(&none);
    VEC(struct pass) passes = {0};
    bool done = propose_twins(outcomes, count, 0) && propose_twins(outcomes, count, 1);

    for (size_t i = 0; done && i < count; i++) {
        struct subject lone = *outcome_subject(&outcomes[i]);
        struct subject twin = {lone.tree, lone.checkpoint, outcomes[i].twin};

        if (twin.tensor)
            done = VEC_PUSH(&passes, (struct pass){{lone, twin}, &outcomes[i].distance, NULL});
    }
    done = done && sweep_run(&sweep, passes.items, passes.count, meter);
    for (size_t i = 0, next = 0; i < count && next < passes.count; i++) {
        struct outcome *outcome = &outcomes[i];

        if (!outcome->twin)
            continue;
        struct error *failure = passes.items[next++].failure;
        if (failure || outcome->distance.unequal || outcome->distance.opaque)
            outcome->twin = NULL;
        outcome->distance = (struct distance){0};
        free(failure);
    }
    free(passes.items);
    return done;
}

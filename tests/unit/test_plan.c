/* Plans and names, made from listings alone. No file is there. */
#include <stdio.h>
#include <stdlib.h>

#include "discover/names.h"
#include "folder.h"
#include "load/trainers.h"
#include "util/checked.h"

enum {
    SEEDS = 300,
    STEPS = 40
};

static const char *const pool[] = {
    "model.safetensors",
    "model.pt",
    "model.th",
    "model.keras",
    "pytorch_model.bin",
    "model-00001-of-00002.safetensors",
    "model-00002-of-00002.safetensors",
    "best.safetensors",
    "best.pt",
    "best.pth",
    "params.npz",
    "optimizer.pt",
    "__0_0.distcp",
    ".metadata",
    "mp_rank_00_model_states.pt",
    "zero_pp_rank_0_mp_rank_00_optim_states.pt",
    "config.json",
    "notes.txt",
};

static void add_file(struct plan *plan, const char *name, uint64_t arrival)
{
    struct buf path = {0};

    buf_printf(&path, "%s/%s", plan->folder, name);
    struct plan_file file = {
        .name = name, .class = classify("/", path.data, 1, 1, true), .arrival = arrival};
    assert_true(VEC_PUSH(&plan->files, file));
    buf_free(&path);
}

/* The names end with NULL. */
static struct plan *listing_of(const char *folder, const char *const *names)
{
    struct plan *plan = present(plan_new(folder));

    for (; *names; names++)
        add_file(plan, *names, 0);
    return plan;
}

#define LISTING(folder, ...) listing_of(folder, (const char *const[]){__VA_ARGS__, NULL})

static struct plan *made(struct plan *plan)
{
    assert_true(plan_make(plan, NULL, NULL));
    return plan;
}

static void assert_conventional(struct plan *listing, const char *name, size_t entries)
{
    struct plan *plan = made(listing);

    assert_string_equal(plan->conventional ? plan->conventional->file->name : "none", name);
    assert_int_equal(plan->entries.count, entries);
    plan_release(plan);
}

UNIT_TEST(the_conventional_checkpoint_is_told_by_names)
{
    assert_conventional(LISTING("a", "model.onnx", "pytorch_model.bin"), "pytorch_model.bin", 2);
    assert_conventional(LISTING("a", "class_weights.npz", "model.keras"), "model.keras", 2);
    assert_conventional(LISTING("a", "model.tar", "tf_model.h5"), "tf_model.h5", 2);
    assert_conventional(LISTING("a", ".metadata", "model.keras"), "model.keras", 2);
    assert_conventional(LISTING("a", "model.data-00000-of-00001", "model.index"), "model.index", 2);
    assert_conventional(LISTING("a", "x.pt", "LICENSE", "config.json"), "none", 1);
}

UNIT_TEST(rank_files_and_numbered_parts_are_one_checkpoint)
{
    assert_conventional(LISTING("a", "__1_0.distcp", "rng_state.pth", ".metadata"), ".metadata", 2);
    assert_conventional(
        LISTING("a", "model_world_size_2_rank_1.pt", "model_world_size_2_rank_0.pt"),
        "model_world_size_2_rank_0.pt", 1);
    assert_conventional(LISTING("a", "x-00002-of-00002.gguf", "x-00001-of-00002.gguf"), "none", 1);
}

UNIT_TEST(an_index_takes_its_shards_unless_it_is_not_trusted)
{
    const char *parts[] = {"a/first.safetensors", "a/inner/second.safetensors"};

    for (size_t untrusted = 0; untrusted < 2; untrusted++) {
        struct plan *outer = LISTING("a", "model.safetensors.index.json", "first.safetensors");
        struct plan *inner = LISTING("a/inner", "second.safetensors");
        struct plan_file *index = &outer->files.items[0];

        index->lists_shards = true;
        index->untrusted = untrusted;
        index->parts = parts;
        index->part_count = COUNT_OF(parts);
        assert_true(plan_make(inner, made(outer), NULL));
        assert_int_equal(outer->entries.count, 1 + untrusted);
        assert_int_equal(inner->entries.count, untrusted);
        plan_release(outer);
        plan_release(inner);
    }
}

UNIT_TEST(trainers_names_are_known)
{
    assert_true(is_training_state("optim_world_size_8_rank_0.pt"));
    assert_true(is_training_state("latest_train_state.pt"));
    assert_true(is_training_state("random_states_0.pkl"));
    assert_true(is_training_state("10_optimizer.pt"));
    assert_true(holds_training_state("train", "rank0.pt"));
    assert_false(is_training_state("opt125m.pt"));
    assert_false(is_training_state("optimized.onnx"));
    assert_false(is_training_state("model_optim_rng.pt"));
    assert_false(is_training_state("upscaler.pth"));
    assert_true(is_temporary("run/tmp-checkpoint-8/unet"));
    assert_true(is_temporary("step_9.tmp"));
    assert_false(is_temporary("tmp/step_9"));
    assert_false(is_temporary("tmpl-small"));
}

static bool is_params(const char *name)
{
    return strcmp(name, "params") == 0;
}

struct state {
    struct plan *plan;
    struct names *names;
};

/* arrivals has 0 for each file of the pool that is absent. They are listed from "first" on. */
static struct state state_of(const uint64_t *arrivals, size_t first, struct state previous)
{
    struct state now = {present(plan_new("a")), present(names_new())};

    for (size_t i = 0; i < COUNT_OF(pool); i++) {
        size_t at = (first + i) % COUNT_OF(pool);

        if (arrivals[at])
            add_file(now.plan, pool[at], arrivals[at]);
    }
    assert_true(plan_make(now.plan, NULL, previous.plan));
    for (size_t i = 0; i < now.plan->entries.count; i++) {
        const struct plan_entry *entry = now.plan->entries.items[i];
        struct name_request request = {entry->name.stem,    "a",
                                       entry->key,          entry->name.extension,
                                       .rank = entry->rank, .arrival = entry->arrival};

        assert_true(entry == now.plan->conventional || names_request(now.names, request));
    }
    now.names->is_view = is_params;
    assert_true(names_make(now.names, previous.names));
    return now;
}

static void state_free(struct state state)
{
    plan_release(state.plan);
    names_release(state.names);
}

/* "" if it has its folder's name; NULL if it is not there. */
static const char *name_of(struct state state, const char *key)
{
    if (state.plan && state.plan->conventional && strcmp(state.plan->conventional->key, key) == 0)
        return "";
    for (size_t i = 0; state.names && i < state.names->slots.count; i++) {
        if (strcmp(state.names->slots.items[i]->holder->key, key) == 0)
            return state.names->slots.items[i]->name;
    }
    return NULL;
}

static void assert_same_checkpoints(const struct plan *a, const struct plan *b)
{
    assert_int_equal(a->entries.count, b->entries.count);
    for (size_t i = 0; i < a->files.count; i++) {
        const struct plan_entry *x = a->files.items[i].entry, *y = b->files.items[i].entry;

        assert_string_equal(x ? x->key : "none", y ? y->key : "none");
        assert_string_equal(x ? x->file->name : "none", y ? y->file->name : "none");
    }
}

static void check_step(const uint64_t *arrivals, size_t first, struct state before,
                       struct state after)
{
    struct state fresh = state_of(arrivals, 0, (struct state){0});
    struct state shuffled = state_of(arrivals, first, (struct state){0});
    bool kept_as_fresh = true;

    assert_same_checkpoints(after.plan, fresh.plan);
    for (size_t i = 0; i < after.plan->entries.count; i++) {
        const char *key = after.plan->entries.items[i]->key, *old = name_of(before, key);

        assert_string_not_equal(present(name_of(after, key)), "params");
        assert_string_equal(name_of(shuffled, key), name_of(fresh, key));
        if (old)
            assert_string_equal(name_of(after, key), old);
        kept_as_fresh &= !old || strcmp(old, name_of(fresh, key)) == 0;
    }
    for (size_t i = 0; i < after.plan->entries.count && kept_as_fresh; i++) {
        const char *key = after.plan->entries.items[i]->key;

        assert_string_equal(name_of(after, key), name_of(fresh, key));
    }
    state_free(fresh);
    state_free(shuffled);
}

UNIT_TEST(a_plan_reached_by_steps_is_a_fresh_one_but_for_the_names_that_it_kept)
{
    for (unsigned seed = 0; seed < SEEDS; seed++) {
        uint64_t arrivals[COUNT_OF(pool)] = {0};
        struct state before = {0};
        unsigned random = seed;

        for (uint64_t step = 1; step <= STEPS; step++) {
            for (int changes = 1 + rand_r(&random) % 3; changes > 0; changes--) {
                uint64_t *arrival = &arrivals[(size_t)rand_r(&random) % COUNT_OF(pool)];

                *arrival = *arrival ? 0 : step;
            }
            struct state after = state_of(arrivals, 0, before);
            check_step(arrivals, (size_t)rand_r(&random), before, after);
            state_free(before);
            before = after;
        }
        state_free(before);
    }
}

int plan_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_conventional_checkpoint_is_told_by_names),
        cmocka_unit_test(rank_files_and_numbered_parts_are_one_checkpoint),
        cmocka_unit_test(an_index_takes_its_shards_unless_it_is_not_trusted),
        cmocka_unit_test(trainers_names_are_known),
        cmocka_unit_test(a_plan_reached_by_steps_is_a_fresh_one_but_for_the_names_that_it_kept),
    };

    return cmocka_run_group_tests_name("plan", tests, NULL, NULL);
}

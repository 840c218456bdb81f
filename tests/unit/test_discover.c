/* The catalog, told of each change by hand, so that what it parses can be counted. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "discover/catalog.h"
#include "folder.h"

enum {
    STEPS = 100
};

static struct catalog *catalog;
static struct error error;
static size_t parses;

static void *count_parse(void *context, struct body *body, struct store *store,
                         const struct checkpoint *checkpoint, struct error *unused)
{
    (void)context, (void)store, (void)checkpoint, (void)unused;
    parses++;
    return body;
}

static void free_nothing(void *layout)
{
    (void)layout;
}

static bool is_params(const char *name)
{
    return strcmp(name, "params") == 0;
}

static void load(void)
{
    static const struct presenter presenter = {count_parse, free_nothing, is_params, NULL};
    struct tree_options options = {.lazy = true, .live = true, .rescan = 10};

    parses = 0;
    catalog = present(catalog_new(test_folder, &options, &presenter, NULL, &error));
    assert_int_equal(catalog_load(catalog, &error), 0);
}

static int teardown(void **state)
{
    catalog_free(catalog);
    return folder_teardown(state);
}

static void note_change(const char *path)
{
    volume_refresh(catalog_facts(catalog)->volume, path);
    catalog_tidy(catalog);
}

/* path is that of the checkpoint's file, or NULL if the name is to have none. */
static void assert_named(const char *name, const char *path)
{
    struct reading *reading;

    assert_int_equal(catalog_find(catalog, name, &reading, &error), 0);
    struct body *body = reading ? present(body_open(reading, &error)) : NULL;
    assert_string_equal(body ? body->editions[EDITION_OWN].checkpoint.path : "none",
                        path ? path : "none");
    body_release(body);
    reading_release(reading);
}

static void put_run(void)
{
    char path[64];

    for (int step = 0; step < STEPS; step++) {
        snprintf(path, sizeof path, "step_%d/model.safetensors", step);
        put_weights(path);
    }
}

UNIT_TEST(a_large_run_is_parsed_as_far_as_it_is_asked_about)
{
    put_run();
    load();
    assert_named("step_57", "step_57/model.safetensors");
    assert_named("step_570", NULL);
    assert_in_range(parses, 2, 3);
}

UNIT_TEST(a_change_has_only_its_own_checkpoint_parsed_again)
{
    struct arena arena = {0};
    checkpoint_names names = {0};
    struct reading *changed, *other;

    put_run();
    load();
    assert_int_equal(catalog_names(catalog, false, &arena, &names, &error), 0);
    assert_string_equal(names.items[9].name, "step_9");
    assert_int_equal(parses, STEPS);
    assert_int_equal(catalog_find(catalog, "step_9", &changed, &error), 0);
    assert_int_equal(catalog_find(catalog, "step_10", &other, &error), 0);
    put_weights("step_9/model.safetensors");
    note_change("step_9/model.safetensors");
    assert_int_equal(catalog_names(catalog, false, &arena, &names, &error), 0);
    assert_int_equal(parses, STEPS + 1);
    assert_true(reading_is_retired(changed));
    assert_false(reading_is_retired(other));
    reading_release(changed);
    reading_release(other);
    free(names.items);
    arena_free(&arena);
}

UNIT_TEST(an_earlier_file_keeps_its_name_though_nobody_has_asked)
{
    put_run();
    put_weights("x/pytorch_model.safetensors");
    load();
    put_weights("x/model.safetensors");
    note_change("x/model.safetensors");
    assert_named("x/model", "x/model.safetensors");
    assert_named("x", "x/pytorch_model.safetensors");

    assert_int_equal(unlink("x/pytorch_model.safetensors"), 0);
    note_change("x/pytorch_model.safetensors");
    assert_named("x", NULL);
    assert_named("x/model", "x/model.safetensors");
}

UNIT_TEST(no_checkpoint_hides_another_ones_view)
{
    put_weights("a/model.safetensors");
    put_weights("a/params.safetensors");
    put_weights("b/params.safetensors");
    load();
    assert_named("a/params~2", "a/params.safetensors");
    put_weights("b/model.safetensors");
    note_change("b/model.safetensors");
    assert_named("b/params~2", "b/params.safetensors");
    assert_named("b", "b/model.safetensors");
}

UNIT_TEST(placed_files_are_found_one_at_a_time_as_in_a_listing)
{
    struct placed items[] = {{"a.b", "1"}, {"a/x", "2"}, {"a/y/z", "3"}, {"ab", "4"}};
    placed_list list = {items, COUNT_OF(items), COUNT_OF(items)};
    struct entries all = {0}, one = {.only = "a"};

    catalog = NULL;
    assert_int_equal(entries_add_placed(&all, &list, "a", &error), 0);
    assert_int_equal(all.list.count, 2);
    assert_string_equal(all.list.items[0].path, "2");
    assert_true(all.list.items[1].folder);
    assert_int_equal(entries_add_placed(&one, &list, "", &error), 0);
    assert_int_equal(one.list.count, 1);
    assert_true(one.list.items[0].folder);
    entries_free(&all);
    entries_free(&one);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, folder_setup, teardown)

int discover_tests(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_large_run_is_parsed_as_far_as_it_is_asked_about),
        TEST(a_change_has_only_its_own_checkpoint_parsed_again),
        TEST(an_earlier_file_keeps_its_name_though_nobody_has_asked),
        TEST(no_checkpoint_hides_another_ones_view),
        TEST(placed_files_are_found_one_at_a_time_as_in_a_listing),
    };

    return cmocka_run_group_tests_name("discover", tests, NULL, NULL);
}

/* Stores and the ledger, with no catalog above them. */
#include <unistd.h>

#include "folder.h"
#include "source/listing.h"
#include "verify/check.h"
#include "verify/ledger.h"

/* Of "abc", from FIPS 180. */
#define ABC "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
#define OTHER "0000000000000000000000000000000000000000000000000000000000000000"

static struct store_options options;
static struct volume *volume;
static struct ledger *ledger;
static struct error error;

static bool no_claim(const char *root, const char *path, const char *link, struct claim *claim)
{
    (void)root, (void)path, (void)link, (void)claim;
    return false;
}

static bool none_exempt(void *context, const char *path, bool empty)
{
    (void)context, (void)path, (void)empty;
    return false;
}

static int setup(void **state)
{
    if (folder_setup(state) < 0)
        return -1;
    put_file("file", "abc", 3);
    assert_int_equal(link("file", "twin"), 0);
    volume =
        present(volume_new(present(local_open(".", &error)), &(struct volume_options){0}, &error));
    ledger = present(ledger_new(volume, &(struct ledger_options){.store = &options,
                                                                 .whole = true,
                                                                 .live = true,
                                                                 .claim_by_name = no_claim,
                                                                 .exempt = none_exempt}));
    return volume_scan(volume, "", true, &error);
}

static int teardown(void **state)
{
    ledger_free(ledger);
    volume_free(volume);
    return folder_teardown(state);
}

static struct source *source_of(struct store **store, const char *path)
{
    *store = present(store_new(ledger, STORE_FOLLOWED));
    return present(store_source(*store, path));
}

static struct store *publish(const char *path, const char *hex, struct store *old)
{
    struct claim claim = {.origin = "the list"};
    struct store *store;
    struct source *source = source_of(&store, path);

    assert_true(digest_parse(hex, strlen(hex), DIGEST_SHA256, &claim.digest));
    source_show(source);
    assert_int_equal(source_claim(source, &claim, &error), 0);
    assert_int_equal(store_publish(store, old, &error), 0);
    store_free(old);
    return store;
}

/* 0, or the error's code. */
static int check(struct source *source, enum need_kind kind)
{
    return needs_check(&(need_list){&(struct need){source, kind, 0, 0}, 1, 1}, &error) < 0
               ? error.code
               : 0;
}

static struct source_status status_of(struct source *source)
{
    struct source_status status;

    source_status(source, &status);
    return status;
}

UNIT_TEST(a_verdict_outlasts_a_new_reading_of_the_same_claim)
{
    struct store *list = publish("file", ABC, NULL), *reader;
    struct source *source = source_of(&reader, "file");

    assert_int_equal(status_of(source).state, STATE_PENDING);
    assert_int_equal(check(source, NEED_FILE), 0);
    list = publish("file", ABC, list);
    assert_false(store_is_stale(reader));
    assert_int_equal(check(source, NEED_FILE), 0);
    assert_int_equal(status_of(source).state, STATE_VERIFIED);
    assert_int_equal(status_of(source).passes, 1);
    store_free(reader);
    store_free(list);
}

UNIT_TEST(another_claim_sends_an_open_to_a_new_reading)
{
    struct store *before, *after;
    struct source *source = source_of(&before, "file");

    assert_int_equal(check(source, NEED_FILE), 0);
    struct store *list = publish("file", OTHER, NULL);
    assert_true(store_is_stale(before));
    assert_int_equal(check(source, NEED_FILE), ESTALE);
    assert_int_equal(check(source_of(&after, "file"), NEED_FILE), EINVAL);
    assert_contains(error.text, "its sha256 is " ABC);
    store_free(before);
    store_free(after);
    store_free(list);
}

UNIT_TEST(a_second_name_shares_the_claim_and_the_hash)
{
    struct store *list = publish("file", ABC, NULL), *first, *second;
    struct source *twin = source_of(&second, "twin");

    assert_int_equal(check(source_of(&first, "file"), NEED_FILE), 0);
    assert_int_equal(check(twin, NEED_FILE), 0);
    assert_int_equal(status_of(twin).state, STATE_VERIFIED);
    assert_int_equal(status_of(twin).passes, 0);
    store_free(first);
    store_free(second);
    store_free(list);
}

UNIT_TEST(a_pinned_version_is_read_after_it_has_been_replaced)
{
    struct store_io *io = present(store_io_new());
    struct store *store;
    struct source *source = source_of(&store, "file");
    need_list needs = {&(struct need){source, NEED_FILE, 0, 0}, 1, 1};
    char bytes[3];

    assert_int_equal(needs_check(&needs, &error), 0);
    assert_int_equal(needs_pin(&needs, &error), 0);
    put_file("file", "xyz", 3);
    volume_close_idle(volume);
    volume_close_idle(volume);
    assert_int_equal(source_read(source, io, 0, 3, bytes, &error), 0);
    assert_memory_equal(bytes, "abc", 3);
    assert_int_equal(check(source, NEED_FILE), ESTALE);
    assert_true(store_is_stale(store));

    needs_unpin(&needs);
    volume_close_idle(volume);
    volume_close_idle(volume);
    assert_int_equal(source_read(source, io, 0, 3, bytes, &error), -1);
    store_free(store);
    store_io_free(io);
}

UNIT_TEST(a_missing_file_is_shown_with_its_folders_while_it_is_listed)
{
    struct store *list = publish("a/b/lost", ABC, NULL);

    assert_int_equal(ledger_shown_at(ledger, "a/b/lost"), PATH_FILE);
    assert_int_equal(ledger_shown_at(ledger, "a"), PATH_FOLDER);
    store_free(list);
    assert_int_equal(ledger_shown_at(ledger, "a/b/lost"), PATH_ABSENT);
    assert_int_equal(ledger_shown_at(ledger, "a"), PATH_ABSENT);
    assert_int_equal(ledger_text_bytes(ledger), 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, setup, teardown)

int verify_tests(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_verdict_outlasts_a_new_reading_of_the_same_claim),
        TEST(another_claim_sends_an_open_to_a_new_reading),
        TEST(a_second_name_shares_the_claim_and_the_hash),
        TEST(a_pinned_version_is_read_after_it_has_been_replaced),
        TEST(a_missing_file_is_shown_with_its_folders_while_it_is_listed),
    };

    return cmocka_run_group_tests_name("verify", tests, NULL, NULL);
}

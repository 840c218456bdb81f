#include "unit.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <unistd.h>

#include "util/file.h"
#include "util/parallel.h"

static int publish(int folder, const char *text, int flags)
{
    struct draft draft;

    assert_int_equal(draft_open(&draft, folder, 0600), 0);
    assert_int_equal(write_all(draft.fd, text, strlen(text)), 0);
    return draft_commit(&draft, "file", flags);
}

static void assert_file_holds(int folder, const char *expected)
{
    char text[16] = "";
    int fd = openat(folder, "file", O_RDONLY);

    assert_int_equal(read_at(fd, text, sizeof text - 1, 0), strlen(expected));
    assert_string_equal(text, expected);
    close(fd);
}

UNIT_TEST(a_draft_replaces_only_when_asked_and_leaves_nothing_behind)
{
    char path[] = "unit-draft-XXXXXX";
    int folder = open(present(mkdtemp(path)), O_RDONLY | O_DIRECTORY);
    struct draft draft;

    assert_int_equal(publish(folder, "first", 0), 0);
    assert_true(publish(folder, "second", 0) < 0 && errno == EEXIST);
    assert_file_holds(folder, "first");
    assert_int_equal(publish(folder, "third", DRAFT_REPLACE | DRAFT_SYNC), 0);
    assert_file_holds(folder, "third");
    assert_int_equal(draft_open(&draft, folder, 0600), 0);
    draft_discard(&draft);

    assert_int_equal(unlinkat(folder, "file", 0), 0);
    close(folder);
    assert_int_equal(rmdir(path), 0);
}

enum {
    JOBS = 1000,
    WORKERS = 3
};

static void count_call(void *context, size_t index, size_t worker)
{
    ((_Atomic int *)context)[index] += worker < WORKERS ? 1 : 100;
}

UNIT_TEST(parallel_work_is_done_once)
{
    static _Atomic int calls[JOBS];

    parallel_for(0, WORKERS, count_call, calls);
    parallel_for(JOBS, WORKERS, count_call, calls);
    for (size_t i = 0; i < JOBS; i++)
        assert_int_equal(calls[i], 1);
}

int system_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_draft_replaces_only_when_asked_and_leaves_nothing_behind),
        cmocka_unit_test(parallel_work_is_done_once),
    };

    return cmocka_run_group_tests_name("system", tests, NULL, NULL);
}

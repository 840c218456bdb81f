#include "folder.h"

#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "util/file.h"
#include "util/path.h"

char test_folder[PATH_MAX];

int folder_setup(void **state)
{
    char pattern[PATH_MAX];

    (void)state;
    snprintf(pattern, sizeof pattern, "%s/weightfs-unit.XXXXXX",
             getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
    return mkdtemp(pattern) && realpath(pattern, test_folder) ? chdir(test_folder) : -1;
}

static int remove_one(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status;
    (void)type;
    (void)walk;
    return remove(path);
}

int folder_teardown(void **state)
{
    (void)state;
    return chdir("/") < 0 ? -1 : nftw(test_folder, remove_one, 8, FTW_DEPTH | FTW_PHYS);
}

void put_file(const char *path, const void *bytes, size_t size)
{
    char folder[PATH_MAX];
    FILE *file = present(fopen("draft", "we"));

    snprintf(folder, sizeof folder, "./%.*s", (int)path_folder_length(path), path);
    assert_int_equal(make_folders(folder, 0700), 0);
    assert_int_equal(fwrite(bytes, 1, size, file), size);
    assert_int_equal(fclose(file), 0);
    assert_int_equal(rename("draft", path), 0);
}

void put_weights(const char *path)
{
    static const char bytes[] =
        "\x35\0\0\0\0\0\0\0{\"w\":{\"dtype\":\"U8\",\"shape\":[1],\"data_offsets\":[0,1]}}x";

    put_file(path, bytes, sizeof bytes - 1);
}

int main(void)
{
    return verify_tests() + discover_tests() + plan_tests() != 0;
}

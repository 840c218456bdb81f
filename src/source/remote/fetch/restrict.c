#include "source/remote/fetch/restrict.h"

#include <linux/landlock.h>
#include <stdbool.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define ACCESS_OF_VERSION_1 ((LANDLOCK_ACCESS_FS_MAKE_SYM << 1) - 1)
#define ACCESS_READ (LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR)
#define ACCESS_TRUNCATE (1ULL << 14) /* from version 3, which the headers may not know */

int restrict_self(int cache_folder, struct error *error)
{
    long version = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
    struct landlock_ruleset_attr forbidden = {.handled_access_fs =
                                                  (ACCESS_OF_VERSION_1 & ~ACCESS_READ) |
                                                  (version >= 3 ? ACCESS_TRUNCATE : 0)};
    struct landlock_path_beneath_attr cache = {LANDLOCK_ACCESS_FS_WRITE_FILE |
                                                   LANDLOCK_ACCESS_FS_MAKE_REG |
                                                   LANDLOCK_ACCESS_FS_REMOVE_FILE,
                                               cache_folder};

    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return fail_errno(error, "weightfs-fetch cannot confine itself");
    if (version < 1)
        return 0;
    int ruleset = (int)syscall(SYS_landlock_create_ruleset, &forbidden, sizeof forbidden, 0);
    bool done = ruleset >= 0 &&
                (cache_folder < 0 || syscall(SYS_landlock_add_rule, ruleset,
                                             LANDLOCK_RULE_PATH_BENEATH, &cache, 0) == 0) &&
                syscall(SYS_landlock_restrict_self, ruleset, 0) == 0;
    int result = done ? 0 : fail_errno(error, "weightfs-fetch cannot confine itself");

    if (ruleset >= 0)
        close(ruleset);
    return result;
}

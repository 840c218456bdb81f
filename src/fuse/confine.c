/* Once mounted, the daemon may read its sources and /proc, write its cache, and nothing else. */
#include <fcntl.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "fuse/internal.h"

#if defined(HAVE_LINUX_LANDLOCK_H) && defined(SYS_landlock_create_ruleset)
#include <linux/landlock.h>

/* Spelled out, since the kernel may be newer than its headers. */
struct ruleset {
    uint64_t files;
    uint64_t network;
};

#define ACCESS_TRUNCATE ((uint64_t)1 << 14)
#define ACCESS_TCP 3 /* bind and connect */

/* The rights over files that each version of Landlock knows. */
static uint64_t known_rights(long version)
{
    return ((uint64_t)1 << (version >= 5 ? 16 : version >= 3 ? 15 : version == 2 ? 14 : 13)) - 1;
}

static bool grant(int ruleset, int fd, uint64_t rights)
{
    struct landlock_path_beneath_attr rule = {.allowed_access = rights, .parent_fd = fd};

    return syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) == 0;
}

/* Rights go to folders, so that a file which arrives later can be read too. */
static bool grant_reading(int ruleset, const char *path)
{
    int fd = open(path, O_PATH | O_CLOEXEC);

    if (fd < 0)
        return errno == ENOENT;
    bool granted = grant(ruleset, fd, LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR) ||
                   grant(ruleset, fd, LANDLOCK_ACCESS_FS_READ_FILE);
    close(fd);
    return granted;
}

static void apply_landlock(struct store *store)
{
    long version = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);

    if (version < 1)
        return;
    struct ruleset handled = {known_rights(version), version >= 4 ? ACCESS_TCP : 0};
    const uint64_t caching = LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR |
                             LANDLOCK_ACCESS_FS_WRITE_FILE | LANDLOCK_ACCESS_FS_MAKE_REG |
                             LANDLOCK_ACCESS_FS_REMOVE_FILE | ACCESS_TRUNCATE;
    const path_list *roots = store_readable_roots(store);
    int cache = store_cache_folder(store);
    int ruleset = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
    bool ready = ruleset >= 0 && grant_reading(ruleset, "/proc") &&
                 (cache < 0 || grant(ruleset, cache, caching & handled.files));

    for (size_t i = 0; i < roots->count && ready; i++)
        ready = grant_reading(ruleset, roots->items[i]);
    if (!ready || syscall(SYS_landlock_restrict_self, ruleset, 0) < 0)
        store_log(store, "the daemon is not confined: Landlock: %s", strerror(errno));
    if (ruleset >= 0)
        close(ruleset);
}
#else
static void apply_landlock(struct store *store)
{
    (void)store;
}
#endif

void confine(struct store *store)
{
    /* These read files of their own the first time. */
    tzset();
    digest_preload();
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        store_log(store, "the daemon is not confined: no_new_privs: %s", strerror(errno));
    else
        apply_landlock(store);
}

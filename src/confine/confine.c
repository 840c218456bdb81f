#include "confine/confine.h"

#include <cJSON.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <gnu/libc-version.h>
#include <libgen.h>
#include <limits.h>
#include <linux/landlock.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "confine/syscalls.h"
#include "util/checked.h"
#include "util/text.h"
#include "verify/digest.h"

#ifdef SANITIZED
#include <sanitizer/common_interface_defs.h>
#endif

/* Spelled out, since the kernel may be newer than its headers. */
struct ruleset {
    uint64_t files;
    uint64_t network;
    uint64_t scopes;
};

#define ACCESS_REFER ((uint64_t)1 << 13)
#define ACCESS_TRUNCATE ((uint64_t)1 << 14)
#define ACCESS_IOCTL ((uint64_t)1 << 15)
#define ACCESS_TCP 3 /* bind and connect */
#define SCOPE_ALL 3  /* other processes' signals and abstract sockets */

#define ACCESS_READ (LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR)
#define ACCESS_TO_FILES                                                                            \
    (LANDLOCK_ACCESS_FS_EXECUTE | LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_WRITE_FILE |   \
     ACCESS_TRUNCATE)

static const uint64_t access_for[] = {
    [MAY_READ] = ACCESS_READ,
    [MAY_WRITE] = ACCESS_READ | LANDLOCK_ACCESS_FS_WRITE_FILE | LANDLOCK_ACCESS_FS_MAKE_REG |
                  LANDLOCK_ACCESS_FS_MAKE_DIR | LANDLOCK_ACCESS_FS_MAKE_SYM |
                  LANDLOCK_ACCESS_FS_REMOVE_FILE | LANDLOCK_ACCESS_FS_REMOVE_DIR | ACCESS_REFER |
                  ACCESS_TRUNCATE,
    [MAY_MOVE_FOLDERS] = LANDLOCK_ACCESS_FS_MAKE_DIR | LANDLOCK_ACCESS_FS_REMOVE_DIR,
};

/* All that a version of Landlock can forbid. */
static struct ruleset forbiddable(long version)
{
    return (struct ruleset){
        .files = (ACCESS_REFER - 1) | (version >= 2 ? ACCESS_REFER : 0) |
                 (version >= 3 ? ACCESS_TRUNCATE : 0) | (version >= 5 ? ACCESS_IOCTL : 0),
        .network = version >= 4 ? ACCESS_TCP : 0,
        .scopes = version >= 6 ? SCOPE_ALL : 0,
    };
}

static void note_failure(struct confinement *confinement, const char *what)
{
    if (!confinement->failure.code)
        error_set_errno(&confinement->failure, "%s", what);
}

void confine_begin(struct confinement *confinement)
{
    long version = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
    struct ruleset ruleset = forbiddable(version);
    struct rlimit descriptors;

    if (getrlimit(RLIMIT_NOFILE, &descriptors) == 0) {
        descriptors.rlim_cur = descriptors.rlim_max;
        setrlimit(RLIMIT_NOFILE, &descriptors);
    }
    *confinement = (struct confinement){.ruleset = -1, .version = version};
    if (version < 1)
        return;
    confinement->ruleset = (int)syscall(SYS_landlock_create_ruleset, &ruleset, sizeof ruleset, 0);
    if (confinement->ruleset < 0)
        note_failure(confinement, "Landlock");
}

static void grant_open(struct confinement *confinement, int fd, uint64_t access)
{
    struct landlock_path_beneath_attr rule = {access & forbiddable(confinement->version).files, fd};
    struct stat status;

    if (fd < 0 || confinement->ruleset < 0)
        return;
    if (fstat(fd, &status) == 0 && !S_ISDIR(status.st_mode))
        rule.allowed_access &= ACCESS_TO_FILES;
    /* EBADFD is for a pipe or the like, which Landlock does not guard. */
    if (rule.allowed_access &&
        syscall(SYS_landlock_add_rule, confinement->ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule,
                0) &&
        errno != EBADFD)
        note_failure(confinement, "Landlock");
}

/* Whatever keeps the path from being opened will be reported by whoever needs it. */
static void grant(struct confinement *confinement, const char *path, uint64_t access)
{
    int fd = open(path, O_PATH | O_CLOEXEC);

    grant_open(confinement, fd, access);
    if (fd >= 0)
        close(fd);
}

void confine_allow(struct confinement *confinement, const char *path, enum permission permission)
{
    grant(confinement, path, access_for[permission]);
}

void confine_allow_open(struct confinement *confinement, int fd, enum permission permission)
{
    grant_open(confinement, fd, access_for[permission]);
}

static void allow_sanitizers(struct confinement *confinement)
{
#ifdef SANITIZED
    __sanitizer_get_report_path(); /* opens it */
    grant(confinement, "/usr", ACCESS_READ | LANDLOCK_ACCESS_FS_EXECUTE);
    grant(confinement, "/proc/self/exe", ACCESS_READ);
#else
    (void)confinement;
#endif
}

/* A library that few models need is loaded when one does: from the system, or from a wheel. */
static void allow_libraries(struct confinement *confinement)
{
    const void *const neighbours[] = {gnu_get_libc_version(), cJSON_Version()};
    char folder[PATH_MAX];
    Dl_info library;

    for (size_t i = 0; i < COUNT_OF(neighbours); i++) {
        if (dladdr(neighbours[i], &library) == 0)
            continue;
        snprintf(folder, sizeof folder, "%s", library.dli_fname);
        grant(confinement, dirname(folder), ACCESS_READ);
    }
}

int confine_enter(struct confinement *confinement, struct error *error)
{
    /* These read files of their own the first time. */
    tzset();
    digest_preload();
    text_preload();
    grant(confinement, "/proc", ACCESS_READ);
    allow_libraries(confinement);
    allow_sanitizers(confinement);

    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        note_failure(confinement, "no_new_privs");
    if (confinement->ruleset >= 0 && syscall(SYS_landlock_restrict_self, confinement->ruleset, 0))
        note_failure(confinement, "Landlock");
    confine_cancel(confinement);
    if (confinement->failure.code)
        *error = confinement->failure;
    if (confinement->failure.code || restrict_syscalls(confinement->syslog, error) < 0)
        return fail_within(error, "cannot confine itself");
    return 0;
}

void confine_cancel(struct confinement *confinement)
{
    if (confinement->ruleset >= 0)
        close(confinement->ruleset);
    confinement->ruleset = -1;
}

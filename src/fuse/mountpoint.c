#include "fuse/mountpoint.h"

#include <fcntl.h>
#include <limits.h>
#include <mntent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "util/path.h"
#include "util/text.h"

#define DEVICE "/dev/fuse"
#define WITHOUT_FUSE "\"weightfs cat\" and \"weightfs extract\" need no FUSE"

bool mountpoint_is_descriptor(const char *mountpoint)
{
    uint64_t number;

    return starts_with(mountpoint, "/dev/fd/") &&
           parse_u64(path_name(mountpoint), strlen(path_name(mountpoint)), &number);
}

/* fusermount3 opens the device with the user's own rights too. */
static int check_device(struct error *error)
{
    int fd = open(DEVICE, O_RDWR | O_CLOEXEC);

    if (fd >= 0) {
        close(fd);
        return 0;
    }
    if (errno == EACCES || errno == EPERM)
        return fail_code(error, EACCES,
                         DEVICE
                         ": no permission to open it; mount as root, ask for access to it, or "
                         "start the container with --device " DEVICE "; " WITHOUT_FUSE);
    return fail_code(error, ENODEV,
                     DEVICE
                     ": %s; run \"modprobe fuse\", or start the container with --device " DEVICE
                     "; " WITHOUT_FUSE,
                     strerror(errno));
}

/* Whether the mount that is on top there is one of ours. */
static bool holds_weightfs(const char *mountpoint)
{
    char real[PATH_MAX];
    FILE *table = realpath(mountpoint, real) ? setmntent("/proc/self/mounts", "re") : NULL;
    bool ours = false;

    for (const struct mntent *mount; table && (mount = getmntent(table));) {
        if (strcmp(mount->mnt_dir, real) == 0)
            ours = strcmp(mount->mnt_type, "fuse.weightfs") == 0;
    }
    if (table)
        endmntent(table);
    return ours;
}

int mountpoint_check(const char *mountpoint, struct error *error)
{
    if (mountpoint_is_descriptor(mountpoint))
        return 0;
    /* stat of a dead mount can be answered from the kernel's cache; statvfs cannot. */
    struct statvfs filesystem;
    struct stat status;
    if (statvfs(mountpoint, &filesystem) < 0 || stat(mountpoint, &status) < 0) {
        if (errno == ENOTCONN || errno == ECONNABORTED)
            return fail_code(
                error, ENOTCONN,
                "%s: is a stale mount, whose daemon is gone; run \"fusermount3 -u %s\"", mountpoint,
                mountpoint);
        if (errno == ENOENT)
            return fail_code(error, ENOENT,
                             "%s: the mount point does not exist; make it with mkdir", mountpoint);
        return fail_errno(error, "%s: cannot be the mount point", mountpoint);
    }
    if (!S_ISDIR(status.st_mode))
        return fail_code(error, ENOTDIR, "%s: the mount point is not a directory", mountpoint);
    if (holds_weightfs(mountpoint))
        return fail_code(error, EBUSY,
                         "%s: a model is already mounted there; run \"fusermount3 -u %s\" first",
                         mountpoint, mountpoint);
    if (check_device(error) < 0)
        return -1;
    if (geteuid() != 0 && access(mountpoint, W_OK) < 0)
        return fail_code(
            error, EACCES,
            "%s: no permission to mount there; choose a directory that you can write to",
            mountpoint);
    return 0;
}

int mountpoint_check_overlap(const char *mountpoint, struct tree *tree, struct error *error)
{
    char real[PATH_MAX];

    /* If it is not there, mountpoint_check says so. */
    if (!realpath(mountpoint, real))
        return 0;
    const char *hidden = tree_hidden_by(tree, real);
    if (hidden && hidden[0] == '/')
        return fail(error, "%s: the mount would hide %s, which it reads from; mount elsewhere",
                    real, hidden);
    return hidden ? fail(error, "%s: the mount would hide %s of SOURCE; use an empty directory",
                         real, hidden)
                  : 0;
}

dev_t mountpoint_device(const char *mountpoint)
{
    struct statx status;

    if (statx(AT_FDCWD, mountpoint, AT_STATX_DONT_SYNC, 0, &status) < 0)
        return 0;
    return makedev(status.stx_dev_major, status.stx_dev_minor);
}

/* The back end for local files. */
#include <dirent.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "source/internal.h"
#include "util/checked.h"
#include "util/file.h"
#include "util/lock.h"
#include "util/text.h"

struct local {
    struct backend backend;
    int fd;
    char root[];
};

static int root_of(const struct backend *backend)
{
    return ((const struct local *)backend)->fd;
}

static bool means_absent(int code)
{
    return code == ENOENT || code == ENOTDIR || code == ELOOP || code == ENAMETOOLONG;
}

static void describe(const struct stat *status, struct file_info *info)
{
    info->type = S_ISREG(status->st_mode)   ? FILE_REGULAR
                 : S_ISDIR(status->st_mode) ? FILE_FOLDER
                                            : FILE_OTHER;
    info->executable = status->st_mode & (S_IXUSR | S_IXGRP | S_IXOTH);
    info->identity = identity_of(status);
}

static void examine_at(int folder, const char *name, struct file_info *info, char link[PATH_MAX])
{
    struct stat status;

    *info = (struct file_info){0};
    if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) < 0) {
        info->fault = means_absent(errno) ? 0 : errno;
        return;
    }
    if (S_ISLNK(status.st_mode)) {
        ssize_t length = readlinkat(folder, name, link, PATH_MAX - 1);

        link[length > 0 ? length : 0] = '\0';
        info->link = link;
        if (fstatat(folder, name, &status, 0) < 0) {
            info->fault = errno == ELOOP ? ELOOP : 0;
            return;
        }
    }
    describe(&status, info);
}

void local_examine(struct backend *backend, const char *path, struct file_info *info,
                   char link[PATH_MAX])
{
    lock_assert_may_block();
    examine_at(root_of(backend), path, info, link);
}

static int list_folder(struct backend *self, const char *folder, backend_visit visit, void *context,
                       struct error *error)
{
    int fd = openat(root_of(self), *folder ? folder : ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *dir = fd < 0 ? NULL : fdopendir(fd);
    int result = 0;

    lock_assert_may_block();
    if (!dir) {
        result = fail_errno(error, "cannot be listed");
        if (fd >= 0)
            close(fd);
        return result;
    }
    while (result == 0) {
        struct file_info info;
        char link[PATH_MAX];

        errno = 0;
        const struct dirent *entry = readdir(dir);
        if (!entry) {
            result = errno ? fail_errno(error, "cannot be listed") : 0;
            break;
        }
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
            continue;
        examine_at(fd, entry->d_name, &info, link);
        result = visit(context, entry->d_name, &info, error);
    }
    closedir(dir);
    return result;
}

static int stat_path(struct backend *self, const char *path, struct file_info *info,
                     struct error *error)
{
    struct stat status;

    lock_assert_may_block();
    *info = (struct file_info){0};
    if (fstatat(root_of(self), path, &status, AT_EMPTY_PATH) < 0)
        return means_absent(errno) ? 0 : fail_errno(error, "cannot be examined");
    describe(&status, info);
    return 0;
}

static struct backend_file *open_file(struct backend *self, const char *path, struct error *error)
{
    int fd = openat(root_of(self), path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    struct backend_file *file = NULL;
    struct stat status;

    lock_assert_may_block();
    if (fd < 0 && means_absent(errno))
        error_set(error, ENOENT, "is missing");
    else if (fd < 0 || fstat(fd, &status) < 0)
        error_set_errno(error, "cannot be opened");
    else if (!S_ISREG(status.st_mode))
        error_set(error, EINVAL, "is not a regular file");
    else if (!(file = malloc(sizeof *file)))
        error_set(error, ENOMEM, "out of memory");
    else
        *file = (struct backend_file){fd, identity_of(&status)};
    if (!file && fd >= 0)
        close(fd);
    return file;
}

static int read_file(struct backend *self, struct backend_file *file, uint64_t offset,
                     size_t length, void *out, struct error *error)
{
    ssize_t got = read_at(file->fd, out, length, offset);

    lock_assert_may_block();
    (void)self;
    if (got < 0)
        return fail_errno(error, "cannot be read");
    if ((size_t)got < length)
        return fail(error, "is cut short: it ends before byte %s", grouped(offset + length).text);
    return 0;
}

static void close_file(struct backend *self, struct backend_file *file)
{
    (void)self;
    close(file->fd);
    free(file);
}

static void free_backend(struct backend *self)
{
    close(root_of(self));
    free(self);
}

struct backend *local_open(const char *folder, struct error *error)
{
    static const struct backend_ops ops = {.list = list_folder,
                                           .stat = stat_path,
                                           .open = open_file,
                                           .read = read_file,
                                           .close = close_file,
                                           .free = free_backend};
    int fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct local *local = NULL;
    char real[PATH_MAX];

    if (fd < 0 || !realpath(folder, real))
        error_set_errno(error, "%s", folder);
    else if (!(local = malloc(sizeof *local + strlen(real) + 1)))
        error_set(error, ENOMEM, "out of memory");
    if (!local) {
        if (fd >= 0)
            close(fd);
        return NULL;
    }
    *local = (struct local){{.ops = &ops, .root = local->root, .local = true}, fd};
    memcpy(local->root, real, strlen(real) + 1);
    return &local->backend;
}

bool local_filesystem_is_own(int fd)
{
    enum {
        ZFS_MAGIC = 0x2fc12fc1
    };
    static const uint32_t types[] = {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC,
                                     F2FS_SUPER_MAGIC, TMPFS_MAGIC,     OVERLAYFS_SUPER_MAGIC,
                                     ZFS_MAGIC};
    struct statfs filesystem;

    if (fstatfs(fd, &filesystem) < 0)
        return false;
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        if ((uint32_t)filesystem.f_type == types[i])
            return true;
    }
    return false;
}

char *descriptor_real_path(int fd)
{
    char link[40], real[PATH_MAX];

    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t length = readlink(link, real, sizeof real);
    return length > 0 && length < PATH_MAX ? strndup(real, (size_t)length) : NULL;
}

/*
 * A read-only mirror of a directory that misbehaves on request, to stand beneath weightfs.
 *
 *     faultfs BACKING CONTROL MOUNTPOINT [FUSE OPTION...]
 *
 * Files in CONTROL steer it while it runs. NAME is a mirrored file's last path component, and a
 * rule holds a decimal offset: it applies to each read that reaches past that offset.
 *
 *     NAME.eio      such reads fail with EIO
 *     NAME.hold     such reads create NAME.held, then wait until NAME.hold is removed;
 *                   with -OFFSET, the reads that end before it do
 *     NAME.end      the file ends there, though stat still gives its whole size
 *     NAME.noopen   opens fail with EIO
 *     NAME.after    holds a count instead: after so many reads, the bytes are those of NAME.then
 *     NAME.close    closes create NAME.held, then wait until NAME.close is removed
 *     closes        must be there from the start for that, or the kernel reports no close
 *     all.slow      holds the milliseconds that every read waits
 *     frozen        every file has the same times, so that stat shows no change
 *
 * Each read that is answered appends its length to NAME.reads. Nothing is cached.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fuse.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    HOLD_POLL_MICROSECONDS = 500,
    /* A test that dies while it holds a read must not leave its readers unkillable. */
    HOLD_POLLS_MAX = 120 * 2000,
};

static int backing = -1;
static int control = -1;

static const char *relative(const char *path)
{
    return path[1] ? path + 1 : ".";
}

static int open_control(const char *path, const char *suffix, int flags)
{
    char name[PATH_MAX];

    snprintf(name, sizeof name, "%s.%s", strrchr(path, '/') + 1, suffix);
    return openat(control, name, flags | O_CLOEXEC, 0644);
}

/* The number that a rule holds, or LLONG_MAX if it is not set. */
static long long rule_number(const char *path, const char *rule)
{
    char text[32] = "";
    int fd = open_control(path, rule, O_RDONLY);

    if (fd < 0)
        return LLONG_MAX;
    ssize_t length = read(fd, text, sizeof text - 1);
    close(fd);
    return length > 0 ? strtoll(text, NULL, 10) : 0;
}

static void note(const char *path, const char *suffix, long long number)
{
    int fd = open_control(path, suffix, O_WRONLY | O_CREAT | O_APPEND);

    if (fd >= 0) {
        dprintf(fd, "%lld\n", number);
        close(fd);
    }
}

static bool is_held(const char *path, long long end)
{
    long long offset = rule_number(path, "hold");

    return offset < 0 ? end <= -offset : end > offset;
}

static void wait_while_held(const char *path, long long end)
{
    for (int polls = 0; polls < HOLD_POLLS_MAX && is_held(path, end); polls++) {
        if (polls == 0)
            note(path, "held", end);
        usleep(HOLD_POLL_MICROSECONDS);
    }
}

/* The descriptor of NAME.then if it has taken over, else -1. */
static int open_substitute(const char *path)
{
    long long reads_left = rule_number(path, "after");
    int log = reads_left == LLONG_MAX ? -1 : open_control(path, "reads", O_RDONLY);

    if (log < 0)
        return -1;
    for (char byte; read(log, &byte, 1) == 1;)
        reads_left -= byte == '\n';
    close(log);
    return reads_left <= 0 ? open_control(path, "then", O_RDONLY) : -1;
}

static void *fault_init(struct fuse_conn_info *connection, struct fuse_config *config)
{
    (void)connection;
    config->use_ino = 1;
    config->direct_io = 1;
    config->attr_timeout = 0;
    config->entry_timeout = 0;
    return NULL;
}

static int fault_getattr(const char *path, struct stat *status, struct fuse_file_info *file)
{
    if (file ? fstat((int)file->fh, status) : fstatat(backing, relative(path), status, 0))
        return -errno;
    if (faccessat(control, "frozen", F_OK, 0) == 0)
        status->st_atim = status->st_mtim = status->st_ctim = (struct timespec){.tv_sec = 1 << 30};
    return 0;
}

static int fault_readdir(const char *path, void *listing, fuse_fill_dir_t fill, off_t offset,
                         struct fuse_file_info *file, enum fuse_readdir_flags flags)
{
    (void)offset, (void)file, (void)flags;
    int fd = openat(backing, relative(path), O_RDONLY | O_DIRECTORY);
    DIR *directory = fd < 0 ? NULL : fdopendir(fd);

    if (!directory)
        return -errno;
    for (const struct dirent *entry; (entry = readdir(directory));) {
        struct stat status = {.st_ino = entry->d_ino};

        fill(listing, entry->d_name, &status, 0, 0);
    }
    closedir(directory);
    return 0;
}

static int fault_open(const char *path, struct fuse_file_info *file)
{
    if (rule_number(path, "noopen") != LLONG_MAX)
        return -EIO;
    int fd = openat(backing, relative(path), O_RDONLY);
    if (fd < 0)
        return -errno;
    file->fh = (uint64_t)fd;
    return 0;
}

static int fault_read(const char *path, char *out, size_t length, off_t offset,
                      struct fuse_file_info *file)
{
    long long end = offset + (long long)length;

    wait_while_held(path, end);
    long long delay = rule_number("/all", "slow");
    if (delay != LLONG_MAX)
        usleep((useconds_t)delay * 1000);
    if (end > rule_number(path, "eio"))
        return -EIO;
    long long cut = rule_number(path, "end");
    if (end > cut)
        length = cut > offset ? (size_t)(cut - offset) : 0;
    int substitute = open_substitute(path);
    ssize_t got = pread(substitute < 0 ? (int)file->fh : substitute, out, length, offset);
    if (substitute >= 0)
        close(substitute);
    if (got < 0)
        return -EIO;
    note(path, "reads", got);
    return (int)got;
}

static int fault_flush(const char *path, struct fuse_file_info *file)
{
    (void)file;
    if (faccessat(control, "closes", F_OK, 0) < 0)
        return -ENOSYS;
    for (int polls = 0; polls < HOLD_POLLS_MAX && rule_number(path, "close") != LLONG_MAX;
         polls++) {
        if (polls == 0)
            note(path, "held", 0);
        usleep(HOLD_POLL_MICROSECONDS);
    }
    return 0;
}

static int fault_release(const char *path, struct fuse_file_info *file)
{
    (void)path;
    return close((int)file->fh);
}

int main(int argc, char **argv)
{
    static const struct fuse_operations operations = {
        .init = fault_init,
        .getattr = fault_getattr,
        .readdir = fault_readdir,
        .open = fault_open,
        .read = fault_read,
        .flush = fault_flush,
        .release = fault_release,
    };

    if (argc < 4) {
        fputs("usage: faultfs BACKING CONTROL MOUNTPOINT [FUSE OPTION...]\n", stderr);
        return 2;
    }
    backing = open(argv[1], O_RDONLY | O_DIRECTORY);
    control = open(argv[2], O_RDONLY | O_DIRECTORY);
    if (backing < 0 || control < 0) {
        perror(argv[backing < 0 ? 1 : 2]);
        return 1;
    }
    /* Each held read keeps a worker, and from 3.12 on libfuse would stop at ten. */
    argv[1] = argv[0];
    argv[2] = FUSE_USE_VERSION >= 312 ? "-oro,max_threads=256" : "-oro";
    return fuse_main(argc - 1, argv + 1, &operations, NULL);
}

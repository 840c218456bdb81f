/*
 * A read-only mirror of a folder that answers like a network filesystem: each read takes 5 ms
 * longer, and 64 are served at a time. The kernel caches its pages, as it does those of NFS.
 *
 * usage: slowfs FOLDER MOUNTPOINT [FUSE OPTION...]
 *
 * The attributes user.bytes and user.requests, of any path, count what has been read from it all,
 * and user.in_a_row the requests that came while no other was waiting.
 */
#include <dirent.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <fuse.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    DELAY_MICROSECONDS = 5000,
    READS_AT_ONCE = 64,
    REQUEST_BYTES_MAX = 512 << 10 /* a larger reply would not fit the pipe that splices it */
};

static int folder = -1;
static sem_t turns;
static atomic_ullong bytes, requests, in_a_row, waiting;

static const char *relative(const char *path)
{
    return path[1] ? path + 1 : ".";
}

static void *slow_init(struct fuse_conn_info *connection, struct fuse_config *config)
{
    connection->max_background = connection->congestion_threshold = 2 * READS_AT_ONCE;
    connection->max_write = REQUEST_BYTES_MAX;
    connection->want |= connection->capable & FUSE_CAP_SPLICE_WRITE;
    config->use_ino = 1;
    config->kernel_cache = 1;
    config->attr_timeout = config->entry_timeout = 60;
    return NULL;
}

static int slow_getattr(const char *path, struct stat *status, struct fuse_file_info *file)
{
    (void)file;
    return fstatat(folder, relative(path), status, 0) < 0 ? -errno : 0;
}

static int slow_getxattr(const char *path, const char *name, char *out, size_t size)
{
    (void)path;
    if (strcmp(name, "user.bytes") == 0)
        return snprintf(out, size, "%llu", bytes);
    if (strcmp(name, "user.in_a_row") == 0)
        return snprintf(out, size, "%llu", in_a_row);
    return strcmp(name, "user.requests") == 0 ? snprintf(out, size, "%llu", requests) : -ENODATA;
}

static int slow_readdir(const char *path, void *listing, fuse_fill_dir_t fill, off_t offset,
                        struct fuse_file_info *file, enum fuse_readdir_flags flags)
{
    struct dirent **entries;
    int count = scandirat(folder, relative(path), &entries, NULL, NULL);

    (void)offset, (void)file, (void)flags;
    if (count < 0)
        return -errno;
    for (int i = 0; i < count; i++) {
        fill(listing, entries[i]->d_name, &(struct stat){.st_ino = entries[i]->d_ino}, 0, 0);
        free(entries[i]);
    }
    free(entries);
    return 0;
}

static int slow_open(const char *path, struct fuse_file_info *file)
{
    int fd = openat(folder, relative(path), O_RDONLY);

    file->fh = (uint64_t)fd;
    return fd < 0 ? -errno : 0;
}

/* libfuse splices the bytes from the file, so that the mirror takes little of the processor. */
static int slow_read(const char *path, struct fuse_bufvec **reply, size_t length, off_t offset,
                     struct fuse_file_info *file)
{
    (void)path;
    if (!(*reply = malloc(sizeof **reply)))
        return -ENOMEM;
    **reply = FUSE_BUFVEC_INIT(length);
    (*reply)->buf[0].flags = FUSE_BUF_IS_FD | FUSE_BUF_FD_SEEK;
    (*reply)->buf[0].fd = (int)file->fh;
    (*reply)->buf[0].pos = offset;
    bytes += length;
    requests++;
    in_a_row += waiting++ == 0;
    while (sem_wait(&turns) < 0)
        continue;
    usleep(DELAY_MICROSECONDS);
    sem_post(&turns);
    waiting--;
    return 0;
}

static int slow_release(const char *path, struct fuse_file_info *file)
{
    (void)path;
    return close((int)file->fh);
}

int main(int argc, char **argv)
{
    static const struct fuse_operations operations = {
        .init = slow_init,
        .getattr = slow_getattr,
        .getxattr = slow_getxattr,
        .readdir = slow_readdir,
        .open = slow_open,
        .read_buf = slow_read,
        .release = slow_release,
    };

    if (argc < 3)
        errx(2, "usage: slowfs FOLDER MOUNTPOINT [FUSE OPTION...]");
    if ((folder = open(argv[1], O_RDONLY | O_DIRECTORY)) < 0)
        err(1, "%s", argv[1]);
    sem_init(&turns, 0, READS_AT_ONCE);
    argv[1] = FUSE_USE_VERSION >= 312 ? "-oro,max_threads=256" : "-oro,max_idle_threads=256";
    return fuse_main(argc, argv, &operations, NULL);
}

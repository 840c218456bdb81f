#include "source/remote/fetch/cache_folder.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "source/remote/fetch/settings.h"
#include "util/file.h"

/* Another format gets another folder. */
#define FOLDER "remote-v1"

/* A request is one of these, and a name. */
enum {
    ASK_FOLDER = '.',
    ASK_WRITE = '+',
    ASK_REMOVE = '-',
};

static bool is_private(int folder)
{
    struct stat status;

    errno = EPERM;
    return fstat(folder, &status) == 0 && status.st_uid == geteuid() &&
           !(status.st_mode & (S_IWGRP | S_IWOTH));
}

/* Whoever can write there could choose the bytes of a file that has no digest. */
static int open_private(int parent, const char *path)
{
    int folder = openat(parent, path, O_RDONLY | O_DIRECTORY);

    if (folder < 0 || is_private(folder))
        return folder;
    close(folder);
    errno = EPERM;
    return -1;
}

static int open_folder(const char *path)
{
    int top = make_folders(path, 0700) == 0 ? open_private(AT_FDCWD, path) : -1;

    if (top < 0)
        return -1;
    int folder =
        mkdirat(top, FOLDER, 0700) == 0 || errno == EEXIST ? open_private(top, FOLDER) : -1;
    int saved = errno;
    close(top);
    errno = saved;
    return folder;
}

static int open_to_write(int folder, const char *name)
{
    return openat(folder, name, O_RDWR | O_CREAT | O_NOFOLLOW | O_NONBLOCK, 0600);
}

/* The broker's job. Unless a file is to be written, success is the folder. */
static int serve_request(const void *path, const char *request)
{
    int folder = strchr(request, '/') ? -1 : open_folder(path);

    if (folder < 0 || request[0] == ASK_FOLDER ||
        (request[0] == ASK_REMOVE && unlinkat(folder, request + 1, 0) == 0))
        return folder;
    int fd = request[0] == ASK_WRITE ? open_to_write(folder, request + 1) : -1, saved = errno;
    close(folder);
    errno = saved;
    return fd;
}

int cache_folder_open(struct cache_folder *folder, const char *cache)
{
    struct buf path = {0};

    put_absolute(&path, cache);
    folder->fd = path.failed ? -1 : open_folder(path.data);
    int result = folder->fd < 0 ? -1 : broker_start(&folder->broker, serve_request, path.data);
    buf_free(&path);
    return result;
}

static int ask(struct cache_folder *folder, char verb, const char *name)
{
    char request[96];

    snprintf(request, sizeof request, "%c%s", verb, name);
    return broker_ask(&folder->broker, request);
}

int cache_folder_write(struct cache_folder *folder, const char *name)
{
    int fd = open_to_write(folder->fd, name);

    if (fd >= 0 || (errno != ENOENT && errno != EACCES))
        return fd;
    if (errno == ENOENT && (fd = ask(folder, ASK_FOLDER, "")) >= 0) {
        dup2(fd, folder->fd);
        close(fd);
    }
    return ask(folder, ASK_WRITE, name);
}

bool cache_folder_remove(struct cache_folder *folder, const char *name)
{
    if (unlinkat(folder->fd, name, 0) == 0)
        return true;
    int fd = errno == EACCES ? ask(folder, ASK_REMOVE, name) : -1;
    return fd >= 0 && close(fd) == 0;
}

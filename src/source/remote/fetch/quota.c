#include "source/remote/fetch/quota.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "source/identity.h"
#include "util/buf.h"
#include "util/file.h"

#define TALLY "usage"

enum {
    STAT_BLOCK_BYTES = 512,
    NAME_SIZE = 64,
};

struct occupant {
    uint64_t used; /* when */
    uint64_t size;
    char name[NAME_SIZE];
};

struct census {
    VEC(struct occupant) files;
    uint64_t total;
};

void quota_init(struct quota *quota, struct cache_folder *folder, uint64_t limit)
{
    *quota = (struct quota){
        .folder = folder, .limit = limit, .lock = LOCK_INIT(LOCK_QUOTA), .tally = -1};
}

/* A tenth is cleared at a time, so that counting costs little for each byte that is written. */
uint64_t quota_kept(const struct quota *quota)
{
    return quota->limit - quota->limit / 10;
}

static uint64_t space_of(const struct stat *status)
{
    return (uint64_t)status->st_blocks * STAT_BLOCK_BYTES;
}

static int take_census(int folder, struct census *census)
{
    int fd = openat(folder, ".", O_RDONLY | O_DIRECTORY);
    DIR *stream = fd < 0 ? NULL : fdopendir(fd);
    int code = stream ? 0 : errno;
    struct stat status;

    for (const struct dirent *item; stream && code == 0 && (item = readdir(stream));) {
        if (strcmp(item->d_name, "..") == 0 || strlen(item->d_name) >= NAME_SIZE ||
            fstatat(folder, item->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        struct occupant file = {identity_of(&status).modified, space_of(&status), ""};

        memcpy(file.name, item->d_name, strlen(item->d_name));
        census->total += file.size;
        if (S_ISREG(status.st_mode) && strcmp(file.name, TALLY) != 0 &&
            !VEC_PUSH(&census->files, file))
            code = ENOMEM;
    }
    if (stream)
        closedir(stream);
    else if (fd >= 0)
        close(fd);
    return code;
}

static int oldest_first(const void *a, const void *b)
{
    const struct occupant *left = a, *right = b;

    return (left->used > right->used) - (left->used < right->used);
}

/* Leaves what is really used in *total. */
static int make_room(struct quota *quota, uint64_t size, uint64_t *total)
{
    struct census census = {0};
    int code = take_census(quota->folder->fd, &census);
    /* The first count of a process is only a check, and deletes nothing that fits. */
    bool needed = quota->counted || census.total + size > quota->limit;

    VEC_SORT(&census.files, oldest_first);
    for (size_t i = 0; code == 0 && needed && i < census.files.count; i++) {
        if (census.total <= quota_kept(quota) && census.total + size <= quota->limit)
            break;
        if (cache_folder_remove(quota->folder, census.files.items[i].name))
            census.total -= census.files.items[i].size;
    }
    free(census.files.items);
    quota->counted = code == 0;
    *total = census.total;
    return code == 0 && census.total + size > quota->limit ? E2BIG : code;
}

/* The tally is stored with its complement, so that a damaged one is counted afresh. */
static int add_to_tally(struct quota *quota, uint64_t size)
{
    uint64_t tally[2];
    bool sound = read_at(quota->tally, tally, sizeof tally, 0) == (ssize_t)sizeof tally &&
                 tally[0] == ~tally[1];

    if (!quota->counted || !sound || tally[0] > quota->limit - size) {
        int code = make_room(quota, size, &tally[0]);

        if (code != 0)
            return code;
    }
    tally[0] += size;
    tally[1] = ~tally[0];
    return write_all(quota->tally, tally, sizeof tally) == 0 ? 0 : errno;
}

int quota_enter(struct quota *quota, uint64_t size)
{
    if (size > quota->limit)
        return E2BIG;
    lock_acquire(&quota->lock);
    /* Opened each time, so that all writers still meet at one file after someone has deleted it. */
    quota->tally = cache_folder_write(quota->folder, TALLY);
    int code =
        quota->tally < 0 || flock(quota->tally, LOCK_EX) < 0 ? errno : add_to_tally(quota, size);
    if (code != 0)
        quota_leave(quota);
    return code;
}

void quota_leave(struct quota *quota)
{
    if (quota->tally >= 0)
        close(quota->tally);
    lock_release(&quota->lock);
}

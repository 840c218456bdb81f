/* A bounded cache of open files. */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "source/lfs.h"
#include "util/checked.h"
#include "util/file.h"
#include "util/text.h"
#include "verify/internal.h"

static void unlist(struct store *store, struct descriptor *descriptor)
{
    *(descriptor->newer ? &descriptor->newer->older : &store->newest) = descriptor->older;
    *(descriptor->older ? &descriptor->older->newer : &store->oldest) = descriptor->newer;
    store->descriptors--;
}

static void list_as_newest(struct store *store, struct descriptor *descriptor)
{
    descriptor->newer = NULL;
    descriptor->older = store->newest;
    *(store->newest ? &store->newest->newer : &store->oldest) = descriptor;
    store->newest = descriptor;
    store->descriptors++;
}

/* Closing can block on a network filesystem, so it is done outside the lock. */
static void destroy(struct descriptor *descriptor)
{
    if (descriptor)
        close(descriptor->fd);
    free(descriptor);
}

/* Takes it out of the cache. Returns it if the caller is to destroy it. */
static struct descriptor *evict(struct store *store, struct descriptor *descriptor)
{
    if (!descriptor || !descriptor->owner)
        return NULL;
    unlist(store, descriptor);
    descriptor->owner->descriptor = NULL;
    descriptor->owner = NULL;
    return descriptor->users == 0 ? descriptor : NULL;
}

static void trim(struct store *store, size_t keep)
{
    for (bool more = true; more;) {
        pthread_mutex_lock(&store->lock);
        more = store->descriptors > keep;
        struct descriptor *idle = more ? evict(store, store->oldest) : NULL;
        pthread_mutex_unlock(&store->lock);
        destroy(idle);
    }
}

void descriptors_close_idle(struct store *store)
{
    trim(store, 0);
}

static int open_regular(const struct source *source, struct stat *status, struct error *error)
{
    static const char irregular[] = "is not a regular file";
    struct store *store = source->store;
    const int flags = O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;

    /* Opening a device can itself do something, so look first. */
    bool there = fstatat(store->root_fd, source->path, status, 0) == 0;
    if (there && !S_ISREG(status->st_mode))
        return fail(error, irregular);
    if (there && store->own_device && status->st_dev == store->own_device)
        return fail(error, "is a link into the mount itself");
    int fd = openat(store->root_fd, source->path, flags);
    if (fd < 0 && (errno == EMFILE || errno == ENFILE)) {
        descriptors_close_idle(store);
        fd = openat(store->root_fd, source->path, flags);
    }
    if (fd < 0 && (errno == ENOENT || errno == ENOTDIR || errno == ENAMETOOLONG))
        return fail_code(error, ENOENT, "is missing");
    if (fd < 0)
        return errno == ELOOP ? fail(error, "is a link loop")
                              : fail_errno(error, "cannot be opened");
    int result = fd;
    if (fstat(fd, status) < 0)
        result = fail_errno(error, "cannot be examined");
    else if (!S_ISREG(status->st_mode))
        result = fail(error, irregular);
    if (result < 0)
        close(fd);
    return result;
}

/* Asks of the open file, since a link can be turned elsewhere at any moment. */
static bool stays_in_source(const struct store *store, int fd)
{
    char *real = descriptor_real_path(fd);
    bool allowed = real && links_allowed_root(store, real);

    free(real);
    return allowed;
}

static struct descriptor *open_source(struct source *source, struct error *error)
{
    struct stat status;

    if (source->refusal) {
        error_set(error, EINVAL, "%s", source->refusal);
        return NULL;
    }
    int fd = open_regular(source, &status, error);
    if (fd < 0)
        return NULL;
    struct descriptor *descriptor = NULL;
    if (source->store->options.confine_links && !stays_in_source(source->store, fd))
        error_set(error, EINVAL, "%s", link_leaves_source);
    else if (!source_state_of(source) || !(descriptor = malloc(sizeof *descriptor)))
        error_set(error, ENOMEM, "out of memory");
    else
        *descriptor = (struct descriptor){.fd = fd, .identity = identity_of(&status), .users = 1};
    if (!descriptor)
        close(fd);
    return descriptor;
}

struct descriptor *descriptor_renew(struct source *source, struct error *error)
{
    struct store *store = source->store;
    struct descriptor *descriptor = open_source(source, error);

    if (!descriptor)
        return NULL;
    struct file_state *record = source->record;
    pthread_mutex_lock(&store->lock);
    struct descriptor *idle = evict(store, record->descriptor);
    descriptor->owner = record;
    record->descriptor = descriptor;
    list_as_newest(store, descriptor);
    pthread_mutex_unlock(&store->lock);
    destroy(idle);
    trim(store, store->descriptors_max);
    return descriptor;
}

struct descriptor *descriptor_get(struct source *source, struct error *error)
{
    struct store *store = source->store;
    const struct file_state *record = source->record;

    pthread_mutex_lock(&store->lock);
    struct descriptor *descriptor = record ? record->descriptor : NULL;
    if (descriptor) {
        descriptor->users++;
        unlist(store, descriptor);
        list_as_newest(store, descriptor);
    }
    pthread_mutex_unlock(&store->lock);
    return descriptor ? descriptor : descriptor_renew(source, error);
}

void descriptor_put(struct store *store, struct descriptor *descriptor)
{
    pthread_mutex_lock(&store->lock);
    bool last = --descriptor->users == 0 && !descriptor->owner;
    pthread_mutex_unlock(&store->lock);
    if (last)
        destroy(descriptor);
}

int descriptor_read(struct store *store, struct descriptor *descriptor, uint64_t offset,
                    size_t length, void *out, struct error *error)
{
    ssize_t got = read_at(descriptor->fd, out, length, offset);

    if (got >= 0 && (size_t)got == length)
        return 0;
    if (got >= 0)
        error_set(error, EINVAL, "is cut short: it ends before byte %s",
                  grouped(offset + length).text);
    else
        error_set_errno(error, "cannot be read");
    /* On a network filesystem a handle can stay broken after the server is back. */
    pthread_mutex_lock(&store->lock);
    evict(store, descriptor);
    pthread_mutex_unlock(&store->lock);
    return -1;
}

int descriptor_is_pointer(struct store *store, struct descriptor *descriptor, struct error *error)
{
    uint64_t size = descriptor->identity.size;
    char head[LFS_HEAD_BYTES];

    if (size > LFS_POINTER_BYTES_MAX || size < sizeof head)
        return 0;
    if (descriptor_read(store, descriptor, 0, sizeof head, head, error) < 0)
        return -1;
    return lfs_is_pointer(head, sizeof head, size);
}

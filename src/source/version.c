/* Versions of files, and the cache of their descriptors. */
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "source/listing.h"
#include "source/open_files.h"
#include "util/checked.h"

enum {
    IDLE_MAX = 256,
    PINNED_MAX = 65536,
};

struct open_files *open_files_new(void)
{
    struct open_files *files = malloc(sizeof *files);

    if (!files)
        return NULL;
    *files = (struct open_files){
        .lock = LOCK_INIT(LOCK_OPEN_FILES), .inotify = -1, .engine = engine_new()};
    if (files->engine)
        return files;
    free(files);
    return NULL;
}

void open_files_free(struct open_files *files)
{
    if (!files)
        return;
    if (files->inotify >= 0)
        close(files->inotify);
    engine_free(files->engine);
    free(files);
}

static size_t descriptor_limit(void)
{
    struct rlimit limit;

    return getrlimit(RLIMIT_NOFILE, &limit) < 0
               ? IDLE_MAX
               : (size_t)min_u64(limit.rlim_cur / 2 + 1, PINNED_MAX);
}

static void unlist(struct open_files *files, struct descriptor *descriptor)
{
    *(descriptor->newer ? &descriptor->newer->older : &files->newest) = descriptor->older;
    *(descriptor->older ? &descriptor->older->newer : &files->oldest) = descriptor->newer;
    files->count--;
}

static void list_as_newest(struct open_files *files, struct descriptor *descriptor)
{
    descriptor->newer = NULL;
    descriptor->older = files->newest;
    *(files->newest ? &files->newest->newer : &files->oldest) = descriptor;
    files->newest = descriptor;
    files->count++;
    descriptor->used = true;
}

/* Closing can block on a network filesystem, so it is done outside the lock. */
static void destroy(struct descriptor *descriptor)
{
    for (struct descriptor *next; descriptor; descriptor = next) {
        next = descriptor->older;
        descriptor->backend->ops->close(descriptor->backend, descriptor->file);
        if (descriptor->direct >= 0)
            close(descriptor->direct);
        free(descriptor);
    }
}

/* Under the lock. Takes it out of the cache, and onto the chain to destroy unless it is in use. */
static void evict(struct descriptor *descriptor, struct descriptor **chain)
{
    if (!descriptor || !descriptor->owner)
        return;
    struct open_files *files = descriptor->volume->open_files;
    unlist(files, descriptor);
    rewrites_unwatch(descriptor);
    files->pinned -= descriptor->owner->pins > 0;
    descriptor->owner->descriptor = NULL;
    descriptor->owner = NULL;
    descriptor->older = descriptor->users == 0 ? *chain : NULL;
    if (descriptor->users == 0)
        *chain = descriptor;
}

/* A pinned one goes only when there are no others. It is opened again if its path still has it. */
static void trim(struct open_files *files, size_t limit)
{
    size_t idle_max = (size_t)min_u64(IDLE_MAX, limit / 2);
    struct descriptor *chain = NULL;

    lock_acquire(&files->lock);
    for (struct descriptor *at = files->oldest, *next;
         at && files->count - files->pinned > (files->count > limit ? 0 : idle_max); at = next) {
        next = at->newer;
        if (at->owner->pins == 0)
            evict(at, &chain);
    }
    while (files->count > limit)
        evict(files->oldest, &chain);
    lock_release(&files->lock);
    destroy(chain);
}

void volume_close_idle(struct volume *volume)
{
    struct open_files *files = volume->open_files;
    struct descriptor *chain = NULL;

    lock_acquire(&files->lock);
    for (struct descriptor *at = files->oldest, *next; at; at = next) {
        bool idle = !at->used && at->users == 0 && at->owner->pins == 0;

        next = at->newer;
        at->used = false;
        if (idle)
            evict(at, &chain);
    }
    lock_release(&files->lock);
    destroy(chain);
}

struct version *version_new(struct volume *volume, const char *path,
                            const struct identity *identity)
{
    struct version *version = malloc(sizeof *version + strlen(path) + 1);

    if (!version)
        return NULL;
    *version = (struct version){
        .volume = volume, .references = 1, .identity = *identity, .harmless = *identity};
    memcpy(version->path, path, strlen(path) + 1);
    return version;
}

struct version *version_hold(struct version *version)
{
    if (version)
        version->references++;
    return version;
}

void version_rest(struct version *version)
{
    struct open_files *files = version->volume->open_files;
    struct descriptor *chain = NULL;

    header_drop(version);
    lock_acquire(&files->lock);
    if (version->pins == 0)
        evict(version->descriptor, &chain);
    lock_release(&files->lock);
    destroy(chain);
}

void version_release(struct version *version)
{
    if (!version || --version->references > 0)
        return;
    version_rest(version);
    engine_drop_version(version);
    free(version);
}

struct backend *version_remote(const struct version *version)
{
    struct backend *backend = backend_for(version->volume, version->path);

    return backend->local ? NULL : backend;
}

int path_unchanged(struct volume *volume, const char *path, const struct identity *identity,
                   struct file_info *now, struct error *error)
{
    struct backend *backend = backend_for(volume, path);

    *now = (struct file_info){0};
    if (!backend->local)
        return 0;
    if (backend->ops->stat(backend, path, now, error) < 0)
        return -1;
    if (volume->own_device && now->identity.device == volume->own_device)
        return fail(error, "is a link into the mount itself");
    if (now->type != FILE_REGULAR)
        now->identity = (struct identity){0};
    if (identity_equal(identity, &now->identity))
        return 0;
    return fail_code(error, ESTALE, "has changed on disk; try again");
}

/* Asks of the open file, since a link can be turned elsewhere at any moment. */
static bool stays_in_source(const struct volume *volume, int fd)
{
    char *real = descriptor_real_path(fd);
    bool allowed = real && volume_allowed_root(volume, real);

    free(real);
    return allowed;
}

static struct backend_file *open_path(struct version *version, struct backend *backend,
                                      struct error *error)
{
    struct volume *volume = version->volume;
    struct file_info now;

    /* Opening a device can itself do something, so look first. */
    if (path_unchanged(volume, version->path, &version->identity, &now, error) < 0 &&
        (error->code != ESTALE || !identity_same_file(&now.identity, &version->identity)))
        return NULL;
    struct backend_file *file = backend->ops->open(backend, version->path, error);
    if (!file && (error->code == EMFILE || error->code == ENFILE)) {
        trim(volume->open_files, 0);
        file = backend->ops->open(backend, version->path, error);
    }
    if (!file || !backend->local)
        return file;
    if (!identity_same_file(&file->identity, &version->identity))
        error_set(error, ESTALE, "has changed on disk; try again");
    else if (volume->options.confine_links && !stays_in_source(volume, file->fd))
        error_set(error, EINVAL, "%s", link_leaves_source);
    else
        return file;
    backend->ops->close(backend, file);
    return NULL;
}

/* Under the lock. */
static struct descriptor *use_cached(struct version *version)
{
    struct descriptor *descriptor = version->descriptor;

    if (descriptor) {
        descriptor->users++;
        unlist(version->volume->open_files, descriptor);
        list_as_newest(version->volume->open_files, descriptor);
    }
    return descriptor;
}

struct descriptor *descriptor_get(struct version *version, struct error *error)
{
    struct open_files *files = version->volume->open_files;
    struct backend *backend = backend_for(version->volume, version->path);

    lock_acquire(&files->lock);
    struct descriptor *cached = use_cached(version);
    lock_release(&files->lock);
    if (cached)
        return cached;
    struct descriptor *fresh = calloc(1, sizeof *fresh);
    if (!fresh) {
        error_set(error, ENOMEM, "out of memory");
        return NULL;
    }
    *fresh = (struct descriptor){.volume = version->volume,
                                 .backend = backend,
                                 .direct_lock = LOCK_INIT(LOCK_VERSION),
                                 .direct = DIRECT_UNOPENED};
    if (!(fresh->file = open_path(version, backend, error))) {
        free(fresh);
        return NULL;
    }
    lock_acquire(&files->lock);
    if (!(cached = use_cached(version))) {
        fresh->users = 1;
        fresh->owner = version;
        version->descriptor = fresh;
        files->pinned += version->pins > 0;
        list_as_newest(files, fresh);
    }
    lock_release(&files->lock);
    if (cached) {
        destroy(fresh);
        return cached;
    }
    trim(files, descriptor_limit());
    return fresh;
}

struct backend_file *descriptor_file(const struct descriptor *descriptor)
{
    return descriptor->file;
}

struct descriptor *descriptor_hold(struct descriptor *descriptor)
{
    struct open_files *files = descriptor->volume->open_files;

    lock_acquire(&files->lock);
    descriptor->users++;
    lock_release(&files->lock);
    return descriptor;
}

void descriptor_put(struct descriptor *descriptor)
{
    struct open_files *files = descriptor->volume->open_files;

    lock_acquire(&files->lock);
    bool last = --descriptor->users == 0 && !descriptor->owner;
    lock_release(&files->lock);
    if (last)
        destroy(descriptor);
}

int descriptor_read(struct descriptor *descriptor, uint64_t offset, size_t length, void *out,
                    struct error *error)
{
    struct open_files *files = descriptor->volume->open_files;
    struct backend *backend = descriptor->backend;
    struct descriptor *unused = NULL;

    if (backend->ops->read(backend, descriptor->file, offset, length, out, error) == 0)
        return 0;
    /* On a network filesystem a handle can stay broken after the server is back. */
    lock_acquire(&files->lock);
    if (error->code != EINVAL)
        evict(descriptor, &unused);
    lock_release(&files->lock);
    return -1;
}

int version_read(struct version *version, uint64_t offset, size_t length, void *out,
                 struct error *error)
{
    if (header_copy(version, offset, length, out))
        return 0;
    struct descriptor *descriptor = descriptor_get(version, error);
    if (!descriptor)
        return -1;
    int result = descriptor_read(descriptor, offset, length, out, error);
    descriptor_put(descriptor);
    return result;
}

int version_pin(struct version *version, bool unguarded, struct error *error)
{
    struct open_files *files = version->volume->open_files;
    struct descriptor *descriptor = version_remote(version) ? NULL : descriptor_get(version, error);

    if (!descriptor && !version_remote(version))
        return -1;
    lock_acquire(&files->lock);
    files->pinned += version->pins++ == 0 && version->descriptor;
    lock_release(&files->lock);
    if (descriptor && unguarded && version->volume->options.long_lived)
        rewrites_watch(descriptor);
    if (descriptor)
        descriptor_put(descriptor);
    return 0;
}

void version_unpin(struct version *version)
{
    struct open_files *files = version->volume->open_files;

    lock_acquire(&files->lock);
    files->pinned -= --version->pins == 0 && version->descriptor;
    lock_release(&files->lock);
}

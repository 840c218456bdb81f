#include "source/watch.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "source/folder.h"
#include "util/deadline.h"
#include "util/lock.h"
#include "util/parallel.h"
#include "util/path.h"

#define EVENTS                                                                                     \
    (IN_CREATE | IN_DELETE | IN_MOVE | IN_MODIFY | IN_ATTRIB | IN_CLOSE_WRITE | IN_ONLYDIR)
#define CATCH_UP_SECONDS 0.25
#define STOP_SECONDS 1.0
/* Of one processor, for polling the folders of which inotify tells nearly everything. */
#define SPARE_SHARE 0.003

enum {
    GATHER_MILLISECONDS = 100, /* a file that is being written reports every write */
    TIDY_MILLISECONDS = 1000,
};

struct watched {
    int descriptor;
    bool heard;           /* the kernel hears of every change in it */
    struct watched *twin; /* another path to the same folder */
    char path[];
};

struct watch {
    struct volume *volume;
    struct watch_options options;
    int inotify;
    int stop_fd;
    int hurry_fd;
    int poll_fd; /* asks for a poll of everything */
    atomic_bool stopping;
    pthread_t threads[2];
    size_t started;

    struct lock lock;
    pthread_cond_t done;
    struct map by_descriptor;
    struct map by_path;
    double busy_since; /* with a batch; else 0 */
    uint64_t batches;
    bool exhausted;
};

struct batch {
    struct arena arena;
    struct map seen;
    path_list paths;
    path_list folders; /* whose watch has ended */
};

static void say_polling(struct watch *watch, const char *cause)
{
    log_line(watch->volume->options.log, "%s, so changes may take rescan=%g seconds to show", cause,
             watch->options.seconds);
}

/* Under the lock. */
static void unlist(struct watch *watch, struct watched *entry)
{
    struct watched *first = map_get(&watch->by_descriptor, &entry->descriptor, sizeof(int));
    struct watched **link = &first;

    while (*link && *link != entry)
        link = &(*link)->twin;
    if (*link)
        *link = entry->twin;
    map_remove(&watch->by_descriptor, &entry->descriptor, sizeof(int));
    if (first)
        map_put(&watch->by_descriptor, &first->descriptor, sizeof(int), first);
    else
        inotify_rm_watch(watch->inotify, entry->descriptor);
    map_drop(&watch->by_path, entry->path);
    free(entry);
}

void watch_remove(struct watch *watch, const char *folder)
{
    lock_acquire(&watch->lock);
    struct watched *entry = map_find(&watch->by_path, folder);
    if (entry)
        unlist(watch, entry);
    lock_release(&watch->lock);
}

void watch_add(struct watch *watch, const char *folder)
{
    char full[PATH_MAX];

    if (watch->inotify < 0 || !volume_full_path(watch->volume, folder, full))
        return;
    int fd = open(full, O_PATH | O_CLOEXEC);
    bool heard = fd >= 0 && local_filesystem_is_own(fd);
    if (fd >= 0)
        close(fd);
    int descriptor = inotify_add_watch(watch->inotify, full, EVENTS);
    bool full_up = descriptor < 0 && errno == ENOSPC;

    lock_acquire(&watch->lock);
    struct watched *entry = map_find(&watch->by_path, folder);
    bool fresh = descriptor >= 0 && (!entry || entry->descriptor != descriptor);
    if (entry && fresh)
        unlist(watch, entry);
    if (fresh && (entry = malloc(sizeof *entry + strlen(folder) + 1))) {
        *entry = (struct watched){descriptor, heard,
                                  map_get(&watch->by_descriptor, &descriptor, sizeof(int))};
        memcpy(entry->path, folder, strlen(folder) + 1);
        if (!map_put(&watch->by_descriptor, &entry->descriptor, sizeof(int), entry) ||
            !map_add(&watch->by_path, entry->path, entry))
            unlist(watch, entry);
    }
    if (full_up && !watch->exhausted)
        say_polling(watch, "inotify has no more watches (fs.inotify.max_user_watches)");
    watch->exhausted |= full_up;
    lock_release(&watch->lock);
}

/* Under the lock. What is lost for lack of memory is found by the next poll. */
static void note_event(struct watch *watch, const struct inotify_event *event, struct batch *batch)
{
    struct watched *entry = map_get(&watch->by_descriptor, &event->wd, sizeof(int));

    if (event->mask & IN_Q_OVERFLOW) {
        log_line(watch->volume->options.log,
                 "inotify's queue overflowed, so all of SOURCE is polled");
        eventfd_write(watch->poll_fd, 1);
    }
    for (struct watched *twin; entry; entry = twin) {
        bool ended = event->mask & IN_IGNORED, named = !ended && event->len > 0;
        char *path = arena_printf(&batch->arena, "%s%s%s", entry->path,
                                  named && *entry->path ? "/" : "", named ? event->name : "");

        twin = entry->twin;
        if (ended)
            unlist(watch, entry);
        if (path && ended)
            VEC_PUSH(&batch->folders, path);
        else if (path && named && !map_find(&batch->seen, path) &&
                 map_add(&batch->seen, path, path))
            VEC_PUSH(&batch->paths, path);
    }
}

static void take_events(struct watch *watch)
{
    _Alignas(struct inotify_event) char bytes[16384];
    struct batch batch = {0};

    lock_acquire(&watch->lock);
    watch->busy_since = monotonic_seconds();
    /* A writer that never rests must not keep the batch open. */
    for (ssize_t size; monotonic_seconds() < watch->busy_since + CATCH_UP_SECONDS &&
                       (size = read(watch->inotify, bytes, sizeof bytes)) > 0;) {
        for (const char *at = bytes; at < bytes + size;) {
            const struct inotify_event *event = (const void *)at;

            note_event(watch, event, &batch);
            at += sizeof *event + event->len;
        }
    }
    lock_release(&watch->lock);
    for (size_t i = 0; i < batch.paths.count && !watch->stopping; i++)
        volume_refresh(watch->volume, batch.paths.items[i]);
    /* A folder that is deleted and made again can get the same inode. */
    for (size_t i = 0; i < batch.folders.count && !watch->stopping; i++) {
        if (!volume_has_scanned(watch->volume, batch.folders.items[i]))
            continue;
        watch_add(watch, batch.folders.items[i]);
        folder_rescan(watch->volume, batch.folders.items[i]);
    }
    lock_acquire(&watch->lock);
    watch->busy_since = 0;
    watch->batches++;
    pthread_cond_broadcast(&watch->done);
    lock_release(&watch->lock);
    free(batch.paths.items);
    free(batch.folders.items);
    map_free(&batch.seen);
    arena_free(&batch.arena);
}

static void *follow_events(void *argument)
{
    struct watch *watch = argument;
    struct pollfd fds[] = {
        {watch->stop_fd, POLLIN, 0}, {watch->hurry_fd, POLLIN, 0}, {watch->inotify, POLLIN, 0}};
    eventfd_t unused;

    while (!watch->stopping) {
        if (poll(fds, 3, TIDY_MILLISECONDS) > 0 && !watch->stopping) {
            poll(fds, 2, GATHER_MILLISECONDS);
            eventfd_read(watch->hurry_fd, &unused);
            take_events(watch);
        }
        watch->options.tidy(watch->options.context);
    }
    return NULL;
}

void watch_catch_up(struct watch *watch)
{
    struct pollfd queue = {watch ? watch->inotify : -1, POLLIN, 0};

    if (queue.fd < 0)
        return;
    lock_acquire(&watch->lock);
    bool queued = poll(&queue, 1, 0) > 0, busy = watch->busy_since > 0;
    uint64_t wanted = watch->batches + busy + queued;
    double until = (busy ? watch->busy_since : monotonic_seconds()) + CATCH_UP_SECONDS;
    if (queued)
        eventfd_write(watch->hurry_fd, 1);
    while (watch->batches < wanted && lock_wait_until(&watch->lock, &watch->done, until))
        continue;
    lock_release(&watch->lock);
}

/* Whether inotify says nothing of some changes there: a link's target is in another folder. */
static bool needs_polling(struct watch *watch, const char *path)
{
    struct listing *listing = watch->volume->listing;

    lock_acquire(&watch->lock);
    const struct watched *entry = map_find(&watch->by_path, path);
    bool heard = entry && entry->heard;
    lock_release(&watch->lock);
    lock_acquire(&listing->lock);
    const struct folder *folder = map_find(&listing->folders, path);
    bool needed = folder && (!heard || folder->links > 0);
    lock_release(&listing->lock);
    return needed;
}

/* Whether the way to it may cross another filesystem than SOURCE's, which can hang on its own. */
static bool lies_elsewhere(struct watch *watch, const char *path)
{
    struct listing *listing = watch->volume->listing;

    lock_acquire(&listing->lock);
    const struct folder *top = map_find(&listing->folders, "");
    const struct folder *folder = map_find(&listing->folders, path);
    bool elsewhere = !top || !folder || folder->linked || folder->id[0] != top->id[0];
    lock_release(&listing->lock);
    return elsewhere;
}

static double thread_seconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* The folders that inotify covers take turns, as far as the time to spare goes. */
struct turns {
    size_t next;
    double spare;
};

static void poll_folders(struct watch *watch, bool all, struct turns *turns)
{
    struct arena arena = {0};
    path_list folders = {0};
    struct error error;

    volume_folders(watch->volume, &arena, &folders, &error);
    /* SOURCE's own folders get their watches before anything is asked that could hang. */
    for (size_t i = 0; all && i < folders.count && !watch->stopping; i++) {
        if (!lies_elsewhere(watch, folders.items[i]))
            watch_add(watch, folders.items[i]);
    }
    for (size_t i = 0; i < folders.count && !watch->stopping; i++) {
        if (all && lies_elsewhere(watch, folders.items[i]))
            watch_add(watch, folders.items[i]);
        if (all || needs_polling(watch, folders.items[i]))
            folder_rescan(watch->volume, folders.items[i]);
    }
    for (size_t i = 0; i < folders.count && turns->spare > 0 && !watch->stopping; i++) {
        double start = thread_seconds();

        folder_rescan(watch->volume, folders.items[turns->next++ % folders.count]);
        turns->spare -= thread_seconds() - start;
    }
    turns->spare = (turns->spare < 0 ? turns->spare : 0) + SPARE_SHARE * watch->options.seconds;
    free(folders.items);
    arena_free(&arena);
}

/* The first poll also sets the watches, which the mount did not wait for. */
static void *poll_source(void *argument)
{
    struct watch *watch = argument;
    struct pollfd fds[] = {{watch->stop_fd, POLLIN, 0}, {watch->poll_fd, POLLIN, 0}};
    double milliseconds = watch->options.seconds * 1000;
    struct turns turns = {0};
    eventfd_t unused;

    for (bool all = true; !watch->stopping; all = eventfd_read(watch->poll_fd, &unused) == 0) {
        poll_folders(watch, all, &turns);
        poll(fds, 2, milliseconds < INT_MAX ? (int)milliseconds + 1 : INT_MAX);
    }
    return NULL;
}

struct watch *watch_start(struct volume *volume, const struct watch_options *options,
                          struct error *error)
{
    struct watch *watch = malloc(sizeof *watch);
    bool looks = options->seconds > 0 && volume->backend->local;

    if (!watch) {
        error_set(error, ENOMEM, "out of memory");
        return NULL;
    }
    *watch = (struct watch){.volume = volume,
                            .options = *options,
                            .inotify = looks ? inotify_init1(IN_NONBLOCK | IN_CLOEXEC) : -1,
                            .stop_fd = eventfd(0, EFD_CLOEXEC),
                            .hurry_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                            .poll_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                            .lock = LOCK_INIT(LOCK_WATCH),
                            .done = PTHREAD_COND_INITIALIZER};
    if (looks && watch->inotify < 0)
        say_polling(watch, "inotify cannot be used (fs.inotify.max_user_instances)");
    volume->listing->watch = watch;
    if (watch->stop_fd >= 0 && watch->hurry_fd >= 0 && watch->poll_fd >= 0)
        watch->started = thread_start(&watch->threads[0], follow_events, watch);
    if (watch->started && looks)
        watch->started += thread_start(&watch->threads[1], poll_source, watch);
    if (watch->started == (looks ? 2U : 1U))
        return watch;
    error_set(error, EAGAIN, "cannot start following SOURCE: out of threads or descriptors");
    watch_stop(watch);
    return NULL;
}

bool watch_stop(struct watch *watch)
{
    void *entry;

    if (!watch)
        return true;
    watch->stopping = true;
    eventfd_write(watch->stop_fd, 1);
    for (size_t i = 0; i < watch->started; i++) {
        if (!thread_join_within(watch->threads[i], STOP_SECONDS))
            return false;
    }
    watch->volume->listing->watch = NULL;
    for (size_t at = 0; (entry = map_next(&watch->by_path, &at));)
        free(entry);
    map_free(&watch->by_path);
    map_free(&watch->by_descriptor);
    int fds[] = {watch->inotify, watch->stop_fd, watch->hurry_fd, watch->poll_fd};
    for (size_t i = 0; i < 4; i++) {
        if (fds[i] >= 0)
            close(fds[i]);
    }
    free(watch);
    return true;
}

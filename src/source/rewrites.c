/*
 * Telling a file that has been written to from one that has not, where no digest can.
 *
 * A write moves the file's times before it changes a byte, so they are looked at after each read.
 * touch moves them too, and only inotify knows the difference: without its word, new times fail.
 */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/inotify.h>
#include <time.h>
#include <unistd.h>

#include "source/open_files.h"

#define RECENT_SECONDS 10.0
/* A second write within one tick of the filesystem's clock leaves the times as they were. */
#define TICK_SECONDS 0.012

enum {
    PATIENCE = 5, /* inotify hears of a change a moment after stat does */
    PAUSE_MICROSECONDS = 10000,
};

void rewrites_watch(struct descriptor *descriptor)
{
    struct open_files *files = descriptor->volume->open_files;
    struct stat status;
    char link[40];

    lock_acquire(&files->lock);
    if (files->inotify < 0)
        files->inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    int inotify = descriptor->watch ? -1 : files->inotify;
    lock_release(&files->lock);
    if (inotify < 0)
        return;
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor->file->fd);
    int watch = inotify_add_watch(inotify, link, IN_MODIFY | IN_ATTRIB);
    if (watch < 0)
        return;
    struct identity now =
        fstat(descriptor->file->fd, &status) == 0 ? identity_of(&status) : (struct identity){0};
    lock_acquire(&files->lock);
    descriptor->watch = watch;
    /* inotify cannot speak for what came before it. */
    if (descriptor->owner)
        descriptor->written |= !identity_same_content(&now, &descriptor->owner->harmless);
    else
        rewrites_unwatch(descriptor);
    lock_release(&files->lock);
}

void rewrites_unwatch(struct descriptor *descriptor)
{
    const struct open_files *files = descriptor->volume->open_files;
    const struct descriptor *other = descriptor->watch ? files->newest : NULL;

    while (other && other->watch != descriptor->watch)
        other = other->older;
    if (descriptor->watch && !other)
        inotify_rm_watch(files->inotify, descriptor->watch);
    descriptor->watch = 0;
}

/* Under the lock. */
static void take_events(struct open_files *files)
{
    struct inotify_event event; /* those of a watched file have no name */

    while (files->inotify >= 0 && read(files->inotify, &event, sizeof event) > 0) {
        for (struct descriptor *at = files->newest; at; at = at->older) {
            if (!at->watch || (at->watch != event.wd && !(event.mask & IN_Q_OVERFLOW)))
                continue;
            at->written |= (event.mask & (IN_MODIFY | IN_Q_OVERFLOW)) != 0;
            at->touched |= (event.mask & IN_ATTRIB) != 0;
        }
    }
}

/* The kernel refuses a read lease on a file that is open for writing. NFS refuses it anyway. */
static bool has_writer(int fd)
{
    /* Whoever opens the file in this instant has us sent a signal; this one does nothing. */
    if (fcntl(fd, F_SETSIG, SIGURG) < 0)
        return false;
    if (fcntl(fd, F_SETLEASE, F_RDLCK) < 0)
        return errno == EAGAIN && local_filesystem_is_own(fd);
    fcntl(fd, F_SETLEASE, F_UNLCK);
    return false;
}

enum change {
    CHANGE_HARMLESS,
    CHANGE_WRITTEN,
    CHANGE_UNEXPLAINED,
};

/* Under the lock. */
static enum change explain(const struct version *version, struct descriptor *descriptor,
                           const struct identity *now, bool writer)
{
    take_events(version->volume->open_files);
    if (version->rewritten || descriptor->written || now->size != version->identity.size)
        return CHANGE_WRITTEN;
    if (now->modified == version->harmless.modified)
        return CHANGE_HARMLESS;
    if (!descriptor->watch)
        return CHANGE_WRITTEN;
    return descriptor->touched && !writer ? CHANGE_HARMLESS : CHANGE_UNEXPLAINED;
}

int rewrites_check(struct version *version, struct descriptor *descriptor, struct error *error)
{
    struct open_files *files = version->volume->open_files;
    enum change change = CHANGE_UNEXPLAINED;

    for (int round = 0; change == CHANGE_UNEXPLAINED; round++) {
        struct stat status;

        if (round > 0)
            usleep(PAUSE_MICROSECONDS);
        if (fstat(descriptor->file->fd, &status) < 0)
            return fail_errno(error, "cannot be examined");
        struct identity now = identity_of(&status);
        lock_acquire(&files->lock);
        bool same = !version->rewritten && identity_equal(&now, &version->harmless);
        lock_release(&files->lock);
        if (same)
            return 0;
        bool writer = has_writer(descriptor->file->fd);
        lock_acquire(&files->lock);
        change = explain(version, descriptor, &now, writer);
        if (change == CHANGE_UNEXPLAINED && round == PATIENCE)
            change = CHANGE_WRITTEN;
        version->rewritten = change == CHANGE_WRITTEN;
        if (change == CHANGE_HARMLESS) {
            version->harmless = now;
            descriptor->touched = false;
        }
        lock_release(&files->lock);
    }
    if (change == CHANGE_HARMLESS)
        return 0;
    return fail(error, "has been written to since it was opened; open it again");
}

bool version_resized(struct version *version)
{
    struct error unused;
    struct stat status;
    struct descriptor *descriptor =
        version_remote(version) ? NULL : descriptor_get(version, &unused);

    if (!descriptor)
        return false;
    bool resized = fstat(descriptor->file->fd, &status) == 0 &&
                   (uint64_t)status.st_size != version->identity.size;
    descriptor_put(descriptor);
    return resized;
}

bool version_is_being_written(struct version *version)
{
    struct timespec now;
    struct error unused;

    clock_gettime(CLOCK_REALTIME, &now);
    double age =
        (double)now.tv_sec + ((double)now.tv_nsec - (double)version->identity.modified) / 1e9;
    if (version_remote(version) || age > RECENT_SECONDS || age < -RECENT_SECONDS)
        return false;
    if (age >= 0 && age < TICK_SECONDS)
        usleep((useconds_t)((TICK_SECONDS - age) * 1e6));
    struct descriptor *descriptor = descriptor_get(version, &unused);
    if (!descriptor)
        return false;
    bool writer = has_writer(descriptor->file->fd);
    descriptor_put(descriptor);
    return writer;
}

#include "util/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/checked.h"
#include "util/lock.h"
#include "util/parallel.h"
#include "util/path.h"
#include "util/text.h"

ssize_t read_at(int fd, void *bytes, size_t length, uint64_t offset)
{
    size_t done = 0;

    while (done < length) {
        ssize_t got = pread(fd, (char *)bytes + done, length - done, (off_t)(offset + done));

        if (got == 0)
            break;
        if (got < 0 && errno != EINTR)
            return -1;
        done += got > 0 ? (size_t)got : 0;
    }
    return (ssize_t)done;
}

int write_all(int fd, const void *bytes, size_t length)
{
    for (size_t done = 0; done < length;) {
        ssize_t put = write(fd, (const char *)bytes + done, length - done);

        if (put < 0 && errno != EINTR)
            return -1;
        done += put > 0 ? (size_t)put : 0;
    }
    return 0;
}

int make_folders(const char *path, mode_t mode)
{
    if (mkdir(path, mode) == 0 || errno == EEXIST)
        return 0;
    const char *slash = strrchr(path, '/');
    if (errno != ENOENT || !slash || slash == path)
        return -1;
    char *parent = strndup(path, (size_t)(slash - path));
    int result = parent ? make_folders(parent, mode) : -1;
    free(parent);
    return result == 0 && (mkdir(path, mode) == 0 || errno == EEXIST) ? 0 : -1;
}

bool lies_within(const char *path, const char *real_folder)
{
    char known[PATH_MAX], real[PATH_MAX];

    snprintf(known, sizeof known, "%s%s", path[0] == '/' ? "/" : "./", path);
    while (!realpath(known, real)) {
        if (!strchr(known + 1, '/'))
            return false;
        known[path_folder_length(known)] = '\0';
    }
    return path_within(real, real_folder) != NULL;
}

/* ---- Drafts ---- */

/* Signals belong to the process, and so there is one of these. */
static struct {
    /* Held while a name is made, so that none is made after the last removal. */
    struct lock lock;
    LIST_HEAD(, draft) list;
    sigset_t signals;
    bool held; /* a signal waits */
    pthread_cond_t released;
} named = {.lock = LOCK_INIT(LOCK_LEAF), .released = PTHREAD_COND_INITIALIZER};

/* A folder goes with all that it holds. */
static void remove_at(int folder, const char *name)
{
    if (unlinkat(folder, name, 0) == 0)
        return;
    int fd = openat(folder, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *entries = fd < 0 ? NULL : fdopendir(fd);
    for (const struct dirent *entry; entries && (entry = readdir(entries));) {
        if (!is_one_of(entry->d_name, ". .."))
            remove_at(fd, entry->d_name);
    }
    if (entries)
        closedir(entries);
    else if (fd >= 0)
        close(fd);
    unlinkat(folder, name, AT_REMOVEDIR);
}

static int create(struct draft *draft, const char *name, mode_t mode)
{
    if (!S_ISDIR(mode))
        return draft->fd =
                   openat(draft->folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (mkdirat(draft->folder, name, mode & ALLPERMS) < 0)
        return -1;
    draft->fd = openat(draft->folder, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    int saved = errno;
    if (draft->fd < 0)
        unlinkat(draft->folder, name, AT_REMOVEDIR);
    errno = saved;
    return draft->fd;
}

/* Creates it under a hidden name, or links it there if it is open already. */
static int give_name(struct draft *draft, mode_t mode)
{
    char link[40], name[sizeof draft->name] = DRAFT_PREFIX;
    uint8_t random[8];

    if (getrandom(random, sizeof random, 0) != (ssize_t)sizeof random)
        return -1;
    hex_encode(random, sizeof random, name + strlen(DRAFT_PREFIX));
    snprintf(link, sizeof link, "/proc/self/fd/%d", draft->fd);
    lock_acquire(&named.lock);
    int result = draft->fd >= 0 ? linkat(AT_FDCWD, link, draft->folder, name, AT_SYMLINK_FOLLOW)
                                : create(draft, name, mode);
    if (result >= 0) {
        memcpy(draft->name, name, sizeof name);
        LIST_INSERT_HEAD(&named.list, draft, named);
    }
    lock_release(&named.lock);
    return result < 0 ? -1 : 0;
}

static void forget_name(struct draft *draft)
{
    lock_acquire(&named.lock);
    LIST_REMOVE(draft, named);
    lock_release(&named.lock);
}

int draft_open(struct draft *draft, int folder, mode_t mode)
{
    *draft = (struct draft){.fd = -1, .folder = folder};
    if (access("/proc/self/fd", X_OK) == 0)
        draft->fd = openat(folder, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
    return draft->fd >= 0 ? 0 : give_name(draft, mode);
}

int draft_open_folder(struct draft *draft, int folder)
{
    *draft = (struct draft){.fd = -1, .folder = folder};
    return give_name(draft, S_IFDIR | 0777);
}

int draft_close(struct draft *draft)
{
    if (!draft->name[0] && give_name(draft, 0) < 0)
        return -1;
    int fd = draft->fd;
    draft->fd = -1;
    /* A network filesystem reports a full disk here. */
    return fd < 0 ? 0 : close(fd);
}

static int move_into_place(const struct draft *draft, const char *name, bool replace)
{
    int folder = draft->folder;
    struct stat existing;

    if (!replace) {
        int result = renameat2(folder, draft->name, folder, name, RENAME_NOREPLACE);

        /* Network filesystems lack the flag. */
        if (result == 0 || (errno != EINVAL && errno != ENOSYS))
            return result;
        if (fstatat(folder, name, &existing, AT_SYMLINK_NOFOLLOW) == 0) {
            errno = EEXIST;
            return -1;
        }
    }
    return renameat(folder, draft->name, folder, name);
}

int draft_commit(struct draft *draft, const char *name, int flags)
{
    int result = flags & DRAFT_SYNC && draft->fd >= 0 ? fsync(draft->fd) : 0;

    if (result == 0)
        result = draft_close(draft);
    if (result == 0)
        result = move_into_place(draft, name, flags & DRAFT_REPLACE);
    if (result < 0)
        draft_discard(draft);
    else
        forget_name(draft);
    return result;
}

void draft_discard(struct draft *draft)
{
    int saved = errno;

    if (draft->fd >= 0)
        close(draft->fd);
    if (draft->name[0]) {
        remove_at(draft->folder, draft->name);
        forget_name(draft);
    }
    *draft = (struct draft){.fd = -1, .folder = -1};
    errno = saved;
}

int draft_write_whole(int folder, const char *name, const void *bytes, size_t length, int flags)
{
    struct draft draft;

    if (draft_open(&draft, folder, 0666) < 0)
        return -1;
    if (write_all(draft.fd, bytes, length) == 0)
        return draft_commit(&draft, name, flags);
    draft_discard(&draft);
    return -1;
}

static void *await_signal(void *unused)
{
    int number;

    if (sigwait(&named.signals, &number) != 0)
        return unused;
    /* A second signal now kills at once, should the filesystem hang. */
    pthread_sigmask(SIG_UNBLOCK, &named.signals, NULL);
    lock_acquire(&named.lock);
    while (named.held)
        lock_wait(&named.lock, &named.released);
    for (const struct draft *draft = LIST_FIRST(&named.list); draft;
         draft = LIST_NEXT(draft, named))
        remove_at(draft->folder, draft->name);
    raise(number);
    lock_release(&named.lock);
    return unused;
}

void drafts_block_signals(void)
{
    static const int fatal[] = {SIGINT, SIGTERM, SIGHUP};
    struct sigaction action;

    sigemptyset(&named.signals);
    for (size_t i = 0; i < COUNT_OF(fatal); i++) {
        /* One that is ignored, as under nohup, stays so. */
        if (sigaction(fatal[i], NULL, &action) == 0 && action.sa_handler == SIG_DFL)
            sigaddset(&named.signals, fatal[i]);
    }
    pthread_sigmask(SIG_BLOCK, &named.signals, NULL);
}

void drafts_remove_on_signal(void)
{
    pthread_t thread;

    drafts_block_signals();
    if (thread_start(&thread, await_signal, NULL))
        pthread_detach(thread);
    else
        pthread_sigmask(SIG_UNBLOCK, &named.signals, NULL);
}

void drafts_hold_signals(bool held)
{
    lock_acquire(&named.lock);
    named.held = held;
    pthread_cond_signal(&named.released);
    lock_release(&named.lock);
}

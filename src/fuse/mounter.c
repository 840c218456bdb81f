#include "fuse/mounter.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fuse/mountpoint.h"
#include "fuse/session.h"
#include "util/sockets.h"

/* The answer to an order to mount. The connection comes with it, or else the error counts. */
struct outcome {
    dev_t device;
    struct error error;
};

/* Fills in the real path of the mount point. */
static struct fuse_session *mount_session(const struct serving *serving, const char *name,
                                          char real[PATH_MAX], struct error *error)
{
    struct daemon daemon = {.serving = serving};

    if (mountpoint_check(serving->mountpoint, error) < 0)
        return NULL;
    if (!realpath(serving->mountpoint, real) || chdir("/") < 0) {
        error_set_errno(error, "%s", serving->mountpoint);
        return NULL;
    }
    struct fuse_session *session = session_new(&daemon, name, error);
    if (!session || fuse_session_mount(session, real) == 0)
        return session;
    error_set(error, EPERM, "%s: the mount failed; %s", real,
              serving->shared && geteuid() != 0
                  ? "allow_other needs the line user_allow_other in /etc/fuse.conf"
                  : "it needs permission: fusermount3 (package fuse3) for a user, or "
                    "--cap-add SYS_ADMIN in a container");
    return NULL;
}

/* After a lazy unmount the connection lives on, and another mount may have taken the place. */
static void unmount(const char *mountpoint, dev_t ours)
{
    dev_t device = mountpoint_device(mountpoint);

    if ((!device || device == ours) && umount2(mountpoint, MNT_DETACH | UMOUNT_NOFOLLOW) < 0)
        execlp("fusermount3", "fusermount3", "-u", "-z", "-q", "--", mountpoint, (char *)NULL);
}

/* If the daemon dies in silence the mount stays, so a crash does not look like an empty model. */
static void take_orders(int fd, const struct serving *serving)
{
    char name[PATH_MAX] = "", real[PATH_MAX], order;
    struct outcome outcome = {0};

    if (recv(fd, name, sizeof name - 1, 0) <= 0)
        return;
    struct fuse_session *session = mount_session(serving, name, real, &outcome.error);
    if (!session) {
        send_all(fd, &outcome, sizeof outcome);
        return;
    }
    outcome.device = mountpoint_device(real);
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        close(stream);
    bool delivered =
        send_descriptors(fd, &outcome, sizeof outcome, &(int){fuse_session_fd(session)}, 1);
    /* Were this process to hold the connection, callers of a dead daemon would wait on it. */
    fuse_session_destroy(session);
    if (!delivered || recv(fd, &order, 1, 0) == 1)
        unmount(real, outcome.device);
}

int mounter_start(struct mounter *mounter, const struct serving *serving, struct error *error)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(error, "cannot make a socket");
    *mounter = (struct mounter){.pid = fork(), .fd = ends[0]};
    if (mounter->pid == 0) {
        close(ends[0]);
        prctl(PR_SET_NAME, "weightfs-umount");
        /* What is sent to a whole process group or service leaves this to do the unmounting. */
        setsid();
        signal(SIGTERM, SIG_IGN);
        take_orders(ends[1], serving);
        _exit(0);
    }
    int result = mounter->pid < 0 ? fail_errno(error, "cannot start a process") : 0;
    close(ends[1]);
    return result;
}

int mounter_mount(struct mounter *mounter, const char *name, dev_t *device, struct error *error)
{
    struct outcome outcome;
    int connection;

    mounter->asked = send_all(mounter->fd, name, strlen(name) + 1);
    int count = mounter->asked
                    ? receive_descriptors(mounter->fd, &outcome, sizeof outcome, &connection, 1)
                    : -1;
    if (count < 0)
        return fail_code(error, EPIPE, "the process that mounts gave no answer");
    if (count == 0) {
        *error = outcome.error;
        return -1;
    }
    *device = outcome.device;
    return connection;
}

void mounter_finish(struct mounter *mounter, bool unmount)
{
    if (mounter->fd < 0)
        return;
    if (unmount && mounter->asked)
        send(mounter->fd, "u", 1, MSG_NOSIGNAL);
    /* Closing would not do: a process that was forked since has this socket too. */
    shutdown(mounter->fd, SHUT_WR);
    close(mounter->fd);
    mounter->fd = -1;
    if (mounter->pid > 0)
        waitpid(mounter->pid, NULL, 0);
}

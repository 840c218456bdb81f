/*
 * A confined process can neither call umount nor gain fusermount3's rights. So a child, forked
 * before the daemon is confined, waits to do that one thing. It reads nothing but one byte.
 */
#include <fcntl.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fuse/internal.h"

/* If the daemon dies in silence the mount stays, so a crash does not look like an empty model. */
static _Noreturn void await_order(int fd, const char *mountpoint)
{
    char order;

    prctl(PR_SET_NAME, "weightfs-umount");
    /* These reach a whole process group, and the daemon will then need this process. */
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    if (read(fd, &order, 1) != 1 || umount2(mountpoint, MNT_DETACH | UMOUNT_NOFOLLOW) == 0)
        _exit(0);
    execlp("fusermount3", "fusermount3", "-u", "-z", "-q", "--", mountpoint, (char *)NULL);
    _exit(1);
}

int unmounter_start(struct unmounter *unmounter, const char *mountpoint, int fuse_fd,
                    struct error *error)
{
    int ends[2];

    *unmounter = (struct unmounter){.pid = -1, .fd = -1};
    if (mountpoint_is_descriptor(mountpoint))
        return 0;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(error, "cannot make a socket");
    unmounter->pid = fork();
    if (unmounter->pid == 0) {
        /* Were it to hold the connection, callers of a dead daemon would wait on it. */
        close(fuse_fd);
        close(ends[0]);
        await_order(ends[1], mountpoint);
    }
    int result = unmounter->pid < 0 ? fail_errno(error, "cannot start a process") : 0;
    close(ends[1]);
    unmounter->fd = ends[0];
    return result;
}

void unmounter_finish(struct unmounter *unmounter, bool unmount)
{
    if (unmounter->fd < 0)
        return;
    if (unmount)
        send(unmounter->fd, "u", 1, MSG_NOSIGNAL);
    close(unmounter->fd);
    while (unmounter->pid > 0 && waitpid(unmounter->pid, NULL, 0) < 0 && errno == EINTR)
        continue;
    *unmounter = (struct unmounter){.pid = -1, .fd = -1};
}

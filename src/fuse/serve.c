/* The life of a mount: leaving the terminal, mounting, serving, and unmounting. */
#include "fuse/serve.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fuse/files.h"
#include "fuse/library.h"
#include "fuse/loop.h"
#include "fuse/meta.h"
#include "fuse/mounter.h"
#include "fuse/mountpoint.h"
#include "fuse/session.h"
#include "util/log.h"
#include "util/parallel.h"

enum {
    TIDYING_SECONDS = 2,
    KILLED_BY = 128 /* plus the signal, as a shell has it */
};

struct mount {
    struct serving serving;
    struct mounter mounter;
    int null_fd;
    int parent_fd; /* these two wait to hear that the tree is usable; either may be -1 */
    int systemd_fd;
};

static int connect_to_systemd(void)
{
    const char *name = getenv("NOTIFY_SOCKET");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = name ? strlen(name) : 0;

    if (length < 2 || length >= sizeof address.sun_path || (*name != '/' && *name != '@'))
        return -1;
    memcpy(address.sun_path, name, length);
    if (*name == '@')
        address.sun_path[0] = '\0';
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd >= 0 && connect(fd, (struct sockaddr *)&address,
                           (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length)) < 0) {
        close(fd);
        return -1;
    }
    return fd;
}

static void announce(int *fd, const char *message)
{
    if (*fd < 0)
        return;
    send(*fd, message, strlen(message), MSG_NOSIGNAL);
    close(*fd);
    *fd = -1;
}

/* A daemon that fails has said why on the terminal, and its socket just closes. */
static _Noreturn void await_daemon(int fd, pid_t daemon)
{
    char ready;
    int status = 0;

    if (recv(fd, &ready, 1, 0) == 1)
        _exit(0);
    waitpid(daemon, &status, 0);
    if (WIFEXITED(status))
        _exit(WEXITSTATUS(status));
    psignal(WTERMSIG(status), "weightfs: the daemon did not start");
    _exit(KILLED_BY + WTERMSIG(status));
}

static int fork_daemon(struct mount *mount, struct error *error)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(error, "cannot make a socket");
    pid_t daemon = fork();
    if (daemon > 0) {
        close(ends[1]);
        await_daemon(ends[0], daemon);
    }
    int result = daemon < 0 ? fail_errno(error, "cannot start the daemon") : 0;
    close(ends[0]);
    mount->parent_fd = ends[1];
    /* To end the command while it loads is to end the daemon. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    return result;
}

/* Also fills any standard stream that is closed, lest a socket take its number. */
static int open_null(void)
{
    int fd;

    while ((fd = open("/dev/null", O_RDWR)) >= 0 && fd <= STDERR_FILENO)
        continue;
    return fd;
}

struct mount *mount_prepare(const struct serving *serving, struct error *error)
{
    if (libfuse_load(error) < 0)
        return NULL;
    struct mount *mount = malloc(sizeof *mount);

    if (!mount) {
        error_set(error, ENOMEM, "out of memory");
        return NULL;
    }
    *mount = (struct mount){*serving, {.fd = -1}, open_null(), -1, -1};
    signal(SIGCHLD, SIG_DFL);
    if ((!serving->foreground && fork_daemon(mount, error) < 0) ||
        (!mountpoint_is_descriptor(serving->mountpoint) &&
         mounter_start(&mount->mounter, serving, error) < 0)) {
        mount_free(mount);
        return NULL;
    }
    mount->systemd_fd = connect_to_systemd();
    return mount;
}

void mount_free(struct mount *mount)
{
    if (!mount)
        return;
    mounter_finish(&mount->mounter, false);
    close(mount->null_fd);
    close(mount->parent_fd);
    close(mount->systemd_fd);
    free(mount);
}

/* From before the mount on, only the loop takes these, so that none leaves a stale mount. */
static void hold_ending_signals(sigset_t *ending)
{
    sigemptyset(ending);
    sigaddset(ending, SIGTERM);
    sigaddset(ending, SIGINT);
    if (signal(SIGHUP, SIG_IGN) != SIG_IGN) /* as under nohup */
        sigaddset(ending, SIGHUP);
    pthread_sigmask(SIG_BLOCK, ending, NULL);
    signal(SIGPIPE, SIG_IGN);
    prctl(PR_SET_PDEATHSIG, 0);
}

static int connect_session(struct mount *mount, struct tree *tree, struct fuse_session *session,
                           struct error *error)
{
    const char *connection = mount->serving.mountpoint;
    char path[sizeof "/dev/fd/2147483647"];
    dev_t device;

    if (!mountpoint_is_descriptor(connection)) {
        if (mountpoint_check_overlap(connection, tree, error) < 0)
            return -1;
        int fd = mounter_mount(&mount->mounter, tree_root(tree), &device, error);
        if (fd < 0)
            return -1;
        tree_shun_device(tree, device);
        snprintf(path, sizeof path, "/dev/fd/%d", fd);
        connection = path;
    }
    if (fuse_session_mount(session, connection) != 0)
        return fail_code(error, EBADF, "%s: is not a FUSE connection", connection);
    return chdir("/") < 0 ? fail_errno(error, "/") : session_greet(session, error);
}

static void leave_terminal(const struct mount *mount)
{
    setsid();
    mount->serving.detached();
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        dup2(mount->null_fd, fd);
}

static bool is_unmounted(struct fuse_session *session)
{
    struct pollfd connection = {.fd = fuse_session_fd(session)};

    return poll(&connection, 1, 0) == 1 && (connection.revents & POLLERR);
}

struct deadline {
    int status;
    int connection;
};

static void *exit_late(void *argument)
{
    const struct deadline *deadline = argument;

    sleep(TIDYING_SECONDS);
    /*
     * A thread that the kernel will not let go of would keep it open, and callers waiting. These
     * are bare calls since ThreadSanitizer's close sees a race, and its _exit waits for stderr.
     */
    syscall(SYS_close, deadline->connection);
    syscall(SYS_exit_group, deadline->status);
    return NULL;
}

static void set_deadline(int status, struct fuse_session *session)
{
    static struct deadline deadline; /* it outlives the mount */
    pthread_t thread;

    deadline = (struct deadline){status, fuse_session_fd(session)};
    if (thread_start(&thread, exit_late, &deadline))
        pthread_detach(thread);
}

static int run_session(struct mount *mount, struct daemon *daemon, struct fuse_session *session,
                       struct error *error)
{
    struct loop *loop = NULL;
    sigset_t ending;

    hold_ending_signals(&ending);
    if (connect_session(mount, daemon->tree, session, error) == 0 &&
        tree_follow(daemon->tree, error) == 0)
        loop = loop_start(session, &ending, error);
    if (!loop) {
        mounter_finish(&mount->mounter, true);
        return -1;
    }
    if (!mount->serving.foreground)
        leave_terminal(mount);
    log_detach(tree_log(daemon->tree));
    announce(&mount->parent_fd, "r");
    announce(&mount->systemd_fd, "READY=1\n");
    int result = loop_wait(loop, error);

    set_deadline(result < 0 ? mount->serving.failure_status : 0, session);
    mounter_finish(&mount->mounter, !is_unmounted(session));
    tree_cancel(daemon->tree);
    loop_free(loop);
    files_close_all(daemon);
    listings_close_all();
    return result;
}

int mount_serve(struct mount *mount, struct tree *tree, struct error *error)
{
    struct daemon daemon = {.tree = tree,
                            .serving = &mount->serving,
                            .uid = getuid(),
                            .gid = getgid(),
                            .files_lock = LOCK_INIT(LOCK_FRONT_END)};
    struct fuse_session *session = session_new(&daemon, tree_root(tree), error);

    if (!session)
        return -1;
    int result = run_session(mount, &daemon, session, error);
    fuse_session_destroy(session);
    return result;
}

/* The life of a mount: mounting, leaving the terminal, serving, and unmounting. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fuse/internal.h"

enum {
    /* Reads of a slow source each hold a thread, and must leave some for everything else. */
    BACKGROUND_READS_MAX = 48
};

const char *fuse_library_version(void)
{
    return fuse_pkgversion();
}

static void refuse_feature(struct fuse_conn_info *connection, unsigned feature)
{
#ifdef HAVE_FUSE_SET_FEATURE_FLAG
    fuse_unset_feature_flag(connection, feature);
#else
    connection->want &= ~feature;
#endif
}

static void announce(int *fd, const char *message)
{
    if (*fd < 0)
        return;
    send(*fd, message, strlen(message), MSG_NOSIGNAL);
    close(*fd);
    *fd = -1;
}

static void op_init(void *context, struct fuse_conn_info *connection)
{
    struct daemon *daemon = context;
    const char *max_read = strstr(daemon->serving->fuse_options, "max_read=");

    /* Nothing changes under a name, and ls -l is one request for a hundred files, not for each. */
    refuse_feature(connection, FUSE_CAP_AUTO_INVAL_DATA);
    refuse_feature(connection, FUSE_CAP_READDIRPLUS_AUTO);
    connection->max_background = connection->congestion_threshold = BACKGROUND_READS_MAX;
    /* libfuse wants to be told this twice. */
    if (max_read)
        connection->max_read = (unsigned)strtoul(strchr(max_read, '=') + 1, NULL, 10);
    announce(&daemon->ready_fd, "r");
    announce(&daemon->notify_fd, "READY=1\n");
}

static const struct fuse_lowlevel_ops operations = {
    .init = op_init,
    .lookup = op_lookup,
    .getattr = op_getattr,
    .open = op_open,
    .read = op_read,
    .release = op_release,
    .opendir = op_opendir,
    .readdir = op_readdir,
    .readdirplus = op_readdirplus,
    .statfs = op_statfs,
    .getxattr = op_getxattr,
    .listxattr = op_listxattr,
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

static int create_session(struct daemon *daemon, struct error *error)
{
    const struct serving *serving = daemon->serving;
    struct fuse_args args = FUSE_ARGS_INIT(0, NULL);
    struct buf options = {0};

    buf_puts(&options, "-ofsname=");
    for (const char *at = store_root(daemon->store); *at; at++) {
        buf_puts(&options, *at == ',' || *at == '\\' ? "\\" : "");
        buf_putc(&options, *at);
    }
    buf_printf(&options, ",%s%s%ssubtype=weightfs,ro,nosuid,nodev", serving->fuse_options,
               *serving->fuse_options ? "," : "", serving->shared ? "default_permissions," : "");
    bool built = !options.failed && fuse_opt_add_arg(&args, "weightfs") == 0 &&
                 fuse_opt_add_arg(&args, options.data) == 0;
    daemon->session =
        built ? fuse_session_new(&args, &operations, sizeof operations, daemon) : NULL;
    fuse_opt_free_args(&args);
    buf_free(&options);
    if (!built)
        return fail_memory(error);
    return daemon->session ? 0 : fail(error, "libfuse refused the options");
}

static int mount_session(struct daemon *daemon, struct error *error)
{
    if (fuse_session_mount(daemon->session, daemon->mountpoint) != 0)
        return fail_code(error, EPERM, "%s: the mount failed; %s", daemon->mountpoint,
                         daemon->serving->shared && geteuid() != 0
                             ? "allow_other needs the line user_allow_other in /etc/fuse.conf"
                             : "it needs permission: fusermount3 (package fuse3) for a user, or "
                               "--cap-add SYS_ADMIN in a container");
    daemon->device = mountpoint_device(daemon->mountpoint);
    store_shun_device(daemon->store, daemon->device);
    return 0;
}

/* After a lazy unmount the connection lives on, and another mount may have taken the place. */
static bool still_mounted(const struct daemon *daemon)
{
    struct pollfd connection = {.fd = fuse_session_fd(daemon->session)};

    if (poll(&connection, 1, 0) == 1 && (connection.revents & POLLERR))
        return false;
    dev_t device = mountpoint_device(daemon->mountpoint);
    return !device || device == daemon->device;
}

/*
 * Lets libfuse forget the mount without unmounting: it skips that if its descriptor reports an
 * error, as a pipe with no reader does.
 */
static void disown_mount(struct fuse_session *session)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return;
    close(ends[0]);
    if (dup3(ends[1], fuse_session_fd(session), O_CLOEXEC) >= 0)
        fuse_session_unmount(session);
    close(ends[1]);
}

static void leave_terminal(const struct serving *serving)
{
    int null = open("/dev/null", O_RDWR | O_CLOEXEC);

    setsid();
    serving->detached();
    for (int fd = STDIN_FILENO; null >= 0 && fd <= STDERR_FILENO; fd++)
        dup2(null, fd);
    if (null > STDERR_FILENO)
        close(null);
}

static int run_daemon(struct daemon *daemon, const sigset_t *ending, struct error *error)
{
    struct fuse_session *session = daemon->session;
    struct unmounter unmounter = {-1, -1};
    int result = chdir("/") < 0 ? fail_errno(error, "/") : workers_start(daemon, error);

    if (result == 0)
        result = unmounter_start(&unmounter, daemon->mountpoint, fuse_session_fd(session), error);
    if (result < 0) {
        unmounter_finish(&unmounter, false);
        fuse_session_unmount(session);
        return -1;
    }
    daemon->notify_fd = connect_to_systemd();
    confine(daemon->store);
    result = waiting_start(daemon, error);
    signal(SIGPIPE, SIG_IGN);
    struct loop *loop = result == 0 ? loop_start(daemon, ending, error) : NULL;
    result = loop ? loop_wait(loop, error) : -1;
    unmounter_finish(&unmounter, still_mounted(daemon));
    store_cancel(daemon->store);
    waiting_dismiss(daemon);
    loop_free(loop);
    waiting_stop(daemon);
    files_close_all(daemon);
    disown_mount(session);
    return result;
}

/* The daemon says when the kernel has greeted it. If it dies first, the socket just closes. */
static int await_daemon(struct daemon *daemon, int fd, pid_t child, struct error *error)
{
    char ready;
    ssize_t got;

    while ((got = read(fd, &ready, 1)) < 0 && errno == EINTR)
        continue;
    if (got == 1) {
        disown_mount(daemon->session);
        return 0;
    }
    waitpid(child, NULL, 0);
    fuse_session_unmount(daemon->session);
    return fail_code(error, EIO, "%s: the daemon did not start; see the system log, or use -f",
                     daemon->mountpoint);
}

static int run_detached(struct daemon *daemon, const sigset_t *ending, struct error *error)
{
    int ends[2] = {-1, -1};
    pid_t child = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0 ? -1 : fork();

    if (child == 0) {
        close(ends[0]);
        daemon->ready_fd = ends[1];
        leave_terminal(daemon->serving);
        return run_daemon(daemon, ending, error);
    }
    int result = child < 0 ? fail_errno(error, "cannot start the daemon") : 0;
    if (ends[1] >= 0)
        close(ends[1]);
    if (child > 0)
        result = await_daemon(daemon, ends[0], child, error);
    else
        fuse_session_unmount(daemon->session);
    if (ends[0] >= 0)
        close(ends[0]);
    return result;
}

int serve(struct tree *tree, const struct serving *serving, struct error *error)
{
    struct daemon daemon = {.tree = tree,
                            .store = tree_store(tree),
                            .serving = serving,
                            .uid = getuid(),
                            .gid = getgid(),
                            .ready_fd = -1,
                            .notify_fd = -1,
                            .files_lock = PTHREAD_MUTEX_INITIALIZER};
    sigset_t ending;

    /* Held from before the mount, and taken by the loop, so that none leaves a stale one. */
    sigemptyset(&ending);
    sigaddset(&ending, SIGTERM);
    sigaddset(&ending, SIGINT);
    if (signal(SIGHUP, SIG_IGN) != SIG_IGN) /* as under nohup */
        sigaddset(&ending, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &ending, NULL);
    daemon.mountpoint = mountpoint_resolve(serving->mountpoint, daemon.store, error);
    int result = daemon.mountpoint ? create_session(&daemon, error) : -1;
    if (result == 0)
        result = mount_session(&daemon, error);
    if (result == 0)
        result = (serving->foreground ? run_daemon : run_detached)(&daemon, &ending, error);
    if (daemon.session)
        fuse_session_destroy(daemon.session);
    free(daemon.mountpoint);
    return result;
}

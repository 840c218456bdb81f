/*
 * Preloaded into weightfs, this stands for a parser that a file has taken over. At the first read
 * of a model it tries what confinement should forbid, and prints a line with whatever worked.
 * PROBE_READ names a file to open, and PROBE_WRITE one to create.
 */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool can_open(const char *variable, int flags)
{
    const char *path = getenv(variable);

    return path && open(path, flags, 0600) >= 0;
}

static bool can_fork(void)
{
    long child = syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);

    if (child == 0)
        syscall(SYS_exit, 0);
    return child > 0;
}

/* Only a call that is let through finds out that there is no such program. */
static bool can_exec(void)
{
    return syscall(SYS_execve, "", NULL, NULL) < 0 && errno == ENOENT;
}

static bool is_model(int fd)
{
    char link[40], path[4096] = "";

    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return readlink(link, path, sizeof path - 1) > 0 && strstr(path, "/work/src/");
}

static void probe(int fd)
{
    static atomic_bool done;

    if (done || !is_model(fd) || atomic_exchange(&done, true))
        return;
    fprintf(stderr, "probe:%s%s%s%s%s%s done\n", can_open("PROBE_READ", O_RDONLY) ? " read" : "",
            can_open("PROBE_WRITE", O_WRONLY | O_CREAT) ? " write" : "",
            socket(AF_INET, SOCK_DGRAM, 0) >= 0 || socket(AF_UNIX, SOCK_STREAM, 0) >= 0 ? " socket"
                                                                                        : "",
            kill(getpid(), 0) == 0 ? " signal" : "", can_fork() ? " fork" : "",
            can_exec() ? " exec" : "");
}

ssize_t pread(int fd, void *bytes, size_t length, off_t offset)
{
    probe(fd);
    return syscall(SYS_pread64, fd, bytes, length, offset);
}

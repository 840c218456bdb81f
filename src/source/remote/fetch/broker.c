#include "source/remote/fetch/broker.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "util/sockets.h"

/* The socket is its standard input. Each answer is an errno, and the descriptor if there is one. */
static void serve(broker_job job, const void *context)
{
    char request[128] = "";

    closefrom(STDERR_FILENO + 1);
    signal(SIGCHLD, SIG_IGN);
    if (setpgid(0, 0) < 0 || chdir("/") < 0)
        return;
    while (recv(STDIN_FILENO, request, sizeof request - 1, 0) > 0) {
        int fd = job(context, request), code = fd < 0 ? errno : 0;

        send_descriptors(STDIN_FILENO, &code, sizeof code, &fd, fd >= 0);
        if (fd >= 0)
            close(fd);
    }
    kill(0, SIGTERM); /* the group that it made above */
}

int broker_start(struct broker *broker, broker_job job, const void *context)
{
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return -1;
    pid_t child = fork();
    if (child == 0) {
        if (dup2(pair[1], STDIN_FILENO) == STDIN_FILENO)
            serve(job, context);
        _exit(EXIT_SUCCESS);
    }
    close(pair[1]);
    *broker = (struct broker){pair[0], LOCK_INIT(LOCK_LEAF)};
    return child < 0 ? -1 : 0;
}

int broker_ask(struct broker *broker, const char *request)
{
    int fd = -1, code = EPIPE;

    lock_acquire(&broker->lock);
    if (send_all(broker->socket, request, strlen(request) + 1))
        receive_descriptors(broker->socket, &code, sizeof code, &fd, 1);
    lock_release(&broker->lock);
    errno = code;
    return fd;
}

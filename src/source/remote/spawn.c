#include "source/remote/spawn.h"

#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "util/checked.h"
#include "util/path.h"

#define PROGRAM "weightfs-fetch"
#ifndef PKGLIBEXECDIR /* make defines it */
#define PKGLIBEXECDIR "/usr/libexec/weightfs"
#endif

/* Beside this program in the build tree; in an installed tree that was moved; where it belongs. */
static void find_program(char path[PATH_MAX])
{
    static const char *const places[] = {"/" PROGRAM, "/../libexec/weightfs/" PROGRAM};
    char self[PATH_MAX] = "";

    if (readlink("/proc/self/exe", self, sizeof self - 1) > 0) {
        for (size_t i = 0; i < COUNT_OF(places); i++) {
            snprintf(path, PATH_MAX, "%.*s%s", (int)path_folder_length(self), self, places[i]);
            if (access(path, X_OK) == 0)
                return;
        }
    }
    snprintf(path, PATH_MAX, "%s", PKGLIBEXECDIR "/" PROGRAM);
}

/* It gets none of our output, which a shell would wait on for as long as the mount lasts. */
static int run_program(int input, struct error *error)
{
    char path[PATH_MAX];
    posix_spawn_file_actions_t actions;
    pid_t pid;

    find_program(path);
    int code = posix_spawn_file_actions_init(&actions);
    if (code != 0)
        return fail_memory(error);
    if (posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO) != 0 ||
        posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0) != 0 ||
        posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO) != 0)
        code = ENOMEM;
    else
        code = posix_spawn(&pid, path, &actions, NULL, (char *[]){path, NULL}, environ);
    posix_spawn_file_actions_destroy(&actions);
    errno = code;
    return code == 0 ? 0 : fail_errno(error, "a URL needs %s, which cannot be started", path);
}

static void close_all(const int *fds, size_t count)
{
    for (size_t i = 0; i < count; i++)
        close(fds[i]);
}

int spawn_helper(int channels[REMOTE_CALLS_MAX], struct error *error)
{
    int lifeline[2], pair[2], theirs[REMOTE_CALLS_MAX];
    size_t made = 0;

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, lifeline) < 0)
        return fail_errno(error, "cannot make a socket for " PROGRAM);
    while (made < REMOTE_CALLS_MAX &&
           socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) == 0) {
        channels[made] = pair[0];
        theirs[made++] = pair[1];
    }
    int result = made == REMOTE_CALLS_MAX && send_descriptors(lifeline[0], "c", 1, theirs, made)
                     ? run_program(lifeline[1], error)
                     : fail_errno(error, "cannot make the sockets for " PROGRAM);

    close_all(theirs, made);
    close(lifeline[1]);
    if (result == 0)
        return lifeline[0];
    close_all(channels, made);
    close(lifeline[0]);
    return -1;
}

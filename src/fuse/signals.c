#include "fuse/signals.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "util/file.h"

#define BIT(signal) ((uint64_t)1 << ((signal)-1))
#define ENDING (BIT(SIGKILL) | BIT(SIGINT) | BIT(SIGTERM) | BIT(SIGHUP) | BIT(SIGQUIT))

enum {
    STATUS_BYTES = 16384,
    NUMBER_BYTES = 40
};

/* A request numbers its caller as our PID namespace does, but /proc may be that of another. */
static bool proc_is_ours(void)
{
    char self[NUMBER_BYTES] = "";

    return readlink("/proc/self", self, sizeof self - 1) > 0 && strtol(self, NULL, 10) == getpid();
}

static bool read_status(pid_t thread, char status[STATUS_BYTES])
{
    char path[NUMBER_BYTES];

    snprintf(path, sizeof path, "/proc/%d/status", (int)thread);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    ssize_t length = read_at(fd, status, STATUS_BYTES - 1, 0);
    close(fd);
    status[length > 0 ? length : 0] = '\0';
    return strstr(status, "\nSigCgt:") != NULL;
}

static uint64_t signal_mask(const char *status, const char *field)
{
    const char *line = strstr(status, field);

    return line ? strtoull(line + strlen(field), NULL, 16) : 0;
}

enum pending_signal pending_signal(pid_t thread)
{
    char status[STATUS_BYTES];

    if (thread == 0 || !proc_is_ours() || !read_status(thread, status))
        return SIGNAL_UNKNOWN;
    uint64_t pending = (signal_mask(status, "\nSigPnd:") | signal_mask(status, "\nShdPnd:")) &
                       ~signal_mask(status, "\nSigBlk:") & ENDING;
    if (!pending)
        return SIGNAL_HARMLESS;
    return pending & ~signal_mask(status, "\nSigCgt:") ? SIGNAL_FATAL : SIGNAL_CAUGHT;
}

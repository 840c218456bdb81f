/* Messages between processes. None of these raises SIGPIPE. */
#ifndef UTIL_SOCKETS_H
#define UTIL_SOCKETS_H

#include <stdbool.h>
#include <stddef.h>

enum {
    DESCRIPTORS_MAX = 253 /* the kernel's limit for one message */
};

bool send_all(int socket, const void *bytes, size_t length);

/* Sends one message, which is not empty, with copies of "count" descriptors. */
bool send_descriptors(int socket, const void *bytes, size_t length, const int *fds, size_t count);
/* Returns how many descriptors came, up to "count". -1 if bytes or descriptors were lost. */
int receive_descriptors(int socket, void *bytes, size_t length, int *fds, size_t count);

#endif

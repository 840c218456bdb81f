/*
 * A channel serves one thread of Python at a time. That thread sends a request on a SOCK_SEQPACKET
 * socket, waits for the reply, and copies the bytes from the channel's slot of shared memory. A
 * slot is small enough to stay in the processor's cache. Python's side is in _client.py.
 */
#ifndef CLI_SERVE_CHANNEL_H
#define CLI_SERVE_CHANNEL_H

#include <pthread.h>

#include "cli/serve/contents.h"

enum {
    SLOT_BYTES = 1 << 20,
    PIECES_MAX = 512,
    CHANNELS_MAX = 1024,
};

/* A request is from 1 to PIECES_MAX of these. Their bytes go into the slot end to end. */
struct piece {
    struct window window;
    uint64_t offset; /* in the window */
    uint64_t length;
};

/* The message of a failure follows it. */
struct reply {
    uint32_t status; /* an exit status */
    uint32_t slot;
    uint64_t checked; /* the progress of all checks, in bytes */
    uint64_t to_check;
};

struct channel {
    const struct contents *contents;
    uint32_t slot;
    uint8_t *bytes; /* of that slot */
    int socket;
    pthread_t thread;
    atomic_bool serving;
};

/* A thread's function. It answers requests until the socket ends, which it does not close. */
void *channel_serve(void *channel);

#endif

/*
 * weightfs serve-python: the child of the Python module, and of no use by hand. Its standard output
 * is a stream socket. On it go the length of the list of contents, with the shared memory, and that
 * list. Each byte that comes back carries the socket of a new channel, from any process that Python
 * has forked. It ends when they have all closed the stream.
 */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cli/serve/channel.h"
#include "util/parallel.h"
#include "util/sockets.h"

#define SHARED_BYTES ((size_t)CHANNELS_MAX * SLOT_BYTES)

struct server {
    struct contents contents;
    int shared_fd;
    uint8_t *shared;
    struct channel channels[CHANNELS_MAX]; /* one that is unused has no contents */
};

/* Only the slots in use take memory. Sealed, it cannot be cut short under Python's mapping. */
static int share_memory(struct server *server, struct error *error)
{
    int fd = server->shared_fd = memfd_create("weightfs", MFD_CLOEXEC | MFD_ALLOW_SEALING);

    if (fd < 0 || ftruncate(fd, SHARED_BYTES) < 0 || fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK) < 0 ||
        (server->shared = mmap(NULL, SHARED_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)) ==
            MAP_FAILED)
        return fail_errno(error, "cannot make shared memory");
    return 0;
}

static int send_contents(struct server *server, const struct finished *model, struct error *error)
{
    struct buf list = {0};
    int result = contents_list(&server->contents, model, &list, error);
    uint64_t length = list.length;

    if (result == 0 &&
        (!send_descriptors(STDOUT_FILENO, &length, sizeof length, &server->shared_fd, 1) ||
         !send_all(STDOUT_FILENO, list.data, list.length)))
        result = fail_errno(error, "serve-python is only for the Python module");
    buf_free(&list);
    return result;
}

static void end_channel(struct channel *channel)
{
    if (!channel->contents)
        return;
    shutdown(channel->socket, SHUT_RDWR);
    pthread_join(channel->thread, NULL);
    close(channel->socket);
    channel->contents = NULL;
}

static bool start_channel(struct server *server, int socket)
{
    uint32_t slot = 0;

    while (slot < CHANNELS_MAX && server->channels[slot].serving)
        slot++;
    if (slot == CHANNELS_MAX)
        return false;
    struct channel *channel = &server->channels[slot];
    end_channel(channel);
    *channel = (struct channel){.contents = &server->contents,
                                .slot = slot,
                                .bytes = server->shared + (size_t)slot * SLOT_BYTES,
                                .socket = socket,
                                .serving = true};
    if (thread_start(&channel->thread, channel_serve, channel))
        return true;
    *channel = (struct channel){0};
    return false;
}

static void serve_channels(struct server *server)
{
    char byte;

    for (int socket, got; (got = receive_descriptors(STDOUT_FILENO, &byte, 1, &socket, 1)) >= 0;) {
        if (got == 1 && !start_channel(server, socket)) {
            say("no thread is to be had for another read; the limit is %d at once", CHANNELS_MAX);
            close(socket);
        }
    }
    tree_cancel(server->contents.tree);
    for (size_t i = 0; i < CHANNELS_MAX; i++)
        end_channel(&server->channels[i]);
}

int cmd_serve(struct invocation *invocation)
{
    static struct server server;
    struct finished model = {0};
    struct error error;

    /* What Python's libraries left open would get round the confinement. */
    syscall(SYS_close_range, STDERR_FILENO + 1, ~0U, 0);
    if (share_memory(&server, &error) < 0)
        return read_failure(&error);
    int status = finished_open(&model, invocation);
    if (status == EXIT_DONE && send_contents(&server, &model, &error) < 0)
        status = read_failure(&error);
    if (status == EXIT_DONE)
        serve_channels(&server);
    contents_free(&server.contents);
    return finished_close(&model, status);
}

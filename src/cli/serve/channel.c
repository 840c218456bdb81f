#include "cli/serve/channel.h"

#include <sys/socket.h>

#include "util/checked.h"
#include "util/sockets.h"
#include "util/text.h"

struct worker {
    const struct channel *channel;
    struct read_ctx *ctx;
    struct open_window last; /* kept for its next piece */
};

static int read_piece(struct worker *worker, const struct piece *piece, uint8_t *out,
                      struct error *error)
{
    struct open_window *last = &worker->last;

    if (!last->handle || memcmp(&last->window, &piece->window, sizeof piece->window) != 0) {
        window_close(last);
        if (window_open(last, worker->channel->contents, piece->window, worker->ctx, error) < 0)
            return -1;
    }
    return handle_read(last->handle, worker->ctx, piece->offset, (size_t)piece->length, out, error);
}

/* A request of one byte only asks for the progress. */
static int fill_slot(struct worker *worker, const struct piece *pieces, size_t request_bytes,
                     struct error *error)
{
    size_t count = request_bytes / sizeof *pieces, used = 0;

    if (count > PIECES_MAX || (request_bytes > 1 && request_bytes % sizeof *pieces != 0))
        return fail_code(error, EPROTO, "a request is malformed");
    if (!worker->ctx)
        return fail_memory(error);
    for (size_t i = 0; i < count; used += (size_t)pieces[i++].length) {
        if (!range_fits(used, pieces[i].length, SLOT_BYTES))
            return fail_code(error, EPROTO, "a request is for more than its slot holds");
        if (read_piece(worker, &pieces[i], worker->channel->bytes + used, error) < 0)
            return -1;
    }
    return 0;
}

static bool send_reply(const struct channel *channel, const struct error *failure)
{
    struct reply reply = {.status = failure ? (uint32_t)read_status(failure) : EXIT_DONE,
                          .slot = channel->slot};
    struct buf out = {0};

    store_progress(tree_store(channel->contents->tree), &reply.checked, &reply.to_check);
    buf_add(&out, &reply, sizeof reply);
    if (failure)
        put_escaped(&out, failure->text);
    bool sent = !out.failed && send_all(channel->socket, out.data, out.length);
    buf_free(&out);
    return sent;
}

void *channel_serve(void *argument)
{
    struct channel *channel = argument;
    struct worker worker = {.channel = channel, .ctx = tree_read_ctx(channel->contents->tree)};
    struct piece pieces[PIECES_MAX + 1]; /* so that a request that is too long shows */
    struct error error;

    for (ssize_t got; (got = recv(channel->socket, pieces, sizeof pieces, 0)) > 0;) {
        int result = fill_slot(&worker, pieces, (size_t)got, &error);

        if (!send_reply(channel, result < 0 ? &error : NULL))
            break;
    }
    shutdown(channel->socket, SHUT_RDWR);
    window_close(&worker.last);
    if (worker.ctx)
        read_ctx_free(worker.ctx);
    channel->serving = false;
    return NULL;
}

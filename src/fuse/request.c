/* What every handler needs: working memory, who is asking, and how to say no. */
#include <stdlib.h>

#include "fuse/internal.h"
#include "util/checked.h"

enum {
    PAGE_BYTES = 4096,
    USUAL_GROUPS = 64
};

static void worker_free(void *memory)
{
    struct worker *worker = memory;

    if (worker->ctx)
        read_ctx_free(worker->ctx);
    free(worker->bytes);
    free(worker);
}

int workers_start(struct daemon *daemon, struct error *error)
{
    return pthread_key_create(&daemon->worker_key, worker_free) == 0 ? 0 : fail_memory(error);
}

struct worker *worker_get(struct daemon *daemon, size_t size)
{
    struct worker *worker = pthread_getspecific(daemon->worker_key);

    if (!worker) {
        worker = calloc(1, sizeof *worker);
        if (!worker || pthread_setspecific(daemon->worker_key, worker) != 0) {
            free(worker);
            return NULL;
        }
    }
    if (!worker->ctx)
        worker->ctx = tree_read_ctx(daemon->tree);
    if (size > worker->capacity) {
        size = (size_t)divide_up(size, PAGE_BYTES) * PAGE_BYTES;
        free(worker->bytes);
        worker->bytes = aligned_alloc(PAGE_BYTES, size);
        worker->capacity = worker->bytes ? size : 0;
    }
    return worker->ctx && size <= worker->capacity ? worker : NULL;
}

bool caller_identify(struct caller *caller, fuse_req_t request)
{
    const struct daemon *daemon = fuse_req_userdata(request);
    const struct fuse_ctx *context = fuse_req_ctx(request);

    *caller = (struct caller){0};
    if (!daemon->serving->shared || context->uid == daemon->uid || context->uid == 0)
        return true;
    int room = 0, count = USUAL_GROUPS;
    while (count > room) {
        room = count;
        free(caller->groups);
        caller->groups = calloc((size_t)room + 1, sizeof *caller->groups);
        if (!caller->groups)
            return false;
        /* A caller in another PID namespace has only its primary group. */
        count = fuse_req_getgroups(request, room, caller->groups + 1);
    }
    caller->groups[0] = context->gid;
    caller->own = (struct visitor){context->uid, caller->groups, count > 0 ? (size_t)count + 1 : 1};
    caller->visitor = &caller->own;
    return true;
}

void caller_forget(struct caller *caller)
{
    free(caller->groups);
    *caller = (struct caller){0};
}

void reply_error(fuse_req_t request, const struct error *error)
{
    const struct daemon *daemon = fuse_req_userdata(request);
    bool own = error->code == EACCES || error->code == EISDIR;

    if (!own && error->code != ECANCELED)
        store_log(daemon->store, "%s", error->text);
    /* Never the source's own errno: one ENOSYS from open would switch every later check off. */
    fuse_reply_err(request, own || error->code == ENOMEM ? error->code : EIO);
}

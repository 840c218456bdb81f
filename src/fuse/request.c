#include "fuse/request.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "util/checked.h"

enum {
    PAGE_BYTES = 4096,
    USUAL_GROUPS = 64
};

static _Thread_local struct worker own_worker;

void worker_free(void)
{
    if (own_worker.ctx)
        read_ctx_free(own_worker.ctx);
    free(own_worker.bytes);
    own_worker = (struct worker){0};
}

struct worker *worker_get(struct daemon *daemon, size_t size)
{
    struct worker *worker = &own_worker;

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

/* Sets whether the caller has had ESTALE since its last open, and returns what was set before. */
static bool swap_retrying(fuse_req_t request, bool retrying)
{
    enum {
        THREADS_MAX = 1 << 22 /* the kernel's PID_MAX_LIMIT */
    };
    static atomic_uint bits[THREADS_MAX / 32];
    unsigned thread = (unsigned)fuse_req_ctx(request)->pid % THREADS_MAX, bit = 1U << thread % 32;
    atomic_uint *word = &bits[thread / 32];

    /* All threads of another PID namespace are 0. */
    if (thread == 0 || (!retrying && !(*word & bit)))
        return false;
    return (retrying ? atomic_fetch_or(word, bit) : atomic_fetch_and(word, ~bit)) & bit;
}

bool request_is_retry(fuse_req_t request)
{
    return swap_retrying(request, false);
}

void reply_error(fuse_req_t request, const struct error *error)
{
    const struct daemon *daemon = fuse_req_userdata(request);
    /* On ESTALE the kernel looks the name up again, and so finds the version that replaced it. */
    bool own = error->code == EACCES || error->code == EISDIR || error->code == ENOTDIR ||
               error->code == ESTALE;

    if (error->code == ESTALE)
        swap_retrying(request, true);
    if (!own && error->code != ECANCELED)
        log_line(tree_log(daemon->tree), "%s", error->text);
    /* Never the source's own errno: one ENOSYS from open would switch every later check off. */
    fuse_reply_err(request, own || error->code == ENOMEM ? error->code : EIO);
}

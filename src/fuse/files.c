#include "fuse/files.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "util/checked.h"

struct open_file {
    struct handle *handle;
    LIST_ENTRY(open_file) link;
    /* The kernel orders an open, its reads and its release; this says so to the processor too. */
    atomic_uint uses;
};

static struct open_file *file_of(const struct fuse_file_info *info)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): libfuse keeps a file's state in an integer */
    return (struct open_file *)(uintptr_t)info->fh;
}

static void file_close(struct daemon *daemon, struct open_file *file)
{
    lock_acquire(&daemon->files_lock);
    LIST_REMOVE(file, link);
    lock_release(&daemon->files_lock);
    file->uses++;
    handle_close(file->handle);
    free(file);
}

void files_close_all(struct daemon *daemon)
{
    for (struct open_file *file = LIST_FIRST(&daemon->files), *next; file; file = next) {
        next = LIST_NEXT(file, link);
        handle_close(file->handle);
        free(file);
    }
    LIST_INIT(&daemon->files);
}

/* Takes over the handle. */
static void reply_open(fuse_req_t request, struct fuse_file_info *info, struct handle *handle)
{
    struct daemon *daemon = fuse_req_userdata(request);
    struct open_file *file = calloc(1, sizeof *file);

    if (!file) {
        handle_close(handle);
        fuse_reply_err(request, ENOMEM);
        return;
    }
    file->handle = handle;
    info->fh = (uintptr_t)file;
    info->direct_io = handle_live(handle);
    info->keep_cache = handle_cacheable(handle);
    file->uses++;
    lock_acquire(&daemon->files_lock);
    LIST_INSERT_HEAD(&daemon->files, file, link);
    lock_release(&daemon->files_lock);
    if (fuse_reply_open(request, info) != 0)
        file_close(daemon, file);
}

static void op_open(fuse_req_t request, fuse_ino_t node, struct fuse_file_info *info)
{
    struct daemon *daemon = fuse_req_userdata(request);
    struct worker *worker = worker_get(daemon, 0);
    struct caller caller;
    struct error error;

    if (!caller_identify(&caller, request) || !worker) {
        fuse_reply_err(request, ENOMEM);
    } else if ((info->flags & O_ACCMODE) != O_RDONLY || (info->flags & O_TRUNC)) {
        fuse_reply_err(request, EROFS);
    } else {
        struct opening how = {worker->ctx, caller.visitor, request_is_retry(request)};
        struct handle *handle = tree_open(daemon->tree, node, &how, &error);

        if (handle)
            reply_open(request, info, handle);
        else
            reply_error(request, &error);
    }
    caller_forget(&caller);
}

/* The reply is all that was asked for, up to the end of the file, or an error: never a part. */
static void op_read(fuse_req_t request, fuse_ino_t node, size_t size, off_t offset,
                    struct fuse_file_info *info)
{
    struct open_file *file = file_of(info);
    struct worker *worker = worker_get(fuse_req_userdata(request), size);
    struct error error;

    (void)node;
    file->uses++;
    uint64_t end = handle_size(file->handle), start = min_u64((uint64_t)offset, end);
    size_t length = (size_t)min_u64(size, end - start);
    int result = worker ? 0 : fail_memory(&error);
    if (result == 0 && length > 0)
        result = handle_read(file->handle, worker->ctx, start, length, worker->bytes, &error);
    file->uses++;
    if (result < 0 && (error.code == EACCES || error.code == ESTALE))
        error.code = EIO;
    if (result < 0)
        reply_error(request, &error);
    else
        fuse_reply_buf(request, (const char *)worker->bytes, length);
}

static void op_release(fuse_req_t request, fuse_ino_t node, struct fuse_file_info *info)
{
    (void)node;
    file_close(fuse_req_userdata(request), file_of(info));
    fuse_reply_err(request, 0);
}

void files_operations(struct fuse_lowlevel_ops *operations)
{
    operations->open = op_open;
    operations->read = op_read;
    operations->release = op_release;
}

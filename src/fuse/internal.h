/* What the files of the FUSE front end share. */
#ifndef FUSE_INTERNAL_H
#define FUSE_INTERNAL_H

#include <fuse_lowlevel.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

#include "fuse/serve.h"

struct daemon {
    struct tree *tree;
    struct store *store;
    const struct serving *serving;
    struct fuse_session *session;
    char *mountpoint; /* its real path */
    dev_t device;     /* the mount's, or 0 */
    uid_t uid;
    gid_t gid;
    int ready_fd;  /* to the parent that waits for the mount, or -1 */
    int notify_fd; /* to systemd, or -1 */
    pthread_key_t worker_key;
    struct waiting *waiting;

    pthread_mutex_t files_lock;
    struct open_file *files; /* the kernel sends no release for those that outlive the mount */
};

/* One thread's working memory. */
struct worker {
    struct read_ctx *ctx;
    uint8_t *bytes;
    size_t capacity;
};

/* The user behind a request. visitor is NULL unless it is someone else. */
struct caller {
    const struct visitor *visitor;
    struct visitor own;
    gid_t *groups;
};

/* loop.c */
struct loop *loop_start(struct daemon *daemon, const sigset_t *ending, struct error *error);
/* Until the mount ends, or one of the ending signals comes. They are blocked in every thread. */
int loop_wait(struct loop *loop, struct error *error);
/* Waits for the requests that are being served. Takes NULL. */
void loop_free(struct loop *loop);

/* request.c */
int workers_start(struct daemon *daemon, struct error *error);
/* The calling thread's, with room for size bytes. NULL when memory runs out. */
struct worker *worker_get(struct daemon *daemon, size_t size);
bool caller_identify(struct caller *caller, fuse_req_t request);
void caller_forget(struct caller *caller);
/* Logs the error, unless it is the caller's own doing, and answers with the errno for it. */
void reply_error(fuse_req_t request, const struct error *error);

/* meta.c */
void op_lookup(fuse_req_t request, fuse_ino_t parent, const char *name);
void op_getattr(fuse_req_t request, fuse_ino_t node, struct fuse_file_info *info);
void op_opendir(fuse_req_t request, fuse_ino_t node, struct fuse_file_info *info);
void op_readdir(fuse_req_t request, fuse_ino_t node, size_t size, off_t offset,
                struct fuse_file_info *info);
void op_readdirplus(fuse_req_t request, fuse_ino_t node, size_t size, off_t offset,
                    struct fuse_file_info *info);
void op_statfs(fuse_req_t request, fuse_ino_t node);
void op_getxattr(fuse_req_t request, fuse_ino_t node, const char *name, size_t size);
void op_listxattr(fuse_req_t request, fuse_ino_t node, size_t size);

/* files.c */
void op_open(fuse_req_t request, fuse_ino_t node, struct fuse_file_info *info);
void op_read(fuse_req_t request, fuse_ino_t node, size_t size, off_t offset,
             struct fuse_file_info *info);
void op_release(fuse_req_t request, fuse_ino_t node, struct fuse_file_info *info);
/* Takes over the handle. If it is NULL, answers with the error. */
void reply_open(fuse_req_t request, struct fuse_file_info *info, struct handle *handle,
                const struct error *error);
void files_close_all(struct daemon *daemon);

/* waiting.c: opens that wait for a check, each on a thread of its own. */
int waiting_start(struct daemon *daemon, struct error *error);
/* Answers the request, now or later. Takes over the caller. */
void waiting_add(struct daemon *daemon, fuse_req_t request, node_id node,
                 const struct fuse_file_info *info, struct caller *caller);
/* Answers all who wait, whose check may be stuck in a slow source. */
void waiting_dismiss(struct daemon *daemon);
/* Waits for the checks to end. */
void waiting_stop(struct daemon *daemon);

/* mountpoint.c */
/* The real path, to be freed. Fails if the daemon would have to read through its own mount. */
char *mountpoint_resolve(const char *mountpoint, struct store *store, struct error *error);
bool mountpoint_is_descriptor(const char *mountpoint);
/* The device of the mount there, learnt without asking its daemon; 0 if it cannot be. */
dev_t mountpoint_device(const char *mountpoint);

/* unmounter.c: a process that can still unmount once the daemon has given up the right to. */
struct unmounter {
    pid_t pid;
    int fd;
};

int unmounter_start(struct unmounter *unmounter, const char *mountpoint, int fuse_fd,
                    struct error *error);
void unmounter_finish(struct unmounter *unmounter, bool unmount);

/* confine.c: before any thread starts. */
void confine(struct store *store);

#endif

#include "fuse/session.h"

#include <fcntl.h>
#include <linux/fuse.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "fuse/files.h"
#include "fuse/loop.h"
#include "fuse/meta.h"

/* Linux 6.6 has it, and the headers may be older than the kernel. */
#ifndef FUSE_DIRECT_IO_ALLOW_MMAP
#define FUSE_DIRECT_IO_ALLOW_MMAP (1ULL << 36)
#endif

enum {
    /* Past this the kernel holds back all read-ahead, so a source that hangs must not reach it. */
    BACKGROUND_READS_MAX = SERVERS_MAX / 2
};

struct greeting {
    struct fuse_out_header header;
    struct fuse_init_out terms;
};

static void refuse_feature(struct fuse_conn_info *connection, unsigned feature)
{
#if FUSE_MINOR_VERSION >= 17
    fuse_unset_feature_flag(connection, feature);
#else
    connection->want &= ~feature;
#endif
}

static void op_init(void *context, struct fuse_conn_info *connection)
{
    const struct daemon *daemon = context;
    const char *max_read = strstr(daemon->serving->fuse_options, "max_read=");

    /* An inode's bytes never change, and ls -l is one request for a hundred files, not for each. */
    refuse_feature(connection, FUSE_CAP_AUTO_INVAL_DATA);
    refuse_feature(connection, FUSE_CAP_READDIRPLUS_AUTO);
    /* The caller of an asynchronous O_DIRECT read cannot be killed, and we would not be told. */
    refuse_feature(connection, FUSE_CAP_ASYNC_DIO);
    connection->max_background = connection->congestion_threshold = BACKGROUND_READS_MAX;
    /* libfuse wants to be told this twice. */
    if (max_read)
        connection->max_read = (unsigned)strtoul(strchr(max_read, '=') + 1, NULL, 10);
}

static void put_options(struct buf *out, const struct serving *serving, const char *name)
{
    buf_puts(out, "-ofsname=");
    for (const char *at = name; *at; at++) {
        buf_puts(out, *at == ',' || *at == '\\' ? "\\" : "");
        buf_putc(out, *at);
    }
    buf_printf(out, ",%s%s%ssubtype=weightfs,ro,nosuid,nodev", serving->fuse_options,
               *serving->fuse_options ? "," : "", serving->shared ? "default_permissions," : "");
}

struct fuse_session *session_new(struct daemon *daemon, const char *name, struct error *error)
{
    struct fuse_lowlevel_ops operations = {
        .init = op_init,
    };
    struct fuse_args args = FUSE_ARGS_INIT(0, NULL);
    struct fuse_session *session = NULL;
    struct buf options = {0};

    meta_operations(&operations);
    files_operations(&operations);
    put_options(&options, daemon->serving, name);
    if (options.failed || fuse_opt_add_arg(&args, "weightfs") < 0 ||
        fuse_opt_add_arg(&args, options.data) < 0)
        error_set(error, ENOMEM, "out of memory");
    else if (!(session = fuse_session_new(&args, &operations, sizeof operations, daemon)))
        error_set(error, EINVAL, "libfuse refused the options");
    fuse_opt_free_args(&args);
    buf_free(&options);
    return session;
}

/* Has libfuse answer into a pipe, in place of the kernel. */
static int draft_greeting(struct fuse_session *session, const struct fuse_buf *request,
                          struct greeting *greeting)
{
    int fd = fuse_session_fd(session), device = dup(fd), ends[2] = {-1, -1};
    bool diverted = device >= 0 && pipe2(ends, O_NONBLOCK) == 0 && dup2(ends[1], fd) >= 0;

    if (diverted)
        fuse_session_process_buf(session, request);
    bool drafted = diverted && dup3(device, fd, O_CLOEXEC) >= 0 &&
                   read(ends[0], greeting, sizeof *greeting) > 0;
    close(device);
    close(ends[0]);
    close(ends[1]);
    return drafted ? 0 : -1;
}

/*
 * libfuse 3.14 passes on neither of these, whatever op_init wants. Without the first, one lookup
 * that blocks holds up its whole folder. Without the second, status.json has no shared mmap.
 */
static void add_terms(struct fuse_init_out *terms, const struct fuse_init_in *offer)
{
    terms->flags |= offer->flags & FUSE_PARALLEL_DIROPS;
#ifdef FUSE_INIT_EXT
    if (offer->flags & FUSE_INIT_EXT) {
        terms->flags |= FUSE_INIT_EXT;
        terms->flags2 |= offer->flags2 & (uint32_t)(FUSE_DIRECT_IO_ALLOW_MMAP >> 32);
    }
#endif
}

int session_greet(struct fuse_session *session, struct error *error)
{
    struct fuse_buf request = {0};
    struct greeting greeting = {0};
    bool greeted = fuse_session_receive_buf(session, &request) > 0 &&
                   draft_greeting(session, &request, &greeting) == 0;

    if (greeted) {
        add_terms(&greeting.terms, (const void *)((struct fuse_in_header *)request.mem + 1));
        greeted = write(fuse_session_fd(session), &greeting, greeting.header.len) > 0 &&
                  greeting.header.error == 0;
    }
    free(request.mem);
    return greeted ? 0 : fail_code(error, EPROTO, "the kernel did not accept the daemon");
}

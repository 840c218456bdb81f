/* weightfs extract */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/copy.h"
#include "cli/extract_plan.h"
#include "util/file.h"
#include "util/parallel.h"
#include "util/path.h"

enum {
    WRITERS = 8 /* most of their time goes in waiting for the disk */
};

struct extraction {
    struct invocation *invocation;
    struct tree *tree;
    const char *dest;
    int dest_fd;
    size_t found; /* the length of the part of dest that was there already */
    struct plan plan;
    struct read_ctx *contexts[WRITERS];
    atomic_uint_fast64_t done;
    atomic_int status;
    atomic_size_t written;
    atomic_bool halted;
};

/* Takes the last component off a path. False if that leaves "." or the root. */
static bool go_up(char *path)
{
    size_t length = path_folder_length(path);

    path[length == 0 && path[0] == '/' ? 1 : length] = '\0';
    return length > 0;
}

/* A confined process could not make DEST, so it is made first, and may be taken away again. */
static int open_dest(void *context, const struct tree *tree, struct confinement *confinement)
{
    struct extraction *job = context;
    char found[PATH_MAX];

    if (tree_is_whole(tree) && lies_within(job->dest, store_root(tree_store(tree)))) {
        say("%s: lies in SOURCE, which is never written to; extract elsewhere", job->dest);
        return EXIT_USAGE;
    }
    snprintf(found, sizeof found, "%s", job->dest);
    while (access(found, F_OK) < 0 && go_up(found))
        continue;
    job->found = strlen(found);
    if (job->dest[job->found])
        confine_allow(confinement, *found ? found : ".", MAY_PRUNE);
    if (make_folders(job->dest, 0777) < 0 ||
        (job->dest_fd = open(job->dest, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0) {
        say("%s: cannot be written to: %s", job->dest, strerror(errno));
        return EXIT_OUTPUT;
    }
    confine_allow_open(confinement, job->dest_fd, MAY_WRITE);
    return EXIT_DONE;
}

/* Removes the folders that open_dest made, if they are still empty. */
static void unmake_dest(const struct extraction *job)
{
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%s", job->dest);
    for (; strlen(path) > job->found; go_up(path))
        rmdir(path);
}

static int check_nothing_exists(const struct extraction *job)
{
    struct stat status;

    for (size_t i = 0; i < job->plan.items.count && !job->invocation->force; i++) {
        if (fstatat(job->dest_fd, job->plan.items.items[i].path, &status, AT_SYMLINK_NOFOLLOW) ==
            0) {
            say("%s/%s: exists; --force replaces it", job->dest, job->plan.items.items[i].path);
            return EXIT_USAGE;
        }
    }
    return EXIT_DONE;
}

/* Follows no link, so that nothing which DEST already holds can lead out of it. */
static int open_folder_of(int dest, const char *path)
{
    int folder = fcntl(dest, F_DUPFD_CLOEXEC, 0);

    for (const char *slash; folder >= 0 && (slash = strchr(path, '/')); path = slash + 1) {
        char name[NODE_NAME_BYTES] = "";

        memcpy(name, path, (size_t)(slash - path));
        int inner = mkdirat(folder, name, 0777) < 0 && errno != EEXIST
                        ? -1
                        : openat(folder, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        int saved = errno;
        close(folder);
        errno = saved;
        folder = inner;
    }
    return folder;
}

static int write_file(struct extraction *job, const struct item *item, const struct handle *handle,
                      struct read_ctx *ctx)
{
    int folder = open_folder_of(job->dest_fd, item->path);
    int flags = DRAFT_SYNC | (job->invocation->force ? DRAFT_REPLACE : 0), status = EXIT_OUTPUT;
    struct draft draft;
    bool writable = folder >= 0 && draft_open(&draft, folder, item->executable ? 0777 : 0666) == 0;
    struct copy copy = {.tree = job->tree,
                        .handle = handle,
                        .ctx = ctx,
                        .fd = writable ? draft.fd : -1,
                        .name = item->path,
                        .threads = job->plan.items.count < WRITERS ? processor_count() : 1,
                        .done = &job->done};

    if (writable)
        status = copy_out(&copy);
    if (writable && status != EXIT_DONE)
        draft_discard(&draft);
    else if (!writable || draft_commit(&draft, path_name(item->path), flags) < 0) {
        copy.write_errno = errno;
        say("%s/%s: cannot be written: %s", job->dest, item->path,
            folder < 0 && (errno == ENOTDIR || errno == ELOOP)
                ? "a link or a file is in the place of its directory"
                : strerror(errno));
        status = EXIT_OUTPUT;
    }
    if (status != EXIT_DONE &&
        (!writable || copy.write_errno == ENOSPC || copy.write_errno == EDQUOT))
        job->halted = true;
    if (folder >= 0)
        close(folder);
    return status;
}

/* A bad source file costs only what is built from it. A full disk ends everything. */
static void extract_one(void *context, size_t index, size_t worker)
{
    struct extraction *job = context;
    const struct item *item = &job->plan.items.items[index];
    struct error error = {ENOMEM, "out of memory"};

    if (job->halted)
        return;
    if (!job->contexts[worker])
        job->contexts[worker] = tree_read_ctx(job->tree);
    struct opening how = {.ctx = job->contexts[worker]};
    struct handle *handle = how.ctx ? tree_open(job->tree, item->node, &how, &error) : NULL;
    int status = handle ? write_file(job, item, handle, how.ctx) : read_failure(&error);
    handle_close(handle);
    job->written += status == EXIT_DONE;
    for (int seen = job->status;
         status > seen && !atomic_compare_exchange_weak(&job->status, &seen, status);)
        continue;
}

static void measure(void *context, uint64_t *done, uint64_t *total)
{
    const struct extraction *job = context;

    *done = job->done;
    *total = job->plan.bytes;
}

static int extract_all(struct extraction *job)
{
    drafts_remove_on_signal();
    struct progress *progress = progress_start("extracting", measure, job);
    parallel_for(job->plan.items.count, WRITERS, extract_one, job);
    progress_stop(progress);
    for (size_t i = 0; i < WRITERS; i++) {
        if (job->contexts[i])
            read_ctx_free(job->contexts[i]);
    }
    if (job->status != EXIT_DONE)
        say("%zu of %zu files were not extracted", job->plan.items.count - job->written,
            job->plan.items.count);
    return job->status;
}

int cmd_extract(struct invocation *invocation)
{
    struct extraction job = {
        .invocation = invocation, .dest = invocation->operands[1], .dest_fd = -1};
    int status = EXIT_DONE;

    invocation->tree.lazy = invocation->operand_count > 2;
    choose_named_views(invocation, 2);
    invocation->ask_rights = open_dest;
    invocation->job = &job;
    job.tree = open_tree(invocation, invocation->operands[0], &status);
    job.plan = (struct plan){.invocation = invocation, .tree = job.tree};
    if (job.tree)
        status = plan_extraction(&job.plan);
    if (status == EXIT_DONE)
        status = check_nothing_exists(&job);
    if (status == EXIT_DONE)
        status = extract_all(&job);
    if (job.dest_fd >= 0 && status != EXIT_DONE)
        unmake_dest(&job);
    if (job.dest_fd >= 0)
        close(job.dest_fd);
    plan_free(&job.plan);
    return close_tree(job.tree, status);
}

/* weightfs extract */
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/copy.h"
#include "util/file.h"
#include "util/map.h"
#include "util/parallel.h"
#include "util/path.h"

enum {
    WRITERS = 8 /* most of their time goes in waiting for the disk */
};

struct item {
    const char *path;
    node_id node;
    bool executable;
};

struct extraction {
    struct invocation *invocation;
    struct tree *tree;
    const char *dest;
    int dest_fd;
    VEC(struct item) items;
    struct map planned;
    struct read_ctx *contexts[WRITERS];
    uint64_t total;
    atomic_uint_fast64_t done;
    atomic_int status;
    atomic_size_t written;
    atomic_bool halted;
};

static int plan(struct extraction *job, node_id node, struct buf *path, struct error *error)
{
    struct node_info info;
    char name[NODE_NAME_BYTES];
    uint64_t position = 0;
    size_t length = path->length;

    if (path->failed)
        return fail_memory(error);
    if (tree_stat(job->tree, node, &info, error) < 0)
        return -1;
    if (!info.folder && !map_find(&job->planned, buf_text(path))) {
        char *copy = arena_string(&job->invocation->arena, buf_text(path));

        job->total += info.size;
        if (!copy || !map_add(&job->planned, copy, copy) ||
            !VEC_PUSH(&job->items, (struct item){copy, node, info.executable}))
            return fail_memory(error);
    }
    for (node_id child; (child = tree_entry(job->tree, node, &position, name));) {
        path_append(path, name, strlen(name));
        if (plan(job, child, path, error) < 0)
            return -1;
        buf_truncate(path, length);
    }
    return 0;
}

static int plan_path(struct extraction *job, const char *written)
{
    node_id node = written ? find_path(job->tree, written) : 0;
    struct error error = {ENOMEM, "out of memory"};
    struct buf path = {0};

    if (written && !node)
        return EXIT_USAGE;
    int result = written && path_resolve(&path, written, 0) ? plan(job, node, &path, &error) : -1;
    buf_free(&path);
    return result < 0 ? read_failure(&error) : EXIT_DONE;
}

/* With no PATH: params/, or if there is no main checkpoint, that of each. */
static int plan_all(struct extraction *job)
{
    struct invocation *invocation = job->invocation;
    const struct checkpoint *checkpoint;
    int status = EXIT_DONE;

    for (size_t i = 2; i < invocation->operand_count && status == EXIT_DONE; i++)
        status = plan_path(job, invocation->operands[i]);
    if (invocation->operand_count > 2)
        return status;
    if (tree_main(job->tree))
        return plan_path(job, "params");
    for (size_t i = 0; status == EXIT_DONE && (checkpoint = tree_checkpoint(job->tree, i)); i++) {
        if (checkpoint->params.list.count > 0)
            status = plan_path(
                job, arena_printf(&invocation->arena, "%s%s/params",
                                  checkpoint == tree_average(job->tree) ? "" : "checkpoints/",
                                  checkpoint->name));
    }
    if (status != EXIT_DONE || job->items.count > 0)
        return status;
    say("%s: holds no tensor; name what to extract, such as \"files\"", invocation->operands[0]);
    return EXIT_USAGE;
}

static int open_dest(struct extraction *job)
{
    const char *root = store_root(tree_store(job->tree));
    struct stat status;

    if (tree_is_whole(job->tree) && lies_within(job->dest, root)) {
        say("%s: lies in SOURCE, which is never written to; extract elsewhere", job->dest);
        return EXIT_USAGE;
    }
    if (make_folders(job->dest, 0777) < 0 ||
        (job->dest_fd = open(job->dest, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0) {
        say("%s: cannot be written to: %s", job->dest, strerror(errno));
        return EXIT_FAILED;
    }
    for (size_t i = 0; i < job->items.count && !job->invocation->force; i++) {
        if (fstatat(job->dest_fd, job->items.items[i].path, &status, AT_SYMLINK_NOFOLLOW) == 0) {
            say("%s/%s: exists; --force replaces it", job->dest, job->items.items[i].path);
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
    int flags = DRAFT_SYNC | (job->invocation->force ? DRAFT_REPLACE : 0), status = EXIT_FAILED;
    struct draft draft;
    bool writable = folder >= 0 && draft_open(&draft, folder, item->executable ? 0777 : 0666) == 0;
    struct copy copy = {.tree = job->tree,
                        .handle = handle,
                        .ctx = ctx,
                        .fd = writable ? draft.fd : -1,
                        .name = item->path,
                        .threads = job->items.count < WRITERS ? processor_count() : 1,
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
        status = EXIT_FAILED;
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
    const struct item *item = &job->items.items[index];
    struct error error = {ENOMEM, "out of memory"};

    if (job->halted)
        return;
    if (!job->contexts[worker])
        job->contexts[worker] = tree_read_ctx(job->tree);
    struct opening how = {.ctx = job->contexts[worker], .may_wait = true};
    struct handle *handle = how.ctx ? tree_open(job->tree, item->node, &how, &error) : NULL;
    int status = handle ? write_file(job, item, handle, how.ctx) : read_failure(&error);
    handle_close(handle);
    if (status == EXIT_DONE)
        job->written++;
    else
        job->status = status;
}

static void measure(void *context, uint64_t *done, uint64_t *total)
{
    const struct extraction *job = context;

    *done = job->done;
    *total = job->total;
}

static int extract_all(struct extraction *job)
{
    struct progress *progress = progress_start("extracting", measure, job);

    parallel_for(job->items.count, WRITERS, extract_one, job);
    progress_stop(progress);
    for (size_t i = 0; i < WRITERS; i++) {
        if (job->contexts[i])
            read_ctx_free(job->contexts[i]);
    }
    if (job->status != EXIT_DONE)
        say("%zu of %zu files were not extracted", job->items.count - job->written,
            job->items.count);
    return job->status;
}

int cmd_extract(struct invocation *invocation)
{
    struct extraction job = {
        .invocation = invocation, .dest = invocation->operands[1], .dest_fd = -1};
    int status = EXIT_DONE;

    choose_named_views(invocation, 2);
    job.tree = open_tree(invocation, invocation->operands[0], &status);
    if (!job.tree)
        return status;
    status = plan_all(&job);
    if (status == EXIT_DONE)
        status = open_dest(&job);
    if (status == EXIT_DONE)
        status = extract_all(&job);
    if (job.dest_fd >= 0)
        close(job.dest_fd);
    free(job.items.items);
    map_free(&job.planned);
    tree_free(job.tree);
    return status;
}

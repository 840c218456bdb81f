#include "cli/write_files.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/copy.h"
#include "cli/finished.h"
#include "cli/nan_guard.h"
#include "source/remote/remote.h"
#include "util/file.h"
#include "util/parallel.h"
#include "util/path.h"

enum {
    WRITERS = 8,          /* most of their time goes in waiting for the disk */
    OPEN_DRAFTS_MAX = 256 /* later ones wait under a hidden name, to spare descriptors */
};

/* A file that is written, but must wait for the others before it gets its name. */
struct waiting {
    int folder;
    bool owns_folder; /* else it shares that of the item before it */
    bool written;
    struct draft draft;
};

struct writer {
    const struct file_writing *how;
    const struct item *items;
    size_t count;
    struct tree *tree;
    size_t threads;          /* for each file */
    struct waiting *waiting; /* for each item; NULL if none waits */
    struct read_ctx *contexts[WRITERS];
    struct meter meter;
    atomic_int status;
    atomic_size_t named;
    atomic_bool halted;
};

/* Follows no link, so that nothing which the destination already holds can lead out of it. */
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

static int cannot_write(const struct writer *job, const struct item *item)
{
    say("%s/%s: cannot be written: %s", job->how->label, item->path,
        errno == ENOTDIR || errno == ELOOP ? "a link or a file is in the place of its directory"
                                           : strerror(errno));
    return EXIT_OUTPUT;
}

static void note_status(struct writer *job, int status)
{
    for (int seen = job->status;
         status > seen && !atomic_compare_exchange_weak(&job->status, &seen, status);)
        continue;
    if (status != EXIT_DONE && job->how->all_or_none)
        job->halted = true;
}

static struct handle *open_item(struct writer *job, const struct item *item, size_t worker,
                                struct error *error)
{
    if (!job->contexts[worker] && !(job->contexts[worker] = tree_read_ctx(job->tree)))
        return fail_memory_null(error);
    return tree_open(job->tree, item->node, &(struct opening){.ctx = job->contexts[worker]}, error);
}

/* A full disk ends everything. After a failure there is no draft. */
static int fill_draft(struct writer *job, const struct item *item, struct copy *copy, int folder,
                      struct draft *draft)
{
    if (folder < 0 || draft_open(draft, folder, item->executable ? 0777 : 0666) < 0) {
        job->halted = true;
        return cannot_write(job, item);
    }
    copy->fd = draft->fd;
    int status = copy_out(copy);
    if (copy->write_errno == ENOSPC || copy->write_errno == EDQUOT)
        job->halted = true;
    if (status != EXIT_DONE)
        draft_discard(draft);
    return status;
}

static int give_name(struct writer *job, const struct item *item, struct draft *draft)
{
    if (draft_commit(draft, path_name(item->path),
                     DRAFT_SYNC | (job->how->replace ? DRAFT_REPLACE : 0)) == 0) {
        job->named++;
        return EXIT_DONE;
    }
    if (errno == ENOSPC || errno == EDQUOT)
        job->halted = true;
    return cannot_write(job, item);
}

static int write_now(struct writer *job, const struct item *item, struct copy *copy)
{
    int folder = open_folder_of(job->how->folder, item->path);
    struct draft draft;
    int status = fill_draft(job, item, copy, folder, &draft);

    if (status == EXIT_DONE)
        status = give_name(job, item, &draft);
    if (folder >= 0)
        close(folder);
    return status;
}

static int write_for_later(struct writer *job, size_t index, struct copy *copy)
{
    struct waiting *file = &job->waiting[index];
    int status = fill_draft(job, &job->items[index], copy, file->folder, &file->draft);

    if (status != EXIT_DONE)
        return status;
    if (fsync(file->draft.fd) < 0 || (index >= OPEN_DRAFTS_MAX && draft_close(&file->draft) < 0)) {
        draft_discard(&file->draft);
        return cannot_write(job, &job->items[index]);
    }
    file->written = true;
    return EXIT_DONE;
}

static void write_one(void *context, size_t index, size_t worker)
{
    struct writer *job = context;
    const struct item *item = &job->items[index];
    const struct derive_options *options = &job->how->list->selection->options->derive;
    struct nan_guard guard = {.retyped = options->has_dtype || options->like};
    struct error error;

    if (job->halted)
        return;
    struct handle *handle = open_item(job, item, worker, &error);
    bool guarded = job->how->refuse_nan && item_has_tensors(item);
    struct copy copy = {.tree = job->tree,
                        .handle = handle,
                        .ctx = job->contexts[worker],
                        .name = item->path,
                        .threads = job->threads,
                        .meter = &job->meter,
                        .halted = &job->halted,
                        .to_disk = true,
                        .guard = guarded ? &guard : NULL};
    if (!handle || (guarded && nan_guard_start(&guard, handle, copy.ctx, &error) < 0))
        note_status(job, read_failure(&error));
    else
        note_status(job, job->waiting ? write_for_later(job, index, &copy)
                                      : write_now(job, item, &copy));
    nan_guard_free(&guard);
    handle_close(handle);
}

/* ---- Files that wait ---- */

static bool share_folder(const char *a, const char *b)
{
    return path_folder_length(a) == path_folder_length(b) &&
           strncmp(a, b, path_folder_length(a)) == 0;
}

static int open_folders(struct writer *job)
{
    if (!(job->waiting = calloc(job->count + 1, sizeof *job->waiting)))
        return out_of_memory();
    for (size_t i = 0; i < job->count; i++) {
        struct waiting *file = &job->waiting[i];
        bool own = i == 0 || !share_folder(job->items[i - 1].path, job->items[i].path);

        file->folder = own ? open_folder_of(job->how->folder, job->items[i].path) : file[-1].folder;
        if (file->folder < 0)
            return cannot_write(job, &job->items[i]);
        file->owns_folder = own;
    }
    return EXIT_DONE;
}

/* Under verify=stream, a source may have failed since a file was read from it. */
static void drop_failed(struct writer *job)
{
    struct error error;

    for (size_t i = 0; i < job->count; i++) {
        struct waiting *file = &job->waiting[i];
        struct handle *handle = file->written ? open_item(job, &job->items[i], 0, &error) : NULL;

        if (file->written && !handle) {
            note_status(job, read_failure(&error));
            draft_discard(&file->draft);
            file->written = false;
        }
        handle_close(handle);
    }
}

static void name_waiting(struct writer *job)
{
    bool all_or_none = job->how->all_or_none;

    drafts_hold_signals(true);
    if (job->how->before_naming && job->status == EXIT_DONE)
        note_status(job, job->how->before_naming(job->how->context));
    for (size_t i = 0; i < job->count; i++) {
        struct waiting *file = &job->waiting[i];
        bool wanted = file->written && (!all_or_none || job->status == EXIT_DONE);

        if (file->written && !wanted)
            draft_discard(&file->draft);
        int status = wanted ? give_name(job, &job->items[i], &file->draft) : EXIT_DONE;
        file->written = wanted && status == EXIT_DONE;
        note_status(job, status);
    }
    for (size_t i = job->count; i-- > 0;) {
        const struct waiting *file = &job->waiting[i];

        if (file->written && all_or_none && job->status != EXIT_DONE)
            unlinkat(file->folder, path_name(job->items[i].path), 0);
        if (file->owns_folder && fsync(file->folder) < 0 && errno != EINVAL)
            note_status(job, cannot_write(job, &job->items[i]));
        if (file->owns_folder)
            close(file->folder);
    }
    drafts_hold_signals(false);
}

/* ---- All of them ---- */

int write_files(const struct file_writing *how)
{
    const struct selection *selection = how->list->selection;
    struct writer job = {.how = how,
                         .items = how->list->items.items,
                         .count = how->list->items.count,
                         .meter.total = file_list_bytes(how->list),
                         .tree = selection->tree};
    bool streamed = selection->options->store.verify == VERIFY_STREAM;
    /* Whole shards of a remote model go one by one, so that what was checked is still cached. */
    size_t writers = how->all_or_none && remote_is_url(selection->source) ? 1 : WRITERS;

    job.threads = job.count < WRITERS || how->all_or_none ? processor_count() : 1;
    if (streamed || how->all_or_none)
        job.status = open_folders(&job);
    if (job.status == EXIT_DONE) {
        struct progress *progress = progress_start(how->verb, measure_meter, &job.meter);

        parallel_for(job.count, writers, write_one, &job);
        progress_stop(progress);
    }
    if (job.waiting && streamed)
        drop_failed(&job);
    if (job.waiting)
        name_waiting(&job);
    free(job.waiting);
    for (size_t i = 0; i < WRITERS; i++) {
        if (job.contexts[i])
            read_ctx_free(job.contexts[i]);
    }
    if (job.status != EXIT_DONE && !how->all_or_none)
        say("%zu of %zu files were not extracted", job.count - job.named, job.count);
    return job.status;
}

/*
 * The remote back end by itself, for what a mount does not show: exact ranges, identities and
 * codes.
 *
 *   driver URL CACHE SIZE STEP...      CACHE may be "none". The steps are run in order:
 *
 *   root                  the root and the file        list                every file, recursively
 *   stat PATH             its type and size            read PATH AT COUNT  the bytes
 *   cat PATH              all of it, on 16 threads     whole PATH          remote_is_whole
 *   forget PATH           remote_forget                progress            bytes fetched and cached
 *   interrupt             the next step is given up    shell COMMAND
 *
 * A step that fails says so on standard error, the rest go on, and the status is 1.
 */
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "source/remote/remote.h"
#include "util/checked.h"
#include "util/parallel.h"
#include "util/path.h"

enum {
    CAT_THREADS = 16,
    CAT_STEP = 1000003, /* no multiple of a block */
};

struct copy {
    struct backend_file *file;
    uint8_t *bytes;
    atomic_bool failed;
    struct error *error;
};

static struct backend *backend;
static bool giving_up;

static void log_line(void *context, const char *text)
{
    (void)context;
    fprintf(stderr, "note: %s\n", text);
}

static bool is_giving_up(void *context)
{
    (void)context;
    return giving_up;
}

static int show_entry(void *folder, const char *name, const struct file_info *info,
                      struct error *error)
{
    struct buf path = {0};
    int result = 0;

    buf_puts(&path, folder);
    path_append(&path, name, strlen(name));
    if (info->type == FILE_FOLDER)
        result = backend->ops->list(backend, path.data, show_entry, path.data, error);
    else
        printf("%s\t%" PRIu64 "\t%s\t%" PRIx64 "\n", path.data, info->identity.size,
               info->digest ? info->digest : "-", info->identity.inode);
    buf_free(&path);
    return result;
}

static void copy_step(void *context, size_t index, size_t worker)
{
    struct copy *copy = context;
    uint64_t at = (uint64_t)index * CAT_STEP;
    size_t length = (size_t)min_u64(CAT_STEP, copy->file->identity.size - at);
    struct error error;

    (void)worker;
    if (backend->ops->read(backend, copy->file, at, length, copy->bytes + at, &error) < 0 &&
        !atomic_exchange(&copy->failed, true))
        *copy->error = error;
}

static int print_range(struct backend_file *file, char **range, struct error *error)
{
    size_t size = (size_t)(range ? strtoull(range[1], NULL, 0) : file->identity.size);
    struct copy copy = {.file = file, .bytes = malloc(size + 1), .error = error};

    if (!copy.bytes)
        return fail_memory(error);
    if (range)
        copy.failed = backend->ops->read(backend, file, strtoull(range[0], NULL, 0), size,
                                         copy.bytes, error) < 0;
    else
        parallel_for((size_t)divide_up(size, CAT_STEP), CAT_THREADS, copy_step, &copy);
    if (!copy.failed)
        fwrite(copy.bytes, 1, size, stdout);
    free(copy.bytes);
    return copy.failed ? -1 : 0;
}

static bool is(char **step, const char *name)
{
    return strcmp(*step, name) == 0;
}

static int use_file(char **step, struct error *error)
{
    struct backend_file *file = backend->ops->open(backend, step[1], error);
    int result = 0;

    if (!file)
        return -1;
    if (is(step, "whole"))
        puts(remote_is_whole(backend, file) ? "whole" : "partial");
    else if (is(step, "forget"))
        puts(remote_forget(backend, file, 0, file->identity.size) ? "again" : "final");
    else
        result = print_range(file, is(step, "read") ? step + 2 : NULL, error);
    backend->ops->close(backend, file);
    return result;
}

static int run_step(char **step, const char *file, struct error *error)
{
    static const char *const types[] = {"absent", "file", "folder", "other"};
    struct remote_progress progress = remote_progress(backend);
    struct file_info info;

    if (is(step, "root"))
        printf("%s %s\n", backend->root, file ? file : "-");
    else if (is(step, "progress"))
        printf("%" PRIu64 " %" PRIu64 "\n", progress.fetched, progress.cached);
    else if (is(step, "list"))
        return backend->ops->list(backend, "", show_entry, "", error);
    else if (is(step, "shell")) /* NOLINTNEXTLINE(cert-env33-c): that is what the step is for */
        return system(step[1]) == 0 ? 0 : fail(error, "the command failed");
    else if (!is(step, "stat"))
        return is(step, "interrupt") ? 0 : use_file(step, error);
    else if (backend->ops->stat(backend, step[1], &info, error) < 0)
        return -1;
    else
        printf("%s %" PRIu64 "\n", types[info.type], info.identity.size);
    return 0;
}

static int words_of(char **step)
{
    if (is(step, "root") || is(step, "list") || is(step, "progress") || is(step, "interrupt"))
        return 1;
    return is(step, "read") ? 4 : 2;
}

static int report(const struct error *error)
{
    fprintf(stderr, "%s: %s\n", strerrorname_np(error->code), error->text);
    return EXIT_FAILURE;
}

int main(int argc, char **argv)
{
    struct remote_options options = {
        .prefetch = REMOTE_PREFETCH_DEFAULT, .log = log_line, .interrupted = is_giving_up};
    struct error error;
    const char *file;
    int status = EXIT_SUCCESS;

    if (argc < 4)
        return 2;
    options.cache = is(argv + 2, "none") ? NULL : argv[2];
    options.cache_size = strtoull(argv[3], NULL, 0);
    backend = remote_open(argv[1], &options, &file, &error);
    if (!backend)
        return report(&error);
    for (int i = 4; i < argc && i + words_of(argv + i) <= argc; i += words_of(argv + i)) {
        if (run_step(argv + i, file, &error) < 0)
            status = report(&error);
        giving_up = is(argv + i, "interrupt");
        fflush(stdout);
    }
    backend->ops->free(backend);
    return status;
}

#include "cli/export_part.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "util/file.h"
#include "util/path.h"
#include "util/text.h"

/*
 * The first part to end leaves this file, so that no folder gets shards of two models, as it would
 * if ::latest moved between two parts. The last part to end removes it.
 */
#define MARK_NAME ".weightfs-export"

enum {
    MARK_BYTES = 2 * SHA256_BYTES
};

struct part {
    const struct file_writing *how;
    struct map names; /* at the top of the finished folder */
    char mark[MARK_BYTES + 1];
};

static void describe_sources(struct buf *text, const source_list *sources)
{
    for (size_t i = 0; i < sources->count; i++) {
        const char *path = source_path(sources->items[i]);
        struct timespec modified = source_modified(sources->items[i]);

        /* What an option names may be mounted elsewhere on another machine. */
        buf_printf(text, "\n%s %lld.%09ld", path[0] == '/' ? path_name(path) : path,
                   (long long)modified.tv_sec, modified.tv_nsec);
    }
}

/*
 * What must be the same on every machine: the files read, the files written, and N. Steps may
 * differ in nothing but their folder's name or their times, and to hash them would cost each part
 * the whole.
 */
static bool describe(const struct finished *model, char mark[MARK_BYTES + 1])
{
    const struct derive_options *options = &model->selection.options->derive;
    struct buf text = {0};
    uint8_t digest[SHA256_BYTES] = {0};

    buf_printf(&text, "%zu %d %g", model->files.invocation->parts,
               options->has_dtype ? (int)options->dtype : -1, options->decay);
    for (size_t i = 0; i < options->average_count; i++)
        buf_printf(&text, " %g", options->averages[i].weight);
    for (size_t i = 0; i < options->lora_count; i++)
        buf_printf(&text, " %g", options->loras[i].weight);
    buf_printf(&text, "\n%s %s", path_name(tree_root(model->selection.tree)),
               model->selection.named->path);
    describe_sources(&text, &model->selection.named->files);
    describe_sources(&text, &model->selection.named->headers);
    for (size_t i = 0; i < model->files.items.count; i++) {
        buf_printf(&text, "\n%s ", model->files.items.items[i].path);
        buf_put_u64(&text, model->files.items.items[i].size);
    }
    bool made = !text.failed && sha256(text.data, text.length, digest);
    hex_encode(digest, sizeof digest, mark);
    buf_free(&text);
    return made;
}

static bool note_names(struct part *part, const struct file_list *files)
{
    for (size_t i = 0; i < files->items.count; i++) {
        const char *path = files->items.items[i].path;

        if (!map_put(&part->names, path, strcspn(path, "/"), part))
            return false;
    }
    return true;
}

/* Counts the names of the finished folder that are there, and refuses any other. */
static int look_at_folder(const struct part *part, size_t *present)
{
    DIR *folder = opendir(part->how->label);
    int status = EXIT_DONE;

    if (!folder)
        return write_failure(part->how->label);
    *present = 0;
    for (const struct dirent *entry; status == EXIT_DONE && (entry = readdir(folder));) {
        const char *name = entry->d_name;

        if (map_find(&part->names, name)) {
            ++*present;
        } else if (!is_one_of(name, ". .. " MARK_NAME) && !starts_with(name, DRAFT_PREFIX) &&
                   !starts_with(name, ".nfs")) {
            say("%s/%s: is no file of this export; give its parts a folder of their own",
                part->how->label, name);
            status = EXIT_USAGE;
        }
    }
    closedir(folder);
    return status;
}

static int check_mark(const struct part *part)
{
    char found[MARK_BYTES + 1] = "";
    int fd = openat(part->how->folder, MARK_NAME, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);

    if (fd < 0)
        return errno == ENOENT ? EXIT_DONE : write_failure(part->how->label);
    bool same = read_at(fd, found, MARK_BYTES, 0) == MARK_BYTES && strcmp(found, part->mark) == 0;
    close(fd);
    if (same)
        return EXIT_DONE;
    say("%s: holds a part of another step, or one made with other options or another N; give every "
        "part the same files, with the same times, and name the step if the run goes on",
        part->how->label);
    return EXIT_USAGE;
}

static int leave_mark(void *context)
{
    const struct part *part = context;

    if (draft_write_whole(part->how->folder, MARK_NAME, part->mark, MARK_BYTES, DRAFT_SYNC) == 0)
        return EXIT_DONE;
    return errno == EEXIST ? check_mark(part) : write_failure(part->how->label);
}

static int keep_own_files(struct file_list *files, const struct file_writing *how)
{
    size_t own = files->invocation->part - 1, shards = 0, kept = 0;

    for (size_t i = 0; i < files->items.count; i++) {
        const struct item *item = &files->items.items[i];

        if ((item_has_tensors(item) ? shards++ % files->invocation->parts : 0) != own)
            continue;
        if (faccessat(how->folder, item->path, F_OK, 0) == 0) {
            say("%s/%s: exists, and export never writes over anything; has this part run before?",
                how->label, item->path);
            return EXIT_USAGE;
        }
        files->items.items[kept++] = *item;
    }
    files->items.count = kept;
    return EXIT_DONE;
}

int export_part(struct finished *model, struct file_writing *how)
{
    struct part part = {.how = how};
    size_t present = 0;
    int status = describe(model, part.mark) && note_names(&part, &model->files)
                     ? look_at_folder(&part, &present)
                     : out_of_memory();

    if (status == EXIT_DONE)
        status = check_mark(&part);
    if (status == EXIT_DONE)
        status = keep_own_files(&model->files, how);
    how->before_naming = leave_mark;
    how->context = &part;
    if (status == EXIT_DONE)
        status = write_files(how);
    if (status == EXIT_DONE && (status = look_at_folder(&part, &present)) == EXIT_DONE &&
        present == part.names.count)
        unlinkat(how->folder, MARK_NAME, 0);
    map_free(&part.names);
    return status;
}

/* weightfs extract */
#include <fcntl.h>
#include <sys/stat.h>

#include "cli/destination.h"
#include "cli/paths.h"
#include "cli/write_files.h"
#include "util/file.h"

struct extraction {
    const char *path;
    struct destination dest;
};

static int open_dest(void *context, const struct tree *tree, struct confinement *confinement)
{
    struct extraction *job = context;
    int status = check_outside_source(job->path, tree);

    return status == EXIT_DONE ? destination_open(&job->dest, job->path, confinement, MAY_WRITE)
                               : status;
}

static int check_nothing_exists(const struct file_list *list, const struct destination *dest)
{
    struct stat status;

    for (size_t i = 0; i < list->items.count; i++) {
        if (fstatat(dest->fd, list->items.items[i].path, &status, AT_SYMLINK_NOFOLLOW) == 0) {
            say("%s/%s: exists; --force replaces it", dest->path, list->items.items[i].path);
            return EXIT_USAGE;
        }
    }
    return EXIT_DONE;
}

int cmd_extract(struct invocation *invocation)
{
    struct extraction job = {.path = invocation->operands[1]};
    struct selection selection;
    struct file_list list = {.invocation = invocation, .selection = &selection};

    invocation->tree.lazy = invocation->operand_count > 2;
    invocation->ask_rights = open_dest;
    invocation->job = &job;
    invocation->tree.store.scratch = job.path;
    int status = open_for_paths(invocation, &selection, 2);
    if (status == EXIT_DONE)
        status = list_extraction(&list);
    if (status == EXIT_DONE && !invocation->force)
        status = check_nothing_exists(&list, &job.dest);
    if (status == EXIT_DONE) {
        drafts_remove_on_signal();
        status = write_files(&(struct file_writing){.list = &list,
                                                    .folder = job.dest.fd,
                                                    .label = job.path,
                                                    .verb = "extracting",
                                                    .replace = invocation->force});
    }
    destination_close(&job.dest, status);
    file_list_free(&list);
    return selection_close(&selection, status);
}

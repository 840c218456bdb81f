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

static int check_nothing_exists(const struct plan *plan, const struct destination *dest)
{
    struct stat status;

    for (size_t i = 0; i < plan->items.count; i++) {
        if (fstatat(dest->fd, plan->items.items[i].path, &status, AT_SYMLINK_NOFOLLOW) == 0) {
            say("%s/%s: exists; --force replaces it", dest->path, plan->items.items[i].path);
            return EXIT_USAGE;
        }
    }
    return EXIT_DONE;
}

int cmd_extract(struct invocation *invocation)
{
    struct extraction job = {.path = invocation->operands[1]};
    struct selection selection;
    struct plan plan = {.invocation = invocation, .selection = &selection};

    invocation->tree.lazy = invocation->operand_count > 2;
    invocation->ask_rights = open_dest;
    invocation->job = &job;
    invocation->tree.store.scratch = job.path;
    int status = open_for_paths(invocation, &selection, 2);
    if (status == EXIT_DONE)
        status = plan_extraction(&plan);
    if (status == EXIT_DONE && !invocation->force)
        status = check_nothing_exists(&plan, &job.dest);
    if (status == EXIT_DONE) {
        drafts_remove_on_signal();
        status = write_files(&(struct file_writing){.plan = &plan,
                                                    .folder = job.dest.fd,
                                                    .label = job.path,
                                                    .verb = "extracting",
                                                    .replace = invocation->force});
    }
    destination_close(&job.dest, status);
    plan_free(&plan);
    return selection_close(&selection, status);
}

/* Steps that several commands take. */
#include <string.h>
#include <unistd.h>

#include "cli/cli.h"
#include "source/remote/remote.h"
#include "util/file.h"
#include "util/text.h"

const char *source_label(struct invocation *invocation, const char *source)
{
    struct buf text = {0};

    remote_put_public_url(&text, source);
    const char *label = text.failed ? NULL : arena_string(&invocation->arena, buf_text(&text));
    buf_free(&text);
    return label ? label : "SOURCE";
}

static bool under_folder(const char *path, const char *folder)
{
    while (!starts_with(path, folder) && (path = strchr(path, '/')))
        path++;
    return path != NULL;
}

bool is_bookkeeping(const char *path)
{
    return under_folder(path, ".git/") || under_folder(path, ".cache/huggingface/") ||
           under_folder(path, ".locks/") || starts_with(path, DRAFT_PREFIX) ||
           (!strchr(path, '/') && ends_with(path, ".seal"));
}

int read_status(const struct error *error)
{
    return error->code == EINVAL || error->code == ENOENT ? EXIT_FAILED : EXIT_SOURCE;
}

int read_failure(const struct error *error)
{
    say_error(error);
    return read_status(error);
}

int out_of_memory(void)
{
    say("out of memory");
    return EXIT_SOURCE;
}

int write_failure(const char *name)
{
    say("%s: cannot be written: %s", name, strerror(errno));
    return EXIT_OUTPUT;
}

static bool has_written;

bool output_has_begun(void)
{
    return has_written;
}

int put_output(struct buf *out)
{
    if (out->failed)
        return out_of_memory();
    has_written |= out->length > 0;
    int status = write_all(STDOUT_FILENO, out->data, out->length) < 0
                     ? write_failure("standard output")
                     : EXIT_DONE;
    buf_truncate(out, 0);
    return status;
}

/* Steps that several commands take. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/cli.h"
#include "source/remote/remote.h"
#include "util/file.h"
#include "util/path.h"
#include "util/text.h"

const char *source_label(struct invocation *invocation, const char *source)
{
    struct buf text = {0};

    remote_put_public_url(&text, source);
    const char *label = text.failed ? NULL : arena_string(&invocation->arena, buf_text(&text));
    buf_free(&text);
    return label ? label : "SOURCE";
}

void choose_named_views(struct invocation *invocation, size_t first)
{
    for (size_t i = first; i < invocation->operand_count; i++) {
        for (const char *at = invocation->operands[i]; *at; at += strspn(at, "/")) {
            size_t length = strcspn(at, "/");

            invocation->tree.views |= view_named(at, length) & ~views_by_default();
            at += length;
        }
    }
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

int put_output(struct buf *out)
{
    if (out->failed)
        return out_of_memory();
    int status = write_all(STDOUT_FILENO, out->data, out->length) < 0
                     ? write_failure("standard output")
                     : EXIT_DONE;
    buf_truncate(out, 0);
    return status;
}

/* People give a tensor's name as ls shows it, or with the suffix of another view. */
static bool suggest_tensor(const struct tree *tree, const char *path)
{
    const struct checkpoint *main = tree_main(tree);
    const char *name = path_name(path), *dot = strrchr(name, '.');
    const struct tensor *tensor = main ? tensor_set_find(&main->params, name, strlen(name)) : NULL;

    if (main && !tensor && dot)
        tensor = tensor_set_find(&main->params, name, (size_t)(dot - name));
    if (!tensor || !tree_resolve(tree, "params"))
        return false;
    say("%s: is not in the tree; did you mean \"params/%s.%s\"?", path,
        main->params.stems[tensor - main->params.list.items], dtype_info(tensor->type)->name);
    return true;
}

node_id find_path(const struct tree *tree, const char *path)
{
    node_id node = tree_resolve(tree, path);

    if (node || suggest_tensor(tree, path))
        return node;
    if (!tree_main(tree) && tree_checkpoint(tree, 0) && view_named(path, strcspn(path, "/")))
        say("%s: SOURCE has no main checkpoint; name one, as in checkpoints/%s/%s", path,
            tree_checkpoint(tree, 0)->name, path);
    else
        say("%s: is not in the tree; a tensor is params/NAME.TYPE, as \"weightfs ls\" lists them",
            path);
    return 0;
}

/* weightfs cat */
#include <fcntl.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/copy.h"
#include "util/parallel.h"

enum {
    PIPE_BYTES = 1 << 20
};

static int check_paths(const struct invocation *invocation, const struct tree *tree)
{
    for (size_t i = 1; i < invocation->operand_count; i++) {
        node_id node = find_path(tree, invocation->operands[i]);

        if (!node)
            return EXIT_USAGE;
        if (tree_is_folder(tree, node)) {
            say("%s: is a directory; \"weightfs extract\" copies those", invocation->operands[i]);
            return EXIT_USAGE;
        }
    }
    return EXIT_DONE;
}

/* It stops at the first failure: bytes that followed would lie at the wrong offsets. */
int cmd_cat(struct invocation *invocation)
{
    int status = EXIT_DONE;

    invocation->tree.lazy = true;
    choose_named_views(invocation, 1);
    struct tree *tree = open_tree(invocation, invocation->operands[0], &status);
    if (!tree)
        return status;
    struct opening how = {.ctx = tree_read_ctx(tree)};
    struct error error = {ENOMEM, "out of memory"};
    struct copy copy = {.tree = tree,
                        .ctx = how.ctx,
                        .fd = STDOUT_FILENO,
                        .name = "standard output",
                        .threads = processor_count()};

    status = how.ctx ? check_paths(invocation, tree) : read_failure(&error);
    fcntl(STDOUT_FILENO, F_SETPIPE_SZ, PIPE_BYTES);
    for (size_t i = 1; i < invocation->operand_count && status == EXIT_DONE; i++) {
        struct handle *handle =
            tree_open(tree, tree_resolve(tree, invocation->operands[i]), &how, &error);

        copy.handle = handle;
        status = handle ? copy_out(&copy) : read_failure(&error);
        handle_close(handle);
    }
    if (how.ctx)
        read_ctx_free(how.ctx);
    return close_tree(tree, status);
}

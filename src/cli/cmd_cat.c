/* weightfs cat */
#include <fcntl.h>
#include <unistd.h>

#include "cli/copy.h"
#include "cli/paths.h"
#include "util/parallel.h"

enum {
    PIPE_BYTES = 1 << 20
};

static int check_paths(const struct invocation *invocation, struct selection *selection)
{
    struct option_use use = {0};

    for (size_t i = 1; i < invocation->operand_count; i++) {
        node_id node = find_path(selection, invocation->operands[i]);

        if (!node)
            return EXIT_USAGE;
        if (tree_is_folder(selection->tree, node)) {
            say("%s: is a directory; \"weightfs extract\" copies those", invocation->operands[i]);
            return EXIT_USAGE;
        }
        option_use_add(&use, selection, invocation->operands[i]);
    }
    return option_use_check(&use, selection);
}

/* It stops at the first failure: bytes that followed would lie at the wrong offsets. */
int cmd_cat(struct invocation *invocation)
{
    struct selection selection;

    invocation->tree.lazy = true;
    int status = open_for_paths(invocation, &selection, 1);
    if (status != EXIT_DONE)
        return selection_close(&selection, status);
    struct tree *tree = selection.tree;
    struct opening how = {.ctx = tree_read_ctx(tree)};
    struct error error = {ENOMEM, "out of memory"};
    struct copy copy = {.tree = tree,
                        .ctx = how.ctx,
                        .fd = STDOUT_FILENO,
                        .name = "standard output",
                        .threads = processor_count()};

    status = how.ctx ? check_paths(invocation, &selection) : read_failure(&error);
    fcntl(STDOUT_FILENO, F_SETPIPE_SZ, PIPE_BYTES);
    for (size_t i = 1; i < invocation->operand_count && status == EXIT_DONE; i++) {
        struct handle *handle =
            tree_open(tree, resolve_path(&selection, invocation->operands[i]), &how, &error);

        copy.handle = handle;
        status = handle ? copy_out(&copy) : read_failure(&error);
        handle_close(handle);
    }
    if (how.ctx)
        read_ctx_free(how.ctx);
    return selection_close(&selection, status);
}

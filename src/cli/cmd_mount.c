/* weightfs mount */
#include "cli/cli.h"
#include "fuse/serve.h"

int cmd_mount(struct invocation *invocation)
{
    const char *source = invocation->operands[0];
    struct serving serving = {
        .mountpoint = invocation->operands[1],
        .fuse_options = buf_text(&invocation->fuse_options),
        .foreground = invocation->foreground,
        .shared = invocation->allow_other,
        .detached = say_to_syslog,
    };
    struct error error;
    int status = EXIT_DONE;

    invocation->tree.lazy = invocation->tree.live = true;
    struct tree *tree = open_tree(invocation, source, &status);

    if (!tree)
        return status;
    int result = mountpoint_check(serving.mountpoint, &error);
    if (result == 0 && invocation->tree.store.verify != VERIFY_OFF && !tree_has_digests(tree))
        say("%s: has no digest%s, so nothing in it can be verified; " SEAL_ADVICE,
            source_label(invocation, source),
            store_options(tree_store(tree))->trusted_only ? " that is trusted" : "");
    if (result < 0 || serve(tree, &serving, &error) < 0) {
        say_error(&error);
        status = EXIT_MOUNT;
    }
    tree_free(tree);
    return status;
}

/* weightfs mount */
#include <malloc.h>

#include "cli/cli.h"
#include "fuse/serve.h"

enum {
    MAPPED_MIN = 128 * 1024
};

static int ask_for_syslog(void *job, const struct tree *tree, struct confinement *confinement)
{
    (void)job, (void)tree;
    confinement->syslog = true;
    return EXIT_DONE;
}

static int load_and_serve(struct invocation *invocation, struct mount *mount)
{
    const char *source = invocation->operands[0];
    struct error error;
    int status = EXIT_DONE;

    invocation->tree.lazy = invocation->tree.live = true;
    invocation->ask_rights = invocation->foreground ? NULL : ask_for_syslog;
    struct tree *tree = open_tree(invocation, source, &status);
    if (!tree)
        return status;
    if (invocation->tree.store.verify != VERIFY_OFF && !tree_has_digests(tree))
        say("%s: has no digest%s, so nothing in it can be verified; " SEAL_ADVICE,
            source_label(invocation, source),
            store_options(tree_store(tree))->trusted_only ? " that is trusted" : "");
    if (mount_serve(mount, tree, &error) < 0) {
        say_error(&error);
        status = EXIT_MOUNT;
    }
    tree_free(tree);
    return status;
}

int cmd_mount(struct invocation *invocation)
{
    struct serving serving = {
        .mountpoint = invocation->operands[1],
        .fuse_options = buf_text(&invocation->fuse_options),
        .foreground = invocation->foreground,
        .shared = invocation->allow_other,
        .detached = say_to_syslog,
        .failure_status = EXIT_MOUNT,
    };
    struct error error;

    /* Left to itself, glibc raises this, and keeps the buffers of every thread that has ended. */
    mallopt(M_MMAP_THRESHOLD, MAPPED_MIN);
    struct mount *mount = mount_prepare(&serving, &error);

    if (!mount) {
        say_error(&error);
        return EXIT_MOUNT;
    }
    int status = load_and_serve(invocation, mount);
    mount_free(mount);
    return status;
}

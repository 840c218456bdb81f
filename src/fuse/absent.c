/* Stands for this folder in a build without libfuse. */
#include "fuse/serve.h"

static int refuse(struct error *error)
{
    return fail_code(error, ENOSYS,
                     "this weightfs was built without libfuse, so it cannot mount; install the "
                     "packages fuse3 and libfuse3-dev, and build it again");
}

struct mount *mount_prepare(const struct serving *serving, struct error *error)
{
    (void)serving;
    refuse(error);
    return NULL;
}

int mount_serve(struct mount *mount, struct tree *tree, struct error *error)
{
    (void)mount, (void)tree;
    return refuse(error);
}

void mount_free(struct mount *mount)
{
    (void)mount;
}

const char *fuse_library_version(void)
{
    return "left out";
}

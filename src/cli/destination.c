#include "cli/destination.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "util/file.h"
#include "util/path.h"

int check_outside_source(const char *path, const struct tree *tree)
{
    if (!tree_is_whole(tree) || !lies_within(path, store_root(tree_store(tree))))
        return EXIT_DONE;
    say("%s: lies in SOURCE, which is never written to; choose another place", path);
    return EXIT_USAGE;
}

/* Takes the last component off a path. False if that leaves "." or the root. */
static bool go_up(char *path)
{
    size_t length = path_folder_length(path);

    path[length == 0 && path[0] == '/' ? 1 : length] = '\0';
    return length > 0;
}

int destination_open(struct destination *dest, const char *path, struct confinement *confinement,
                     enum permission permission)
{
    char found[PATH_MAX];

    snprintf(found, sizeof found, "%s", path);
    while (access(found, F_OK) < 0 && go_up(found))
        continue;
    *dest = (struct destination){.path = path, .fd = -1, .found = strlen(found)};
    if (path[dest->found])
        confine_allow(confinement, *found ? found : ".", MAY_MOVE_FOLDERS);
    if (make_folders(path, 0777) < 0 ||
        (dest->fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0) {
        say("%s: cannot be written to: %s", path, strerror(errno));
        return EXIT_OUTPUT;
    }
    confine_allow_open(confinement, dest->fd, permission);
    return EXIT_DONE;
}

void destination_close(const struct destination *dest, int status)
{
    char path[PATH_MAX];

    if (!dest->path || dest->fd < 0)
        return;
    close(dest->fd);
    snprintf(path, sizeof path, "%s", dest->path);
    for (; status != EXIT_DONE && strlen(path) > dest->found; go_up(path))
        rmdir(path);
}

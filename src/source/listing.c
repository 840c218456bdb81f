/* The walk of a folder. It opens no file. */
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "util/path.h"
#include "util/text.h"
#include "verify/internal.h"

enum {
    DEPTH_MAX = 64,
    FILES_MAX = 16000000,
    /* Links can give a few folders 2^n paths. */
    VISITS_THROUGH_LINKS_MAX = 16,
};

struct walk {
    struct store *store;
    bool show;
    path_list *folders;
    struct error *error;
};

struct folder {
    const char *path;
    uint64_t id[2]; /* device and inode */
    bool linked;    /* a link is on its path */
    const struct folder *parent;
    int depth;
};

typedef VEC(struct folder) folder_list;

static int add_file(struct walk *walk, const char *path, const struct stat *status,
                    const char *link, const char *refusal)
{
    struct store *store = walk->store;
    struct source *source = map_find(&store->by_path, path);

    if (store->all.count >= FILES_MAX)
        return fail(walk->error, "SOURCE has more than the limit of %s files; use exclude=",
                    grouped(FILES_MAX).text);
    if (!source) {
        source = store_add(store, path, refusal ? NULL : status);
        if (source && link)
            source->link = arena_string(&store->arena, link);
        if (!source || (link && !source->link))
            return fail_memory(walk->error);
        source->refusal = refusal;
    }
    if (walk->show)
        source_show(source);
    return 0;
}

static int add_folder(struct walk *walk, const struct folder *parent, const char *path,
                      const struct stat *status, bool link, folder_list *children)
{
    struct folder child = {arena_string(&walk->store->arena, path),
                           {status->st_dev, status->st_ino},
                           link || parent->linked,
                           parent,
                           parent->depth + 1};

    return child.path && VEC_PUSH(children, child) ? 0 : fail_memory(walk->error);
}

static int add_entry(struct walk *walk, const struct folder *parent, int fd, const char *path,
                     folder_list *children)
{
    struct store *store = walk->store;
    const char *name = path_name(path), *refusal = NULL;
    char target[PATH_MAX];
    struct stat status;

    if (fstatat(fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0) {
        if (errno != ENOENT)
            store_problem(store, PROBLEM_UNSEEN, path, "cannot be examined: %s", strerror(errno));
        return 0;
    }
    bool link = S_ISLNK(status.st_mode);
    if (link) {
        ssize_t length = readlinkat(fd, name, target, sizeof target - 1);

        target[length > 0 ? length : 0] = '\0';
        if (links_admit(store, path, &refusal, walk->error) < 0)
            return -1;
        if (fstatat(fd, name, &status, 0) < 0)
            return add_file(walk, path, NULL, target, refusal);
    }
    if (S_ISREG(status.st_mode))
        return add_file(walk, path, &status, link ? target : NULL, refusal);
    if (!S_ISDIR(status.st_mode))
        store_problem(store, PROBLEM_NOTE, path, "is not a regular file, and is left out");
    else if (refusal)
        store_problem(store, PROBLEM_NOTE, path, "%s", refusal);
    else if (walk->folders)
        return add_folder(walk, parent, path, &status, link, children);
    return 0;
}

static int unreadable(struct walk *walk, const struct folder *folder)
{
    if (errno == ENOMEM || !folder->path[0])
        return fail_errno(walk->error, "%s", walk->store->root);
    store_problem(walk->store, PROBLEM_UNSEEN, folder->path, "cannot be listed: %s",
                  strerror(errno));
    return 0;
}

static int read_folder(struct walk *walk, const struct folder *folder, folder_list *children)
{
    int fd = openat(walk->store->root_fd, folder->path[0] ? folder->path : ".",
                    O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *dir = fd < 0 ? NULL : fdopendir(fd);
    struct buf path = {0};
    int result = 0;

    if (!dir) {
        result = unreadable(walk, folder);
        if (fd >= 0)
            close(fd);
        return result;
    }
    buf_puts(&path, folder->path);
    for (size_t length = path.length; result == 0; buf_truncate(&path, length)) {
        errno = 0;
        const struct dirent *entry = readdir(dir);

        if (!entry) {
            result = errno ? unreadable(walk, folder) : 0;
            break;
        }
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
            continue;
        path_append(&path, entry->d_name, strlen(entry->d_name));
        if (path.failed)
            result = fail_memory(walk->error);
        else if (!store_excludes(walk->store, path.data))
            result = add_entry(walk, folder, fd, path.data, children);
    }
    buf_free(&path);
    closedir(dir);
    return result;
}

static bool leads_above_source(struct store *store, const char *path)
{
    struct buf full = {0};
    char real[PATH_MAX];

    store_full_path(store, path, &full);
    bool above = full.failed || (realpath(full.data, real) && path_within(store->root, real));
    buf_free(&full);
    return above;
}

static const char *reason_to_skip(struct store *store, const struct folder *folder)
{
    static const char loop[] = "is a link loop";

    if (folder->depth > DEPTH_MAX)
        return "is nested deeper than the limit of 64 folders";
    for (const struct folder *above = folder->parent; above; above = above->parent) {
        if (memcmp(above->id, folder->id, sizeof folder->id) == 0)
            return loop;
    }
    if (!folder->linked)
        return NULL;
    if (leads_above_source(store, folder->path))
        return loop;
    unsigned *visits = map_get(&store->linked, folder->id, sizeof folder->id);
    if (!visits) {
        const void *key = arena_copy(&store->arena, folder->id, sizeof folder->id);

        visits = arena_alloc(&store->arena, sizeof *visits);
        if (!key || !visits || !map_put(&store->linked, key, sizeof folder->id, visits))
            return "needs more memory than there is";
    }
    return ++*visits > VISITS_THROUGH_LINKS_MAX ? "is reached by more than the limit of 16 links"
                                                : NULL;
}

static int compare_folders(const void *a, const void *b)
{
    return strcmp(((const struct folder *)a)->path, ((const struct folder *)b)->path);
}

static int walk_folder(struct walk *walk, const struct folder *folder)
{
    folder_list children = {0};
    int result = read_folder(walk, folder, &children);

    VEC_SORT(&children, compare_folders);
    for (size_t i = 0; i < children.count && result == 0; i++) {
        const struct folder *child = &children.items[i];
        const char *reason = reason_to_skip(walk->store, child);

        if (reason)
            store_problem(walk->store, PROBLEM_NOTE, child->path, "%s, and is left out", reason);
        else if (!VEC_PUSH(walk->folders, child->path))
            result = fail_memory(walk->error);
        else
            result = walk_folder(walk, child);
    }
    free(children.items);
    return result;
}

int store_scan(struct store *store, const char *folder, bool show, path_list *folders,
               struct error *error)
{
    struct walk walk = {store, show, folders, error};
    struct folder top = {.path = folder};
    struct stat status;

    if (fstatat(store->root_fd, folder, &status, AT_EMPTY_PATH) < 0)
        return unreadable(&walk, &top);
    top.id[0] = status.st_dev;
    top.id[1] = status.st_ino;
    return walk_folder(&walk, &top);
}

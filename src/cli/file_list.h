/* Which files of the tree a command is to write. */
#ifndef CLI_FILE_LIST_H
#define CLI_FILE_LIST_H

#include "cli/selection.h"

struct item {
    const char *path;
    node_id node;
    uint64_t size;
    bool executable;
};

/* The caller sets the first two and zeroes the rest. */
struct file_list {
    struct invocation *invocation;
    struct selection *selection;
    VEC(struct item) items;
    struct map paths;
};

/* These two return an exit status, having said what failed. The first follows the PATH operands. */
int list_extraction(struct file_list *list);
/* All the files under a folder, by their paths from it. */
int list_folder(struct file_list *list, node_id folder);
uint64_t file_list_bytes(const struct file_list *list);
void file_list_free(struct file_list *list);

#endif

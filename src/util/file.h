/* Whole reads and writes, and files that appear complete or not at all. */
#ifndef UTIL_FILE_H
#define UTIL_FILE_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>
#include <sys/types.h>

/* Reads until length bytes or the end of the file. Returns the count, or -1 with errno. */
ssize_t read_at(int fd, void *bytes, size_t length, uint64_t offset);
/* Returns 0, or -1 with errno. */
int write_all(int fd, const void *bytes, size_t length);

/* Creates a folder and its parents. Returns 0, or -1 with errno. */
int make_folders(const char *path, mode_t mode);

/* Whether a path, which need not exist yet, is this real folder or would lie in it. */
bool lies_within(const char *path, const char *real_folder);

#define DRAFT_PREFIX ".weightfs-draft-"

/* A file being written. It has no name where the filesystem allows that, so a kill leaves none. */
struct draft {
    int fd;
    int folder; /* borrowed */
    char name[48];
    LIST_ENTRY(draft) named; /* while it has a name; so it may not be copied */
};

enum {
    DRAFT_REPLACE = 1, /* else an existing name is EEXIST */
    DRAFT_SYNC = 2,    /* flush to the disk before the name appears */
};

/* These return 0, or -1 with errno. draft_commit ends the draft either way. */
int draft_open(struct draft *draft, int folder, mode_t mode);
/* A folder to be filled, which is discarded with all that it holds. */
int draft_open_folder(struct draft *draft, int folder);
/* Gives up its descriptor, so that it waits under a hidden name. Sync it first. */
int draft_close(struct draft *draft);
int draft_commit(struct draft *draft, const char *name, int flags);
void draft_discard(struct draft *draft);
/* Opens, fills and commits one. */
int draft_write_whole(int folder, const char *name, const void *bytes, size_t length, int flags);
/* From now on, SIGINT, SIGTERM and SIGHUP remove the drafts that have a name before they kill. */
void drafts_remove_on_signal(void);
/* Keeps those signals until that call, for a process that may not start a thread yet. */
void drafts_block_signals(void);
/* While it is set such a signal waits, so that several drafts get their names together. */
void drafts_hold_signals(bool held);

#endif

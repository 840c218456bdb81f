/* What the commands share. */
#ifndef CLI_CLI_H
#define CLI_CLI_H

#include <stdatomic.h>

#include "confine/confine.h"
#include "tree/tree.h"

enum exit_status {
    EXIT_DONE = 0,
    EXIT_FAILED = 1, /* a check failed, a listed file is missing, a difference, or a NaN */
    EXIT_USAGE = 2,
    EXIT_SOURCE = 3,
    EXIT_MOUNT = 4,
    EXIT_NO_DIGEST = 5,
    EXIT_OUTPUT = 6,
};

/* Keeps the higher, and so the graver, of two. */
static inline void raise_status(int *status, int other)
{
    *status = other > *status ? other : *status;
}

/* The view that export writes and shard= cuts, and its bit in a set of views. */
#define LOADER_VIEW "safetensors"
#define LOADER_VIEW_BIT view_named(LOADER_VIEW, sizeof LOADER_VIEW - 1)

/* The command line, parsed. The number of operands has been checked. */
struct invocation {
    char **operands;
    size_t operand_count;
    struct tree_options tree;
    bool help;
    bool version;
    bool json;
    bool summary;
    bool check;
    bool strict;
    bool sort_by_error;
    bool force;
    bool seal;
    bool foreground;
    bool allow_other;
    bool follow_symlinks;
    bool quiet; /* the command reports problems itself */
    const char *output;
    size_t part;  /* export is this one, from 1, */
    size_t parts; /* of so many; 0 without --part */
    double atol;
    double rtol;
    double max_rel_l2; /* negative if it is not given */
    const char *png;
    struct buf fuse_options; /* those of -o that are libfuse's, joined by commas */
    struct arena arena;
    /*
     * For a command that needs more than its sources: called with the first tree, which is not
     * loaded yet, just before the process is confined. Returns an exit status.
     */
    int (*ask_rights)(void *job, const struct tree *tree, struct confinement *confinement);
    void *job;
    void (*once_confined)(void); /* the first moment at which a thread may be started */
};

int cmd_mount(struct invocation *invocation);
int cmd_ls(struct invocation *invocation);
int cmd_show(struct invocation *invocation);
int cmd_cat(struct invocation *invocation);
int cmd_extract(struct invocation *invocation);
int cmd_export(struct invocation *invocation);
int cmd_verify(struct invocation *invocation);
int cmd_seal(struct invocation *invocation);
int cmd_stats(struct invocation *invocation);
int cmd_diff(struct invocation *invocation);
int cmd_serve(struct invocation *invocation);

void drop_final_slashes(char *path);
/* As exclude= does. The glob is not copied. False if memory ran out. */
bool add_exclude(struct invocation *invocation, const char *glob);

/* Prints "weightfs: " and one line, with text from files made safe. From any thread. */
void say(const char *format, ...) PRINTF_LIKE(1);
/* The same, unless the store has just logged this failure. */
void say_error(const struct error *error);
/* The store's log. */
void say_logged(void *context, const char *line);
/* Keeps what the store logs from now on, until say_held prints it or forgets it. */
void hold_log(void);
void say_held(bool print);
/* Appends what say and say_error were given, a line each. True if say_error was among them. */
bool put_said(struct buf *out);
/* From now on, to syslog. */
void say_to_syslog(void);

/* What to do about a source without a digest. */
#define SEAL_ADVICE "once it is sound and no longer changes, run \"weightfs seal\" on it"

/* A SOURCE as a message may show it: a URL loses its password and its query. */
const char *source_label(struct invocation *invocation, const char *source);

/* Builds the tree of a SOURCE. If that fails, says why and sets the exit status. */
struct tree *open_tree(struct invocation *invocation, const char *source, int *status);

/* Seals, and the records that git and download tools rewrite as they go: no part of a model. */
bool is_bookkeeping(const char *path);

/* Seals a folder that is open, and prints its pin. label names the seal. Returns an exit status. */
int seal_folder(const char *real_path, int folder, const char *label);

/* The exit status for an open or a read that failed. */
int read_status(const struct error *error);
/* Says why it failed, and returns that status. */
int read_failure(const struct error *error);
/* The same for a write, by errno, and for memory. */
int write_failure(const char *name);
int out_of_memory(void);

/* Writes to standard output and empties out. Returns an exit status, having said what failed. */
int put_output(struct buf *out);
bool output_has_begun(void);

/* A bar on standard error, if that is a terminal, drawn by a thread of its own. */
struct progress;

/* measure is called from that thread. NULL, which progress_stop takes, if there is no bar. */
struct progress *progress_start(const char *label,
                                void (*measure)(void *context, uint64_t *done, uint64_t *total),
                                void *context);
/* A measure, whose context is a store: the bytes that its checks have read. */
void measure_store(void *context, uint64_t *done, uint64_t *total);
/* A measure, whose context is a sweep's meter. */
void measure_meter(void *context, uint64_t *done, uint64_t *total);
void progress_stop(struct progress *progress);
bool progress_showing(void);

#endif

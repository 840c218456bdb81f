/* What the parts of diff share. */
#ifndef CLI_DIFF_DIFF_H
#define CLI_DIFF_DIFF_H

#include "analysis/movement.h"
#include "cli/output.h"
#include "cli/selection.h"

/* ---- files.c ---- */

struct file_difference {
    const char *name;      /* of a file, or of a key with those above it */
    const char *status;    /* of a file: "differs", "only_a", "only_b" or "unread" */
    const char *values[2]; /* of a key, as JSON; NULL on a side that lacks it */
};

typedef VEC(struct file_difference) difference_list;

/* Starts zeroed. */
struct file_differences {
    difference_list keys; /* of config.json */
    difference_list files;
    struct arena arena;
};

/* Compares what the safetensors/ of each side's checkpoint holds. False if memory ran out. */
bool compare_files(struct file_differences *found, struct invocation *invocation,
                   struct selection sides[2]);
void file_differences_free(struct file_differences *found);

/* ---- report.c ---- */

struct differences {
    struct comparison *comparison;
    const struct file_differences *files;
    bool qualified; /* the tensors are from several checkpoints */
    bool partial;   /* some could not be listed */
};

/* Returns the exit status so far, or a worse one. */
int print_differences(const struct differences *found, const struct invocation *invocation,
                      int status);

/* ---- overview.c ---- */

/* These reorder the comparison's groups. */
void put_overview(struct output *output, struct comparison *comparison);
void write_overview(struct json_writer *json, struct comparison *comparison);

/* ---- advice.c ---- */

/* Says the one option under which most names would match, if there is one. "shared" do now. */
void advise_on_names(const struct selection sides[2], const struct checkpoint *const pair[2],
                     size_t shared);

/* ---- run.c ---- */

int diff_run(struct invocation *invocation);

/* ---- heat_map.c ---- */

/* Fills an empty buffer with a PNG. steps names the columns. */
int draw_heat_map(struct buf *png, const struct movement *movement, const char *const *steps,
                  struct error *error);

#endif

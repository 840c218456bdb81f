/* What an operand stands for: all the checkpoints of SOURCE, or with SOURCE::NAME one of them. */
#ifndef CLI_SELECTION_H
#define CLI_SELECTION_H

#include "analysis/subject.h"
#include "cli/cli.h"
#include "load/reading.h"
#include "util/map.h"

#define MERGED "merged"
#define AVERAGE "average"
#define LATEST "latest"

struct selection {
    const char *label; /* for messages */
    const char *source;
    const char *source_label;
    const char *part; /* NAME, or NULL */
    struct tree_options *options;
    struct tree *tree;
    const struct checkpoint *named; /* the one that it stands for, or NULL */
    const char *folder;             /* of that one in the tree; else "" */
    int status;                     /* the worst failure of a call that returns none */

    /* The rest is private. */
    struct arena arena;
    bool listed;
    checkpoint_names names;
    struct map held; /* by name */
};

/*
 * It then stands for this one alone, named as for tree_get_checkpoint. Returns an exit status,
 * having said so if there is none.
 */
int selection_choose(struct selection *selection, const char *name);
/* The last of dequantized, average and merged that an option asks for; or NULL. */
const char *selection_step_asked(struct selection *selection);
/* Returns an exit status, having said so if dtype= or like= meets codes that cannot be decoded. */
int selection_check_decoded(struct selection *selection);
/* Frees it and its tree, if any. Returns the status, or a worse one if a part could not be read. */
int selection_close(struct selection *selection, int status);

/* All those under checkpoints/, whatever it stands for, and the steps that cannot be read. */
const checkpoint_names *selection_names(struct selection *selection);
/* What the names of a run's steps have in common: all but their digits. */
const char *selection_family(struct selection *selection, const char *name);

/* The checkpoints that these give last until they are released, or it is closed. */

/* By name, as for tree_get_checkpoint. NULL if there is none. */
const struct checkpoint *selection_get(struct selection *selection, const char *name);
/* In natural order, the average last; NULL past that. One that cannot be read has no format. */
const struct checkpoint *selection_at(struct selection *selection, size_t index);
/* The same, with no parse. */
const char *selection_name_at(struct selection *selection, size_t index);
/* Lets a checkpoint of a run be dropped, so that a command stays small. Takes NULL. */
void selection_release(struct selection *selection, const struct checkpoint *checkpoint);
/* Releases the previous one, and gives the one at the index. */
const struct checkpoint *selection_step(struct selection *selection, size_t index,
                                        const struct checkpoint *previous);
bool selection_is_several(struct selection *selection);
bool selection_is_average(struct selection *selection, const struct checkpoint *checkpoint);
/* The one checkpoint that it stands for most plainly, or NULL. */
const struct checkpoint *selection_sole(struct selection *selection);

/* The node at a path from a folder of the tree, or 0. */
node_id selection_resolve(struct selection *selection, const char *folder, const char *path);

/* False, having said so, if the checkpoint holds tensors that could not be listed. */
bool all_listed(const struct checkpoint *checkpoint);
/* Says that no tensor matches "what" and then "wanted" in quotes, and gives the nearest names. */
void say_no_match(struct selection *selections, size_t count, const char *what, const char *wanted);

/* ---- open.c ---- */

/*
 * Opens the first "count" operands. One to which lora= applies stands for its merged model. Returns
 * an exit status, having said what failed. Whatever that is, the caller closes them.
 */
int open_selections(struct invocation *invocation, struct selection *selections, size_t count);
/* The same for the first operand, which stands for just what it names. */
int open_as_written(struct invocation *invocation, struct selection *selection);

#endif

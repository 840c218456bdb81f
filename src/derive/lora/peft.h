/* One PEFT adapter as it is being merged. */
#ifndef DERIVE_LORA_PEFT_H
#define DERIVE_LORA_PEFT_H

#include "derive/lora/merge.h"
#include "derive/lora/peft_config.h"

struct peft {
    struct merge *merge;
    struct peft_config config;
    struct target *scores; /* the matrix of a task's head that has a row for each label, or NULL */
    /* Which axis of fused experts A spans. It is the same for all, so one that shows it tells. */
    enum {
        AXIS_UNKNOWN,
        AXIS_ROWS,
        AXIS_COLUMNS
    } experts_axis;
};

/* ---- adapted.c: the pairs that PEFT leaves out ---- */

int module_choice_read(struct merge *merge, const cJSON *root, struct module_choice *choice);
/*
 * Sets *setting to the one by which PEFT does not wrap the module whose weight is the target, or to
 * NULL. Fails if that depends on the version of transformers. "embedding" is the kind of its pair.
 */
int module_left_out_by(const struct peft *peft, const char *module, const struct target *target,
                       bool embedding, const char **setting);
bool module_is_bypassed(const struct merge *merge, const struct target *target);

/* ---- experts.c: target_parameters ---- */

/* The name of the parameter that a module's pair is for, or NULL with the error set. */
const char *experts_parameter(const struct peft *peft, const char *module, size_t depth);
/* Notes what the shapes of a pair show of experts_axis. */
void experts_survey(struct peft *peft, const char *parameter, const struct tensor *a);
/* 0 if the parameter is a plain matrix, and 1 once the pair has been added to each expert. */
int experts_add(struct peft *peft, const char *parameter, const struct tensor *a,
                const struct tensor *b, double alpha);

/* ---- task.c: heads for classification and the like ---- */

/* Whether a tensor of this name is part of such a head. */
bool task_head_has(const char *name);
/* Takes away the language model's head, if the adapter's model has none. */
void task_begin(struct peft *peft);
/* Notes a tensor of the head that the adapter has brought. */
void task_note(struct peft *peft, struct target *target);
/* Makes config.json name the task's class and labels. */
int task_finish(struct peft *peft);

/* ---- base_name.c ---- */

/* Gives the result of the merge. A failure then quotes the adapter's base; else another is noted.
 */
int compare_bases(const struct peft *peft, int result);

#endif

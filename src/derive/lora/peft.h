/* One PEFT adapter as it is being merged. */
#ifndef DERIVE_LORA_PEFT_H
#define DERIVE_LORA_PEFT_H

#include "derive/lora/merge.h"

/* ---- peft_config.c and diffusers.c: adapter_config.json, or what stands in its place ---- */

#define ADAPTER_CONFIG "adapter_config.json"

struct alpha_rule;
struct pattern;

/* target_modules or exclude_modules */
struct module_set {
    const struct pattern *pattern; /* NULL for a list */
    struct map names;
};

/* Which modules PEFT wraps. */
struct module_choice {
    bool all;
    bool linear; /* "all-linear" */
    struct module_set targets;
    struct module_set excluded;
    const cJSON *layers; /* a number or a list; NULL for all */
    VEC(const struct pattern *) layer_patterns;
};

struct peft_config {
    struct source *source; /* NULL for a diffusers file */
    cJSON *root;           /* NULL for one that has no settings */
    bool fan_in_fan_out;
    bool dora;
    bool lora_bias;
    bool keeps_ties; /* ensure_weight_tying */

    const char *component; /* of a diffusers pipeline, with a dot: what its names start with */
    bool rank_stabilised;
    double alpha;
    struct alpha_rule *rules;
    size_t rule_count;
    struct module_choice choice;
};

/* Fills a zeroed one for the adapter at hand. The caller frees it in any case. */
int peft_config_read(struct merge *merge, struct peft_config *config);
/* Its two halves: for a file with no ADAPTER_CONFIG beside it, and for once root is set. */
int diffusers_config_read(const struct merge *merge, struct peft_config *config);
int peft_read_settings(const struct merge *merge, struct peft_config *config);
/* A tensor's name within the model, or NULL if it is another component's. */
const char *peft_own_name(const struct peft_config *config, const char *name);
/* From alpha_pattern, or else lora_alpha. */
int peft_alpha(const struct peft_config *config, const char *module, double *alpha,
               struct error *error);
/* What the product of a module's factors is multiplied by. */
double peft_scale(const struct peft_config *config, double alpha, uint64_t rank);
/* Whether a key of the configuration is this name, or its last components. */
bool names_module(const char *key, const char *name, size_t length);
bool peft_saves_module(const struct peft_config *config, const char *tensor_name);
bool peft_targets_parameter(const struct peft_config *config, const char *name);
/* The module's part of trainable_token_indices, or NULL. */
const cJSON *peft_token_indices(const struct peft_config *config, const char *module);
void peft_config_free(struct peft_config *config);

/* ---- peft.c ---- */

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

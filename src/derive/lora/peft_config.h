/* PEFT's adapter_config.json, or what a diffusers file has in its place. */
#ifndef DERIVE_LORA_PEFT_CONFIG_H
#define DERIVE_LORA_PEFT_CONFIG_H

#include "derive/lora/merge.h"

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

#endif

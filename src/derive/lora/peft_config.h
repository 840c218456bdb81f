/* PEFT's adapter_config.json: what of it changes a merge, and what rules one out. */
#ifndef DERIVE_LORA_PEFT_CONFIG_H
#define DERIVE_LORA_PEFT_CONFIG_H

#include "derive/checkpoint.h"
#include "util/json.h"

struct alpha_rule;

struct peft_config {
    struct source *source;
    bool fan_in_fan_out;
    bool dora;

    cJSON *root;
    bool rank_stabilised;
    double alpha;
    struct alpha_rule *rules;
    size_t rule_count;
};

/* Fills a zeroed one, which the caller frees in any case. */
int peft_config_read(const struct checkpoint *adapter, struct peft_config *config,
                     struct error *error);
/* What the product of a module's factors is multiplied by. */
double peft_scale(const struct peft_config *config, const char *module, uint64_t rank);
void peft_config_free(struct peft_config *config);

#endif

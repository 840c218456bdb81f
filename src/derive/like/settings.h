/* What no shape shows: a run's recorded settings, compared with MODEL's configuration. */
#ifndef DERIVE_LIKE_SETTINGS_H
#define DERIVE_LIKE_SETTINGS_H

#include "derive/derive.h"
#include "derive/model_config.h"

enum fact {
    FACT_LAYERS,
    FACT_HEADS,
    FACT_KEY_HEADS,
    FACT_HEAD_WIDTH,
    FACT_EXPERTS,
    FACT_EXPERTS_USED,
    FACT_ROUTES_RAW, /* the chosen experts' weights are not scaled to a sum of 1 */
    FACT_TIED,
    FACT_UNTIED,
    FACT_EPSILON,
    FACT_ROPE_BASE,
    FACT_ROPE_FACTOR,
    FACT_ROPE_LLAMA3,
    FACT_ON, /* these two hold of every MODEL */
    FACT_OFF,
    FACT_COUNT
};

enum {
    VALUE_SHOWN_MAX = 40
};

/* The key of config.json that each fact comes from. */
extern const char *const fact_keys[FACT_COUNT];
/* Those that the configuration spells out; the others become NAN. */
void read_facts(const struct model_config *config, double *facts);
/* NAN if it is no number or truth value. */
double number_in_json(struct json_span value);
/* Any number agrees with NAN. */
bool numbers_agree(double recorded, double wanted);

/* true and false count as 1 and 0. A setting that is null or absent is not recorded. */
struct setting {
    const char *key; /* NULL ends a list */
    enum fact fact;
    const char *word; /* in place of a fact: the text that it must be, after any dots */
    const char *when; /* it counts only if this key is true; after a !, only if that is false */
};

struct faults {
    size_t count;
    struct buf names; /* the first few */
};

void note_fault(struct faults *faults, const char *format, ...) PRINTF_LIKE(2);

struct settings_check {
    struct json_word model_type;
    double facts[FACT_COUNT]; /* NAN where the configuration does not say */
    const struct model_config *config;
    bool heads_recorded;
    struct faults differences;
};

/* has_head: MODEL stores an output layer. */
void settings_check_start(struct settings_check *check, const struct model_config *config,
                          bool has_head);
/* A fact that counts something; 0 if it is not known. */
uint64_t fact_count(const struct settings_check *check, enum fact fact);
/* prefix goes before each key. */
void compare_settings(struct settings_check *check, struct json_span recorded, const char *prefix,
                      const struct setting *settings);

#endif

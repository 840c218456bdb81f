/* What the files beside a checkpoint say of its quantisation. */
#ifndef DERIVE_SCHEMES_CONFIGURATION_H
#define DERIVE_SCHEMES_CONFIGURATION_H

#include "derive/model_config.h"
#include "derive/schemes/scheme.h"

struct configuration {
    struct model_config model;
    struct source *source; /* the file that names a scheme */
    cJSON *settings;
    const struct scheme *scheme; /* NULL if none is named */
};

/* Fills a zeroed one. Unless memory ran out, a failure is that of configuration->source. */
int configuration_read(const struct checkpoint *checkpoint, struct configuration *configuration,
                       struct error *error);
/* Gives out the companions of base, so changed that a loader sees no quantisation. */
int configuration_strip(struct arena *arena, const struct configuration *configuration,
                        const struct checkpoint *base, struct checkpoint *out, struct error *error);
void configuration_free(struct configuration *configuration);

#endif

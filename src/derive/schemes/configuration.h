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

/*
 * Fills a zeroed one. Unless memory ran out, a failure is that of configuration->source, or without
 * one of the checkpoint's header. Beside codes, a config.json that cannot be read is a failure.
 */
int configuration_read(const struct checkpoint *checkpoint, bool has_codes,
                       struct configuration *configuration, struct error *error);
/* Changes its companions so that a loader sees no quantisation. */
int configuration_strip(struct arena *arena, struct checkpoint *out, struct error *error);
void configuration_free(struct configuration *configuration);

#endif

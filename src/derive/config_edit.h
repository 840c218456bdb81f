/* Changes keys of a checkpoint's config.json, and keeps every other byte of it. */
#ifndef DERIVE_CONFIG_EDIT_H
#define DERIVE_CONFIG_EDIT_H

#include "derive/model_config.h"

/* A key is changed wherever it stands: at the top, and in text_config. */
struct config_change {
    const char *key;
    const char *value; /* as JSON; NULL removes the key */
    bool add;          /* also in place of null, and at the top if it stands nowhere */
    bool both;         /* with add: at the top and in text_config, wherever it is missing */
    bool all_parts;    /* in vision_config and every other *_config too */
};

/*
 * Sets the text of a config.json, on top of earlier changes. One that is already so, or is missing
 * or no JSON object, stays as it is.
 */
int companion_edit(struct arena *arena, struct companion *config,
                   const struct config_change *changes, size_t count, struct error *error);
/* The same for a checkpoint's, if it has one. Its companions become a copy. */
int checkpoint_edit_config(struct arena *arena, struct checkpoint *checkpoint,
                           const struct config_change *changes, size_t count, struct error *error);

#endif

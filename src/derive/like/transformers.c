/* transformers' own names, as saved or as loaded (hf/loaded.c), for any architecture. */
#include "derive/like/layout.h"

static int compare(struct settings_check *check, struct checkpoint *checkpoint, struct error *error)
{
    struct model_config own = {0};
    int result = config_file_read(checkpoint, MODEL_CONFIG, &own, error);

    if (result == 0)
        compare_configs(check, &own);
    model_config_free(&own);
    return result < 0 ? fail_within(error, MODEL_CONFIG)
                      : checkpoint_rest_on(checkpoint, own.source, error);
}

const struct trainer_layout transformers_layout = {.name = "transformers", .compare = compare};

/* transformers' own names, as saved or as loaded (hf/loaded.c), for any architecture. */
#include "derive/config_edit.h"
#include "derive/like/layout.h"

static int compare(const struct layout_job *job, struct error *error)
{
    struct model_config own = {0};
    int result = checkpoint_read_config(job->checkpoint, &own, error);

    if (result == 0)
        compare_configs(job->check, &own);
    model_config_free(&own);
    return result < 0 ? fail_within(error, MODEL_CONFIG)
                      : checkpoint_rest_on(job->checkpoint, own.source, error);
}

const struct trainer_layout transformers_layout = {.name = "transformers", .compare = compare};

#include "discover/trainers.h"

#include <fnmatch.h>
#include <string.h>

#include "util/checked.h"
#include "util/path.h"
#include "util/text.h"

#define DEEPSPEED_POINTER "latest"
#define MEGATRON_POINTER "latest_checkpointed_iteration.txt"

static bool fits_any(const char *name, const char *const *patterns, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (fnmatch(patterns[i], name, FNM_EXTMATCH | FNM_CASEFOLD) == 0)
            return true;
    }
    return false;
}

bool is_training_state(const char *name)
{
    static const char *const patterns[] = {
        "@(optimizer|scheduler|lr_scheduler|scaler|grad_scaler|sampler|dataloader|dl_state)*",
        "@(rng_state|random_state|extra_state|opt_state|custom_checkpoint_|distrib_optim)*",
        "@(optim|training_args|train_dataloader|trainer_state|training_state)?([._]*)",
        "*train_state?(.*)",
        "@(common|data|rng|opt).pt",
    };

    return fits_any(name, patterns, COUNT_OF(patterns));
}

bool is_temporary(const char *name)
{
    static const char *const patterns[] = {"?(.)tmp[-_.]*", "*[-_.]tmp?([-_.]*)"};

    return strcasestr(name, "tmp") && fits_any(name, patterns, COUNT_OF(patterns));
}

bool is_step_pointer(const char *name)
{
    return strcmp(name, DEEPSPEED_POINTER) == 0 || strcmp(name, MEGATRON_POINTER) == 0;
}

bool step_pointer_target(const char *name, const char *text, struct buf *folder)
{
    uint64_t iteration;

    if (strcmp(name, MEGATRON_POINTER) != 0 || !parse_u64(text, strlen(text), &iteration))
        return path_resolve(folder, text, 0);
    buf_printf(folder, "iter_%07llu", (unsigned long long)iteration);
    return true;
}

#include "load/trainers.h"

#include <string.h>
#include <strings.h>

#include "util/checked.h"
#include "util/path.h"
#include "util/text.h"

#define DEEPSPEED_POINTER "latest"
#define MEGATRON_POINTER "latest_checkpointed_iteration.txt"

enum {
    STEP_DIGITS_MIN = 6 /* in "opt000010.pt"; "opt125m" is a model */
};

bool is_training_state(const char *name)
{
    static const char *const starts[] = {
        "optimizer",    "optim_",       "optim.",           "opt_state",      "distrib_optim",
        "scheduler",    "lr_scheduler", "scaler",           "grad_scaler",    "rng_state",
        "random_state", "extra_state",  "training_args",    "training_state", "trainer_state",
        "sampler",      "dataloader",   "train_dataloader", "dl_state",       "custom_checkpoint_",
        "recipe_state"};
    static const char *const ends[] = {"train_state", "_optimizer", "_optim"};
    bool found = is_one_of(name, "optim common.pt data.pt rng.pt") ||
                 (starts_with(name, "opt") && strspn(name + 3, "0123456789") >= STEP_DIGITS_MIN);

    for (size_t i = 0; i < COUNT_OF(ends) && !found; i++) {
        const char *end = strstr(name, ends[i]);

        found = end && strchr(".", end[strlen(ends[i])]);
    }
    for (size_t i = 0; i < COUNT_OF(starts) && !found; i++)
        found = strncasecmp(name, starts[i], strlen(starts[i])) == 0;
    return found;
}

bool holds_training_state(const char *folder, const char *name)
{
    return is_one_of(folder, "training_state training_states") ||
           (strcmp(folder, "train") == 0 && starts_with(name, "rank")) || is_training_state(name);
}

/* A folder that is called just "tmp" is where someone keeps things. */
bool is_temporary(const char *path)
{
    for (const char *at = path; (at = strstr(at, "tmp")); at++) {
        bool first = at == path || at[-1] == '/', last = !at[3] || at[3] == '/';

        if ((first || strchr("-_.", at[-1])) && (last || strchr("-_.", at[3])) && !(first && last))
            return true;
    }
    return false;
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

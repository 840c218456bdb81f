/* Says why a checkpoint is not like MODEL: the first few names, and the likely cause. */
#include <string.h>

#include "derive/like/fit.h"
#include "util/text.h"

enum {
    FAULTS_NAMED = 3
};

void note_fault(struct faults *faults, const char *format, ...)
{
    char text[ERROR_TEXT_MAX];

    PRINT_ARGUMENTS(text, format);
    /* Megatron records its settings twice. */
    if (!strstr(buf_text(&faults->names), text) && faults->count++ < FAULTS_NAMED)
        buf_printf(&faults->names, "%s%s", faults->count > 1 ? ", " : "", text);
}

static void put_faults(struct buf *out, const char *title, const struct faults *faults)
{
    if (faults->count > 0)
        buf_printf(out, "; %s%s", title, buf_text(&faults->names));
    if (faults->count > FAULTS_NAMED)
        buf_printf(out, " and %s more", grouped(faults->count - FAULTS_NAMED).text);
}

static const char *likely_cause(const struct fit *fit, const struct checkpoint *checkpoint)
{
    struct json_span value;

    if (checkpoint->adapter)
        return "it is an adapter, which belongs in lora=";
    if (model_config_get(fit->check.config, "quantization_config", &value))
        return "MODEL is quantised; name the model that it was made from";
    if (fit->cause)
        return fit->cause;
    if (fit->missing.count || fit->misshapen.count || fit->check.differences.count)
        return "MODEL must have the run's architecture, size, vocabulary and settings";
    return "the run has parts that MODEL lacks; exclude= leaves them out";
}

int fit_explain(struct fit *fit, struct checkpoint *checkpoint, const char *model)
{
    struct buf faults = {0};

    put_faults(&faults, "", &fit->check.differences);
    put_faults(&faults, "it lacks ", &fit->missing);
    put_faults(&faults, "MODEL has no place for ", &fit->left_over);
    put_faults(&faults, "it has ", &fit->misshapen);
    bool failed = faults.failed;
    if (faults.length > 0) {
        checkpoint->misfit =
            arena_printf(fit->arena, "%s: does not fit like=%s:%.500s (%s)", checkpoint->path,
                         model, faults.data + 1, likely_cause(fit, checkpoint));
        failed |= !checkpoint->misfit;
    }
    buf_free(&faults);
    return failed ? fail_memory(fit->error) : 0;
}

void fit_free(struct fit *fit)
{
    buf_free(&fit->check.differences.names);
    buf_free(&fit->missing.names);
    buf_free(&fit->misshapen.names);
    buf_free(&fit->left_over.names);
    buf_free(&fit->key);
    map_free(&fit->by_name);
    arena_free(&fit->scratch);
}

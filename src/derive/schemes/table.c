/* The table of quantisation schemes, and how they read their settings. */
#include <stdlib.h>

#include "derive/schemes/scheme.h"

static const struct scheme *const schemes[] = {
    &scheme_awq,    &scheme_bitsandbytes, &scheme_compressed_tensors, &scheme_fp8,   &scheme_gptq,
    &scheme_mlc,    &scheme_mlx,          &scheme_modelopt,           &scheme_mxfp4, &scheme_onnx,
    &scheme_tflite,
};

const struct scheme *scheme_of_method(const char *method)
{
    for (size_t i = 0; i < COUNT_OF(schemes); i++) {
        if (schemes[i]->methods && is_one_of(method, schemes[i]->methods))
            return schemes[i];
    }
    return NULL;
}

const struct scheme *scheme_of_format(const char *format)
{
    for (size_t i = 0; i < COUNT_OF(schemes); i++) {
        if (schemes[i]->format && strcmp(format, schemes[i]->format) == 0)
            return schemes[i];
    }
    return NULL;
}

int refuse_setting(const struct unpacking *all, const cJSON *settings, const char *key)
{
    const cJSON *value = json_get(settings, key);
    char *text = value ? cJSON_PrintUnformatted(value) : NULL;

    if (value && !text)
        return fail_memory(all->error);
    if (text)
        error_set(all->error, ENOTSUP, "%s with \"%s\": %.200s is not supported", all->title, key,
                  text);
    else
        error_set(all->error, ENOTSUP, "%s needs the setting \"%s\"", all->title, key);
    free(text);
    return -1;
}

int check_keys(const struct unpacking *all, const cJSON *settings, const char *keys)
{
    return settings_check(all->job, settings, keys, all->title, all->error);
}

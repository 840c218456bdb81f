#include "derive/settings.h"

#include <string.h>

#include "util/text.h"

bool setting_is_set(const cJSON *value)
{
    if (cJSON_IsArray(value) || cJSON_IsObject(value))
        return value->child != NULL;
    if (cJSON_IsString(value))
        return *value->valuestring;
    return cJSON_IsTrue(value) || (cJSON_IsNumber(value) && value->valuedouble != 0);
}

bool setting_allows(const cJSON *settings, const char *key, const char *words)
{
    const cJSON *value = json_get(settings, key);

    return !value || cJSON_IsNull(value) ||
           (cJSON_IsString(value) && is_one_of(value->valuestring, words));
}

uint64_t setting_count(const cJSON *settings, const char *key, uint64_t fallback)
{
    uint64_t value;

    return json_get_u64(settings, key, &value) && value > 0 ? value : fallback;
}

static bool is_ignored(const struct derive_options *options, const char *key)
{
    for (size_t i = 0; i < options->ignored_key_count; i++) {
        if (strcmp(options->ignored_keys[i], key) == 0)
            return true;
    }
    return false;
}

int setting_check(const struct derivation *job, const cJSON *setting, const char *keys,
                  const char *owner, struct error *error)
{
    const char *key = setting->string;

    if (!setting_is_set(setting) || is_one_of(key, keys) || is_ignored(job->options, key))
        return 0;
    return fail_code(
        error, ENOTSUP,
        "%s has the setting \"%.100s\", which is not known and might change the values "
        "(if it does not, add -o ignore_key=%.100s)",
        owner, key, key);
}

int settings_check(const struct derivation *job, const cJSON *settings, const char *keys,
                   const char *owner, struct error *error)
{
    const cJSON *members = cJSON_IsObject(settings) ? settings : NULL, *setting;

    cJSON_ArrayForEach (setting, members) {
        if (setting_check(job, setting, keys, owner, error) < 0)
            return -1;
    }
    return 0;
}

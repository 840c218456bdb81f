/* The keys of a quantisation's or an adapter's configuration: none is passed over. */
#ifndef DERIVE_SETTINGS_H
#define DERIVE_SETTINGS_H

#include "derive/derive.h"
#include "util/json.h"

/* Whether a value is there, and is not null, false, 0 or empty. */
bool setting_is_set(const cJSON *value);
/* Whether a setting is absent, null or one of these words, in any letter case. */
bool setting_allows(const cJSON *settings, const char *key, const char *words);
/* A whole number above 0; else the fallback. */
uint64_t setting_count(const cJSON *settings, const char *key, uint64_t fallback);

/*
 * Fails with ENOTSUP for a setting that is set, and is named neither by these space-separated keys
 * nor by ignore_key=. "owner" starts the message.
 */
int setting_check(const struct derivation *job, const cJSON *setting, const char *keys,
                  const char *owner, struct error *error);
/* The same for each member of an object. Any other value has none. */
int settings_check(const struct derivation *job, const cJSON *settings, const char *keys,
                   const char *owner, struct error *error);

#endif

/* Whether the base is the model that the adapter names. Shapes cannot tell a model from its tune.
 */
#include <strings.h>

#include "derive/lora/peft.h"
#include "util/text.h"

#define HUB_URL "hf://"
#define CACHE_FOLDER "/models--"

/* OWNER/REPO, as opposed to a path on the machine that it was trained on. */
static bool is_hub_name(const char *name)
{
    const char *slash = strchr(name, '/');

    return slash && slash > name && slash[1] && !strchr(slash + 1, '/') && *name != '.' &&
           *name != '~';
}

/* From a Hub address or a folder of its cache; else the name itself. NULL when memory runs out. */
static const char *hub_name_in(struct arena *arena, const char *place)
{
    const char *cached = strstr(place, CACHE_FOLDER);

    if (starts_with(place, HUB_URL)) {
        const char *name = place + strlen(HUB_URL);
        size_t owner = strcspn(name, "/@");

        return arena_text(arena, name,
                          name[owner] == '/' ? owner + 1 + strcspn(name + owner + 1, "/@") : owner);
    }
    if (!cached)
        return place;
    cached += strlen(CACHE_FOLDER);
    const char *dashes = strstr(cached, "--");
    return dashes ? arena_printf(arena, "%.*s/%.*s", (int)(dashes - cached), cached,
                                 (int)strcspn(dashes + 2, "/"), dashes + 2)
                  : place;
}

int compare_bases(const struct peft *peft, int result)
{
    const struct merge *merge = peft->merge;
    const char *named = json_get_string(peft->config.root, "base_model_name_or_path");
    struct error *error = merge->error;

    if (!named || !*named || (result < 0 && error->code != EINVAL))
        return result;
    if (result < 0) {
        const struct error cause = *error;

        return fail(error, "%s. It names \"%.120s\" as its base", cause.text, named);
    }
    struct json_word saved = json_word(merge->config.document, "_name_or_path");
    const char *own = hub_name_in(merge->arena, store_root(merge->job->store));
    if (own && !is_hub_name(own))
        own = saved.text;
    if (!own || !(named = hub_name_in(merge->arena, named)))
        return fail_memory(error);
    if (is_hub_name(own) && is_hub_name(named) && strcasecmp(own, named) != 0)
        store_problem(merge->job->store, PROBLEM_NOTE, merge->adapter->label,
                      "was trained on %.200s, but the base is known as %.200s", named, own);
    return 0;
}

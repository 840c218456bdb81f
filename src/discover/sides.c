/* Sources beside SOURCE: like=MODEL, and each lora= that is a URL. Each is a catalog of its own. */
#include "discover/internal.h"
#include "source/remote/remote.h"

/* It shares the cache and the log. No other option is meant for it. */
static struct catalog *open_side(struct catalog *catalog, const char *source, struct error *error)
{
    const struct store_options *store = &catalog->options.store;
    struct tree_options options = {.lazy = true,
                                   .store = {.verify = VERIFY_OPEN,
                                             .cache = store->cache,
                                             .cache_size = store->cache_size,
                                             .has_prefetch = store->has_prefetch,
                                             .prefetch = store->prefetch}};
    struct catalog *side =
        catalog_new(source, &options, &(struct presenter){0}, catalog->log, error);

    if (side && !VEC_PUSH(&catalog->sides, side)) {
        catalog_free(side);
        return fail_memory_null(error);
    }
    return side;
}

int sides_open(struct catalog *catalog, struct error *error)
{
    const struct derive_options *options = &catalog->options.derive;

    if (options->like && !(catalog->like = open_side(catalog, options->like, error)))
        return fail_within(error, "like=");
    for (size_t i = 0; i < options->lora_count; i++) {
        if (remote_is_url(options->loras[i].text) &&
            !(catalog->adapters[i].side = open_side(catalog, options->loras[i].text, error)))
            return fail_within(error, "lora=");
    }
    for (size_t i = 0; i <= catalog->sides.count; i++) {
        const path_list *paths = i == 0 ? volume_rights(catalog->context.volume)
                                        : &catalog->sides.items[i - 1]->facts.rights;

        for (size_t j = 0; j < paths->count; j++) {
            if (!VEC_PUSH(&catalog->facts.rights, paths->items[j]))
                return fail_memory(error);
        }
    }
    return 0;
}

struct reading *side_main(struct catalog *side, struct error *error)
{
    struct reading *reading = NULL;

    if (catalog_root_part(side, ROOT_MAIN, &reading, error) == 0 && !reading)
        error_set(error, EINVAL, "%s: has no main checkpoint; name the folder of one model",
                  side->source);
    return reading;
}

int sides_load(struct catalog *catalog, struct error *error)
{
    for (size_t i = 0; i < catalog->sides.count; i++) {
        struct catalog *side = catalog->sides.items[i];

        if (catalog_load(side, error) < 0)
            return fail_within(error, side == catalog->like ? "like=" : "lora=");
    }
    if (!catalog->like)
        return 0;
    struct reading *model = side_main(catalog->like, error);
    catalog->context.like = model ? body_open(model, error) : NULL;
    reading_release(model);
    return catalog->context.like ? 0 : fail_within(error, "like=");
}

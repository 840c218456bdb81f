/*
 * The files that a loader wants beside the weights. A configuration is part of its checkpoint's
 * version, since values may rest on it. The rest are only files, so that a log which is being
 * written beside a checkpoint does not make a new one of it.
 */
#include <stdlib.h>
#include <string.h>

#include "discover/internal.h"
#include "util/path.h"
#include "util/text.h"
#include "verify/check.h"

#define EXTENSIONS "json txt model jinja py tiktoken bpe spm vocab codes yaml yml"

typedef VEC(struct companion) companion_list;

enum {
    COMPANIONS_MAX = 256
};

static bool is_companion(const char *name)
{
    if (!is_one_of(path_extension(name), EXTENSIONS))
        return false;
    enum manifest_hint hint = manifest_hint(name);
    enum file_role role = format_role(name);
    return hint != HINT_LIST && hint != HINT_POSSIBLE && role != ROLE_INDEX && role != ROLE_SPARE;
}

bool is_configuration(const char *name)
{
    return ends_with(name, "config.json") && is_companion(name);
}

const char *configuration_key(struct arena *arena, const char *path)
{
    return arena_printf(arena, "%.*s//", (int)path_folder_length(path), path);
}

/* What a signer ignored would be served, so it is kept from the loaders. Other strangers fail. */
static bool is_exempt(const struct workshop *workshop, struct source *source)
{
    return workshop->keys && source_is_exempt(source);
}

static int note_name(void *context, const char *name, bool folder, struct error *error)
{
    struct reading *reading = context;

    if (folder || !is_configuration(name))
        return 0;
    return (name = arena_string(&reading->arena, name)) && VEC_PUSH(&reading->configurations, name)
               ? 0
               : fail_memory(error);
}

static int find_configurations(struct reading *reading, struct body *body, struct error *error)
{
    struct checkpoint *checkpoint = &body->editions[EDITION_OWN].checkpoint;
    const char *key = configuration_key(&body->arena, reading->subject.path);

    if (!key || !store_depend(reading->store, key))
        return fail_memory(error);
    if (reading->subject.aliased && !reading->settled &&
        reading->neighbours.list(reading, "", note_name, reading, error) < 0)
        return -1;
    struct companion *companions =
        arena_array(&body->arena, reading->configurations.count, sizeof *companions);
    if (!companions)
        return fail_memory(error);
    checkpoint->companions = companions;
    for (size_t i = 0; i < reading->configurations.count && i < COMPANIONS_MAX; i++) {
        const char *name = reading->configurations.items[i];
        struct source *source = source_beside(reading, name);

        if (!source)
            return fail_memory(error);
        if (source_present(source) && source_shown(source) && !is_exempt(reading->workshop, source))
            companions[checkpoint->companion_count++] =
                (struct companion){.path = name, .source = source};
    }
    return 0;
}

/* A folder with too many candidates holds data, and only these are taken from it. */
static bool is_essential(const char *name)
{
    return strstr(name, "config") || strstr(name, "token") || strstr(name, "vocab") ||
           strstr(name, "merges");
}

/* A tokenizer's named chat templates, or a module of sentence-transformers such as 1_Pooling. */
static bool is_companion_folder(const char *name, bool has_modules)
{
    size_t digits = strspn(name, "0123456789");

    return strcmp(name, "additional_chat_templates") == 0 ||
           (has_modules && digits > 0 && name[digits] == '_');
}

static bool is_admitted(struct store *store, const struct folder_entry *entry)
{
    struct source *source = store ? store_source(store, entry->path) : NULL;

    return !store || (source && !source_is_exempt(source));
}

int catalog_companions(struct catalog *catalog, struct reading *reading, struct entries *entries,
                       struct error *error)
{
    struct store *store =
        catalog->workshop.keys ? store_new(catalog->workshop.ledger, STORE_PASSING) : NULL;
    struct entries all = {0};
    bool has_modules = false;
    size_t count = 0;

    /* A mean has those of its last member, and a merge those of its base. */
    while (reading && reading->inputs.count > 0) {
        size_t at = reading->subject.kind == READ_MERGED ? 0 : reading->inputs.count - 1;

        while (at > 0 && !reading->inputs.items[at].reading)
            at--;
        reading = reading->inputs.items[at].reading;
    }
    int result = catalog->workshop.keys && !store ? fail_memory(error)
                 : reading ? add_files_beside(catalog, reading, "", &all, error)
                           : 0;
    for (size_t i = 0; i < all.list.count; i++) {
        count += all.list.count > COMPANIONS_MAX && is_companion(all.list.items[i].name);
        has_modules |= strcmp(all.list.items[i].name, "modules.json") == 0 &&
                       is_admitted(store, &all.list.items[i]);
    }
    for (size_t i = 0; i < all.list.count && result == 0; i++) {
        const struct folder_entry *entry = &all.list.items[i];

        if (!entry->path || !entries_want(entries, entry->name))
            continue;
        if (entry->folder
                ? is_companion_folder(entry->name, has_modules) && is_admitted(store, entry)
                : is_companion(entry->name) && !is_configuration(entry->name) &&
                      (count <= COMPANIONS_MAX || is_essential(entry->name)) &&
                      is_admitted(store, entry))
            result = entries_add(entries, entry->name, strlen(entry->name), entry->path,
                                 entry->folder, error);
    }
    entries_free(&all);
    store_free(store);
    return result;
}

/* Adds the files among the entries, and those one folder further down. */
static int add_companions(struct reading *reading, struct body *body, const struct entries *found,
                          const char *folder, companion_list *all, struct error *error)
{
    int result = 0;

    for (size_t i = 0; i < found->list.count && result == 0; i++) {
        const struct folder_entry *entry = &found->list.items[i];
        const char *path =
            arena_printf(&body->arena, "%s%s%s", folder, *folder ? "/" : "", entry->name);
        struct entries inner = {0};

        if (!path)
            return fail_memory(error);
        if (!entry->folder) {
            struct companion companion = {.path = path,
                                          .source = store_source(reading->store, entry->path)};

            result = companion.source && VEC_PUSH(all, companion) ? 0 : fail_memory(error);
        } else if (!*folder) {
            result = add_files_beside(reading->workshop->catalog, reading, path, &inner, error) < 0
                         ? -1
                         : add_companions(reading, body, &inner, path, all, error);
        }
        entries_free(&inner);
    }
    return result;
}

static int ignore_name(void *context, const char *name, bool folder, struct error *error)
{
    (void)context, (void)name, (void)folder, (void)error;
    return 0;
}

/* Under like= and lora=, companions go from one checkpoint to another, so each has them all. */
int companions_find(struct reading *reading, struct body *body, struct error *error)
{
    const struct workshop *workshop = reading->workshop;
    struct checkpoint *checkpoint = &body->editions[EDITION_OWN].checkpoint;
    struct entries found = {0};
    companion_list all = {0};
    int result = find_configurations(reading, body, error);

    if (result < 0 || (workshop->presenter.lay_out && workshop->options->derive.lora_count == 0))
        return result;
    for (size_t i = 0; i < checkpoint->companion_count && result == 0; i++)
        result = VEC_PUSH(&all, checkpoint->companions[i]) ? 0 : fail_memory(error);
    if (result < 0 || reading->neighbours.list(reading, "", ignore_name, NULL, error) < 0 ||
        catalog_companions(workshop->catalog, reading, &found, error) < 0 ||
        (entries_tidy(&found), add_companions(reading, body, &found, "", &all, error)) < 0)
        result = -1;
    else if (all.count > 0 && !(checkpoint->companions = arena_copy(&body->arena, all.items,
                                                                    all.count * sizeof *all.items)))
        result = fail_memory(error);
    checkpoint->companion_count = result == 0 ? all.count : 0;
    checkpoint->all_companions = true;
    free(all.items);
    entries_free(&found);
    return result;
}

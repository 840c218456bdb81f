/*
 * The files that a loader wants beside the weights. A configuration is part of its checkpoint's
 * version, since values may rest on it. The rest are only files, so that a log which is being
 * written beside a checkpoint does not make a new one of it.
 */
#include <stdlib.h>
#include <string.h>

#include "load/parse.h"
#include "util/path.h"
#include "util/text.h"
#include "verify/check.h"

#define EXTENSIONS "json txt model jinja py tiktoken bpe spm vocab codes yaml yml"

typedef VEC(struct companion) companion_list;

enum {
    COMPANIONS_MAX = 256
};

bool is_companion(const char *name)
{
    if (!is_one_of(path_extension(name), EXTENSIONS) && !starts_with(name, "tokenizer.model."))
        return false;
    enum manifest_hint hint = manifest_hint(name);
    enum file_role role = format_role(name);
    return hint != HINT_LIST && hint != HINT_POSSIBLE && role != ROLE_INDEX && role != ROLE_SPARE;
}

bool is_configuration(const char *name)
{
    return ends_with(name, "config.json") && is_companion(name);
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

/* What a signer ignored would be served, so it is kept from the loaders. Other strangers fail. */
static bool is_admitted(struct store *store, const struct folder_entry *entry)
{
    struct source *source = store ? store_source(store, entry->path) : NULL;

    return !store || (source && !source_is_exempt(source));
}

/* Leaves in "found" the files that its filter wants, and the folders that loaders do. */
static int list_companions(const struct reading *reading, struct entries *found,
                           struct error *error)
{
    const struct parse_context *context = reading->context;
    struct store *store = context->keys ? store_new(context->ledger, STORE_PASSING) : NULL;
    int result =
        context->keys && !store ? fail_memory(error) : add_files_beside(reading, "", found, error);
    bool has_modules = false;
    size_t files = 0, kept = 0;

    entries_tidy(found);
    for (size_t i = 0; i < found->list.count; i++) {
        files += !found->list.items[i].folder;
        has_modules |= strcmp(found->list.items[i].name, "modules.json") == 0 &&
                       is_admitted(store, &found->list.items[i]);
    }
    for (size_t i = 0; i < found->list.count; i++) {
        const struct folder_entry *entry = &found->list.items[i];
        bool wanted = entry->folder ? is_companion_folder(entry->name, has_modules)
                                    : files <= COMPANIONS_MAX || is_essential(entry->name);

        if (wanted && entry->path && is_admitted(store, entry))
            found->list.items[kept++] = *entry;
    }
    found->list.count = kept;
    store_free(store);
    return result;
}

int reading_companions(const struct reading *reading, struct entries *entries, struct error *error)
{
    struct entries all = {.wants_file = is_companion};

    /* A mean has those of its last member. */
    for (size_t at = reading->subject.input_count; at-- > 0;) {
        if (reading->subject.inputs[at].reading)
            return reading_companions(reading->subject.inputs[at].reading, entries, error);
    }
    int result = reading->subject.path ? list_companions(reading, &all, error) : 0;
    for (size_t i = 0; i < all.list.count && result == 0; i++) {
        const struct folder_entry *entry = &all.list.items[i];

        if (!is_configuration(entry->name))
            result = entries_add(entries, entry->name, strlen(entry->name), entry->path,
                                 entry->folder, error);
    }
    entries_free(&all);
    return result;
}

/* With "deep", also the files in the folders among the entries. */
static int add_companions(struct reading *reading, struct arena *arena, const char *folder,
                          const struct entries *found, bool deep, companion_list *all,
                          struct error *error)
{
    int result = 0;

    for (size_t i = 0; i < found->list.count && result == 0; i++) {
        const struct folder_entry *entry = &found->list.items[i];
        struct companion companion = {
            .path = path_in(arena, folder, entry->name),
            .source = entry->folder ? NULL : store_source(reading->store, entry->path)};
        struct entries inner = {0};

        if (!companion.path || (!entry->folder && !companion.source))
            return fail_memory(error);
        if (entry->folder && deep) {
            result = add_files_beside(reading, companion.path, &inner, error);
            entries_tidy(&inner);
            if (result == 0)
                result = add_companions(reading, arena, companion.path, &inner, false, all, error);
            entries_free(&inner);
        } else if (!entry->folder) {
            result = VEC_PUSH(all, companion) ? 0 : fail_memory(error);
        }
    }
    return result;
}

/* Under like= and lora=, companions go from one checkpoint to another, so each has them all. */
int companions_find(struct reading *reading, struct body *body, struct error *error)
{
    const struct parse_context *context = reading->context;
    struct checkpoint *checkpoint = &body->editions[EDITION_OWN].checkpoint;
    bool every = !context->presenter.lay_out || context->options->derive.lora_count > 0;
    struct entries found = {.wants_file = every ? is_companion : is_configuration};
    companion_list all = {0};
    int result = depend_on_folder(reading, every) ? list_companions(reading, &found, error)
                                                  : fail_memory(error);

    if (result == 0)
        result = add_companions(reading, &body->arena, "", &found, every, &all, error);
    if (result == 0 && all.count > 0 &&
        !(checkpoint->companions =
              arena_copy(&body->arena, all.items, all.count * sizeof *all.items)))
        result = fail_memory(error);
    checkpoint->companion_count = result == 0 ? all.count : 0;
    checkpoint->all_companions = every;
    free(all.items);
    entries_free(&found);
    return result;
}

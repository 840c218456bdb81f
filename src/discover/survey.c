/* Which files are looked at, and in what order: manifests and indexes first, then weight files. */
#include <stdlib.h>
#include <string.h>

#include "format/format.h"
#include "tree/internal.h"
#include "util/path.h"
#include "util/text.h"

enum {
    /* A folder with more JSON files holds data. Only those named as manifests are read. */
    JSON_FILES_MAX = 256
};

struct place_to_look {
    size_t json_files;
};

static bool is_twin(const char *name)
{
    return format_role(name) == ROLE_SPARE;
}

static bool names_index(const char *name)
{
    return format_role(name) == ROLE_INDEX;
}

static bool wants_binary(const char *name)
{
    return format_role(name) == ROLE_WEIGHTS || format_role(name) == ROLE_HABIT;
}

static bool in_tool_folder(const char *path)
{
    for (const char *at = path, *slash; (slash = strchr(at, '/')); at = slash + 1) {
        if (path[0] != '/' && (starts_with(at, ".git/") || starts_with(at, ".cache/")))
            return true;
    }
    /* macOS leaves these beside every file that it copies to another kind of disk. */
    return starts_with(path_name(path), "._");
}

static bool may_be_weights(const struct named_file *entry)
{
    const char *name = path_name(entry->path);

    return source_shown(entry->source) && (wants_binary(name) || names_index(name)) &&
           !in_tool_folder(entry->path);
}

struct offer {
    struct build *build;
    const struct named_file *entry;
};

static int offer_to_formats(void *context, struct json_span document, struct error *error)
{
    const struct offer *offer = context;

    (void)error;
    if (source_shown(offer->entry->source))
        return load_json(offer->build, offer->entry, document);
    return names_index(path_name(offer->entry->path));
}

int read_text_file(struct build *build, const struct named_file *entry, enum manifest_hint hint)
{
    struct tree *tree = build->tree;
    struct source *source = entry->source;
    bool trusted = source == tree->trusted;
    struct manifest manifest = {
        .store = build->store,
        .arena = &tree->arena,
        .findings = &build->findings,
        .source = source,
        .folder = trusted && !source_inside(source) ? "" : folder_of(build, source_path(source)),
        .trusted = trusted,
        .given = source == build->named,
        .index = names_index(path_name(entry->path)),
        .offer = offer_to_formats,
        .offer_context = &(struct offer){build, entry},
        .shows = tree->whole || source == build->named,
    };

    if (!manifest.folder)
        return fail_memory(build->error);
    if (take(build, entry->path) < 0)
        return -1;
    enum manifest_result result =
        manifest_read(&manifest, path_name(entry->path), hint, build->error);
    return result == MANIFEST_FAILED ? -1 : result != MANIFEST_OTHER;
}

/* Adds a folder and those above it. Outside SOURCE, only the folder itself. */
static int add_place(struct build *build, struct map *places, const char *path)
{
    for (size_t length = path_folder_length(path); !map_get(places, path, length);) {
        struct place_to_look *place = arena_alloc(&build->arena, sizeof *place);

        if (!place || !map_put(places, path, length, place))
            return fail_memory(build->error);
        while (path[0] != '/' && length > 0 && path[--length] != '/')
            continue;
    }
    return 0;
}

/* When SOURCE is a file there has been no walk, so its checkpoints' folders are listed now. */
static int scan_beside(struct build *build, const char *path)
{
    size_t length = path_folder_length(path);

    if (build->tree->whole || length == 0 || map_get(&build->scanned, path, length))
        return 0;
    const char *folder = arena_text(&build->arena, path, length);
    if (!folder || !map_add(&build->scanned, folder, build))
        return fail_memory(build->error);
    if (store_path_kind(build->store, folder) != PATH_FOLDER)
        return 0;
    return store_scan(build->store, folder, false, NULL, build->error);
}

static int find_places(struct build *build, struct map *places)
{
    if (add_place(build, places, "") < 0)
        return -1;
    for (size_t i = 0; i < build->catalog.count; i++) {
        const struct named_file *entry = &build->catalog.items[i];

        if (source_present(entry->source) && may_be_weights(entry) &&
            (add_place(build, places, entry->path) < 0 || scan_beside(build, entry->path) < 0))
            return -1;
    }
    return catalog_refresh(build);
}

static enum manifest_hint hint_for(const struct build *build, const struct named_file *entry,
                                   const struct place_to_look *place)
{
    const char *name = path_name(entry->path);

    if (!place || !source_present(entry->source) || is_twin(name) || starts_with(name, "._") ||
        is_taken(build, entry->path))
        return HINT_NONE;
    return names_index(name) ? HINT_POSSIBLE : manifest_hint(name);
}

static struct place_to_look *place_of(const struct map *places, const struct named_file *entry)
{
    return map_get(places, entry->path, path_folder_length(entry->path));
}

int find_candidates(struct build *build, candidate_list *candidates)
{
    struct map places = {0};
    int result = find_places(build, &places);

    for (size_t i = 0; i < build->catalog.count && result == 0; i++) {
        struct place_to_look *place = place_of(&places, &build->catalog.items[i]);

        if (hint_for(build, &build->catalog.items[i], place) == HINT_JSON)
            place->json_files++;
    }
    for (size_t i = 0; i < build->catalog.count && result == 0; i++) {
        const struct named_file *entry = &build->catalog.items[i];
        const struct place_to_look *place = place_of(&places, entry);
        enum manifest_hint hint = hint_for(build, entry, place);

        if (!entry->named_by && source_present(entry->source) && !is_taken(build, entry->path) &&
            oci_wants(build->store, entry->path))
            hint = HINT_POSSIBLE;
        if (hint == HINT_NONE || (hint == HINT_JSON && place->json_files > JSON_FILES_MAX))
            continue;
        if (!VEC_PUSH(candidates, (struct candidate){*entry, hint}))
            result = fail_memory(build->error);
    }
    map_free(&places);
    return result;
}

static int read_candidates(struct build *build)
{
    candidate_list candidates = {0};
    int result = find_candidates(build, &candidates);

    for (size_t i = 0; i < candidates.count && result >= 0; i++) {
        const struct candidate *candidate = &candidates.items[i];

        if (!is_taken(build, candidate->entry.path))
            result = read_text_file(build, &candidate->entry, candidate->hint);
    }
    free(candidates.items);
    return result < 0 ? -1 : 0;
}

/* A file that is given as SOURCE is judged by its content, whatever its name. */
static int read_named(struct build *build)
{
    struct named_file entry = {source_path(build->named), build->named, NULL};
    enum manifest_hint hint = manifest_hint(entry.path);
    bool text =
        hint != HINT_NONE || names_index(entry.path) || build->named == build->tree->trusted;

    if (is_taken(build, entry.path))
        return 0;
    int result = text ? 0 : load_binary(build, &entry);
    if (result == 0 && (text || !wants_binary(entry.path)))
        result = read_text_file(build, &entry, hint == HINT_NONE ? HINT_POSSIBLE : hint);
    return result < 0 ? -1 : 0;
}

static int read_weights(struct build *build)
{
    for (size_t i = 0; i < build->findings.checkpoints.count; i++) {
        struct source *file = build->findings.checkpoints.items[i].file;
        const struct named_file *entry = catalog_find(build, source_path(file));

        if (entry && source_shown(file) && source_present(file) && !is_taken(build, entry->path) &&
            !wants_binary(path_name(entry->path)) && load_binary(build, entry) < 0)
            return -1;
    }
    for (size_t i = 0; i < build->catalog.count; i++) {
        const struct named_file *entry = &build->catalog.items[i];

        /* Two stores can each have a model of one name. */
        bool namesake = i > 0 && entry->named_by && strcmp(entry[-1].path, entry->path) == 0;

        if (source_present(entry->source) && may_be_weights(entry) &&
            (namesake || !is_taken(build, entry->path)) && load_binary(build, entry) < 0)
            return -1;
    }
    return 0;
}

int discover(struct build *build)
{
    if (catalog_refresh(build) < 0 || trust_choose(build) < 0 ||
        (build->named && read_named(build) < 0) || catalog_refresh(build) < 0 ||
        read_candidates(build) < 0)
        return -1;
    /* An average's members and a store's layers may bring manifests and indexes of their own. */
    if (build->findings.average.source || build->findings.aliases.count > 0) {
        if (average_find_members(build) < 0 || catalog_refresh(build) < 0 ||
            read_candidates(build) < 0)
            return -1;
    }
    return catalog_refresh(build) < 0 || read_weights(build) < 0 ? -1 : load_folders(build);
}

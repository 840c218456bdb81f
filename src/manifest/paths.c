/* From a path as a manifest lists it to the file that it means. */
#include <stdlib.h>
#include <string.h>

#include "manifest/kind.h"
#include "util/checked.h"
#include "util/path.h"
#include "util/text.h"

enum {
    PARENTS_MAX = 8 /* how far above its folder a list may have been written */
};

/* A map from folded names to real ones has this for a name that several fold to. */
static char several[] = "";

struct listed_paths {
    struct arena arena;
    path_list written;
    /* The rest is filled in when a path is first found to be absent. */
    bool surveyed;
    const char *parent; /* the folders that the paths have in front of those that are here */
    struct map listed;  /* folded path to path */
    struct map folders; /* the folders whose names are in entries */
    struct map entries; /* "folder/folded name" to name */
    bool failed;        /* memory ran out */
};

static bool is_slash(char c)
{
    return c == '/' || c == '\\';
}

bool is_absolute_anywhere(const char *written)
{
    return is_slash(written[0]) || (written[0] && written[1] == ':' && is_slash(written[2]));
}

const char *portable_name(const char *written)
{
    const char *name = path_name(written), *backslash = strrchr(name, '\\');

    return backslash ? backslash + 1 : name;
}

bool manifest_is_exact(const struct manifest *manifest)
{
    return manifest->trusted || store_options(manifest->store)->trusted_only;
}

bool manifest_finds(struct manifest *manifest, const char *written)
{
    struct buf path = {0};
    bool found = store_locate(manifest->store, manifest->folder, written, 1, &path) &&
                 !path.failed && store_path_kind(manifest->store, buf_text(&path)) == PATH_FILE;

    buf_free(&path);
    return found;
}

bool manifest_find_subject(struct manifest *manifest, const char *stem, const char *extension,
                           struct buf *subject)
{
    static const char *const usual[] = {"safetensors", "gguf", "bin",  "pt",
                                        "pth",         "ckpt", "onnx", "npz"};
    const char *found = NULL;

    buf_truncate(subject, 0);
    buf_puts(subject, stem);
    if (!*stem || manifest_finds(manifest, stem))
        return *stem && !subject->failed;
    for (size_t i = 0; i < (*extension ? 1 : COUNT_OF(usual)); i++) {
        const char *tried = *extension ? extension : usual[i];

        buf_printf(subject, ".%s", tried);
        if (manifest_finds(manifest, buf_text(subject)))
            found = found ? several : tried;
        buf_truncate(subject, strlen(stem));
    }
    if (!found || found == several)
        return false;
    buf_printf(subject, ".%s", found);
    return !subject->failed;
}

int manifest_announce(struct manifest *manifest, const char *written, struct error *error)
{
    if (manifest_is_exact(manifest))
        return 0;
    if (!manifest->paths && !(manifest->paths = calloc(1, sizeof *manifest->paths)))
        return fail_memory(error);
    const char *copy = arena_string(&manifest->paths->arena, written);
    return copy && VEC_PUSH(&manifest->paths->written, copy) ? 0 : fail_memory(error);
}

void manifest_forget_paths(struct manifest *manifest)
{
    struct listed_paths *paths = manifest->paths;

    if (!paths)
        return;
    free(paths->written.items);
    map_free(&paths->listed);
    map_free(&paths->folders);
    map_free(&paths->entries);
    arena_free(&paths->arena);
    free(paths);
    manifest->paths = NULL;
}

/* Takes the text out of a buffer and into the arena. It is "" if memory ran out. */
static char *keep(struct listed_paths *paths, struct buf *text)
{
    char *kept = text->failed ? NULL : arena_string(&paths->arena, buf_text(text));

    paths->failed |= !kept;
    buf_free(text);
    return kept ? kept : several;
}

/* ---- A list that was written from a parent folder ---- */

static const char *without_dots(const char *path)
{
    while (path[0] == '.' && is_slash(path[1]))
        path += 1 + strspn(path + 1, "/\\");
    return path;
}

/* The rest of the path if it lies in parent, else the path. */
static const char *below(const char *written, const char *parent)
{
    const char *path = without_dots(written);
    size_t length = parent ? strlen(parent) : 0;

    if (length == 0 || strncmp(path, parent, length) != 0 || !is_slash(path[length]))
        return written;
    return path + length + strspn(path + length, "/\\");
}

static bool finds_any_below(struct manifest *manifest, const char *parent)
{
    const path_list *written = &manifest->paths->written;

    for (size_t i = 0; i < written->count; i++) {
        if (manifest_finds(manifest, below(written->items[i], parent)))
            return true;
    }
    return false;
}

static bool all_lie_in(const path_list *written, const char *parent)
{
    for (size_t i = 0; i < written->count; i++) {
        if (below(written->items[i], parent) == written->items[i])
            return false;
    }
    return true;
}

/*
 * "vae/config.json" may just be missing, so one path proves nothing. The whole list must lead
 * nowhere, and its paths start alike, or with the name of the list's own folder.
 */
static const char *find_parent(struct manifest *manifest)
{
    struct listed_paths *paths = manifest->paths;
    const char *first = without_dots(paths->written.items[0]);
    const char *own = path_name(*manifest->folder ? manifest->folder : store_root(manifest->store));
    size_t length = 0;

    if (finds_any_below(manifest, NULL))
        return NULL;
    for (int i = 0; i < PARENTS_MAX && first[length] && !starts_with(first, ".."); i++) {
        length += 1 + strcspn(first + length + 1, "/\\");
        const char *parent = arena_text(&paths->arena, first, length);

        paths->failed |= !parent;
        if (!parent || !all_lie_in(&paths->written, parent))
            break;
        if (finds_any_below(manifest, parent))
            return parent;
    }
    return finds_any_below(manifest, own) ? own : NULL;
}

/* ---- Another letter case or Unicode form ---- */

/* Enters a name under a key, which it frees. */
static void enter(struct listed_paths *paths, struct map *map, struct buf *key, char *name)
{
    const char *earlier = map_find(map, buf_text(key));

    if (earlier && strcmp(earlier, name) != 0)
        name = several;
    paths->failed |= !map_add(map, keep(paths, key), name);
}

static void survey(struct manifest *manifest)
{
    struct listed_paths *paths = manifest->paths;

    paths->surveyed = true;
    paths->parent = find_parent(manifest);
    if (paths->parent)
        manifest_note(manifest, "has \"%.300s/\" before its paths, which are read without it",
                      paths->parent);
    for (size_t i = 0; i < paths->written.count && !paths->failed; i++) {
        struct buf path = {0}, key = {0};

        if (store_locate(manifest->store, manifest->folder,
                         below(paths->written.items[i], paths->parent), 1, &path)) {
            text_fold(&key, buf_text(&path), path.length);
            enter(paths, &paths->listed, &key, keep(paths, &path));
        }
        buf_free(&path);
    }
}

static void entry_key(struct buf *key, const char *folder, const char *name, size_t length)
{
    buf_printf(key, "%s/", folder);
    text_fold(key, name, length);
}

struct folder_visit {
    struct listed_paths *paths;
    const char *folder;
};

static int enter_entry(void *context, const char *name, bool folder, struct error *error)
{
    const struct folder_visit *visit = context;
    char *copy = arena_string(&visit->paths->arena, name);
    struct buf key = {0};

    (void)folder;
    if (!copy)
        return fail_memory(error);
    entry_key(&key, visit->folder, name, strlen(name));
    enter(visit->paths, &visit->paths->entries, &key, copy);
    return 0;
}

/* The one entry of a folder that is spelled like this name, or NULL. A folder is listed once. */
static const char *entry_like(struct manifest *manifest, const char *folder, const char *name,
                              size_t length)
{
    struct listed_paths *paths = manifest->paths;
    struct buf key = {0};
    struct error error;

    if (!map_find(&paths->folders, folder)) {
        struct folder_visit visit = {paths, arena_string(&paths->arena, folder)};

        paths->failed |= !visit.folder || !map_add(&paths->folders, visit.folder, paths) ||
                         (store_list(manifest->store, folder, enter_entry, &visit, &error) < 0 &&
                          error.code == ENOMEM);
    }
    entry_key(&key, folder, name, length);
    const char *found = map_find(&paths->entries, buf_text(&key));
    paths->failed |= key.failed;
    buf_free(&key);
    return found == several ? NULL : found;
}

/* Finds the one file that a path of SOURCE can mean, unless another listed path could too. */
static bool find_like(struct manifest *manifest, const char *path, struct buf *found)
{
    text_fold(found, path, strlen(path));
    bool alone = map_find(&manifest->paths->listed, buf_text(found)) != several;

    buf_truncate(found, 0);
    for (size_t length; alone && *path; path += length + (path[length] == '/')) {
        length = strcspn(path, "/");
        const char *name = entry_like(manifest, buf_text(found), path, length);

        if (!name)
            return false;
        path_append(found, name, strlen(name));
    }
    return alone && !found->failed &&
           store_path_kind(manifest->store, buf_text(found)) == PATH_FILE;
}

static bool is_absent(struct manifest *manifest, const struct source *file)
{
    return file && !source_present(file) && source_inside(file) &&
           store_path_kind(manifest->store, source_path(file)) == PATH_ABSENT;
}

static struct source *near_match(struct manifest *manifest, const char *written)
{
    struct listed_paths *paths = manifest->paths;
    struct buf like = {0};

    if (!paths->surveyed)
        survey(manifest);
    struct source *file =
        store_resolve(manifest->store, manifest->folder, below(written, paths->parent));
    if (is_absent(manifest, file) && find_like(manifest, source_path(file), &like)) {
        manifest_note(manifest,
                      "lists %.300s, which is taken for %.300s: they differ only in letter case or "
                      "Unicode form",
                      written, like.data);
        file = store_resolve(manifest->store, "", like.data);
    } else if (is_absent(manifest, file) && !utf8_valid(written, strlen(written))) {
        manifest_note(manifest, "the name %.300s is not UTF-8; save the list as UTF-8", written);
    }
    paths->failed |= like.failed;
    buf_free(&like);
    return paths->failed ? NULL : file;
}

struct source *manifest_file(struct manifest *manifest, const char *written)
{
    struct source *file = store_resolve(manifest->store, manifest->folder, written);

    if (manifest->paths && is_absent(manifest, file))
        file = near_match(manifest, written);
    if (file && manifest->shows && !is_out_of_reach(manifest, file))
        source_show(file);
    return file;
}

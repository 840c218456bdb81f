/*
 * Filling the listing, and keeping it current. The back end is never asked under the lock, so one
 * that hangs holds up only the thread that asks; a folder is therefore found anew after each wait.
 */
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "source/folder.h"
#include "util/path.h"
#include "util/text.h"

enum {
    DEPTH_MAX = 64,
    FILES_MAX = 16000000,
    /* Links can give a few folders 2^n paths. */
    VISITS_THROUGH_LINKS_MAX = 16,
};

struct visits {
    uint64_t id[2];
    unsigned count;
};

/* The listing of one folder. */
struct walk {
    struct volume *volume;
    const char *folder;
    struct buf path;
    item_list items;
    struct arena arena;
    path_list suspects; /* the paths that a rescan will look at again */
};

static const char *join(struct buf *path, const char *folder, const char *name)
{
    buf_truncate(path, 0);
    buf_puts(path, folder);
    path_append(path, name, strlen(name));
    return path->failed ? NULL : path->data;
}

static void tell(struct volume *volume, const char *path, bool came_or_went)
{
    const struct listing_observer *observer = &volume->listing->observer;

    if (observer->changed && path)
        observer->changed(observer->context, path, came_or_went);
}

static void log_omission(struct volume *volume, const struct item *item, const char *path)
{
    struct problem problem;
    struct error text;

    if (item_problem(item, path, &text, &problem))
        log_line(volume->options.log, "%s: %s", path, problem.message);
}

static bool is_there(const struct file_info *info)
{
    return info->type != FILE_ABSENT || info->link || info->fault;
}

/* A folder's own times and size move with its entries, which speak for themselves. */
static bool item_matches(const struct item *item, const struct file_info *info)
{
    if (!item || !is_there(info))
        return !item && !is_there(info);
    const char *link = item_info(item).link;
    if (item->type != info->type || !link != !info->link || (link && strcmp(link, info->link) != 0))
        return false;
    if (item->type != FILE_FOLDER)
        return identity_equal(&item->identity, &info->identity);
    return identity_same_file(&item->identity, &info->identity) &&
           (item->omission != OMIT_UNLISTED || identity_equal(&item->identity, &info->identity));
}

static struct item *item_new(struct volume *volume, const char *path, const struct file_info *info,
                             bool has_past)
{
    const char *texts[] = {path_name(path), info->link, info->digest};
    enum link_verdict verdict = info->link ? links_admit(volume, path) : LINK_FOLLOWED;
    size_t size = offsetof(struct item, name) + (has_past ? sizeof(struct overwritten) : 0);

    for (size_t i = 0; i < 3; i++)
        size += texts[i] ? strlen(texts[i]) + 1 : 0;
    struct item *item = calloc(1, size < sizeof *item ? sizeof *item : size);
    if (!item)
        return NULL;
    item->identity = info->identity;
    item->type = (uint8_t)info->type;
    item->fault = (uint8_t)info->fault;
    item->executable = info->executable;
    item->has_link = info->link;
    item->has_digest = info->digest;
    item->has_past = has_past;
    item->omission = info->fault == ELOOP       ? OMIT_LOOP
                     : info->fault              ? OMIT_UNEXAMINED
                     : info->type == FILE_OTHER ? OMIT_IRREGULAR
                     : verdict == LINK_LEAVES   ? OMIT_LEAVES
                     : verdict == LINK_ABOVE    ? OMIT_LOOP
                                                : OMIT_NOTHING;
    char *at = item->name;
    for (size_t i = 0; i < 3; i++)
        at = texts[i] ? stpcpy(at, texts[i]) + 1 : at;
    log_omission(volume, item, path);
    return item;
}

/* Under the lock. The sums wrap round, so that a sign of -1 takes away. */
static void count_item(struct listing *listing, struct folder *folder, const struct item *item,
                       int sign)
{
    folder->links += (size_t)sign * item->has_link;
    if (item->type == FILE_FOLDER)
        return;
    listing->totals.files += (uint64_t)sign;
    listing->totals.bytes += (uint64_t)sign * item->identity.size;
    listing->totals.path_bytes += (uint64_t)sign * (strlen(folder->path) + strlen(item->name));
}

/* Under the lock. False if the count cannot be kept, or would pass the limit. */
static bool count_visit(struct listing *listing, const struct folder *folder, bool leaving)
{
    struct visits *visits = map_get(&listing->visits, folder->id, sizeof folder->id);

    if (leaving) {
        if (--visits->count == 0) {
            map_remove(&listing->visits, folder->id, sizeof folder->id);
            free(visits);
        }
        return true;
    }
    if (!visits && (visits = calloc(1, sizeof *visits))) {
        memcpy(visits->id, folder->id, sizeof visits->id);
        if (!map_put(&listing->visits, visits->id, sizeof visits->id, visits)) {
            free(visits);
            return false;
        }
    }
    return visits && visits->count < VISITS_THROUGH_LINKS_MAX && ++visits->count;
}

/* Under the lock. */
static enum omission judge_folder(struct listing *listing, const struct folder *folder)
{
    int depth = 0;

    for (size_t length = strlen(folder->path); length > 0; depth++) {
        while (--length > 0 && folder->path[length] != '/')
            continue;
        const struct folder *above = map_get(&listing->folders, folder->path, length);
        if (!above)
            break;
        if (folder->id[1] && memcmp(above->id, folder->id, sizeof folder->id) == 0)
            return OMIT_LOOP;
    }
    if (depth > DEPTH_MAX)
        return OMIT_DEEP;
    return !folder->linked || count_visit(listing, folder, false) ? OMIT_NOTHING : OMIT_REVISITED;
}

static void omit(struct volume *volume, const char *path, enum omission omission, int fault)
{
    struct listing *listing = volume->listing;
    size_t at;

    lock_acquire(&listing->lock);
    const struct folder *parent = map_get(&listing->folders, path, path_folder_length(path));
    struct item *item = parent ? folder_search(parent, path_name(path), &at) : NULL;
    if (item) {
        item->omission = (uint8_t)omission;
        item->fault = (uint8_t)fault;
        log_omission(volume, item, path);
    }
    lock_release(&listing->lock);
}

/* Enters the folder, as yet empty. False if it is there already, or is left out. */
static bool enter(struct volume *volume, const char *path, const struct file_info *info, bool deep,
                  bool *failed)
{
    struct listing *listing = volume->listing;
    struct folder *folder = calloc(1, sizeof *folder + strlen(path) + 1);

    if ((*failed = !folder))
        return false;
    memcpy(folder->path, path, strlen(path) + 1);
    folder->id[0] = info->identity.device;
    folder->id[1] = info->identity.inode;
    folder->deep = deep;
    lock_acquire(&listing->lock);
    const struct folder *parent = map_get(&listing->folders, path, path_folder_length(path));
    bool fresh = !map_find(&listing->folders, path);
    folder->linked = info->link || (parent && parent->linked);
    enum omission omission = fresh ? judge_folder(listing, folder) : OMIT_NOTHING;
    *failed = fresh && !omission && !map_add(&listing->folders, folder->path, folder);
    lock_release(&listing->lock);
    if (omission)
        omit(volume, path, omission, 0);
    if (!fresh || omission || *failed)
        free(folder);
    return fresh && !omission && !*failed;
}

static int collect(void *context, const char *name, const struct file_info *info,
                   struct error *error)
{
    struct walk *walk = context;
    const char *path = join(&walk->path, walk->folder, name);

    if (path && (!is_there(info) || volume_excludes(walk->volume, path)))
        return 0;
    if (walk->items.count >= FILES_MAX)
        return 0;
    struct item *item = path ? item_new(walk->volume, path, info, false) : NULL;
    if (item && VEC_PUSH(&walk->items, item))
        return 0;
    free(item);
    return fail_memory(error);
}

static int compare_items(const void *a, const void *b)
{
    return strcmp((*(struct item *const *)a)->name, (*(struct item *const *)b)->name);
}

static bool add_suspect(struct walk *walk, const char *name)
{
    const char *path = join(&walk->path, walk->folder, name);

    return path && (path = arena_string(&walk->arena, path)) && VEC_PUSH(&walk->suspects, path);
}

static void walk_free(struct walk *walk)
{
    for (size_t i = 0; i < walk->items.count; i++)
        free(walk->items.items[i]);
    free(walk->items.items);
    free(walk->suspects.items);
    buf_free(&walk->path);
    arena_free(&walk->arena);
}

/* Moves the items into the folder, unless another thread has begun to fill it. */
static bool install(struct walk *walk)
{
    struct listing *listing = walk->volume->listing;

    lock_acquire(&listing->lock);
    struct folder *folder = map_find(&listing->folders, walk->folder);
    bool empty = folder && folder->edits == 0;
    if (empty) {
        for (size_t i = 0; i < walk->items.count; i++)
            count_item(listing, folder, walk->items.items[i], 1);
        folder->items = walk->items;
        folder->edits++;
        walk->items = (item_list){0};
    }
    lock_release(&listing->lock);
    return empty;
}

static int list_folder(struct volume *volume, const char *path, const struct file_info *info,
                       bool deep, struct error *error);

static int descend(struct volume *volume, const char *path, struct error *error)
{
    struct arena arena = {0};
    struct found_file found;
    int result = volume_find(volume, path, &arena, &found, error);

    if (result == 0 && found.info.type == FILE_FOLDER)
        result = list_folder(volume, path, &found.info, true, error);
    arena_free(&arena);
    return result;
}

static int fill(struct walk *walk, bool deep, struct error *error)
{
    struct volume *volume = walk->volume;
    struct backend *backend = backend_for(volume, walk->folder);

    if (backend->ops->list(backend, walk->folder, collect, walk, error) < 0) {
        if (error->code == ENOMEM || !*walk->folder || !backend->local)
            return fail_within(error, "%s", *walk->folder ? walk->folder : volume_root(volume));
        omit(volume, walk->folder, OMIT_UNLISTED, error->code);
    }
    if (volume_totals(volume).files + walk->items.count >= FILES_MAX)
        return fail(error, "SOURCE has more than the limit of %s files; use exclude=",
                    grouped(FILES_MAX).text);
    VEC_SORT(&walk->items, compare_items);
    /* The folders to go into come first, and then all that the observer is to hear of. */
    for (size_t i = 0; deep && i < walk->items.count; i++) {
        const struct item *item = walk->items.items[i];

        if (item->type == FILE_FOLDER && !item->omission && !add_suspect(walk, item->name))
            return fail_memory(error);
    }
    size_t folders = walk->suspects.count;
    for (size_t i = 0; volume->listing->observer.changed && i < walk->items.count; i++) {
        if (!add_suspect(walk, walk->items.items[i]->name))
            return fail_memory(error);
    }
    if (!install(walk)) {
        folder_rescan(volume, walk->folder);
        return 0;
    }
    for (size_t i = folders; i < walk->suspects.count; i++)
        tell(volume, walk->suspects.items[i], true);
    for (size_t i = 0; i < folders; i++) {
        if (descend(volume, walk->suspects.items[i], error) < 0)
            return -1;
    }
    return 0;
}

static int list_folder(struct volume *volume, const char *path, const struct file_info *info,
                       bool deep, struct error *error)
{
    struct walk walk = {.volume = volume, .folder = path};
    struct watch *watch = volume->listing->watch;
    bool failed;

    if (volume->own_device && info->identity.device == volume->own_device)
        return 0;
    if (!enter(volume, path, info, deep, &failed))
        return failed ? fail_memory(error) : 0;
    if (watch)
        watch_add(watch, path);
    int result = fill(&walk, deep, error);
    walk_free(&walk);
    return result;
}

int volume_scan(struct volume *volume, const char *folder, bool deep, struct error *error)
{
    struct backend *backend = backend_for(volume, folder);
    struct file_info info = {.type = FILE_FOLDER};

    if (volume_has_scanned(volume, folder))
        return 0;
    if (backend->local && *folder && links_admit(volume, folder) == LINK_LEAVES)
        return 0;
    if (backend->local && backend->ops->stat(backend, folder, &info, error) < 0)
        return *folder ? 0 : fail_within(error, "%s", volume_root(volume));
    return info.type == FILE_FOLDER ? list_folder(volume, folder, &info, deep, error) : 0;
}

/* Takes a folder and all below it out of the listing. */
static void forget_folder(struct volume *volume, const char *path)
{
    struct listing *listing = volume->listing;
    struct watch *watch = listing->watch;
    struct buf inner = {0};

    lock_acquire(&listing->lock);
    struct folder *folder = map_find(&listing->folders, path);
    map_drop(&listing->folders, path);
    for (size_t i = 0; folder && i < folder->items.count; i++)
        count_item(listing, folder, folder->items.items[i], -1);
    if (folder && folder->linked)
        count_visit(listing, folder, true);
    lock_release(&listing->lock);
    if (!folder)
        return;
    if (watch)
        watch_remove(watch, path);
    for (size_t i = 0; i < folder->items.count; i++) {
        struct item *item = folder->items.items[i];

        if (join(&inner, path, item->name) && item->type == FILE_FOLDER)
            forget_folder(volume, inner.data);
        tell(volume, inner.failed ? NULL : inner.data, true);
        free(item);
    }
    free(folder->items.items);
    free(folder);
    buf_free(&inner);
}

/* Under the lock. Puts "fresh", which may be NULL, in the place of "old", which may be too. */
static bool replace_item(struct listing *listing, struct folder *folder, size_t at,
                         const struct item *old, struct item *fresh)
{
    item_list *list = &folder->items;

    if (!old && !VEC_PUSH(list, fresh))
        return false;
    if (!old)
        memmove(list->items + at + 1, list->items + at, (list->count - 1 - at) * sizeof(void *));
    if (fresh)
        list->items[at] = fresh;
    else
        memmove(list->items + at, list->items + at + 1, (--list->count - at) * sizeof(void *));
    if (old && fresh)
        item_succeed(fresh, old);
    if (old)
        count_item(listing, folder, old, -1);
    if (fresh)
        count_item(listing, folder, fresh, 1);
    folder->edits++;
    return true;
}

static uint64_t edits_of(struct listing *listing, const char *path)
{
    lock_acquire(&listing->lock);
    const struct folder *folder = map_get(&listing->folders, path, path_folder_length(path));
    uint64_t edits = folder ? folder->edits : 0;
    lock_release(&listing->lock);
    return edits;
}

/* False if another thread has changed the folder meanwhile, so that what was seen may be old. */
static bool refresh_once(struct volume *volume, const char *path)
{
    struct listing *listing = volume->listing;
    uint64_t edits = edits_of(listing, path);
    struct file_info info;
    struct error error;
    char link[PATH_MAX];
    size_t at = 0;

    local_examine(volume->local, path, &info, link);
    struct item *fresh = is_there(&info) ? item_new(volume, path, &info, true) : NULL;
    lock_acquire(&listing->lock);
    struct folder *folder = map_get(&listing->folders, path, path_folder_length(path));
    struct item *old = folder ? folder_search(folder, path_name(path), &at) : NULL;
    bool differs = folder && !item_matches(old, &info) && (fresh || !is_there(&info));
    bool current = !differs || folder->edits == edits;
    bool enters = fresh && fresh->type == FILE_FOLDER && !fresh->omission && folder && folder->deep;
    bool replaced = differs && current && replace_item(listing, folder, at, old, fresh);
    lock_release(&listing->lock);
    if (!replaced) {
        free(fresh);
        if (!folder)
            tell(volume, path, true);
        return current;
    }
    if (old && old->type == FILE_FOLDER)
        forget_folder(volume, path);
    if (enters && list_folder(volume, path, &info, true, &error) < 0)
        log_line(volume->options.log, "%s", error.text);
    tell(volume, path, !old || old->type != FILE_REGULAR || info.type != FILE_REGULAR);
    free(old);
    return true;
}

void volume_refresh(struct volume *volume, const char *path)
{
    if (!backend_for(volume, path)->local || volume_excludes(volume, path))
        return;
    while (!refresh_once(volume, path))
        continue;
}

static int compare_with_listing(void *context, const char *name, const struct file_info *info,
                                struct error *error)
{
    struct walk *walk = context;
    struct listing *listing = walk->volume->listing;
    size_t at;

    lock_acquire(&listing->lock);
    const struct folder *folder = map_find(&listing->folders, walk->folder);
    struct item *item = folder ? folder_search(folder, name, &at) : NULL;
    bool same = item_matches(item, info);
    if (item)
        item->met = true;
    lock_release(&listing->lock);
    return same || add_suspect(walk, name) ? 0 : fail_memory(error);
}

void folder_rescan(struct volume *volume, const char *path)
{
    struct listing *listing = volume->listing;
    struct walk walk = {.volume = volume, .folder = path};
    struct error error;

    lock_acquire(&listing->lock);
    const struct folder *folder = map_find(&listing->folders, path);
    for (size_t i = 0; folder && i < folder->items.count; i++)
        folder->items.items[i]->met = false;
    lock_release(&listing->lock);
    /* A folder that cannot be listed just now has not lost its files. */
    bool listed = folder && (volume->local->ops->list(volume->local, path, compare_with_listing,
                                                      &walk, &error) == 0 ||
                             error.code == ENOENT);
    lock_acquire(&listing->lock);
    folder = listed ? map_find(&listing->folders, path) : NULL;
    for (size_t i = 0; folder && i < folder->items.count; i++) {
        if (!folder->items.items[i]->met)
            add_suspect(&walk, folder->items.items[i]->name);
    }
    lock_release(&listing->lock);
    for (size_t i = 0; i < walk.suspects.count; i++)
        volume_refresh(volume, walk.suspects.items[i]);
    walk_free(&walk);
}

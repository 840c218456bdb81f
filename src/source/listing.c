/* Questions to the listing. scan.c fills it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "source/folder.h"
#include "util/path.h"

struct listing *folders_new(void)
{
    struct listing *listing = calloc(1, sizeof *listing);

    if (listing)
        lock_init(&listing->lock, LOCK_LISTING);
    return listing;
}

void folders_free(struct listing *listing)
{
    struct folder *folder;
    void *visits;

    if (!listing)
        return;
    for (size_t at = 0; (folder = map_next(&listing->folders, &at));) {
        for (size_t i = 0; i < folder->items.count; i++)
            free(folder->items.items[i]);
        free(folder->items.items);
        free(folder);
    }
    for (size_t at = 0; (visits = map_next(&listing->visits, &at));)
        free(visits);
    map_free(&listing->folders);
    map_free(&listing->visits);
    free(listing);
}

struct item *folder_search(const struct folder *folder, const char *name, size_t *at)
{
    size_t low = 0, high = folder->items.count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (strcmp(folder->items.items[middle]->name, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    *at = low;
    bool there = low < folder->items.count && strcmp(folder->items.items[low]->name, name) == 0;
    return there ? folder->items.items[low] : NULL;
}

struct file_info item_info(const struct item *item)
{
    const char *link = item->name + strlen(item->name) + 1;
    const char *digest = item->has_link ? link + strlen(link) + 1 : link;
    struct file_info info = {.link = item->has_link ? link : NULL};

    if (item->omission == OMIT_LEAVES)
        return info;
    info.type = item->type;
    info.executable = item->executable;
    info.identity = item->identity;
    info.digest = item->has_digest ? digest : NULL;
    return info;
}

static bool is_shown(const struct item *item)
{
    return item->omission == OMIT_NOTHING || item->omission == OMIT_UNLISTED ||
           (item->omission == OMIT_LEAVES && item->type != FILE_FOLDER);
}

bool item_problem(const struct item *item, const char *path, struct error *text,
                  struct problem *problem)
{
    static const char *const causes[] = {
        [OMIT_IRREGULAR] = "is not a regular file, and is left out",
        [OMIT_UNEXAMINED] = "cannot be examined: ",
        [OMIT_UNLISTED] = "cannot be listed: ",
        [OMIT_LEAVES] = link_leaves_source,
        [OMIT_LOOP] = "is a link loop, and is left out",
        [OMIT_DEEP] = "is nested deeper than the limit of 64 folders, and is left out",
        [OMIT_REVISITED] = "is reached by more than the limit of 16 links, and is left out",
    };

    if (is_shown(item) && item->omission != OMIT_UNLISTED)
        return false;
    error_set(text, 0, "%s%s", causes[item->omission],
              item->fault && item->omission != OMIT_LOOP ? strerror(item->fault) : "");
    *problem = (struct problem){path, text->text, item->fault ? PROBLEM_UNSEEN : PROBLEM_NOTE};
    return true;
}

bool volume_has_scanned(struct volume *volume, const char *folder)
{
    lock_acquire(&volume->listing->lock);
    bool scanned = map_find(&volume->listing->folders, folder);
    lock_release(&volume->listing->lock);
    return scanned;
}

size_t volume_folder_size(struct volume *volume, const char *folder)
{
    lock_acquire(&volume->listing->lock);
    const struct folder *listed = map_find(&volume->listing->folders, folder);
    size_t size = listed ? listed->items.count : 0;
    lock_release(&volume->listing->lock);
    return size;
}

static size_t texts_length(const struct item *item)
{
    size_t length = 0;

    for (int i = 0; i < 1 + item->has_link + item->has_digest; i++)
        length += strlen(item->name + length) + 1;
    return length;
}

static struct overwritten past_of(const struct item *item)
{
    struct overwritten past = {0};

    if (item && item->has_past)
        memcpy(&past, item->name + texts_length(item), sizeof past);
    return past;
}

void item_succeed(struct item *item, const struct item *old)
{
    struct overwritten past = item->identity.size < old->identity.size
                                  ? (struct overwritten){old->identity.size, old->identity.modified}
                                  : past_of(old);

    memcpy(item->name + texts_length(item), &past, sizeof past);
}

struct overwritten volume_overwritten(struct volume *volume, const char *path)
{
    size_t at;

    lock_acquire(&volume->listing->lock);
    const struct folder *folder =
        map_get(&volume->listing->folders, path, path_folder_length(path));
    const struct item *item = folder ? folder_search(folder, path_name(path), &at) : NULL;
    struct overwritten overwritten = past_of(item);
    lock_release(&volume->listing->lock);
    return overwritten;
}

static int keep_texts(struct file_info *info, struct arena *arena, struct error *error)
{
    if ((info->link && !(info->link = arena_string(arena, info->link))) ||
        (info->digest && !(info->digest = arena_string(arena, info->digest))))
        return fail_memory(error);
    return 0;
}

static int ask_backend(struct volume *volume, const char *path, struct arena *arena,
                       struct found_file *found, struct error *error)
{
    struct backend *backend = backend_for(volume, path);
    char link[PATH_MAX];

    if (!backend->local)
        return backend->ops->stat(backend, path, &found->info, error);
    if (links_admit(volume, path) == LINK_LEAVES)
        found->refusal = link_leaves_source;
    else
        local_examine(backend, path, &found->info, link);
    return keep_texts(&found->info, arena, error);
}

static int find_item(struct volume *volume, const char *path, struct arena *arena,
                     struct found_file *found, bool *known, struct error *error)
{
    struct listing *listing = volume->listing;
    size_t at;

    *found = (struct found_file){.info.type = *path ? FILE_ABSENT : FILE_FOLDER};
    if ((*known = !*path))
        return 0;
    lock_acquire(&listing->lock);
    const struct folder *folder = map_get(&listing->folders, path, path_folder_length(path));
    const struct item *item = folder ? folder_search(folder, path_name(path), &at) : NULL;
    /* A server that cannot list a folder can still say whether it has a name. */
    found->folder_size = folder ? folder->items.count : 0;
    *known = item || (folder && !backend_for(volume, path)->unlisted);
    if (item) {
        found->info = item_info(item);
        found->refusal = item->omission == OMIT_LEAVES ? link_leaves_source : NULL;
        found->listed = is_shown(item) && item->type != FILE_FOLDER;
    }
    int result = keep_texts(&found->info, arena, error);
    lock_release(&listing->lock);
    return result;
}

int volume_find_listed(struct volume *volume, const char *path, struct arena *arena,
                       struct found_file *found, struct error *error)
{
    bool known;

    return find_item(volume, path, arena, found, &known, error);
}

int volume_find(struct volume *volume, const char *path, struct arena *arena,
                struct found_file *found, struct error *error)
{
    bool known;

    if (find_item(volume, path, arena, found, &known, error) < 0)
        return -1;
    return known ? 0 : ask_backend(volume, path, arena, found, error);
}

int volume_visit(struct volume *volume, const char *folder, const char *name, backend_visit visit,
                 void *context, struct error *error)
{
    size_t at;

    lock_acquire(&volume->listing->lock);
    const struct folder *listed = map_find(&volume->listing->folders, folder);
    const struct item *item = listed ? folder_search(listed, name, &at) : NULL;
    struct file_info info = item ? item_info(item) : (struct file_info){0};
    int result = item && is_shown(item) ? visit(context, item->name, &info, error) : 0;
    lock_release(&volume->listing->lock);
    return result;
}

int volume_each(struct volume *volume, const char *folder, backend_visit visit, void *context,
                struct error *error)
{
    int result = 0;

    lock_acquire(&volume->listing->lock);
    const struct folder *listed = map_find(&volume->listing->folders, folder);
    for (size_t i = 0; listed && i < listed->items.count && result == 0; i++) {
        const struct item *item = listed->items.items[i];
        struct file_info info = item_info(item);

        if (is_shown(item))
            result = visit(context, item->name, &info, error);
    }
    lock_release(&volume->listing->lock);
    return result;
}

int volume_folders(struct volume *volume, struct arena *arena, path_list *folders,
                   struct error *error)
{
    const struct folder *folder;
    int result = 0;

    lock_acquire(&volume->listing->lock);
    for (size_t at = 0; result == 0 && (folder = map_next(&volume->listing->folders, &at));) {
        const char *path = arena_string(arena, folder->path);

        result = path && VEC_PUSH(folders, path) ? 0 : fail_memory(error);
    }
    lock_release(&volume->listing->lock);
    return result;
}

void volume_problems(struct volume *volume, struct problems *problems)
{
    const struct folder *folder;
    struct problem problem;
    struct error text;
    char path[ERROR_TEXT_MAX];

    lock_acquire(&volume->listing->lock);
    for (size_t at = 0; (folder = map_next(&volume->listing->folders, &at));) {
        for (size_t i = 0; i < folder->items.count; i++) {
            const struct item *item = folder->items.items[i];

            if (item_problem(item, path, &text, &problem) &&
                snprintf(path, sizeof path, "%s%s%s", folder->path, *folder->path ? "/" : "",
                         item->name) > 0)
                problems_add(problems, problem);
        }
    }
    lock_release(&volume->listing->lock);
}

struct listing_totals volume_totals(struct volume *volume)
{
    lock_acquire(&volume->listing->lock);
    struct listing_totals totals = volume->listing->totals;
    lock_release(&volume->listing->lock);
    return totals;
}

void volume_observe(struct volume *volume, struct listing_observer observer)
{
    volume->listing->observer = observer;
}

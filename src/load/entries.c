#include "load/entries.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "util/path.h"
#include "util/text.h"

int entries_add(struct entries *entries, const char *name, size_t length, const char *path,
                bool folder, struct error *error)
{
    if (length == 0 || length > NAME_MAX || (length <= 2 && strspn(name, ".") >= length) ||
        (entries->only &&
         (strlen(entries->only) != length || memcmp(entries->only, name, length) != 0)))
        return 0;
    struct folder_entry entry = {arena_text(&entries->arena, name, length),
                                 path ? arena_string(&entries->arena, path) : NULL, folder, 0};
    return entry.name && (entry.path || !path) && VEC_PUSH(&entries->list, entry)
               ? 0
               : fail_memory(error);
}

int compare_texts(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

int compare_naturally(const void *a, const void *b)
{
    return natural_compare(*(const char *const *)a, *(const char *const *)b);
}

bool same_text(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

static int compare_in_order(const void *a, const void *b)
{
    const struct folder_entry *x = a, *y = b;
    int order = compare_texts(a, b);

    return order ? order : (x->order > y->order) - (x->order < y->order);
}

void entries_tidy(struct entries *entries)
{
    struct folder_entry *items = entries->list.items;
    size_t kept = 0;

    for (size_t i = 0; i < entries->list.count; i++)
        items[i].order = (unsigned)i;
    VEC_SORT(&entries->list, compare_in_order);
    for (size_t i = 0; i < entries->list.count; i++) {
        if (kept == 0 || compare_texts(&items[kept - 1], &items[i]) != 0)
            items[kept++] = items[i];
    }
    entries->list.count = kept;
}

void entries_free(struct entries *entries)
{
    free(entries->list.items);
    arena_free(&entries->arena);
    *entries = (struct entries){.only = entries->only};
}

void placed_sort(placed_list *list)
{
    VEC_SORT(list, compare_texts);
}

static size_t first_from(const placed_list *list, const char *path)
{
    size_t low = 0, high = list->count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (strcmp(list->items[middle].path, path) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static int add_from(struct entries *entries, const placed_list *list, const char *prefix,
                    size_t skip, bool all, struct error *error)
{
    for (size_t i = first_from(list, prefix);
         i < list->count && starts_with(list->items[i].path, prefix); i++) {
        const char *name = list->items[i].path + skip;
        size_t length = strcspn(name, "/");

        if (entries_add(entries, name, length, name[length] ? NULL : list->items[i].source,
                        name[length], error) < 0)
            return -1;
        if (!all)
            break;
    }
    return 0;
}

int entries_add_placed(struct entries *entries, const placed_list *list, const char *folder,
                       struct error *error)
{
    const char *prefix = arena_printf(&entries->arena, "%s%s", folder, *folder ? "/" : "");
    const char *file = prefix && entries->only
                           ? arena_printf(&entries->arena, "%s%s", prefix, entries->only)
                           : prefix;
    const char *below = file && entries->only ? arena_printf(&entries->arena, "%s/", file) : file;

    if (!below)
        return fail_memory(error);
    if (add_from(entries, list, file, strlen(prefix), !entries->only, error) < 0)
        return -1;
    return entries->only ? add_from(entries, list, below, strlen(prefix), false, error) : 0;
}

bool path_is_tame(const char *path, size_t length)
{
    for (size_t at = 0, size; at < length; at += size) {
        uint32_t code = 0;

        size = utf8_decode(path + at, length - at, &code);
        if (size == 0 || is_control(code))
            return false;
    }
    return true;
}

const char *path_in(struct arena *arena, const char *folder, const char *name)
{
    return arena_printf(arena, "%s%s%s", folder, *folder && *name ? "/" : "", name);
}

const char *folder_of(struct arena *arena, const char *path)
{
    return arena_text(arena, path, path_folder_length(path));
}

int paths_add(path_list *paths, struct arena *arena, const char *path, struct error *error)
{
    return (path = arena_string(arena, path)) && VEC_PUSH(paths, path) ? 0 : fail_memory(error);
}

void paths_sort(path_list *paths)
{
    size_t kept = 0;

    VEC_SORT(paths, compare_texts);
    for (size_t i = 0; i < paths->count; i++) {
        if (kept == 0 || strcmp(paths->items[kept - 1], paths->items[i]) != 0)
            paths->items[kept++] = paths->items[i];
    }
    paths->count = kept;
}

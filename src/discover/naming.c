/* Each checkpoint's name under checkpoints/. A name stays with its candidate; later ones take what
 * is left. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "discover/internal.h"
#include "format/format.h"
#include "util/path.h"
#include "util/text.h"

enum {
    REPEAT_BYTES = 12 /* "~" and a number */
};

/* A candidate that is to be named. */
struct request {
    struct candidate *candidate;
    const char *name;
    size_t depth;
};

const char *shown_path(const struct candidate *candidate)
{
    return candidate->reading ? candidate->reading->subject.shown_path
                              : candidate->subject.shown_path;
}

static int rank_of(const struct candidate *candidate)
{
    return has_tensors(candidate) ? candidate->reading->format->rank : 0;
}

int precedence(const struct candidate *candidate)
{
    if (candidate->listed)
        return 0;
    return has_tensors(candidate)
               ? format_precedence(candidate->reading->format, candidate->subject.stem)
               : INT_MAX;
}

/* Under a trusted manifest, what it does not vouch for comes last whenever it arrived. */
int compare_waves(const struct candidate *a, const struct candidate *b)
{
    enum tier x = tier_of(a), y = tier_of(b);

    if (a->arrival != b->arrival && (x == TIER_UNVOUCHED) == (y == TIER_UNVOUCHED))
        return a->arrival < b->arrival ? -1 : 1;
    return (x > y) - (x < y);
}

static int compare_contenders(const void *a, const void *b)
{
    const struct candidate *x = *(struct candidate *const *)a, *y = *(struct candidate *const *)b;
    int order = compare_waves(x, y);

    if (order == 0 && precedence(x) != precedence(y))
        order = precedence(x) < precedence(y) ? -1 : 1;
    return order ? order : strcmp(shown_path(x), shown_path(y));
}

/* A manifest that lists several checkpoints in one folder makes none of them stand for it. */
static bool count_listed(const candidate_list *list, struct map *listed, struct map *crowded)
{
    for (size_t i = 0; i < list->count; i++) {
        const char *path = shown_path(list->items[i]);
        size_t length = path_folder_length(path);

        if (list->items[i]->listed && !map_put(map_get(listed, path, length) ? crowded : listed,
                                               path, length, list->items[i]))
            return false;
    }
    return true;
}

int choose_conventional(struct catalog *catalog, candidate_list *list, struct error *error)
{
    struct map listed = {0}, crowded = {0};
    bool stored = count_listed(list, &listed, &crowded);

    VEC_SORT(list, compare_contenders);
    for (size_t i = 0; i < list->count && stored; i++) {
        struct candidate *candidate = list->items[i];
        const char *path = shown_path(candidate);
        size_t length = path_folder_length(path);

        if (candidate->gone || candidate->slot || candidate->standing ||
            precedence(candidate) == INT_MAX || map_get(&crowded, path, length) ||
            map_get(&catalog->conventional, path, length))
            continue;
        const char *folder = strndup(path, length);
        if ((stored = folder && map_add(&catalog->conventional, folder, candidate)))
            candidate->standing = folder;
        else
            free((void *)folder);
    }
    map_free(&listed);
    map_free(&crowded);
    return stored ? 0 : fail_memory(error);
}

static void prune_slot(struct catalog *catalog, struct slot *slot)
{
    for (struct slot *parent; slot && !slot->holder && !slot->children; slot = parent) {
        parent = slot->parent;
        if (parent)
            *(slot->previous ? &slot->previous->next : &parent->children) = slot->next;
        if (slot->next)
            slot->next->previous = slot->previous;
        map_drop(&catalog->slots, slot->name);
        free(slot);
    }
}

void take_name_away(struct catalog *catalog, struct candidate *candidate)
{
    if (candidate->standing)
        map_drop(&catalog->conventional, candidate->standing);
    free((void *)candidate->standing);
    if (candidate->slot) {
        candidate->slot->holder = NULL;
        prune_slot(catalog, candidate->slot);
    }
    candidate->standing = NULL;
    candidate->slot = NULL;
    candidate->takes_folder = false;
}

static struct slot *slot_new(struct catalog *catalog, struct slot *parent, const char *name,
                             const char *mirrors)
{
    size_t length = strlen(name) + 1, folder = path_folder_length(mirrors);
    struct slot *slot = calloc(1, sizeof *slot + length + folder + 1);

    if (!slot || !map_add(&catalog->slots, memcpy(slot->name, name, length), slot)) {
        free(slot);
        return NULL;
    }
    slot->mirrors = memcpy(slot->name + length, mirrors, folder);
    slot->parent = parent;
    if (parent) {
        slot->next = parent->children;
        if (slot->next)
            slot->next->previous = slot;
        parent->children = slot;
    }
    return slot;
}

static bool would_hide_child(const struct catalog *catalog, const struct slot *slot)
{
    for (const struct slot *child = slot->children; child; child = child->next) {
        if (catalog->workshop.presenter.is_reserved &&
            catalog->workshop.presenter.is_reserved(path_name(child->name)))
            return true;
    }
    return false;
}

/* A component is free unless it is, or would hide, another checkpoint's folder or view. */
static struct slot *claim_component(struct catalog *catalog, struct slot *parent, const char *name,
                                    size_t length, const struct candidate *candidate)
{
    size_t start = strlen(parent->name) + (*parent->name != '\0');
    struct slot *slot = NULL;
    struct buf path = {0};

    for (unsigned repeat = 1; !slot; repeat++) {
        buf_truncate(&path, 0);
        buf_printf(&path, "%s%s", parent->name, start > 0 ? "/" : "");
        text_escape(&path, name, length);
        buf_truncate(&path, start + NAME_MAX - (repeat > 1 ? REPEAT_BYTES : 0));
        if (repeat > 1)
            buf_printf(&path, "~%u", repeat);
        if (path.failed)
            break;
        if (parent->holder && catalog->workshop.presenter.is_reserved &&
            catalog->workshop.presenter.is_reserved(path.data + start))
            continue;
        slot = map_find(&catalog->slots, path.data);
        if (!slot && !(slot = slot_new(catalog, parent, path.data, candidate->subject.path)))
            break;
        if (!name[length] && (slot->holder || would_hide_child(catalog, slot)))
            slot = NULL;
    }
    buf_free(&path);
    return slot;
}

static bool claim_name(struct catalog *catalog, const struct request *request)
{
    struct slot *slot = map_find(&catalog->slots, ""), *inner;

    if (!slot && !(slot = slot_new(catalog, NULL, "", "")))
        return false;
    for (const char *name = request->name; *name; slot = inner) {
        size_t length = strcspn(name, "/");

        if (!(inner = claim_component(catalog, slot, name, length, request->candidate))) {
            prune_slot(catalog, slot);
            return false;
        }
        name += length + (name[length] == '/');
    }
    slot->holder = request->candidate;
    request->candidate->slot = slot;
    return true;
}

const char *wished_name(struct arena *arena, const struct candidate *candidate, bool *takes_folder)
{
    const char *path = shown_path(candidate);
    const char *folder = arena_text(arena, path, path_folder_length(path));

    if (!folder)
        return NULL;
    /* Outside SOURCE, where map= led, a folder is known by its last component. */
    const char *inner = folder[0] == '/' ? path_name(folder) : path_within(folder, "checkpoints");
    folder = inner ? inner : folder;
    *takes_folder = candidate->standing && *folder;
    if (candidate->has_step) {
        *takes_folder |= candidate->step_is_folder;
        return arena_printf(arena, "step_%llu", (unsigned long long)candidate->step);
    }
    return *takes_folder
               ? folder
               : arena_printf(arena, "%s%s%s", folder, *folder ? "/" : "", candidate->subject.stem);
}

/* If two would get one name, the lower-ranked keeps its extension, as does a newcomer. */
static bool add_extensions(struct catalog *catalog, struct request *wave, size_t count,
                           struct arena *arena)
{
    struct map best = {0};
    bool stored = true;

    for (size_t i = 0; i < count && stored; i++) {
        const struct candidate *rival = map_find(&best, wave[i].name);

        if (!rival || rank_of(rival) > rank_of(wave[i].candidate))
            stored = map_add(&best, wave[i].name, wave[i].candidate);
    }
    for (size_t i = 0; i < count && stored; i++) {
        const struct candidate *candidate = wave[i].candidate;
        const struct slot *slot = map_find(&catalog->slots, wave[i].name);
        bool loses =
            (slot && slot->holder) || rank_of(map_find(&best, wave[i].name)) < rank_of(candidate);

        if (loses && !candidate->takes_folder && !candidate->has_step && *candidate->extension)
            stored =
                (wave[i].name = arena_printf(arena, "%s.%s", wave[i].name, candidate->extension));
    }
    map_free(&best);
    return stored;
}

/* Within a wave, outer checkpoints take their names first, and then those whose path sorts first.
 */
static int compare_requests(const void *a, const void *b)
{
    const struct request *x = a, *y = b;
    int order = compare_waves(x->candidate, y->candidate);

    if (order == 0 && x->depth != y->depth)
        order = x->depth < y->depth ? -1 : 1;
    if (order == 0)
        order = strcmp(shown_path(x->candidate), shown_path(y->candidate));
    return order ? order : strcmp(x->candidate->subject.path, y->candidate->subject.path);
}

int give_names(struct catalog *catalog, const candidate_list *list, const char *only,
               struct error *error)
{
    VEC(struct request) requests = {0};
    struct arena arena = {0};
    bool stored = true;

    for (size_t i = 0; i < list->count && stored; i++) {
        struct candidate *candidate = list->items[i];

        if (candidate->gone || candidate->slot || (!has_tensors(candidate) && !candidate->listed))
            continue;
        struct request request = {candidate,
                                  wished_name(&arena, candidate, &candidate->takes_folder), 0};
        for (const char *at = request.name; at && (at = strchr(at, '/')); at++)
            request.depth++;
        stored = request.name &&
                 ((only && strcmp(request.name, only) != 0) || VEC_PUSH(&requests, request));
    }
    VEC_SORT(&requests, compare_requests);
    for (size_t first = 0, end = 0; first < requests.count && stored; first = end) {
        while (end < requests.count &&
               compare_waves(requests.items[first].candidate, requests.items[end].candidate) == 0)
            end++;
        stored = add_extensions(catalog, requests.items + first, end - first, &arena);
        for (size_t i = first; i < end && stored; i++)
            stored = requests.items[i].candidate->slot || claim_name(catalog, &requests.items[i]);
    }
    free(requests.items);
    arena_free(&arena);
    return stored ? 0 : fail_memory(error);
}

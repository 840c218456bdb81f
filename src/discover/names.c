#include "discover/names.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "util/checked.h"
#include "util/text.h"

enum {
    REPEAT_BYTES = 12 /* "~" and a number */
};

struct names *names_new(void)
{
    return names_hold(calloc(1, sizeof(struct names)));
}

struct names *names_hold(struct names *names)
{
    if (names)
        names->references++;
    return names;
}

void names_release(struct names *names)
{
    if (!names || --names->references > 0)
        return;
    free(names->requests.items);
    free(names->slots.items);
    map_free(&names->by_name);
    map_free(&names->by_holder);
    arena_free(&names->arena);
    free(names);
}

bool names_request(struct names *names, struct name_request request)
{
    const char **texts[] = {&request.wish, &request.folder, &request.key, &request.extension};

    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        if (*texts[i] && !(*texts[i] = arena_string(&names->arena, *texts[i])))
            return false;
    }
    return VEC_PUSH(&names->requests, request);
}

bool names_were_contested(const struct names *names, const char *folder)
{
    return names && map_find(&names->by_holder, folder);
}

/* What a checkpoint is known by from one set of names to the next. */
static const char *holder_key(struct names *names, const struct name_request *request)
{
    return request->extension ? arena_printf(&names->arena, "%s//%s//%s", request->folder,
                                             request->key, request->wish)
                              : request->folder;
}

/* The slot for a wish, with an extension if that is not NULL, and "~2" and so on after 1. */
static struct name_slot *slot_for(struct names *names, const char *wish, const char *extension,
                                  unsigned repeat)
{
    struct buf name = {0};

    put_escaped(&name, wish);
    if (extension) {
        buf_putc(&name, '.');
        put_escaped(&name, extension);
    }
    buf_truncate(&name, NAME_MAX - (repeat > 1 ? REPEAT_BYTES : 0));
    if (repeat > 1)
        buf_printf(&name, "~%u", repeat);
    struct name_slot *slot = name.failed ? NULL : map_find(&names->by_name, buf_text(&name));
    if (!slot && !name.failed && (slot = arena_alloc(&names->arena, sizeof *slot)) &&
        (!(slot->name = arena_string(&names->arena, buf_text(&name))) ||
         !map_add(&names->by_name, slot->name, slot)))
        slot = NULL;
    buf_free(&name);
    return slot;
}

static bool is_free(const struct names *names, const struct name_slot *slot)
{
    return !slot->holder && !(names->is_view && names->is_view(slot->name));
}

static bool occupy(struct names *names, struct name_slot *slot, struct name_request *request)
{
    if (!slot || (!slot->holder && !slot->folders && !VEC_PUSH(&names->slots, slot)))
        return false;
    slot->modified = max_u64(slot->modified, request->modified);
    if (request->key || request->unrivalled)
        slot->holder = request;
    if (request->key) {
        const char *identity = holder_key(names, request);

        return identity && map_add(&names->by_holder, identity, slot);
    }
    struct name_request **last = &slot->folders;
    while (*last)
        last = &(*last)->next;
    *last = request;
    return true;
}

/* Folders share a name with each other and with a checkpoint, but not with a view. */
static bool place_folder(struct names *names, struct name_request *request)
{
    unsigned repeat = names->is_view && names->is_view(request->wish) ? 2 : 1;
    struct name_slot *slot = slot_for(names, request->wish, NULL, repeat);

    while (slot && slot->holder && request->unrivalled)
        slot = slot_for(names, request->wish, NULL, ++repeat);
    return occupy(names, slot, request);
}

/* One that comes later or ranks lower than the holder keeps its extension. Others get a number. */
static bool place_checkpoint(struct names *names, struct name_request *request)
{
    struct name_slot *slot = slot_for(names, request->wish, NULL, 1);
    const struct name_request *holder = slot ? slot->holder : NULL;
    bool equal = holder && holder->rank == request->rank && holder->arrival == request->arrival &&
                 holder->untrusted == request->untrusted;
    const char *extension =
        holder && !equal && request->extension && *request->extension ? request->extension : NULL;

    for (unsigned repeat = 1; slot && !is_free(names, slot); repeat++)
        slot = slot_for(names, request->wish, extension, repeat);
    return occupy(names, slot, request);
}

/* 1 if it had a name and has it again; -1 when memory runs out. An untrusted one keeps nothing. */
static int keep_name(struct names *names, struct name_request *request,
                     const struct names *previous)
{
    const char *identity = previous && !request->untrusted ? holder_key(names, request) : "";
    const struct name_slot *old =
        identity && *identity ? map_find(&previous->by_holder, identity) : NULL;
    struct name_slot *slot = old ? slot_for(names, old->name, NULL, 1) : NULL;

    if (!identity || (old && !slot))
        return -1;
    if (!old || !is_free(names, slot))
        return 0;
    return occupy(names, slot, request) ? 1 : -1;
}

static int compare_requests(const void *a, const void *b)
{
    const struct name_request *x = a, *y = b;
    int order = ORDER(x->untrusted, y->untrusted);

    order = order ? order : ORDER(x->arrival, y->arrival);
    order = order ? order : ORDER(x->rank, y->rank);
    order = order ? order : strcmp(x->folder, y->folder);
    return order || !x->key || !y->key ? order : strcmp(x->key, y->key);
}

static int compare_slots(const void *a, const void *b)
{
    const struct name_slot *x = *(struct name_slot *const *)a, *y = *(struct name_slot *const *)b;
    int order = ORDER(y->modified, x->modified);

    return order ? order : natural_compare(y->name, x->name);
}

bool names_make(struct names *names, const struct names *previous)
{
    VEC(struct name_request *) newcomers = {0};
    bool stored = true;

    VEC_SORT(&names->requests, compare_requests);
    for (size_t i = 0; i < names->requests.count && stored; i++) {
        struct name_request *request = &names->requests.items[i];
        int kept = request->key ? keep_name(names, request, previous) : 1;

        stored = kept > 0 || (kept == 0 && VEC_PUSH(&newcomers, request));
    }
    for (size_t i = 0; i < names->requests.count && stored; i++)
        stored = names->requests.items[i].key || place_folder(names, &names->requests.items[i]);
    for (size_t i = 0; i < newcomers.count && stored; i++)
        stored = place_checkpoint(names, newcomers.items[i]);
    free(newcomers.items);
    VEC_SORT(&names->slots, compare_slots);
    return stored;
}

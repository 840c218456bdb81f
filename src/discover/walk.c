/* Finding one name under checkpoints/, and going through them all. */
#include <string.h>

#include "discover/internal.h"
#include "util/path.h"

static int find_holder(const struct query *query, struct match *match)
{
    const struct name_request *holder = match->slot ? match->slot->holder : NULL;

    if (holder && load_plan(query, holder->folder, &match->plan) < 0)
        return -1;
    if (match->plan && holder->key)
        match->entry = map_find(&match->plan->by_key, holder->key);
    else if (match->plan && match->plan->conventional && !match->plan->conventional->step.known)
        match->entry = match->plan->conventional;
    return 0;
}

int match_find(const struct query *query, const char *name, size_t length, struct match *match)
{
    *match = (struct match){0};
    if (!query->peek && overrides_refresh(query->catalog, query->error) < 0)
        return -1;
    for (size_t at = 0, size; at < length && (at == 0 || match->slot); at += size + 1) {
        struct names *inner;
        int result = load_names(query, match->slot, &inner);

        size = strcspn(name + at, "/");
        names_release(match->names);
        match->names = inner;
        match->slot = inner ? map_get(&inner->by_name, name + at, size) : NULL;
        if (result < 0)
            return -1;
    }
    return find_holder(query, match);
}

int match_load(const struct query *query, struct match *match)
{
    if (match->entry && !match->reading &&
        load_entry(query, match->plan, match->entry, &match->reading) < 0)
        return -1;
    return match->reading && match->reading->format;
}

int match_open(const struct query *query, const char *name, struct match *match)
{
    return match_find(query, name, strlen(name), match) < 0 ? -1 : match_load(query, match);
}

void match_release(struct match *match)
{
    reading_release(match->reading);
    plan_release(match->plan);
    names_release(match->names);
}

static int walk_within(struct walk *walk, const struct name_slot *outer)
{
    size_t length = walk->name.length;
    struct names *names;
    int result = load_names(&walk->query, outer, &names);

    for (size_t i = 0; names && i < names->slots.count && result == WALK_ON; i++) {
        struct match match = {.slot = names->slots.items[i]};

        buf_truncate(&walk->name, length);
        path_append(&walk->name, match.slot->name, strlen(match.slot->name));
        if (walk->name.failed)
            result = fail_memory(walk->query.error);
        else if (walk->skips && walk->skips(walk, match.slot))
            continue;
        if (result == WALK_ON && (result = find_holder(&walk->query, &match)) == 0 && match.entry)
            result = walk->visit(walk, &match);
        if (result == WALK_ON && match.slot->folders)
            result = walk_within(walk, match.slot);
        result = result == WALK_PAST ? WALK_ON : result;
        match_release(&match);
    }
    names_release(names);
    return result;
}

int walk_below(struct walk *walk, const char *name)
{
    struct match match;
    int result = match_find(&walk->query, name, strlen(name), &match);

    buf_puts(&walk->name, name);
    if (result == 0 && (match.slot || !*name))
        result = walk_within(walk, match.slot);
    match_release(&match);
    buf_free(&walk->name);
    return result;
}

int search_below(struct walk *walk, const char *name)
{
    walk->query.peek = true;
    int result = walk_below(walk, name);
    walk->query.peek = false;
    return result ? result : walk_below(walk, name);
}

static int stop_at_checkpoint(struct walk *walk, struct match *match)
{
    return match->entry->listed && !walk->query.peek ? WALK_STOP : match_load(&walk->query, match);
}

int has_checkpoint_below(const struct query *query, const char *name)
{
    return search_below(&(struct walk){.query = *query, .visit = stop_at_checkpoint}, name);
}

static int stop_at_model(struct walk *walk, struct match *match)
{
    return match->entry->training_state || match->entry->untrusted
               ? WALK_ON
               : match_load(&walk->query, match);
}

int has_model(const struct query *query)
{
    return search_below(&(struct walk){.query = *query, .visit = stop_at_model}, "");
}

/* A store's life, its table of sources, and its problems. */
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "source/listing.h"
#include "verify/file_state.h"

enum {
    PROBLEM_OVERHEAD = 64 /* the JSON round one problem */
};

struct store *store_new(struct ledger *ledger, enum store_kind kind)
{
    struct store *store = malloc(sizeof *store);

    if (store)
        *store = (struct store){.ledger = ledger, .kind = kind, .lock = LOCK_INIT(LOCK_STORE)};
    return store;
}

void store_free(struct store *store)
{
    struct dropped_states dropped = {0};
    struct error unused;

    if (!store)
        return;
    store_publish(NULL, store, &unused);
    lock_acquire(&store->ledger->lock);
    for (size_t i = 0; i < store->sources.count; i++) {
        state_drop(store->sources.items[i]->state, &dropped);
        entry_leave(store->sources.items[i], &dropped);
    }
    lock_release(&store->ledger->lock);
    states_free(&dropped);
    for (size_t i = 0; i < store->sources.count; i++)
        notes_free(store->sources.items[i]->notes);
    free(store->sources.items);
    map_free(&store->by_path);
    store->ledger->text_bytes -= store->text_bytes;
    problems_free(&store->problems);
    arena_free(&store->arena);
    free(store);
}

bool store_is_stale(const struct store *store)
{
    return store->stale;
}

void store_outdate(struct store *store)
{
    store->stale = true;
    store->ledger->changes++;
}

bool store_had_io_error(const struct store *store)
{
    return store->had_io_error;
}

const char *store_root(const struct store *store)
{
    return volume_root(store->ledger->volume);
}

const struct store_options *store_options(const struct store *store)
{
    return store->ledger->options.store;
}

const source_list *store_sources(const struct store *store)
{
    return &store->sources;
}

/* Under the store's lock. It joins the ledger before it is looked for, so no change is missed. */
static struct source *add_source(struct store *store, const char *path)
{
    struct source *source = arena_alloc(&store->arena, sizeof *source);
    struct dropped_states dropped = {0};

    if (!source || !(source->path = arena_string(&store->arena, path)))
        return NULL;
    source->store = store;
    source->inside = path[0] != '/';
    lock_acquire(&store->ledger->lock);
    bool added = store->kind == STORE_PASSING || entry_join(source);
    if (added && !(added = VEC_PUSH(&store->sources, source)))
        entry_leave(source, &dropped);
    lock_release(&store->ledger->lock);
    states_free(&dropped);
    return added ? source : NULL;
}

static bool look_for(struct source *source)
{
    struct store *store = source->store;
    struct found_file found;
    struct error error;

    if (volume_excludes(store->ledger->volume, source->path)) {
        source->refusal = "is left out by exclude=";
        source->excluded = true;
        return true;
    }
    if (volume_find(store->ledger->volume, source->path, &store->arena, &found, &error) < 0) {
        source->refusal = error.code == ENOMEM ? NULL : arena_string(&store->arena, error.text);
        return source->refusal;
    }
    source->present = found.info.type == FILE_REGULAR;
    source->folder = found.info.type == FILE_FOLDER;
    source->refusal =
        source->folder || found.info.type == FILE_OTHER ? "is not a regular file" : found.refusal;
    source->link = found.info.link;
    source->listed_digest = found.info.digest;
    source->executable = source->present && found.info.executable;
    source->found = source->present ? found.info.identity : (struct identity){0};
    source->shown = source->listed = found.listed && source->inside && store->ledger->options.whole;
    return true;
}

static struct source *get_source(struct store *store, const char *path, const char *refusal)
{
    lock_acquire(&store->lock);
    struct source *source = map_find(&store->by_path, path);
    if (!source && (source = add_source(store, path))) {
        source->refusal = refusal;
        source->inside &= !refusal;
        if ((!refusal && !look_for(source)) || !map_add(&store->by_path, source->path, source))
            source = NULL;
    }
    lock_release(&store->lock);
    return source;
}

static bool path_climbs(const char *path)
{
    for (const char *at = path; (at = strstr(at, "..")); at += 2) {
        if ((at == path || at[-1] == '/') && (!at[2] || at[2] == '/'))
            return true;
    }
    return false;
}

struct source *store_refused_source(struct store *store, const char *written)
{
    return get_source(store, written,
                      strlen(written) >= PATH_MAX ? "is longer than any path can be"
                                                  : "climbs out of SOURCE, and is not followed");
}

struct source *store_source(struct store *store, const char *path)
{
    return path_climbs(path) || strlen(path) >= PATH_MAX ? store_refused_source(store, path)
                                                         : get_source(store, path, NULL);
}

bool store_depend(struct store *store, const char *key)
{
    return store->kind != STORE_FOLLOWED || get_source(store, key, "is no file");
}

void store_settle(struct store *store)
{
    lock_acquire(&store->lock);
    for (size_t i = 0; i < store->sources.count; i++) {
        struct source *source = store->sources.items[i];

        lock_acquire(&store->ledger->lock);
        struct notes *notes = source->notes;
        struct version *version = notes ? notes->version : NULL;
        bool claimed = notes && notes->claims.count > 0;
        if (notes)
            headers_tidy(notes);
        lock_release(&store->ledger->lock);
        if (version)
            version_rest(version);
        struct file_state *state =
            claimed && source_shown(source) ? source_state_hold(source) : NULL;
        if (state)
            state_judge_if_plainly_bad(state);
        state_release(state);
    }
    lock_release(&store->lock);
}

void store_count_text(struct store *store, size_t bytes)
{
    store->text_bytes += bytes;
    store->ledger->text_bytes += bytes;
}

void store_problem(struct store *store, enum problem_kind kind, const char *path,
                   const char *format, ...)
{
    struct ledger *ledger = store->ledger;
    char message[ERROR_TEXT_MAX];
    va_list args;

    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    lock_acquire(&ledger->lock);
    bool fresh = problems_add(&store->problems, (struct problem){path, message, kind});
    lock_release(&ledger->lock);
    if (!fresh)
        return;
    store_count_text(store, strlen(path) + strlen(message) + PROBLEM_OVERHEAD);
    log_line(ledger->options.log, "%.*s%s%s", ERROR_TEXT_MAX - 1, path, *path ? ": " : "", message);
}

void store_log(struct store *store, const char *format, ...)
{
    char message[ERROR_TEXT_MAX];
    va_list args;

    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    log_line(store->ledger->options.log, "%s", message);
}

bool store_problem_at(struct store *store, size_t index, struct problem *problem)
{
    lock_acquire(&store->ledger->lock);
    bool found = index < store->problems.list.count;
    if (found)
        *problem = store->problems.list.items[index];
    lock_release(&store->ledger->lock);
    return found;
}

bool store_has_problem(struct store *store, enum problem_kind kind)
{
    lock_acquire(&store->ledger->lock);
    bool found = store->problems.kinds & 1U << kind;
    lock_release(&store->ledger->lock);
    return found;
}

void store_give_problems(struct store *store, struct problems *into)
{
    lock_acquire(&store->ledger->lock);
    problems_merge(into, &store->problems);
    lock_release(&store->ledger->lock);
}

void store_take_problems(struct store *store, const struct problems *from)
{
    lock_acquire(&store->ledger->lock);
    problems_merge(&store->problems, from);
    lock_release(&store->ledger->lock);
}

/* The main checkpoint and latest: two folds over the plans, which parse as few as they can. */
#include <limits.h>
#include <string.h>

#include "discover/internal.h"
#include "load/trainers.h"
#include "util/path.h"
#include "util/text.h"
#include "verify/check.h"

static void choice_free(struct choice *choice)
{
    buf_free(&choice->name);
    buf_free(&choice->key);
    buf_free(&choice->pointer);
}

static void set_text(struct buf *to, const char *text)
{
    buf_truncate(to, 0);
    buf_puts(to, text);
}

/* Copies the last choice, and says whether it still stands. */
static bool recall(struct catalog *catalog, const struct choice *last, struct choice *copy)
{
    catalog_lock(catalog);
    set_text(&copy->name, buf_text(&last->name));
    set_text(&copy->key, buf_text(&last->key));
    set_text(&copy->pointer, buf_text(&last->pointer));
    copy->provisional = last->provisional;
    copy->is_first = last->generation == 0;
    bool current = last->generation >= copy->generation;
    catalog_unlock(catalog);
    return current;
}

/* Appends the name. Takes over the choice, which becomes the last unless a newer one has. */
static int conclude(const struct query *query, int result, struct choice *choice,
                    struct choice *last, struct buf *name)
{
    buf_puts(name, buf_text(&choice->name));
    if (result >= 0 && (name->failed || choice->name.failed || choice->key.failed))
        result = fail_memory(query->error);
    catalog_lock(query->catalog);
    if (result >= 0 && choice->generation > last->generation) {
        struct choice old = *last;

        *last = *choice;
        *choice = old;
    }
    catalog_unlock(query->catalog);
    choice_free(choice);
    return result < 0 ? -1 : 0;
}

/* ---- latest ---- */

struct contest {
    struct choice *best;
    uint64_t modified;
    bool has_model;
    uint64_t spoilt_at; /* of the newest that has a digest and is not whole, which is the key */
};

static bool is_behind(const struct walk *walk, uint64_t modified)
{
    const struct contest *contest = walk->context;
    const char *best = buf_text(&contest->best->name);

    return *best && (modified < contest->modified ||
                     (modified == contest->modified && !path_within(best, walk->name.data) &&
                      natural_compare(walk->name.data, best) < 0));
}

/* Reinforcement learning saves a critic after the actor, which is the model. */
static bool is_critic(const struct walk *walk)
{
    const char *name = walk->name.data;
    struct match actor = {0};
    struct buf sibling = {0};

    if (strcmp(path_name(name), "critic") != 0)
        return false;
    buf_printf(&sibling, "%.*sactor", (int)(path_name(name) - name), name);
    match_find(&walk->query, buf_text(&sibling), sibling.length, &actor);
    bool found = actor.slot;
    match_release(&actor);
    buf_free(&sibling);
    return found;
}

static bool cannot_be_latest(const struct walk *walk, const struct name_slot *slot)
{
    return is_behind(walk, slot->modified) || is_temporary(slot->name) || is_critic(walk);
}

/* What lies in a checkpoint's folder is left aside, even while that one cannot yet be read. */
static int weigh_latest(struct walk *walk, struct match *match)
{
    struct contest *contest = walk->context;
    const struct plan_entry *entry = match->entry;
    bool ambiguous = entry->file->class.ambiguous;
    bool eligible = !entry->untrusted && !(entry->training_state && contest->has_model) &&
                    !is_behind(walk, entry->modified);
    int found =
        eligible || (entry->shows_folder && ambiguous) ? match_load(&walk->query, match) : 0;

    if (found > 0 && eligible && is_whole(walk->query.catalog, match->reading)) {
        set_text(&contest->best->name, walk->name.data);
        contest->modified = entry->modified;
    } else if (eligible && !ambiguous && match->reading && entry->modified >= contest->spoilt_at &&
               (found > 0 || is_damaged(match->reading)) &&
               source_vouched_for(match->reading->source)) {
        set_text(&contest->best->key, walk->name.data);
        contest->spoilt_at = entry->modified;
    }
    return found < 0 ? -1 : entry->shows_folder && (found || !ambiguous) ? WALK_PAST : WALK_ON;
}

int catalog_latest(struct catalog *catalog, struct buf *name, struct error *error)
{
    struct choice choice = {.generation =
                                generation(catalog) + ledger_failures(catalog->context.ledger)};
    struct contest contest = {.best = &choice, .has_model = true};
    struct walk walk = {.query = {catalog, error, false},
                        .context = &contest,
                        .skips = cannot_be_latest,
                        .visit = weigh_latest};
    int result = 0;

    if (!catalog->context.named && !recall(catalog, &catalog->latest, &choice)) {
        buf_truncate(&choice.name, 0);
        buf_truncate(&choice.key, 0);
        result = walk_below(&walk, "");
        if (contest.spoilt_at < contest.modified)
            buf_truncate(&choice.key, 0);
        if (result == 0 && choice.name.length == 0 && (result = has_model(&walk.query)) == 0) {
            contest.has_model = false;
            result = walk_below(&walk, "");
        }
    }
    return conclude(&walk.query, result, &choice, &catalog->latest, name);
}

/* ---- The main checkpoint ---- */

/* One is chosen from the first of these groups that is not empty. */
enum group {
    MODELS,
    TRAINING_STATE,
    UNTRUSTED,
    GROUPS
};

struct election {
    enum group group;
    const char *top;      /* if not NULL, only the checkpoints in this folder stand */
    bool initial;         /* so do only those that were there at first */
    bool conventional;    /* the best with a conventional name wins; else there may be only one */
    struct choice *best;  /* so far */
    struct reading *held; /* its reading */
    int precedence;
};

static enum group group_of(const struct plan_entry *entry)
{
    return entry->untrusted ? UNTRUSTED : entry->training_state ? TRAINING_STATE : MODELS;
}

static void choose(struct choice *choice, const char *name, const struct plan_entry *entry)
{
    set_text(&choice->name, name);
    set_text(&choice->key, entry->key);
    choice->provisional = group_of(entry) != MODELS;
}

/* Two tags of one Ollama model are one checkpoint, and so are two links to one file. */
static bool same_weights(const struct reading *a, const struct reading *b)
{
    bool same = a->files.count == b->files.count;

    for (size_t i = 0; same && i < a->files.count; i++)
        same = source_same_file(a->files.items[i], b->files.items[i]);
    return same;
}

static bool is_not_at_top(const struct walk *walk, const struct name_slot *slot)
{
    const struct election *election = walk->context;

    return election->top && (!slot->holder || !slot->holder->key ||
                             strcmp(slot->holder->folder, election->top) != 0);
}

static int weigh_main(struct walk *walk, struct match *match)
{
    struct election *election = walk->context;
    const struct plan_entry *entry = match->entry;
    bool better = !election->held || entry->precedence < election->precedence ||
                  (entry->precedence == election->precedence &&
                   strcmp(walk->name.data, buf_text(&election->best->name)) < 0);
    bool stands = group_of(entry) == election->group &&
                  (!election->initial || entry->arrival == 0) &&
                  (!election->conventional || (better && entry->precedence != INT_MAX));
    int found = stands ? match_load(&walk->query, match) : 0;

    if (found <= 0)
        return found;
    if (election->held && !election->conventional && !same_weights(election->held, match->reading))
        return WALK_STOP;
    if (better) {
        choose(election->best, walk->name.data, entry);
        election->precedence = entry->precedence;
        reading_release(election->held);
        election->held = reading_hold(match->reading);
    }
    return WALK_ON;
}

/* Deleting or damaging a pinned model must not make a lesser checkpoint the main one. */
static bool has_lost_rival(const struct catalog *catalog, const struct election *election)
{
    const char *path, *own = election->held->subject.shown_path;
    size_t own_length = path_folder_length(own);
    struct arena arena = {0};
    struct name_parts parts;
    bool lost = false;

    for (size_t at = 0; !lost && (path = map_next(&catalog->context.vouched, &at));) {
        size_t length = path_folder_length(path);
        bool beside = length == own_length && strncmp(path, own, length) == 0;

        if ((beside ? election->precedence == INT_MAX : length == 0) &&
            format_role(path_name(path)) == ROLE_WEIGHTS && !election->held->subject.given)
            lost = !format_split_name(&arena, path_name(path), &parts) ||
                   format_precedence(NULL, parts.stem) != INT_MAX;
        for (size_t i = 0; lost && i < election->held->files.count; i++)
            lost = strcmp(source_path(election->held->files.items[i]), path) != 0;
    }
    arena_free(&arena);
    return lost;
}

enum {
    NO_CANDIDATE,
    WINNER,
    NO_WINNER
};

/* Returns one of those, or -1. A winner is the choice. */
static int elect(const struct query *query, struct election election, const char *below)
{
    struct walk walk = {
        .query = *query, .context = &election, .skips = is_not_at_top, .visit = weigh_main};
    int several = (election.conventional ? walk_below : search_below)(&walk, below);
    bool won = several == 0 && election.held && !has_lost_rival(query->catalog, &election);
    int result = several < 0 ? -1 : won ? WINNER : election.held ? NO_WINNER : NO_CANDIDATE;

    if (!won)
        buf_truncate(&election.best->name, 0);
    reading_release(election.held);
    return result;
}

/* The top's conventional one, or else the only one there is, or else the only one at the top. */
static int elect_in_group(const struct query *query, struct election election)
{
    struct election conventional = election, anywhere = election;

    conventional.conventional = true;
    anywhere.top = NULL;
    int result = elect(query, conventional, "");
    if (result == NO_CANDIDATE)
        result = elect(query, anywhere, "");
    if (result == NO_WINNER && (result = elect(query, election, "")) == NO_CANDIDATE)
        return NO_WINNER;
    return result;
}

/* The first election comes when it is needed, and gives what one at the start would have. */
static int elect_main(const struct query *query, const char *top, struct choice *choice)
{
    struct election election = {.top = top, .initial = choice->is_first, .best = choice};
    int result = election.initial ? elect_in_group(query, election) : NO_CANDIDATE;

    election.initial = false;
    result = result == NO_WINNER ? NO_CANDIDATE : result;
    for (; election.group < GROUPS && result == NO_CANDIDATE; election.group++)
        result = elect_in_group(query, election);
    return result;
}

/* 1 if the name is that of a checkpoint, or with "or_within" of a folder that has one model. */
static int choose_named(const struct query *query, const char *name, bool or_within,
                        struct choice *choice)
{
    const char *inner = path_within(name, CHECKPOINTS);
    struct choice found = {0};
    struct match match;

    name = inner ? inner : name;
    int result = match_open(query, name, &match);
    if (result > 0 && !(or_within && match.entry->untrusted))
        choose(&found, name, match.entry);
    else if (result == 0 && or_within && match.slot)
        result = elect(query, (struct election){.best = &found}, name);
    if (result >= 0 && (result = found.name.length > 0)) {
        set_text(&choice->name, buf_text(&found.name));
        set_text(&choice->key, buf_text(&found.key));
        choice->provisional = false;
    }
    match_release(&match);
    choice_free(&found);
    return result;
}

/* 1 if the last choice is still there, and need not give way. */
static int keep_choice(const struct query *query, struct choice *choice)
{
    struct match match;
    int result = match_find(query, buf_text(&choice->name), choice->name.length, &match);

    if (result == 0 && match.entry && strcmp(match.entry->key, buf_text(&choice->key)) == 0)
        result = !choice->provisional ? 1 : (result = has_model(query)) < 0 ? -1 : !result;
    if (result == 0) {
        buf_truncate(&choice->name, 0);
        buf_truncate(&choice->pointer, 0);
    }
    match_release(&match);
    return result;
}

static int choose_asked(const struct query *query, const char *asked, struct choice *choice)
{
    struct buf latest = {0};

    buf_truncate(&choice->name, 0);
    int result = choose_named(query, asked, false, choice);
    if (result == 0 && strcmp(asked, "latest") == 0 &&
        (result = catalog_latest(query->catalog, &latest, query->error)) == 0)
        result = choose_named(query, buf_text(&latest), false, choice);
    catalog_lock(query->catalog);
    if (latest.data && query->catalog->latest.key.length > 0 && !query->catalog->options.live)
        result = fail_code(query->error, EKEYREJECTED,
                           "%s: is the latest, but is not what its manifest says; run \"weightfs "
                           "verify\", or name another checkpoint",
                           query->catalog->latest.key.data);
    catalog_unlock(query->catalog);
    buf_free(&latest);
    return result;
}

/* A model is often published with its pointer but not its step. No other step stands in. */
static int do_without_step(const struct query *query, const char *step, const char *top,
                           struct choice *choice)
{
    struct election election = {.top = top, .conventional = true, .best = choice};
    int result = elect(query, election, "");

    election.conventional = false;
    if (result == NO_CANDIDATE)
        result = elect(query, election, "");
    buf_truncate(&choice->pointer, 0);
    if (result == NO_CANDIDATE && !query->catalog->options.live)
        return fail(query->error, "%s: " STEP_IS_LOST, query->catalog->source, step);
    return result;
}

static int choose_main(const struct query *query, struct choice *choice)
{
    struct catalog *catalog = query->catalog;
    struct buf pointer = {0}, top = {0};
    int kept = keep_choice(query, choice), moved = 0;

    catalog_lock(catalog);
    const struct overrides *overrides = catalog->overrides;
    const char *snapshot = override_at(catalog, "")->snapshot;
    bool none = overrides->no_main;
    buf_puts(&pointer, overrides->pointer && !none ? overrides->pointer : "");
    buf_puts(&top, snapshot ? snapshot : "");
    catalog_unlock(catalog);
    if (pointer.failed || top.failed)
        kept = fail_memory(query->error);
    if (kept >= 0 && pointer.length > 0 && strcmp(pointer.data, buf_text(&choice->pointer)) != 0 &&
        (moved = choose_named(query, pointer.data, true, choice)) > 0)
        set_text(&choice->pointer, pointer.data);
    if (kept >= 0 && moved == 0 && pointer.length > 0 &&
        strcmp(pointer.data, buf_text(&choice->pointer)) != 0)
        kept = do_without_step(query, pointer.data, buf_text(&top), choice);
    else if (kept == 0 && moved == 0 && !none)
        kept = elect_main(query, buf_text(&top), choice);
    buf_free(&pointer);
    buf_free(&top);
    return moved < 0 ? -1 : kept;
}

int catalog_main(struct catalog *catalog, struct buf *name, struct error *error)
{
    struct query query = {catalog, error, false};
    struct choice choice = {.generation = generation(catalog)};
    const char *asked = catalog->options.main_name;
    int result = recall(catalog, &catalog->main, &choice) ? 0
                 : asked                                  ? choose_asked(&query, asked, &choice)
                                                          : choose_main(&query, &choice);

    return conclude(&query, result, &choice, &catalog->main, name);
}

void choices_free(struct catalog *catalog)
{
    choice_free(&catalog->main);
    choice_free(&catalog->latest);
}

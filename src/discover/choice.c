/* Which checkpoint is the main one. It is found without reading the rest.
 */
#include <limits.h>

#include <string.h>

#include "discover/internal.h"
#include "util/checked.h"
#include "util/path.h"

#include "verify/check.h"

struct election {
    struct candidate *best; /* held */
    bool at_top;
    bool several;
};

static bool is_at_top(const struct candidate *candidate)
{
    return path_folder_length(shown_path(candidate)) == 0 && shown_path(candidate)[0] != '/';
}

/* Two tags of one Ollama model are one checkpoint, and so are two links to one file. */
static bool same_weights(const struct reading *a, const struct reading *b)
{
    bool same = b && a->files.count == b->files.count;

    for (size_t i = 0; same && i < a->files.count; i++)
        same = source_same_file(a->files.items[i], b->files.items[i]);
    return same;
}

static bool is_better(const struct candidate *a, const struct candidate *b)
{
    int order = b ? compare_waves(a, b) : -1;

    if (order == 0 && precedence(a) != precedence(b))
        return precedence(a) < precedence(b);
    return order ? order < 0 : strcmp(shown_path(a), shown_path(b)) < 0;
}

static void prefer(struct election *election, struct candidate *candidate)
{
    if (!is_better(candidate, election->best))
        return;
    candidate_release(election->best);
    election->best = candidate;
    candidate->references++;
}

static bool find_only(void *context, struct candidate *candidate)
{
    struct election *election = context;

    if (!has_tensors(candidate) || (election->at_top && !is_at_top(candidate)))
        return false;
    election->several =
        election->best && !same_weights(candidate->reading, election->best->reading);
    prefer(election, candidate);
    return election->several;
}

static bool find_conventional(void *context, struct candidate *candidate)
{
    if (has_tensors(candidate) && is_at_top(candidate) && precedence(candidate) != INT_MAX)
        prefer(context, candidate);
    return false;
}

/* Deleting a pinned model must not make a lesser checkpoint beside it the main one. */
static bool has_lost_rival(const struct catalog *catalog, const struct candidate *winner)
{
    const source_list *listed = catalog->trusted ? store_sources(catalog->trusted->store) : NULL;
    struct arena arena = {0};
    bool lost = false;

    for (size_t i = 0; listed && i < listed->count && !lost; i++) {
        const char *path = source_path(listed->items[i]);
        const struct site *site = map_get(&catalog->sites, path, path_folder_length(path));
        const struct candidate *rival = site ? map_find(&site->by_name, path_name(path)) : NULL;
        struct name_parts parts;

        /* A sound file that holds no tensor is no rival, and nor is another format of the winner.
         */
        if (format_role(path_name(path)) != ROLE_WEIGHTS ||
            (path_folder_length(path) > 0 && site != winner->site) ||
            (rival && (!rival->reading || has_tensors(rival))) || map_find(&catalog->taken, path) ||
            !source_vouched_for(listed->items[i]))
            continue;
        lost = !format_split_name(&arena, path_name(path), &parts) ||
               (format_stem_is_conventional(parts.stem) &&
                strcmp(parts.stem, winner->subject.stem) != 0 && precedence(winner) == INT_MAX);
    }
    arena_free(&arena);
    return lost;
}

static int survey_for(struct catalog *catalog, struct election *election, enum tier tier,
                      checkpoint_visit visit, struct error *error)
{
    struct site *top = map_find(&catalog->sites, "");
    candidate_list found = {0};
    int result;

    if (!election->at_top || catalog->irregular)
        return survey_below(catalog, NULL, tier, visit, election, error);
    if (visit == find_only)
        return survey_site(catalog, top, tier, visit, election, error);
    result = survey_stem(catalog, top, NULL, &found, error);
    for (size_t i = 0; i < found.count && result == 0; i++) {
        if (tier_of(found.items[i]) <= tier)
            visit(election, found.items[i]);
    }
    candidates_free(&found);
    return result;
}

/* The only one there is, or else the top's conventional one, or else the only one at the top. */
static int elect(struct catalog *catalog, enum tier tier, bool *any, struct error *error)
{
    static const struct {
        checkpoint_visit visit;
        bool at_top;
    } rules[] = {{find_only, false}, {find_conventional, true}, {find_only, true}};
    int result = 0;

    for (size_t i = 0; i < COUNT_OF(rules) && result >= 0 && !catalog->main && (i == 0 || *any);
         i++) {
        struct election election = {.at_top = rules[i].at_top};

        result = survey_for(catalog, &election, tier, rules[i].visit, error);
        *any |= election.best != NULL;
        if (result >= 0 && election.best && !election.several && !catalog->main &&
            !has_lost_rival(catalog, election.best))
            catalog->main = election.best;
        else
            candidate_release(election.best);
    }
    return result < 0 ? -1 : 0;
}

static int follow_pointer(struct catalog *catalog, struct error *error)
{
    const struct site *top = map_find(&catalog->sites, "");
    struct site *site = NULL;
    const struct format *format = NULL;
    candidate_list found = {0};

    for (size_t i = 0; i < top->documents.count && !site; i++) {
        const struct reading *pointer = top->documents.items[i]->reading;

        if (pointer && pointer->subject.kind == READ_POINTER && pointer->target &&
            pointer->vouched) {
            site = map_find(&catalog->sites, pointer->target);
            format = pointer->subject.format;
        }
    }
    if (!site)
        return 0;
    site->references++;
    int result = survey_stem(catalog, site, NULL, &found, error);
    for (size_t i = 0; i < found.count && !catalog->main; i++) {
        if (has_tensors(found.items[i]) && found.items[i]->reading->format == format &&
            found.items[i]->reading->vouched) {
            catalog->main = found.items[i];
            catalog->main->references++;
        }
    }
    candidates_free(&found);
    site_release(site);
    return result;
}

static int review_main(struct catalog *catalog, struct error *error)
{
    struct candidate *main = catalog->main;

    main->references++;
    int result = main->site ? survey_documents(catalog, main->site, error) : 0;
    if (result == 0)
        result = candidate_load(catalog, main, error);
    if (catalog->main == main &&
        (main->gone || !main->reading || tier_of(main) == TIER_UNVOUCHED)) {
        candidate_release(main);
        catalog->main = NULL;
    }
    candidate_release(main);
    return result;
}

static int choose_named(struct catalog *catalog, struct error *error)
{
    const char *name = catalog->options.main_name, *inner = path_within(name, CHECKPOINTS);

    if (strcmp(name, "latest") == 0 && choose_latest(catalog, error) < 0)
        return -1;
    name = inner ? inner : strcmp(name, "latest") == 0 ? buf_text(&catalog->latest) : name;
    if (!(name = arena_string(&catalog->arena, name)))
        return fail_memory(error);
    if (resolve_name(catalog, name, error) < 0)
        return -1;
    const struct slot *slot = map_find(&catalog->slots, name);
    if (slot && (catalog->main = slot->holder))
        catalog->main->references++;
    return 0;
}

int catalog_main(struct catalog *catalog, struct buf *name, struct error *error)
{
    catalog_lock(catalog);
    int result = choose_main(catalog, error);
    if (result == 0 && catalog->main)
        result = name_candidate(catalog, catalog->main, error);
    if (result == 0 && catalog->main && catalog->main->slot)
        buf_puts(name, catalog->main->slot->name);
    catalog_unlock(catalog);
    return result;
}

int choose_main(struct catalog *catalog, struct error *error)
{
    bool any = false;

    if (survey_top(catalog, error) < 0)
        return -1;
    uint64_t now = generation(catalog);
    if (catalog->main_chosen == now)
        return 0;
    if (catalog->main && review_main(catalog, error) < 0)
        return -1;
    if (catalog->options.main_name)
        return catalog->main ? 0 : choose_named(catalog, error);
    if (!catalog->main && !catalog->released && !catalog->members &&
        (elect(catalog, TIER_CLASSIC, &any, error) < 0 ||
         (!catalog->main && follow_pointer(catalog, error) < 0) ||
         elect(catalog, TIER_NEWCOMER, &any, error) < 0 ||
         (!any && elect(catalog, TIER_UNVOUCHED, &any, error) < 0)))
        return -1;
    catalog->main_chosen = now;
    return 0;
}

/* Reading as much as a question needs: manifests first, then indexes, then the weight files left.
 */
#include <stdlib.h>
#include <string.h>

#include "discover/internal.h"
#include "util/path.h"

static bool is_index(const struct candidate *candidate)
{
    return format_role(path_name(candidate->subject.shown_path)) == ROLE_INDEX;
}

int survey_eager(struct catalog *catalog, struct site *site, struct error *error)
{
    candidate_list documents = {0};

    if (!site->eager)
        return 0;
    int result = site_open(catalog, site, error) < 0
                     ? -1
                     : candidates_copy(&documents, &site->documents, error);
    for (size_t i = 0; i < documents.count && result == 0; i++) {
        struct candidate *document = documents.items[i];

        if (document->eager && (site->beside || document->anywhere))
            result = candidate_load(catalog, document, error);
    }
    candidates_free(&documents);
    return result;
}

int survey_documents(struct catalog *catalog, struct site *site, struct error *error)
{
    uint64_t now = generation(catalog);
    candidate_list documents = {0};

    if (site->documents_read == now)
        return 0;
    if ((site->parent && survey_documents(catalog, site->parent, error) < 0) ||
        site_open(catalog, site, error) < 0)
        return -1;
    bool beside = site->beside;
    int result = candidates_copy(&documents, &site->documents, error);
    for (size_t i = 0; i / 2 < documents.count && result == 0; i++) {
        struct candidate *document = documents.items[i % documents.count];

        if ((beside || document->anywhere) && is_index(document) == (i >= documents.count))
            result = candidate_load(catalog, document, error);
    }
    candidates_free(&documents);
    if (result == 0 && beside == site->beside)
        site->documents_read = now;
    return result;
}

/* A name that only a habit gives makes the manifests beside it count once it is a checkpoint's. */
static int load_weights_of(struct catalog *catalog, struct candidate *candidate,
                           struct error *error)
{
    if (candidate_load(catalog, candidate, error) < 0)
        return -1;
    return candidate->habit && has_tensors(candidate)
               ? survey_documents(catalog, candidate->site, error)
               : 0;
}

static int survey_group(struct catalog *catalog, struct site *site, const char *stem,
                        enum tier tier, candidate_list *found, struct error *error)
{
    const struct group *group = map_find(&site->groups, stem);
    candidate_list members = {0};
    int result = group ? candidates_copy(&members, &group->members, error) : 0;

    for (size_t i = 0; i < members.count && result == 0; i++) {
        struct candidate *member = members.items[i];

        if (tier == TIER_CLASSIC && (member->habit || member->subject.kind == READ_FOLDER))
            continue;
        result = load_weights_of(catalog, member, error);
        if (result == 0 && found && (has_tensors(member) || member->listed) &&
            tier_of(member) <= tier)
            result = candidates_add(found, member, error);
    }
    candidates_free(&members);
    return result;
}

static int add_documents(const struct site *site, const char *stem, candidate_list *found,
                         struct error *error)
{
    for (size_t i = 0; i < site->documents.count; i++) {
        struct candidate *document = site->documents.items[i];

        if ((has_tensors(document) || document->listed) &&
            (!stem || strcmp(document->subject.stem, stem) == 0) &&
            candidates_add(found, document, error) < 0)
            return -1;
    }
    return 0;
}

static int compare_texts(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static int copy_stems(const struct site *site, bool conventional, struct arena *arena,
                      path_list *stems, struct error *error)
{
    const struct group *group;

    for (size_t at = 0; (group = map_next(&site->groups, &at));) {
        if (conventional && !format_stem_is_conventional(group->stem))
            continue;
        const char *stem = arena_string(arena, group->stem);
        if (!stem || !VEC_PUSH(stems, stem))
            return fail_memory(error);
    }
    return 0;
}

int survey_stem(struct catalog *catalog, struct site *site, const char *stem, candidate_list *found,
                struct error *error)
{
    struct arena arena = {0};
    path_list stems = {0};
    int result = survey_documents(catalog, site, error);

    if (result == 0 && stem)
        result = survey_group(catalog, site, stem, TIER_UNVOUCHED, found, error);
    else if (result == 0)
        result = copy_stems(site, true, &arena, &stems, error);
    for (size_t i = 0; i < stems.count && result == 0; i++)
        result = survey_group(catalog, site, stems.items[i], TIER_UNVOUCHED, found, error);
    free(stems.items);
    arena_free(&arena);
    return result < 0 || !found ? result : add_documents(site, stem, found, error);
}

/* Empties the list. 1 if a visit returned true. */
static int visit_all(candidate_list *found, enum tier tier, checkpoint_visit visit, void *context)
{
    bool done = false;

    for (size_t i = 0; i < found->count && visit && !done; i++)
        done = tier_of(found->items[i]) <= tier && visit(context, found->items[i]);
    candidates_free(found);
    return done;
}

static int survey_blobs(struct catalog *catalog, const struct candidate *manifest,
                        candidate_list *found, struct error *error)
{
    candidate_list blobs = {0};
    int result = candidates_copy(&blobs, &manifest->blobs, error);

    for (size_t i = 0; i / 2 < blobs.count && result == 0; i++) {
        struct candidate *blob = blobs.items[i % blobs.count];

        if (is_index(blob) == (i < blobs.count) &&
            (result = candidate_load(catalog, blob, error)) == 0 && has_tensors(blob))
            result = candidates_add(found, blob, error);
    }
    candidates_free(&blobs);
    return result;
}

static int survey_indexes(struct catalog *catalog, struct site *site, candidate_list *found,
                          struct error *error)
{
    candidate_list documents = {0};
    int result = survey_documents(catalog, site, error);

    if (result == 0)
        result = candidates_copy(&documents, &site->documents, error);
    if (result == 0 && !*site->path && catalog->trusted_candidate)
        result = candidates_add(&documents, catalog->trusted_candidate, error);
    for (size_t i = 0; i < documents.count && result == 0; i++)
        result = survey_blobs(catalog, documents.items[i], found, error);
    candidates_free(&documents);
    return result < 0 ? -1 : add_documents(site, NULL, found, error);
}

int survey_site(struct catalog *catalog, struct site *site, enum tier tier, checkpoint_visit visit,
                void *context, struct error *error)
{
    uint64_t now = generation(catalog);
    struct arena arena = {0};
    candidate_list found = {0};
    path_list stems = {0};

    if (!visit && site->weights_read == now)
        return 0;
    int result = survey_indexes(catalog, site, &found, error);
    if (result == 0)
        result = visit_all(&found, tier, visit, context);
    if (result == 0)
        result = copy_stems(site, false, &arena, &stems, error);
    /* A search needs no order, but the log of a whole survey should have one. */
    if (!visit)
        VEC_SORT(&stems, compare_texts);
    for (size_t i = 0; i < stems.count && result == 0; i++) {
        result = survey_group(catalog, site, stems.items[i], tier, &found, error);
        if (result == 0)
            result = visit_all(&found, tier, visit, context);
    }
    if (result == 0 && !visit)
        site->weights_read = now;
    candidates_free(&found);
    free(stems.items);
    arena_free(&arena);
    return result;
}

static bool lies_below(const struct site *site, const char *folder)
{
    return !folder || (site->path[0] != '/' && path_within(site->path, folder));
}

int survey_below(struct catalog *catalog, const char *folder, enum tier tier,
                 checkpoint_visit visit, void *context, struct error *error)
{
    site_list sites = {0};
    int result = sites_copy(catalog, &sites, !visit, error);

    /* Where a name promises weights, there are likely to be some. */
    for (size_t i = 0; i / 2 < sites.count && result == 0; i++) {
        struct site *site = sites.items[i % sites.count];

        if (lies_below(site, folder) &&
            (i < sites.count ? site->beside : tier > TIER_CLASSIC && !site->beside))
            result = survey_site(catalog, site, tier, visit, context, error);
    }
    sites_free(&sites);
    return result;
}

static int by_shown_path(const void *a, const void *b)
{
    const struct candidate *x = *(struct candidate *const *)a, *y = *(struct candidate *const *)b;
    int order = strcmp(shown_path(x), shown_path(y));

    return order ? order : strcmp(x->subject.path, y->subject.path);
}

static int add_with_blobs(candidate_list *list, struct candidate *candidate, struct error *error)
{
    return candidates_add(list, candidate, error) < 0
               ? -1
               : candidates_copy(list, &candidate->blobs, error);
}

int all_candidates(struct catalog *catalog, candidate_list *list, struct error *error)
{
    const struct site *site;
    struct candidate *candidate = catalog->trusted_candidate;

    if (candidate && add_with_blobs(list, candidate, error) < 0)
        return -1;
    for (size_t at = 0; (site = map_next(&catalog->sites, &at));) {
        for (size_t inner = 0; (candidate = map_next(&site->by_name, &inner));) {
            if (candidate->reading && add_with_blobs(list, candidate, error) < 0)
                return -1;
        }
    }
    VEC_SORT(list, by_shown_path);
    return 0;
}

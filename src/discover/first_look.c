/* The first pass over the listing. It notes what each folder holds, but makes no candidate. */
#include <stdlib.h>
#include <string.h>

#include "discover/guess.h"
#include "manifest/hub.h"

struct flagged {
    const char *path;
    struct guess guess;
};

/* Sites are flagged after the walk, since that asks the ledger and the walk locks the listing. */
struct first_look {
    struct sifting sifting;
    struct arena arena;
    VEC(struct flagged) flagged;
};

static int flag(void *context, const char *name, const struct file_info *info, struct error *error)
{
    struct first_look *look = context;
    struct sifting *job = &look->sifting;
    struct catalog *catalog = job->catalog;
    const char *path = sifted_path(job, name);
    struct claim claim;

    if (!path || info->type == FILE_FOLDER)
        return path ? 0 : fail_memory(error);
    if (!catalog->implied_digests && (!catalog->named || strcmp(path, catalog->named) == 0))
        catalog->implied_digests = info->digest || hub_claim_by_name(volume_root(catalog->volume),
                                                                     path, info->link, &claim);
    struct guess guess = guess_file(catalog, path, info->identity.size, job->folder_size, false);
    if (info->type != FILE_REGULAR || !is_of_interest(&guess))
        return 0;
    catalog->weight_files += names_weights(&guess) || guess.role == ROLE_HABIT;
    path = arena_string(&look->arena, path);
    return path && VEC_PUSH(&look->flagged, (struct flagged){path, guess}) ? 0 : fail_memory(error);
}

static int find_eager(void *context, const char *name, const struct file_info *info,
                      struct error *error)
{
    struct site *site = context;

    (void)error;
    if (!site->eager && info->type == FILE_REGULAR) {
        enum file_role role = format_role(name);

        site->eager = (role == ROLE_NONE || role == ROLE_HABIT) && manifest_hint(name) > HINT_JSON;
    }
    return 0;
}

int sites_start(struct catalog *catalog, struct error *error)
{
    struct first_look look = {.sifting.catalog = catalog};
    struct sifting *job = &look.sifting;
    path_list folders = {0};
    struct site *site;

    catalog_lock(catalog);
    catalog->started = false;
    catalog->weight_files = 0;
    int result = site_at(catalog, "", 0)
                     ? volume_folders(catalog->volume, &look.arena, &folders, error)
                     : fail_memory(error);
    for (size_t i = 0; i < folders.count && result == 0; i++) {
        job->folder = folders.items[i];
        job->folder_size = volume_folder_size(catalog->volume, job->folder);
        if (!*job->folder || (!catalog->named && job->folder[0] != '/'))
            result = volume_each(catalog->volume, job->folder, flag, &look, error);
    }
    for (size_t i = 0; i < look.flagged.count && result == 0; i++)
        result = flag_site(catalog, look.flagged.items[i].path, &look.flagged.items[i].guess, &site,
                           error);
    for (size_t at = 0; result == 0 && (site = map_next(&catalog->sites, &at));) {
        if (site->beside)
            result = volume_each(catalog->volume, site->path, find_eager, site, error);
    }
    catalog->started = true;
    catalog_unlock(catalog);
    volume_observe(catalog->volume, (struct listing_observer){note_change, catalog});
    free(look.flagged.items);
    free(folders.items);
    buf_free(&job->path);
    arena_free(&look.arena);
    return result;
}

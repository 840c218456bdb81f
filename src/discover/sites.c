/* The sites and their candidates, kept current one change at a time. */
#include <stdlib.h>
#include <string.h>

#include "discover/guess.h"
#include "discover/internal.h"
#include "format/format.h"
#include "manifest/hub.h"
#include "source/listing.h"
#include "util/checked.h"
#include "util/path.h"
#include "util/text.h"
#include "verify/check.h"

void site_release(struct site *site)
{
    if (!site || --site->references > 0)
        return;
    site_release(site->parent);
    map_free(&site->by_name);
    map_free(&site->groups);
    free(site->documents.items);
    free(site->configurations.items);
    free(site);
}

struct site *site_at(struct catalog *catalog, const char *path, size_t length)
{
    struct site *site = map_get(&catalog->sites, path, length);

    if (site || !(site = calloc(1, sizeof *site + length + 1)))
        return site;
    memcpy(site->path, path, length);
    site->references = 1;
    site->beside = length == 0;
    site->made_in = catalog->batch;
    bool has_parent = length > 0 && path[0] != '/';
    if (has_parent && (site->parent = site_at(catalog, site->path, path_folder_length(site->path))))
        site->parent->references++;
    if ((!has_parent || site->parent) && map_put(&catalog->sites, site->path, length, site))
        return site;
    site_release(site);
    return NULL;
}

static void mark_pending(struct catalog *catalog, struct site *site)
{
    if (catalog->batch == 0 || site->pending || !site->eager || !VEC_PUSH(&catalog->pending, site))
        return;
    site->pending = true;
    site->references++;
}

void mark_beside(struct catalog *catalog, struct site *site)
{
    for (; site && !site->beside; site = site->parent) {
        site->beside = true;
        site->eager |= catalog->started; /* nobody has looked */
        site->documents_read = 0;
        catalog->changes += site->opened && site->documents.count > 0;
        mark_pending(catalog, site);
    }
}

static bool is_document(const struct candidate *candidate)
{
    return candidate->subject.kind != READ_WEIGHTS && candidate->subject.kind != READ_FOLDER;
}

static void count_candidate(struct site *site, const struct candidate *candidate, int sign)
{
    const struct subject_file *subject = &candidate->subject;
    bool folder = subject->kind == READ_FOLDER;

    site->json_files += (size_t)sign * (subject->hint == HINT_JSON);
    site->folder_marks += (size_t)sign * folder;
    site->contenders +=
        (size_t)sign *
        (folder || (!candidate->habit && format_stem_is_conventional(subject->stem) &&
                    (subject->kind == READ_WEIGHTS || subject->hint == HINT_POSSIBLE)));
}

static candidate_list *list_for(struct site *site, const struct candidate *candidate)
{
    const char *stem = candidate->subject.stem;
    struct group *group = is_document(candidate) ? NULL : map_find(&site->groups, stem);

    if (is_document(candidate))
        return &site->documents;
    if (!group && (group = calloc(1, sizeof *group + strlen(stem) + 1))) {
        memcpy(group->stem, stem, strlen(stem) + 1);
        if (!map_add(&site->groups, group->stem, group)) {
            free(group);
            return NULL;
        }
    }
    return group ? &group->members : NULL;
}

static bool insert_by_key(candidate_list *list, struct candidate *candidate)
{
    if (!VEC_PUSH(list, candidate))
        return false;
    size_t at = list->count - 1;
    for (; at > 0 && strcmp(list->items[at - 1]->key, candidate->key) > 0; at--)
        list->items[at] = list->items[at - 1];
    list->items[at] = candidate;
    return true;
}

static void take_out(candidate_list *list, const struct candidate *candidate)
{
    size_t kept = 0;

    for (size_t i = 0; i < list->count; i++) {
        if (list->items[i] != candidate)
            list->items[kept++] = list->items[i];
    }
    list->count = kept;
}

static void detach(struct catalog *catalog, struct site *site, struct candidate *candidate)
{
    struct group *group =
        is_document(candidate) ? NULL : map_find(&site->groups, candidate->subject.stem);

    take_out(group ? &group->members : &site->documents, candidate);
    take_out(&site->configurations, candidate);
    if (group && group->members.count == 0) {
        map_drop(&site->groups, group->stem);
        free(group->members.items);
        free(group);
    }
    map_drop(&site->by_name, candidate->key);
    count_candidate(site, candidate, -1);
    candidate_remove(catalog, candidate);
}

/* A folder's candidate is known by its format, and any other by its name. */
static struct candidate *attach(struct catalog *catalog, struct site *site,
                                const struct subject_file *subject, bool habit)
{
    struct candidate *candidate = candidate_new(subject);

    if (!candidate)
        return NULL;
    candidate->key = subject->kind == READ_FOLDER
                         ? arena_printf(&candidate->arena, "/%s", subject->format->name)
                         : path_name(candidate->subject.path);
    candidate->site = site;
    site->references++;
    candidate->habit = habit;
    candidate->arrival = site->opened ? catalog->batch : site->made_in;
    candidate_list *list = candidate->key ? list_for(site, candidate) : NULL;
    if (!list || !insert_by_key(list, candidate)) {
        candidate_release(candidate);
        return NULL;
    }
    count_candidate(site, candidate, 1);
    bool configures = is_document(candidate) && is_configuration(candidate->key);
    if (map_add(&site->by_name, candidate->key, candidate) &&
        (!configures || insert_by_key(&site->configurations, candidate)))
        return candidate;
    detach(catalog, site, candidate);
    return NULL;
}

static int find_marks(void *context, const char *name, const struct file_info *info,
                      struct error *error)
{
    return info->type == FILE_REGULAR && format_folder_marked_by(name)
               ? entries_add(context, name, strlen(name), NULL, false, error)
               : 0;
}

static int mark_folder(struct catalog *catalog, struct site *site, const char *path,
                       const struct format *format, bool present, struct error *error)
{
    struct arena arena = {0};
    const char *key = arena_printf(&arena, "/%s", format->name);
    struct candidate *candidate = key ? map_find(&site->by_name, key) : NULL;
    struct subject_file subject = {
        .kind = READ_FOLDER, .path = path, .format = format, .offered = true};
    struct entries marks = {0};
    int result = key ? 0 : fail_memory(error);

    /* It is read from the first of its marks. When that goes, the next takes over. */
    if (candidate && !present && strcmp(candidate->subject.path, path) == 0) {
        result = volume_each(catalog->volume, site->path, find_marks, &marks, error);
        subject.path = NULL;
        for (size_t i = 0; i < marks.list.count && !subject.path; i++) {
            if (format_folder_marked_by(marks.list.items[i].name) == format)
                subject.path = arena_printf(&arena, "%.*s%s", (int)(path_name(path) - path), path,
                                            marks.list.items[i].name);
        }
        if (!subject.path)
            detach(catalog, site, candidate);
        candidate = subject.path ? candidate : NULL;
    } else if (candidate && (!present || strcmp(path, candidate->subject.path) >= 0)) {
        candidate = NULL;
    } else if (key && present && !candidate && !attach(catalog, site, &subject, false)) {
        result = fail_memory(error);
    }
    const char *first = candidate ? arena_string(&candidate->arena, subject.path) : NULL;
    if (first)
        candidate->subject.path = candidate->subject.shown_path = first;
    entries_free(&marks);
    arena_free(&arena);
    return result;
}

static bool is_trusted(const struct catalog *catalog, const char *path)
{
    return catalog->trusted_candidate &&
           strcmp(catalog->trusted_candidate->subject.path, path) == 0;
}

/* A mark that nothing vouches for must not become the one that a pinned folder is read from. */
static bool may_mark(struct catalog *catalog, const char *path)
{
    struct store *store = store_new(catalog->workshop.ledger, STORE_PASSING);
    struct source *source = store ? store_source(store, path) : NULL;
    bool vouched = source && source_vouched_for(source);

    store_free(store);
    return vouched;
}

static int update_candidate(struct catalog *catalog, struct site *site, const char *path,
                            const struct guess *guess, const struct file_info *info,
                            struct error *error)
{
    struct candidate *candidate = map_find(&site->by_name, path_name(path));
    struct subject_file subject = {.path = path, .offered = is_offered(catalog, path)};
    bool present = info->type == FILE_REGULAR;

    if (guess->folder && subject.offered &&
        (!catalog->options.store.trusted_only || may_mark(catalog, path)) &&
        mark_folder(catalog, site, path, guess->folder, present, error) < 0)
        return -1;
    if (candidate && !present && !candidate->listed && !candidate->subject.given) {
        detach(catalog, site, candidate);
        return 0;
    }
    if (!candidate && present && !is_trusted(catalog, path) &&
        guess_subject(catalog, site, guess, &subject)) {
        if (!(candidate = attach(catalog, site, &subject,
                                 subject.kind == READ_WEIGHTS && guess->role == ROLE_HABIT)))
            return fail_memory(error);
        candidate->eager = is_eager(guess);
        candidate->anywhere =
            guess->by_path && (subject.kind != READ_DOCUMENT || subject.hint != guess->hint);
        catalog->irregular |= subject.kind == READ_REPOSITORY;
    }
    if (candidate)
        candidate->modified = info->identity.modified;
    if (present && names_weights(guess))
        site->newest = max_u64(site->newest, info->identity.modified);
    return 0;
}

const char *sifted_path(struct sifting *job, const char *name)
{
    buf_truncate(&job->path, 0);
    buf_puts(&job->path, job->folder);
    path_append(&job->path, name, strlen(name));
    return job->path.failed ? NULL : job->path.data;
}

static int sift(void *context, const char *name, const struct file_info *info, struct error *error)
{
    struct sifting *job = context;
    const char *path = sifted_path(job, name);

    if (!path || info->type != FILE_REGULAR)
        return path ? 0 : fail_memory(error);
    struct guess guess =
        guess_file(job->catalog, path, info->identity.size, job->folder_size, true);
    bool plain_json =
        guess.hint == HINT_JSON && !guess.by_path && !guess.folder && !is_configuration(name);
    job->json_files += guess.hint == HINT_JSON;
    if (!is_of_interest(&guess) || (plain_json && job->json_files > CROWD))
        return 0;
    return entries_add(&job->found, name, strlen(name), path, false, error);
}

static int update_path(struct catalog *catalog, const char *path, struct error *error);

int site_open(struct catalog *catalog, struct site *site, struct error *error)
{
    struct sifting job = {catalog, site->path,
                          .folder_size = volume_folder_size(catalog->volume, site->path)};

    if (site->opened || site->gone)
        return 0;
    int result = volume_each(catalog->volume, site->path, sift, &job, error);
    site->crowded = job.json_files > CROWD;
    for (size_t i = 0; i < job.found.list.count && result == 0; i++)
        result = update_path(catalog, job.found.list.items[i].path, error);
    site->opened = result == 0;
    entries_free(&job.found);
    buf_free(&job.path);
    return result;
}

int flag_site(struct catalog *catalog, const char *path, const struct guess *guess,
              struct site **site, struct error *error)
{
    if (!(*site = site_at(catalog, path, path_folder_length(path))))
        return fail_memory(error);
    (*site)->eager |= is_eager(guess);
    if (names_weights(guess) && is_offered(catalog, path))
        mark_beside(catalog, *site);
    return 0;
}

static int update_path(struct catalog *catalog, const char *path, struct error *error)
{
    struct site *site = map_get(&catalog->sites, path, path_folder_length(path));
    struct arena arena = {0};
    struct found_file found;

    if (volume_find_listed(catalog->volume, path, &arena, &found, error) < 0) {
        arena_free(&arena);
        return -1;
    }
    struct guess guess =
        guess_file(catalog, path, found.info.identity.size, found.folder_size, true);
    int result = found.info.type == FILE_REGULAR && is_of_interest(&guess)
                     ? flag_site(catalog, path, &guess, &site, error)
                     : 0;
    if (result == 0 && site)
        result = update_candidate(catalog, site, path, &guess, &found.info, error);
    arena_free(&arena);
    return result;
}

int note_file(struct catalog *catalog, const char *path, struct error *error)
{
    struct site *site = map_get(&catalog->sites, path, path_folder_length(path));
    bool fresh = !site || !site->opened;

    if (update_path(catalog, path, error) < 0)
        return -1;
    if (!(site = map_get(&catalog->sites, path, path_folder_length(path))))
        return 0;
    /* Those that were there before it keep their precedence. */
    struct candidate *candidate = map_find(&site->by_name, path_name(path));
    if (candidate && fresh)
        candidate->arrival = catalog->batch;
    mark_pending(catalog, site);
    return site_open(catalog, site, error);
}

struct candidate *force_candidate(struct catalog *catalog, const char *path, bool given,
                                  struct error *error)
{
    struct site *site = site_at(catalog, path, path_folder_length(path));
    const char *name = path_name(path);

    if (site && site_open(catalog, site, error) < 0)
        return NULL;
    struct candidate *candidate = site ? map_find(&site->by_name, name) : NULL;
    enum file_role role = format_role(name);
    struct subject_file subject = {.kind = READ_WEIGHTS,
                                   .path = path,
                                   .offered = true,
                                   .given = given,
                                   .hint = role == ROLE_INDEX              ? HINT_POSSIBLE
                                           : given && role != ROLE_WEIGHTS ? manifest_hint(name)
                                                                           : HINT_NONE};
    if (candidate && (given || (is_document(candidate) && role != ROLE_INDEX))) {
        detach(catalog, site, candidate);
        candidate = NULL;
    }
    if (subject.hint != HINT_NONE)
        subject.kind = READ_DOCUMENT;
    if (site && !candidate)
        candidate = attach(catalog, site, &subject, false);
    if (!candidate) {
        error_set(error, ENOMEM, "out of memory");
        return NULL;
    }
    candidate->habit = false;
    mark_beside(catalog, site);
    return candidate;
}

int add_hub_record(struct catalog *catalog, const char *path, struct error *error)
{
    struct site *site = site_at(catalog, path, path_folder_length(path));
    struct candidate *record =
        site ? attach(catalog, site, &(struct subject_file){.kind = READ_HUB, .path = path}, false)
             : NULL;

    if (!record)
        return fail_memory(error);
    site->eager = record->eager = record->anywhere = true;
    return 0;
}

/* It is in no list of its site, since it may be an ordinary checkpoint there too. */
int place_adapter(struct catalog *catalog, struct candidate *adapter, struct error *error)
{
    const char *path = adapter->subject.path;

    if (!(adapter->site = site_at(catalog, path, path_folder_length(path))))
        return fail_memory(error);
    adapter->site->references++;
    mark_beside(catalog, adapter->site);
    return 0;
}

static void close_site(struct catalog *catalog, struct site *site)
{
    struct candidate *candidate;
    struct group *group;

    for (size_t at = 0; (group = map_next(&site->groups, &at));) {
        free(group->members.items);
        free(group);
    }
    for (size_t at = 0; (candidate = map_next(&site->by_name, &at));)
        candidate_remove(catalog, candidate);
    map_free(&site->groups);
    map_free(&site->by_name);
    site->documents.count = site->configurations.count = 0;
    site->gone = true;
    site_release(site);
}

void note_change(void *context, const char *path, bool came_or_went)
{
    struct catalog *catalog = context;
    struct ledger *ledger = catalog->workshop.ledger;
    struct arena arena = {0};
    struct error error;

    ledger_touch(ledger, path);
    if (came_or_went)
        ledger_touch_folder_of(ledger, path);
    const char *key =
        came_or_went && is_configuration(path_name(path)) ? configuration_key(&arena, path) : NULL;
    if (key)
        ledger_touch(ledger, key);
    arena_free(&arena);
    catalog_lock(catalog);
    catalog->changes++;
    catalog->losses++;
    struct site *site = map_find(&catalog->sites, path);
    if (site && *path && !volume_has_scanned(catalog->volume, path)) {
        map_drop(&catalog->sites, path);
        close_site(catalog, site);
    }
    if (note_file(catalog, path, &error) < 0)
        log_line(catalog->log, "%s: %s", path, error.text);
    catalog_unlock(catalog);
}

static int compare_sites(const void *a, const void *b)
{
    return strcmp((*(struct site *const *)a)->path, (*(struct site *const *)b)->path);
}

int sites_copy(struct catalog *catalog, site_list *list, bool sorted, struct error *error)
{
    struct site *site;

    for (size_t at = 0; (site = map_next(&catalog->sites, &at)); site->references++) {
        if (!VEC_PUSH(list, site))
            return fail_memory(error);
    }
    if (sorted)
        VEC_SORT(list, compare_sites);
    return 0;
}

void sites_free(site_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        site_release(list->items[i]);
    free(list->items);
    *list = (site_list){0};
}

void sites_close(struct catalog *catalog)
{
    struct site *site;

    sites_free(&catalog->pending);
    for (size_t at = 0; (site = map_next(&catalog->sites, &at));)
        close_site(catalog, site);
    map_free(&catalog->sites);
}

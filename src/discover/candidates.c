/* Reading a candidate: whether it is to be, and what takes its reading's place. */
#include <stdlib.h>
#include <string.h>

#include "discover/internal.h"
#include "format/format.h"
#include "manifest/hub.h"
#include "util/path.h"
#include "verify/check.h"

struct taken {
    size_t count;
    char path[];
};

struct candidate *candidate_new(const struct subject_file *subject)
{
    struct candidate *candidate = malloc(sizeof *candidate);
    struct name_parts parts = {"model", subject->kind == READ_FOLDER ? subject->format->name : ""};

    if (!candidate)
        return NULL;
    *candidate = (struct candidate){.references = 1, .subject = *subject};
    struct subject_file *own = &candidate->subject;
    own->path = arena_string(&candidate->arena, subject->path);
    own->shown_path =
        subject->shown_path ? arena_string(&candidate->arena, subject->shown_path) : own->path;
    if (!own->path || !own->shown_path ||
        (subject->kind != READ_FOLDER &&
         !format_split_name(&candidate->arena, path_name(own->shown_path), &parts))) {
        candidate_release(candidate);
        return NULL;
    }
    own->stem = parts.stem;
    candidate->extension = parts.extension;
    return candidate;
}

void candidate_release(struct candidate *candidate)
{
    if (!candidate || --candidate->references > 0)
        return;
    site_release(candidate->site);
    arena_free(&candidate->arena);
    free(candidate);
}

int candidates_add(candidate_list *list, struct candidate *candidate, struct error *error)
{
    if (!VEC_PUSH(list, candidate))
        return fail_memory(error);
    candidate->references++;
    return 0;
}

int candidates_copy(candidate_list *to, const candidate_list *from, struct error *error)
{
    for (size_t i = 0; i < from->count; i++) {
        if (candidates_add(to, from->items[i], error) < 0)
            return -1;
    }
    return 0;
}

void candidates_free(candidate_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        candidate_release(list->items[i]);
    free(list->items);
    *list = (candidate_list){0};
}

bool has_tensors(const struct candidate *candidate)
{
    return candidate->reading && candidate->reading->format;
}

enum tier tier_of(const struct candidate *candidate)
{
    const struct reading *reading = candidate->reading;

    if (reading && !reading->vouched && reading->took.count == 0)
        return TIER_UNVOUCHED;
    if (candidate->listed || candidate->subject.given)
        return TIER_CLASSIC;
    bool last = candidate->habit || candidate->subject.kind == READ_FOLDER ||
                (has_tensors(candidate) && reading->format->rank >= RANK_LAST);
    return last ? TIER_NEWCOMER : TIER_CLASSIC;
}

static void give_back(struct catalog *catalog, const path_list *paths, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct taken *taken = map_find(&catalog->taken, paths->items[i]);

        if (--taken->count == 0) {
            map_drop(&catalog->taken, taken->path);
            free(taken);
        }
    }
}

static bool take(struct catalog *catalog, const path_list *paths)
{
    for (size_t i = 0; i < paths->count; i++) {
        const char *path = paths->items[i];
        struct taken *taken = map_find(&catalog->taken, path);

        if (!taken && (taken = calloc(1, sizeof *taken + strlen(path) + 1)) &&
            !map_add(&catalog->taken, memcpy(taken->path, path, strlen(path) + 1), taken)) {
            free(taken);
            taken = NULL;
        }
        if (!taken) {
            give_back(catalog, paths, i);
            return false;
        }
        taken->count++;
    }
    return true;
}

static void drop_reading(struct catalog *catalog, struct candidate *candidate)
{
    if (candidate->reading && !candidate->subject.adapter)
        give_back(catalog, &candidate->reading->took, candidate->reading->took.count);
    for (size_t i = 0; i < candidate->blobs.count; i++)
        candidate_remove(catalog, candidate->blobs.items[i]);
    free(candidate->blobs.items);
    candidate->blobs = (candidate_list){0};
    retire_later(catalog, candidate->reading);
    candidate->reading = NULL;
}

void candidate_remove(struct catalog *catalog, struct candidate *candidate)
{
    drop_reading(catalog, candidate);
    take_name_away(catalog, candidate);
    candidate->gone = true;
    candidate_release(candidate);
}

static int add_blobs(struct candidate *candidate, struct error *error)
{
    struct reading *reading = candidate->reading;

    for (size_t i = 0; i < reading->findings.aliases.count && reading->vouched; i++) {
        const struct alias *alias = &reading->findings.aliases.items[i];
        enum file_role role = format_role(path_name(alias->path));
        struct subject_file subject = {
            .kind = role == ROLE_INDEX ? READ_DOCUMENT : READ_WEIGHTS,
            .path = source_path(alias->file),
            .shown_path = alias->path,
            .hint = role == ROLE_INDEX ? HINT_POSSIBLE : HINT_NONE,
            .named_by = reading,
            .aliased = true,
            .offered = true,
        };

        if (role != ROLE_INDEX && role != ROLE_WEIGHTS)
            continue;
        struct candidate *blob = candidate_new(&subject);
        if (!blob || !VEC_PUSH(&candidate->blobs, blob)) {
            candidate_release(blob);
            return fail_memory(error);
        }
        blob->arrival = candidate->arrival;
    }
    return 0;
}

/*
 * A repository of Hugging Face's cache stands for its main snapshot, and its other folders are
 * passed over. False for a file in one of those.
 */
static bool apply_repository(struct catalog *catalog, const struct candidate *candidate,
                             struct subject_file *subject, struct buf *shown)
{
    const char *path = subject->path;
    size_t length;

    if (catalog->named || !candidate->site || candidate->anywhere ||
        !hub_repository_of(volume_root(catalog->volume), path, &length))
        return true;
    buf_add(shown, path, length);
    path_append(shown, HUB_REFERENCES, strlen(HUB_REFERENCES));
    const struct site *references = map_find(&catalog->sites, buf_text(shown));
    const struct candidate *main = references ? map_find(&references->by_name, HUB_MAIN) : NULL;
    if (!main || !main->reading || !main->reading->target || !main->reading->vouched)
        return true;
    const char *inner = path_within(path, main->reading->target);
    if (!inner)
        return !strchr(path + length + (length > 0), '/');
    buf_truncate(shown, length);
    path_append(shown, inner, strlen(inner));
    subject->shown_path = shown->failed ? NULL : shown->data;
    subject->named_by = main->reading;
    return true;
}

/* Whether it is a part of another checkpoint, or a chunk below a folder that is one. */
static bool belongs_to_another(const struct catalog *catalog, const struct candidate *candidate)
{
    const struct subject_file *subject = &candidate->subject;

    for (const struct site *site = candidate->site; site && candidate->habit; site = site->parent) {
        if (site->folder_marks > 0)
            return true;
    }
    return subject->kind == READ_WEIGHTS && !subject->given && !subject->adapter &&
           map_find(&catalog->taken, subject->aliased ? subject->shown_path : subject->path);
}

static bool note_configurations(const struct candidate *candidate, struct reading *reading)
{
    const struct site *site = candidate->site;

    for (size_t i = 0; site && i < site->configurations.count; i++) {
        const char *name = arena_string(&reading->arena, site->configurations.items[i]->key);

        if (!name || !VEC_PUSH(&reading->configurations, name))
            return false;
    }
    return true;
}

/*
 * An index that nothing vouches for fails the numbered shards whose name it has, as verify=require
 * says. It takes no other file, or it could clear a name for another checkpoint.
 */
static void limit_takings(struct reading *reading)
{
    const struct subject_file *subject = &reading->subject;
    size_t kept = 0, folder = path_folder_length(subject->path);

    for (size_t i = 0; i < reading->took.count && subject->kind == READ_DOCUMENT; i++) {
        const char *path = reading->took.items[i];
        struct source *source = store_source(reading->store, path);
        struct shard_number number;
        struct name_parts parts;

        if (path_folder_length(path) == folder && strncmp(path, subject->path, folder) == 0 &&
            find_shard_number(path_name(path), &number) && source && source_vouched_for(source) &&
            format_split_name(&reading->arena, path_name(path), &parts) &&
            strcmp(parts.stem, subject->stem) == 0)
            reading->took.items[kept++] = path;
    }
    reading->took.count = reading->format ? kept : 0;
}

int candidate_install(struct catalog *catalog, struct candidate *candidate, struct reading *reading,
                      struct error *error)
{
    const struct findings *found = &reading->findings;

    if (!candidate->subject.adapter && !take(catalog, &reading->took)) {
        retire_later(catalog, reading);
        return fail_memory(error);
    }
    drop_reading(catalog, candidate);
    candidate->reading = reading;
    catalog->waiting |= store_was_unlucky(reading->store);
    catalog->irregular |= found->release || found->average.source || found->dataset.source ||
                          found->aliases.count > 0;
    if (candidate->habit && reading->format)
        mark_beside(catalog, candidate->site);
    return add_blobs(candidate, error);
}

static int read_anew(struct catalog *catalog, struct candidate *candidate, struct reading *reading,
                     struct error *error)
{
    struct reading *old = reading_hold(candidate->reading);

    candidate->loading = true;
    catalog_unlock(catalog);
    int result = reading_read(reading, old, error);
    if (result == 0 && !reading->vouched)
        limit_takings(reading);
    reading_release(old);
    catalog_lock(catalog);
    candidate->loading = false;
    catalog->loads++;
    pthread_cond_broadcast(&catalog->loaded);
    if (result == 0 && !candidate->gone)
        return candidate_install(catalog, candidate, reading, error);
    retire_later(catalog, reading);
    return result;
}

int candidate_load(struct catalog *catalog, struct candidate *candidate, struct error *error)
{
    struct buf shown = {0};
    int result = 0;

    while (candidate->loading)
        lock_wait(&catalog->lock, &catalog->loaded);
    struct subject_file subject = candidate->subject;
    const struct reading *old = candidate->reading;
    if (candidate->gone || subject.trusted)
        return 0;
    if (!apply_repository(catalog, candidate, &subject, &shown) ||
        belongs_to_another(catalog, candidate)) {
        drop_reading(catalog, candidate);
        take_name_away(catalog, candidate);
    } else if (!old || !reading_is_current(old) || old->subject.named_by != subject.named_by ||
               strcmp(old->subject.path, subject.path) != 0) {
        struct reading *reading = shown.failed ? NULL : reading_new(&catalog->workshop, &subject);

        if (reading && note_configurations(candidate, reading)) {
            result = read_anew(catalog, candidate, reading, error);
        } else {
            retire_later(catalog, reading);
            result = fail_memory(error);
        }
    } else {
        catalog->waiting |= store_was_unlucky(old->store);
    }
    buf_free(&shown);
    return result;
}

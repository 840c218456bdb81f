/* Which checkpoints go into average/ and merged/. Either is read anew only when those are others.
 */
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "discover/internal.h"
#include "source/listing.h"
#include "util/path.h"
#include "verify/check.h"

static int add_input(struct reading *reading, struct reading *input, const char *label,
                     double weight, struct error *error)
{
    if (!(label = arena_string(&reading->arena, label)) ||
        !VEC_PUSH(&reading->inputs, (struct input){input, label, weight}))
        return fail_memory(error);
    reading_hold(input);
    return 0;
}

static int add_recorded_members(struct catalog *catalog, struct reading *reading,
                                struct error *error)
{
    const struct average_record *record = &reading->subject.named_by->findings.average;
    candidate_list all = {0};
    int result = all_candidates(catalog, &all, error);

    for (size_t i = 0; i < record->count && result == 0; i++) {
        const struct candidate *member = member_at(&all, catalog->members->member_paths[i]);

        result = add_input(reading, member ? member->reading : NULL, record->members[i].path,
                           record->members[i].weight, error);
    }
    candidates_free(&all);
    return result;
}

static const struct weighted *glob_for(const struct derive_options *options, const char *name)
{
    for (size_t i = 0; i < options->average_count; i++) {
        if (fnmatch(options->averages[i].text, name, FNM_PATHNAME) == 0)
            return &options->averages[i];
    }
    return NULL;
}

/* One that is being saved joins once it is whole. One that was broken from the start fails the
 * mean. */
static bool may_join(struct catalog *catalog, const struct named_reading *named)
{
    const struct slot *slot = map_find(&catalog->slots, named->name);

    if (!named->reading)
        return true;
    if (!slot || !slot->holder || tier_of(slot->holder) == TIER_UNVOUCHED)
        return false;
    return slot->holder->arrival == 0 || is_whole(catalog, named->reading);
}

static int add_matching_members(struct catalog *catalog, struct reading *reading,
                                struct error *error)
{
    const struct derive_options *options = &catalog->options.derive;
    struct arena arena = {0};
    named_list all = {0};
    int result = list_checkpoints(catalog, &arena, &all, error);

    for (size_t i = all.count;
         i-- > 0 && result == 0 && (!options->last || reading->inputs.count < options->last);) {
        const struct weighted *glob = glob_for(options, all.items[i].name);

        if (glob && may_join(catalog, &all.items[i]))
            result =
                add_input(reading, all.items[i].reading, all.items[i].name, glob->weight, error);
    }
    for (size_t i = 0, count = reading->inputs.count; i < count / 2; i++) {
        struct input first = reading->inputs.items[i];

        reading->inputs.items[i] = reading->inputs.items[count - 1 - i];
        reading->inputs.items[count - 1 - i] = first;
    }
    for (size_t i = 0; i < options->average_count && result == 0; i++) {
        size_t at = 0;

        while (at < all.count &&
               fnmatch(options->averages[i].text, all.items[at].name, FNM_PATHNAME) != 0)
            at++;
        if (at == all.count)
            store_problem(reading->store, PROBLEM_NOTE, "",
                          "average=%s matches no checkpoint's name%s%s", options->averages[i].text,
                          all.count ? ", such as " : "", all.count ? all.items[0].name : "");
    }
    catalog_unlock(catalog);
    named_list_free(&all);
    catalog_lock(catalog);
    arena_free(&arena);
    return result;
}

static bool same_inputs(const struct reading *a, const struct reading *b)
{
    bool same = b && a->subject.named_by == b->subject.named_by &&
                a->inputs.count == b->inputs.count && reading_is_current(b);

    for (size_t i = 0; same && i < a->inputs.count; i++)
        same = a->inputs.items[i].reading == b->inputs.items[i].reading;
    return same;
}

/* Takes over "fresh". If it cannot be derived, it is kept with no tensor, for its problem. */
static int replace(struct catalog *catalog, struct reading **place, struct reading *fresh,
                   int result, bool strict, struct error *error)
{
    if (result == 0 && same_inputs(fresh, *place)) {
        retire_later(catalog, fresh);
        return 0;
    }
    if (result == 0 && fresh->inputs.count > 0) {
        catalog_unlock(catalog);
        result = reading_read(fresh, *place, error);
        catalog_lock(catalog);
    }
    if (result < 0 && !strict && error->code != ENOMEM) {
        store_problem(fresh->store, PROBLEM_NOTE, "", "%s", error->text);
        result = 0;
    }
    retire_later(catalog, result < 0 ? fresh : *place);
    *place = result < 0 ? *place : fresh;
    return result;
}

static int derive_mean(struct catalog *catalog, bool strict, struct error *error)
{
    bool globbed = catalog->options.derive.average_count > 0;
    struct reading *record =
        !globbed && catalog->members ? catalog->members->subject.named_by : NULL;

    if (!globbed && (!record || record->findings.average.refused)) {
        retire_later(catalog, catalog->average);
        catalog->average = NULL;
        return 0;
    }
    struct reading *fresh = reading_new(
        &catalog->workshop, &(struct subject_file){.kind = READ_AVERAGE, .named_by = record});
    if (!fresh)
        return fail_memory(error);
    int result = (globbed ? add_matching_members : add_recorded_members)(catalog, fresh, error);
    if (result == 0 && strict && fresh->inputs.count == 0 && !catalog->options.allow_empty)
        result = fail(
            error, "average= matches no checkpoint; \"weightfs ls --summary\" lists their names");
    return replace(catalog, &catalog->average, fresh, result, strict, error);
}

/* In a folder, the file that is named as an adapter's, or else the only weight file. */
static int find_adapter_file(struct catalog *catalog, const char *path, struct entries *files,
                             const char **file, struct error *error)
{
    size_t adapters = 0, others = 0;
    struct name_parts parts;

    *file = path;
    if (!volume_has_scanned(catalog->volume, path))
        return 0;
    if (add_listed_files(catalog, path, files, error) < 0)
        return -1;
    for (size_t i = 0; i < files->list.count; i++) {
        const struct folder_entry *entry = &files->list.items[i];

        if (entry->folder || format_role(entry->name) != ROLE_WEIGHTS)
            continue;
        if (!format_split_name(&files->arena, entry->name, &parts))
            return fail_memory(error);
        bool adapter = format_stem_is_adapter(parts.stem);
        /* Of two, the loaders prefer safetensors, which sorts last. */
        if (adapter || adapters == 0)
            *file = entry->path;
        *(adapter ? &adapters : &others) += 1;
    }
    if (adapters == 0 && others != 1)
        return fail(
            error,
            "has no adapter_model.safetensors or adapter_model.bin; name the adapter's file");
    return 0;
}

static int make_adapter(struct catalog *catalog, size_t index, struct error *error)
{
    struct subject_file subject = {.kind = READ_WEIGHTS, .offered = true, .adapter = true};
    struct entries files = {0};
    int result =
        find_adapter_file(catalog, catalog->adapter_paths[index], &files, &subject.path, error);
    struct candidate *adapter = result == 0 ? candidate_new(&subject) : NULL;

    if (result == 0 && (!adapter || !VEC_PUSH(&catalog->adapters, adapter))) {
        candidate_release(adapter);
        result = fail_memory(error);
    }
    if (result == 0)
        result = place_adapter(catalog, adapter, error);
    entries_free(&files);
    return result;
}

static int add_adapter(struct catalog *catalog, struct reading *merged, size_t index,
                       struct error *error)
{
    const struct weighted *lora = &catalog->options.derive.loras[index];

    struct catalog *side = catalog->adapter_sources[index];
    size_t local = 0;

    if (side) {
        catalog_unlock(catalog);
        struct reading *reading = side_main(side, error);
        catalog_lock(catalog);
        int result =
            !reading ? -1
            : catalog->options.store.trusted_only
                ? fail_code(error, EKEYREJECTED,
                            "lora=%s: the trusted manifest cannot vouch for a URL", side->source)
                : add_input(merged, reading, side->source, lora->weight, error);
        reading_release(reading);
        return result;
    }
    for (size_t i = 0; i < index; i++)
        local += !catalog->adapter_sources[i];
    if (local == catalog->adapters.count && make_adapter(catalog, index, error) < 0)
        return fail_within(error, "lora=%s", lora->text);
    struct candidate *adapter = catalog->adapters.items[local];
    if (survey_documents(catalog, adapter->site, error) < 0 ||
        candidate_load(catalog, adapter, error) < 0)
        return -1;
    if (!has_tensors(adapter))
        return fail(error, "lora=%s: holds no tensor that can be read", lora->text);
    if (!adapter->reading->vouched)
        return fail_code(error, EKEYREJECTED,
                         "lora=%s: the trusted manifest has no SHA-256 or stronger digest for %s",
                         lora->text, adapter->subject.path);
    return add_input(merged, adapter->reading, lora->text, lora->weight, error);
}

static int derive_merge(struct catalog *catalog, bool strict, struct error *error)
{
    const struct derive_options *options = &catalog->options.derive;
    struct reading *base = catalog->average ? catalog->average
                           : catalog->main  ? catalog->main->reading
                                            : NULL;
    struct reading *fresh =
        options->lora_count
            ? reading_new(&catalog->workshop, &(struct subject_file){.kind = READ_MERGED})
            : NULL;

    if (!fresh)
        return options->lora_count ? fail_memory(error) : 0;
    int result =
        base && base->tensors_kept > 0
            ? add_input(fresh, base, "", 1, error)
            : fail(
                  error,
                  "lora= needs a main checkpoint to add to; give the model's own folder as SOURCE");
    for (size_t i = 0; i < options->lora_count && result == 0; i++)
        result = add_adapter(catalog, fresh, i, error);
    return replace(
        catalog, &catalog->merged, fresh, result,
        strict && (base || (!catalog->options.allow_empty && !catalog->options.main_name)), error);
}

int derive_all(struct catalog *catalog, bool strict, struct error *error)
{
    if (survey_top(catalog, error) < 0 || (catalog->irregular && choose_main(catalog, error) < 0))
        return -1;
    while (catalog->irregular && catalog->busy)
        lock_wait(&catalog->lock, &catalog->loaded);
    uint64_t now = catalog->surveyed;
    if (!catalog->irregular || catalog->derived == now)
        return 0;
    catalog->busy = true;
    int result =
        derive_mean(catalog, strict, error) < 0 ? -1 : derive_merge(catalog, strict, error);
    catalog->derived = result == 0 ? now : 0;
    catalog->busy = false;
    pthread_cond_broadcast(&catalog->loaded);
    return result;
}

int catalog_standing(struct catalog *catalog, enum standing standing, struct reading **reading,
                     struct error *error)
{
    catalog_lock(catalog);
    int result =
        standing == STANDING_MAIN ? choose_main(catalog, error) : derive_all(catalog, false, error);
    struct reading *const readings[] = {
        [STANDING_MAIN] =
            catalog->main && has_tensors(catalog->main) ? catalog->main->reading : NULL,
        [STANDING_AVERAGE] =
            catalog->average && catalog->average->tensors_kept ? catalog->average : NULL,
        [STANDING_MERGED] =
            catalog->merged && catalog->merged->tensors_kept ? catalog->merged : NULL,
        [STANDING_DATASET] = catalog->dataset,
    };
    *reading = result == 0 ? reading_hold(readings[standing]) : NULL;
    catalog_unlock(catalog);
    return result;
}

/* Which checkpoints go into average/ and merged/. Each is read anew only when those are others. */
#include <fnmatch.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "discover/internal.h"
#include "load/trainers.h"
#include "util/path.h"
#include "util/text.h"

/* The subject of one, as it is gathered. ENOENT is for an input that may yet arrive. */
struct gathering {
    struct query query;
    struct arena arena;
    VEC(struct input) inputs; /* held */
    path_list names;          /* that a glob matches */
};

static int add_input(struct gathering *job, struct input input)
{
    if (!VEC_PUSH(&job->inputs, input))
        return fail_memory(job->query.error);
    reading_hold(input.reading);
    return 0;
}

/* What has stopped the gathering is the problem of a reading with no tensor. */
static int finish(struct gathering *job, int result, struct subject subject, struct cell *cell,
                  uint64_t now, struct reading **reading)
{
    struct error refusal = result < 0 ? *job->query.error : (struct error){0};

    subject.inputs = job->inputs.items;
    subject.input_count = result < 0 ? 0 : job->inputs.count;
    subject.refusal = result < 0 ? refusal.text : NULL;
    subject.refusal_code = refusal.code;
    if (refusal.code != ENOMEM)
        result = cell_update(job->query.catalog, cell,
                             subject.input_count > 0 || subject.refusal ? &subject : NULL, now,
                             reading, job->query.error);
    for (size_t i = 0; i < job->inputs.count; i++)
        reading_release(job->inputs.items[i].reading);
    free(job->inputs.items);
    free(job->names.items);
    arena_free(&job->arena);
    return result;
}

/* ---- average/ ---- */

/* The checkpoint that a folder stands for, or that a file is part of. */
static int add_recorded(struct gathering *job, const char *path, struct input input)
{
    const char *folder = path ? folder_of(&job->arena, path) : "";
    struct match match = {0};
    int result = !folder ? fail_memory(job->query.error)
                 : path  ? load_plan(&job->query, path, &match.plan)
                         : 0;

    match.entry = match.plan ? match.plan->member : NULL;
    if (result == 0 && path && !match.plan)
        result = load_plan(&job->query, folder, &match.plan);
    const struct plan_file *file = match.plan && *path && strcmp(match.plan->folder, folder) == 0
                                       ? plan_file_named(match.plan, path_name(path))
                                       : NULL;
    match.entry = file && !file->untrusted ? file->entry : match.entry;
    result = result < 0 ? -1 : match_load(&job->query, &match);
    input.reading = result > 0 ? match.reading : NULL;
    result = result < 0 ? -1 : add_input(job, input);
    match_release(&match);
    return result;
}

static bool matches(const struct weighted *glob, const char *name)
{
    return fnmatch(glob->text, name, FNM_PATHNAME) == 0;
}

/* A name is entered only if it fits the first components of some glob. */
static bool fits_no_glob(const struct walk *walk, const struct name_slot *slot)
{
    const struct derive_options *options = &walk->query.catalog->options.derive;
    struct buf start = {0};
    bool fits = false;

    for (size_t i = 0; i < options->average_count && !fits; i++) {
        const char *glob = options->averages[i].text;
        size_t length = strcspn(glob, "/");

        for (const char *at = walk->name.data; glob[length] && (at = strchr(at, '/')); at++)
            length += 1 + strcspn(glob + length + 1, "/");
        buf_truncate(&start, 0);
        buf_add(&start, glob, length);
        fits = start.failed || fnmatch(buf_text(&start), walk->name.data, FNM_PATHNAME) == 0;
    }
    buf_free(&start);
    return !fits || is_temporary(slot->name);
}

static int note_name(struct walk *walk, struct match *match)
{
    struct gathering *job = walk->context;
    int others = match->entry->training_state ? has_model(&walk->query) : match->entry->untrusted;

    if (others != 0 || match->entry->untrusted)
        return others < 0 ? -1 : WALK_ON;
    return paths_add(&job->names, &job->arena, walk->name.data, walk->query.error);
}

/* 1 if the name before this one has a configuration. */
static int follows_configured(struct gathering *job, size_t index)
{
    struct reading *before = NULL;
    int result = index > 0 ? catalog_find(job->query.catalog, job->names.items[index - 1], &before,
                                          job->query.error)
                           : 0;

    result = before ? before->configured : result;
    reading_release(before);
    return result;
}

/*
 * 1 if it is a member. One that is being saved joins once it is whole, and has a configuration if
 * its neighbour has. One that was broken from the start fails the mean.
 */
static int load_member(struct gathering *job, size_t index, struct match *match)
{
    const char *name = job->names.items[index];
    int found = match_open(&job->query, name, match);

    if (found == 0 && match->reading && match->entry->arrival == 0 && is_damaged(match->reading))
        return 1;
    if (found <= 0 || match->entry->arrival == 0)
        return found == 0 ? match->entry && match->entry->listed : found;
    if (!is_whole(job->query.catalog, match->reading))
        return 0;
    int waits = match->reading->configured ? 0 : follows_configured(job, index);
    return waits < 0 ? -1 : !waits;
}

/* From the last name back, as far as last= or a glob that has yet to match needs. */
static int add_matching(struct gathering *job, bool *matched)
{
    const struct derive_options *options = &job->query.catalog->options.derive;
    int result = 0;

    VEC_SORT(&job->names, compare_naturally);
    for (size_t i = job->names.count; i-- > 0 && result >= 0;) {
        struct input input = {.label = job->names.items[i]};
        bool has_room = !options->last || job->inputs.count < options->last, wanted = false;
        struct match match = {0};

        for (size_t j = 0; j < options->average_count; j++)
            wanted |= (has_room || !matched[j]) && matches(&options->averages[j], input.label);
        result = wanted ? load_member(job, i, &match) : 0;
        for (size_t j = 0; j < options->average_count && result > 0; j++) {
            if (matches(&options->averages[j], input.label)) {
                input.weight += options->averages[j].weight;
                matched[j] = true;
            }
        }
        input.reading = match.reading && match.reading->format ? match.reading : NULL;
        if (result > 0 && has_room)
            result = add_input(job, input);
        match_release(&match);
    }
    return result < 0 ? -1 : 0;
}

/* The name that a weight file would have, if a manifest lists it and it is not there; else "". */
static const char *name_of_lost(struct gathering *job, const char *path)
{
    const char *inner = path_within(path, CHECKPOINTS), *name = path_name(path);
    bool marks = format_folder_marked_by(name);
    struct found_file found;
    struct name_parts parts;

    if ((!marks && format_role(name) != ROLE_WEIGHTS) || is_temporary(path))
        return "";
    const char *folder = folder_of(&job->arena, inner ? inner : path);
    if (!folder || !format_split_name(&job->arena, name, &parts) ||
        volume_find_listed(job->query.catalog->context.volume, path, &job->arena, &found,
                           job->query.error) < 0)
        return NULL;
    if (found.info.type == FILE_REGULAR)
        return "";
    if (*folder && (marks || format_precedence(NULL, parts.stem) != INT_MAX))
        return is_training_state(path_name(folder)) ? "" : folder;
    return is_training_state(name) ? "" : path_in(&job->arena, folder, parts.stem);
}

/* Or deleting a file would change a mean that a manifest covers. */
static int refuse_lost_members(struct gathering *job)
{
    const struct derive_options *options = &job->query.catalog->options.derive;
    bool full = options->last && job->inputs.count == options->last;
    path_list paths = {0};
    int result = ledger_shown_paths(job->query.catalog->context.ledger, &job->arena, &paths,
                                    job->query.error);

    for (size_t i = 0; i < paths.count && result == 0; i++) {
        struct input lost = {.label = name_of_lost(job, paths.items[i])};
        bool wanted = false;

        if (!lost.label)
            result = fail_memory(job->query.error);
        for (size_t j = 0; result == 0 && *lost.label && j < options->average_count; j++)
            wanted |= matches(&options->averages[j], lost.label);
        if (wanted && !(full && compare_naturally(&lost, job->inputs.items) < 0) &&
            !bsearch(&lost, job->inputs.items, job->inputs.count, sizeof lost, compare_naturally))
            result =
                fail_code(job->query.error, ENOENT,
                          "average=: %s is missing, though a manifest lists it", paths.items[i]);
    }
    free(paths.items);
    return result;
}

static int add_globbed(struct gathering *job)
{
    const struct derive_options *options = &job->query.catalog->options.derive;
    bool *matched = arena_array(&job->arena, options->average_count, sizeof *matched);
    struct walk walk = {
        .query = job->query, .context = job, .skips = fits_no_glob, .visit = note_name};

    if (!matched)
        return fail_memory(job->query.error);
    if (walk_below(&walk, "") < 0 || add_matching(job, matched) < 0)
        return -1;
    VEC_SORT(&job->inputs, compare_naturally);
    for (size_t i = 0; i < options->average_count; i++) {
        if (!matched[i])
            return fail_code(
                job->query.error, ENOENT,
                "average=%s matches no model; \"weightfs ls --summary\" lists the names",
                options->averages[i].text);
    }
    return refuse_lost_members(job);
}

int load_average(struct catalog *catalog, struct reading **reading, struct error *error)
{
    struct gathering job = {.query = {catalog, error, false}};
    struct subject subject = {.kind = READ_AVERAGE};
    struct reading *members = NULL;
    uint64_t now = generation(catalog);

    if (cell_peek(catalog, &catalog->average, now, reading))
        return 0;
    int result = overrides_refresh(catalog, error);
    if (result == 0 && catalog->options.derive.average_count > 0)
        result = add_globbed(&job);
    else if (result == 0)
        cell_peek(catalog, &catalog->members, 0, &members);
    subject.named_by = members ? members->subject.named_by : NULL;
    const struct average_record *record = members ? &subject.named_by->findings.average : NULL;
    for (size_t i = 0; record && !record->refused && i < record->count && result == 0; i++) {
        const char *path = members->member_paths[i];

        result =
            add_recorded(&job, path,
                         (struct input){.label = record->members[i].path,
                                        .weight = record->members[i].weight,
                                        .present = path && store_path_kind(members->store, path) !=
                                                               PATH_ABSENT});
    }
    result = finish(&job, result, subject, &catalog->average, now, reading);
    reading_release(members);
    return result;
}

/* ---- merged/ ---- */

/* A trainer's output folder has an adapter in each step. */
static int refuse_adapter_folder(struct gathering *job, const char *given,
                                 const struct entries *inner)
{
    const char *last = NULL;

    for (size_t i = 0; i < inner->list.count; i++) {
        const struct folder_entry *entry = &inner->list.items[i];

        if (entry->folder && starts_with(entry->name, "checkpoint") &&
            (!last || natural_compare(entry->name, last) > 0))
            last = entry->name;
    }
    if (last)
        return fail(job->query.error, "has no adapter of its own; name one step, such as %s/%s",
                    given, last);
    return fail(job->query.error,
                "has no adapter_model.safetensors or adapter_model.bin; name the adapter's file");
}

/* In a folder, the file that is named as an adapter's, or else the only weight file. */
static int find_adapter_file(struct gathering *job, const char *given, const char **path)
{
    struct catalog *catalog = job->query.catalog;
    struct entries files = {0};
    size_t adapters = 0, others = 0;

    if (!volume_has_scanned(catalog->context.volume, *path))
        return 0;
    int result = add_listed_files(&catalog->context, *path, &files, job->query.error);
    for (size_t i = 0; i < files.list.count; i++) {
        const struct folder_entry *entry = &files.list.items[i];
        bool adapter = format_stem_is_adapter(entry->name);

        if (entry->folder || format_role(entry->name) != ROLE_WEIGHTS ||
            is_training_state(entry->name))
            continue;
        /* Of two, the loaders prefer safetensors, which sorts last. */
        if (adapter || adapters == 0)
            *path = entry->path;
        *(adapter ? &adapters : &others) += 1;
    }
    if (result == 0 && adapters == 0 && others != 1)
        result = refuse_adapter_folder(job, given, &files);
    if (result == 0 && !(*path = arena_string(&job->arena, *path)))
        result = fail_memory(job->query.error);
    entries_free(&files);
    return result;
}

/* It has a cell of its own, since it may be an ordinary checkpoint in its folder too. */
static int load_adapter(struct gathering *job, struct adapter *adapter, const char *given,
                        uint64_t now, struct reading **reading)
{
    struct catalog *catalog = job->query.catalog;
    struct subject subject = {
        .kind = READ_WEIGHTS, .path = adapter->path, .offered = true, .adapter = true};
    struct plan *plan = NULL;

    if (find_adapter_file(job, given, &subject.path) < 0)
        return -1;
    subject.shown_path = subject.path;
    const char *folder = folder_of(&job->arena, subject.path);
    catalog_lock(catalog);
    int result = folder ? mark_near_weights(catalog, subject.path, job->query.error)
                        : fail_memory(job->query.error);
    catalog_unlock(catalog);
    if (result == 0 && (result = load_plan(&job->query, folder, &plan)) == 0)
        result = cell_update(catalog, &adapter->cell, &subject, now, reading, job->query.error);
    plan_release(plan);
    return result;
}

static int add_adapter(struct gathering *job, size_t index, uint64_t now)
{
    struct catalog *catalog = job->query.catalog;
    struct adapter *adapter = &catalog->adapters[index];
    const struct weighted *lora = &catalog->options.derive.loras[index];
    struct input input = {.label = adapter->side ? adapter->side->source : lora->text,
                          .weight = lora->weight};
    struct error *error = job->query.error;
    int result = !adapter->side ? load_adapter(job, adapter, lora->text, now, &input.reading)
                 : (input.reading = side_main(adapter->side, error)) ? 0
                                                                     : -1;

    if (result == 0 && !input.reading->format)
        result = fail(error, "holds no tensor that can be read");
    else if (result == 0 && catalog->options.store.trusted_only &&
             (adapter->side || !input.reading->vouched))
        result = fail_code(error, EKEYREJECTED,
                           "the trusted manifest has no SHA-256 or stronger digest for %s",
                           input.reading->subject.path);
    result = result < 0 ? fail_within(error, "lora=%s", input.label) : add_input(job, input);
    reading_release(input.reading);
    return result;
}

int load_merged(struct catalog *catalog, struct reading **reading, struct error *error)
{
    struct gathering job = {.query = {catalog, error, false}};
    struct reading *base = NULL;
    uint64_t now = generation(catalog);

    if (cell_peek(catalog, &catalog->merged, now, reading) ||
        catalog->options.derive.lora_count == 0)
        return 0;
    int result = load_average(catalog, &base, error);
    if (result == 0 && !base)
        result = catalog_root_part(catalog, ROOT_MAIN, &base, error);
    if (result == 0)
        result = base && base->tensors_kept > 0
                     ? add_input(&job, (struct input){.reading = base, .label = "", .weight = 1})
                     : fail_code(error, ENOENT,
                                 "lora= needs a main checkpoint to add to; give the model's own "
                                 "folder as SOURCE");
    reading_release(base);
    for (size_t i = 0; i < catalog->options.derive.lora_count && result == 0; i++)
        result = add_adapter(&job, i, now);
    return finish(&job, result, (struct subject){.kind = READ_MERGED}, &catalog->merged, now,
                  reading);
}

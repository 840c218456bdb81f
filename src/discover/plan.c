#include "discover/plan.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "format/format.h"
#include "load/trainers.h"
#include "util/checked.h"
#include "util/path.h"

enum {
    RANK_UNTOLD = 10000, /* its name points to no format */
    RANK_AMBIGUOUS,
};

struct plan *plan_new(const char *folder)
{
    struct plan *plan = calloc(1, sizeof *plan);

    if (plan && (plan->folder = arena_string(&plan->arena, folder)))
        return plan_hold(plan);
    free(plan);
    return NULL;
}

struct plan *plan_hold(struct plan *plan)
{
    if (plan)
        plan->references++;
    return plan;
}

void plan_release(struct plan *plan)
{
    if (!plan || --plan->references > 0)
        return;
    free(plan->files.items);
    free(plan->entries.items);
    free(plan->parts_below.items);
    map_free(&plan->by_key);
    arena_free(&plan->arena);
    free(plan);
}

struct plan_file *plan_file_named(const struct plan *plan, const char *name)
{
    return plan->files.count == 0 ? NULL
                                  : bsearch(&name, plan->files.items, plan->files.count,
                                            sizeof(struct plan_file), compare_texts);
}

/* Numbered parts share a key, which their index has too. So its arrival renames nothing. */
static const char *key_of(struct plan *plan, const char *name)
{
    struct shard_number shard;

    if (!find_shard_number(name, &shard))
        return name;
    return arena_printf(&plan->arena, "%.*s/%s", (int)shard.start, name,
                        name + shard.start + 1 + shard.digits);
}

static void join(struct plan_entry *entry, struct plan_file *file)
{
    file->entry = entry;
    entry->arrival = min_u64(entry->arrival, file->arrival);
    entry->modified = max_u64(entry->modified, file->modified);
    entry->untrusted &= file->untrusted;
    entry->listed |= file->listed;
    entry->step = file->step.known ? file->step : entry->step;
}

/* Within one format, the file that names the tensors comes before those that only hold them. */
static int rank_of(const struct format *format, bool ambiguous)
{
    if (!format)
        return ambiguous ? RANK_AMBIGUOUS : RANK_UNTOLD;
    return 2 * format->rank + !ambiguous;
}

/* Puts the file in the checkpoint with this key, which it starts if there is none. */
static bool enter(struct plan *plan, const char *key, struct plan_file *file,
                  enum reading_kind kind)
{
    struct plan_entry *entry = key ? map_find(&plan->by_key, key) : NULL;

    if (!entry) {
        const struct format *format = kind == READ_FOLDER ? file->class.marks
                                      : file->format      ? file->format
                                                          : format_named_by(file->name);

        if (!key || !(entry = arena_alloc(&plan->arena, sizeof *entry)))
            return false;
        *entry = (struct plan_entry){.key = key,
                                     .file = file,
                                     .kind = kind,
                                     .name = {"model", format ? format->name : ""},
                                     .rank = rank_of(format, file->class.ambiguous),
                                     .arrival = UINT64_MAX,
                                     .untrusted = true,
                                     .claims_below = !format || format->external_data};
        if ((kind != READ_FOLDER && !format_split_name(&plan->arena, file->name, &entry->name)) ||
            !VEC_PUSH(&plan->entries, entry) || !map_add(&plan->by_key, key, entry))
            return false;
        entry->precedence = format_precedence(format, entry->name.stem);
    }
    join(entry, file);
    return true;
}

/* An index that the trusted manifest does not list gets only the numbered parts of its own stem. */
static const char *index_key(struct plan *plan, const struct plan_file *index)
{
    const char *first = index->part_count > 0 ? path_name(index->parts[0]) : NULL;
    const char *key = first && index->lists_shards ? key_of(plan, first) : first;
    struct name_parts own, its;

    if (!key || key == first || index->shards_absent || map_find(&plan->by_key, key))
        return index->name;
    if (!format_split_name(&plan->arena, index->name, &own) ||
        !format_split_name(&plan->arena, first, &its))
        return NULL;
    return strcmp(own.stem, its.stem) == 0 ? key : index->name;
}

/* entry is NULL for an index in a folder above. */
static bool take_part(struct plan *plan, const char *path, struct plan_entry *entry)
{
    const char *inner = path_within(path, plan->folder);
    struct plan_file *part = inner ? plan_file_named(plan, inner) : NULL;

    if (part && !class_is_document(&part->class)) {
        part->class = (struct file_class){0};
        if (entry)
            join(entry, part);
    }
    if (!inner || !strchr(inner, '/'))
        return true;
    if (entry)
        entry->claims_below = true;
    return (path = arena_string(&plan->arena, path)) && VEC_PUSH(&plan->parts_below, path);
}

static bool enter_document(struct plan *plan, struct plan_file *file)
{
    if (!file->format && !file->lists_shards && !file->listed && file->part_count == 0)
        return true;
    if (!enter(plan, index_key(plan, file), file, file->lists_shards ? READ_SHARDS : READ_DOCUMENT))
        return false;
    file->entry->nameless = file->shards_absent && !file->listed && !file->class.given;
    for (size_t i = 0; i < file->part_count && !file->untrusted; i++) {
        if (!take_part(plan, file->parts[i], file->entry))
            return false;
    }
    return true;
}

/* The checkpoint of rank files that a file which marks nothing is a part of, or NULL. */
static struct plan_entry *folder_owning(const struct plan *plan, const char *name)
{
    for (size_t i = 0; formats[i]; i++) {
        struct plan_entry *entry = formats[i]->is_part && formats[i]->is_part(name)
                                       ? map_find(&plan->by_key, formats[i]->name)
                                       : NULL;

        if (entry && entry->kind == READ_FOLDER)
            return entry;
    }
    return NULL;
}

static bool enter_weights(struct plan *plan, struct plan_file *file)
{
    struct plan_entry *owner = folder_owning(plan, file->name);

    if (owner)
        join(owner, file);
    /* Below a folder that is one checkpoint, an ambiguous name is that of a chunk. */
    return owner || (file->class.ambiguous && plan->in_checkpoint) ||
           enter(plan, key_of(plan, file->name), file, READ_WEIGHTS);
}

static bool group_files(struct plan *plan, const struct plan *parent)
{
    struct plan_file *files = plan->files.items;
    bool stored = true;

    plan->in_checkpoint = parent && parent->in_checkpoint;
    for (size_t i = 0; parent && i < parent->parts_below.count && stored; i++)
        stored = take_part(plan, parent->parts_below.items[i], NULL);
    for (size_t i = 0; i < plan->files.count && stored; i++)
        stored = !class_is_document(&files[i].class) || enter_document(plan, &files[i]);
    for (size_t i = 0; i < plan->files.count && stored; i++) {
        if (files[i].class.marks && !files[i].untrusted && !files[i].entry) {
            stored = enter(plan, files[i].class.marks->name, &files[i], READ_FOLDER);
            plan->in_checkpoint = true;
        }
    }
    for (size_t i = 0; i < plan->files.count && stored; i++) {
        if (files[i].class.kind == READ_WEIGHTS && !files[i].class.given && !files[i].entry)
            stored = enter_weights(plan, &files[i]);
    }
    return stored;
}

static int compare_entries(const void *a, const void *b)
{
    const struct plan_entry *x = *(struct plan_entry *const *)a,
                            *y = *(struct plan_entry *const *)b;
    int order = ORDER(x->untrusted, y->untrusted);

    order = order ? order : ORDER(x->arrival, y->arrival);
    order = order ? order : ORDER(x->precedence, y->precedence);
    order = order ? order : ORDER(x->rank, y->rank);
    return order ? order : strcmp(x->file->name, y->file->name);
}

/* Other programs leave a hidden ".metadata" too, so a folder that has only that comes last. */
static bool has_only_hidden_file(const struct plan *plan, const struct plan_entry *entry)
{
    bool only = entry->kind == READ_FOLDER;

    for (size_t i = 0; i < plan->files.count && only; i++)
        only = plan->files.items[i].entry != entry || plan->files.items[i].name[0] == '.';
    return only;
}

/* Whoever represented the folder still does. A checkpoint that had another name keeps that. */
static const struct plan_entry *choose_conventional(struct plan *plan, const struct plan *previous)
{
    const struct plan_entry *kept = previous ? previous->conventional : NULL;
    size_t listed = 0;

    for (size_t i = 0; i < plan->entries.count; i++) {
        struct plan_entry *entry = plan->entries.items[i];

        listed += entry->listed;
        if (entry->listed || entry->nameless || has_only_hidden_file(plan, entry))
            entry->precedence = entry->listed ? 0 : INT_MAX - !entry->nameless;
    }
    VEC_SORT(&plan->entries, compare_entries);
    kept = kept && !kept->untrusted ? map_find(&plan->by_key, kept->key) : NULL;
    for (size_t i = 0; i < plan->entries.count && !kept && listed <= 1; i++) {
        const struct plan_entry *entry = plan->entries.items[i];
        const struct plan_entry *was = previous ? map_find(&previous->by_key, entry->key) : NULL;

        if (entry->precedence != INT_MAX && (!was || was->nameless || was->untrusted))
            kept = entry;
    }
    return kept;
}

static const struct plan_entry *choose_member(const struct plan *plan)
{
    const struct plan_entry *found[2] = {0};
    size_t counts[2] = {0};

    if (plan->conventional && !plan->conventional->untrusted)
        return plan->conventional;
    for (size_t i = 0; i < plan->entries.count; i++) {
        const struct plan_entry *entry = plan->entries.items[i];

        if (!entry->untrusted && !entry->nameless && !entry->training_state) {
            found[entry->file->class.ambiguous] = entry;
            counts[entry->file->class.ambiguous]++;
        }
    }
    return counts[0] == 1 ? found[0] : counts[0] == 0 && counts[1] == 1 ? found[1] : NULL;
}

bool plan_make(struct plan *plan, const struct plan *parent, const struct plan *previous)
{
    VEC_SORT(&plan->files, compare_texts);
    if (!group_files(plan, parent))
        return false;
    plan->conventional = choose_conventional(plan, previous);
    for (size_t i = 0; i < plan->entries.count; i++) {
        struct plan_entry *entry = plan->entries.items[i];

        entry->shows_folder =
            entry == plan->conventional && *plan->folder && strcmp(plan->folder, CHECKPOINTS) != 0;
        entry->training_state =
            entry->shows_folder || entry->kind == READ_FOLDER
                ? is_training_state(path_name(plan->folder))
                : holds_training_state(path_name(plan->folder), entry->file->name);
    }
    plan->member = choose_member(plan);
    if (plan->member && plan->step.known) {
        struct plan_entry *member = plan->member->file->entry;

        member->step = plan->step;
        member->shows_folder = true;
    }
    return true;
}

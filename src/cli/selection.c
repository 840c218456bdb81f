#include "cli/selection.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "cli/suggest.h"
#include "util/path.h"
#include "util/text.h"

static void note_failure(struct selection *selection, const struct error *error)
{
    say_error(error);
    raise_status(&selection->status, EXIT_SOURCE);
}

static void note_no_memory(struct selection *selection)
{
    raise_status(&selection->status, out_of_memory());
}

const struct checkpoint *selection_get(struct selection *selection, const char *name)
{
    const struct checkpoint *checkpoint = map_find(&selection->held, name);
    struct error error;

    if (checkpoint)
        return checkpoint;
    if (tree_get_checkpoint(selection->tree, name, &checkpoint, &error) < 0) {
        note_failure(selection, &error);
        return NULL;
    }
    if (checkpoint && (!(name = arena_string(&selection->arena, name)) ||
                       !map_add(&selection->held, name, (void *)checkpoint))) {
        tree_put_checkpoint(checkpoint);
        note_no_memory(selection);
        return NULL;
    }
    return checkpoint;
}

/* ---- One ---- */

static const char *what_it_needs(const char *name)
{
    if (strcmp(name, MERGED) == 0)
        return "that needs -o lora=PATH";
    if (strcmp(name, AVERAGE) == 0)
        return "that needs -o average=GLOB or an averaging record";
    if (strcmp(name, LATEST) == 0)
        return "that needs a directory with a model that is whole";
    if (strcmp(path_name(name), DEQUANTIZED) == 0)
        return "that needs a checkpoint whose configuration names a quantisation";
    return "\"weightfs ls --summary\" lists its checkpoints";
}

/* Hugging Face's cache has OWNER/REPO under another name. */
static bool suggest_cached_model(struct selection *selection, const char *name)
{
    int owner = (int)path_folder_length(name);
    const char *cached =
        arena_printf(&selection->arena, "models--%.*s--%s", owner, name, path_name(name));

    if (!cached || !selection_get(selection, cached))
        return false;
    say("%s: has no \"%s\"; did you mean %s::%s?", selection->source_label, name,
        selection->source_label, cached);
    return true;
}

/* It is wrong usage, unless SOURCE has what was asked for and that was refused. */
static int say_absent(struct selection *selection, const char *name)
{
    const char *inner = strcmp(path_name(name), DEQUANTIZED) == 0
                            ? arena_text(&selection->arena, name, path_folder_length(name))
                            : NULL;
    const struct checkpoint *base = inner ? selection_get(selection, inner) : NULL;
    const char *cause = base ? base->packed : NULL;

    if (suggest_cached_model(selection, name))
        return EXIT_USAGE;
    if (strcmp(name, AVERAGE) == 0 && selection->options->derive.average_count > 0)
        cause = "its members cannot be averaged";
    say("%s: has no \"%s\"; %s", selection->source_label, name,
        cause ? cause : what_it_needs(name));
    return cause ? EXIT_SOURCE : EXIT_USAGE;
}

int selection_choose(struct selection *selection, const char *name)
{
    bool at_root = !*name || strcmp(name, MERGED) == 0 || strcmp(name, AVERAGE) == 0 ||
                   strcmp(name, DEQUANTIZED) == 0;

    selection->named = selection_get(selection, name);
    if (!selection->named)
        return selection->status != EXIT_DONE ? selection->status : say_absent(selection, name);
    selection->folder =
        at_root && selection_resolve(selection, name, "index.json")
            ? name
            : arena_printf(&selection->arena, CHECKPOINTS "/%s", selection->named->name);
    return selection->folder ? EXIT_DONE : out_of_memory();
}

const char *selection_step_asked(struct selection *selection)
{
    const struct derive_options *options = &selection->options->derive;

    if (options->lora_count > 0)
        return MERGED;
    if (options->average_count > 0)
        return AVERAGE;
    bool retyped = options->has_dtype || options->like;
    return retyped && selection_resolve(selection, selection->folder, DEQUANTIZED "/index.json")
               ? DEQUANTIZED
               : NULL;
}

int selection_check_decoded(struct selection *selection)
{
    const struct derive_options *options = &selection->options->derive;
    const struct checkpoint *chosen = selection->named;

    if (!options->has_dtype && !options->like)
        return EXIT_DONE;
    if (!(chosen = chosen ? chosen : selection_get(selection, "")) || !chosen->packed)
        return EXIT_DONE;
    say("%s: %s= needs the dequantised model: %s", selection->label,
        options->like ? "like" : "dtype", chosen->packed);
    return EXIT_SOURCE;
}

node_id selection_resolve(struct selection *selection, const char *folder, const char *path)
{
    struct buf whole = {0};
    struct error error = {ENOMEM, "out of memory"};
    node_id node = 0;

    buf_printf(&whole, "%s/%s", folder, path);
    if (whole.failed || tree_find_path(selection->tree, whole.data, &node, &error) < 0)
        note_failure(selection, &error);
    buf_free(&whole);
    return node;
}

int selection_close(struct selection *selection, int status)
{
    const struct checkpoint *checkpoint;

    for (size_t at = 0; (checkpoint = map_next(&selection->held, &at));)
        tree_put_checkpoint(checkpoint);
    map_free(&selection->held);
    free(selection->names.items);
    arena_free(&selection->arena);
    tree_free(selection->tree);
    return status == EXIT_DONE ? selection->status : status;
}

/* ---- All of them ---- */

const char *selection_family(struct selection *selection, const char *name)
{
    char *family = arena_string(&selection->arena, name), *end = family;

    if (!family) {
        note_no_memory(selection);
        return name;
    }
    for (; *name; name++) {
        if (!isdigit((unsigned char)*name))
            *end++ = *name;
    }
    *end = '\0';
    return family;
}

static int by_name(const void *a, const void *b)
{
    return natural_compare(((const struct checkpoint_name *)a)->name,
                           ((const struct checkpoint_name *)b)->name);
}

/* Any other file that cannot be read may be a spare copy, in a format that is not supported. */
static bool add_damaged_steps(struct selection *selection, const checkpoint_names *damaged)
{
    checkpoint_names *names = &selection->names;
    struct map families = {0};
    bool sound = true;

    for (size_t i = 0; sound && i < names->count; i++)
        sound = map_add(&families, selection_family(selection, names->items[i].name), names);
    for (size_t i = 0; sound && i < damaged->count; i++) {
        if (map_find(&families, selection_family(selection, damaged->items[i].name)))
            sound = VEC_PUSH(names, damaged->items[i]);
    }
    map_free(&families);
    VEC_SORT(names, by_name);
    return sound;
}

const checkpoint_names *selection_names(struct selection *selection)
{
    checkpoint_names damaged = {0};
    struct error error;

    if (selection->listed)
        return &selection->names;
    selection->listed = true;
    if (tree_list_checkpoints(selection->tree, &selection->arena, &selection->names, &error) < 0 ||
        tree_list_damaged(selection->tree, &selection->arena, &damaged, &error) < 0)
        note_failure(selection, &error);
    else if (damaged.count > 0 && !add_damaged_steps(selection, &damaged))
        note_no_memory(selection);
    free(damaged.items);
    return &selection->names;
}

/* A stored checkpoint may itself be called "average". */
static const struct checkpoint *average_of(struct selection *selection)
{
    return selection_resolve(selection, "", AVERAGE) ? selection_get(selection, AVERAGE) : NULL;
}

const char *selection_name_at(struct selection *selection, size_t index)
{
    if (selection->named)
        return index == 0 ? selection->named->name : NULL;
    const checkpoint_names *names = selection_names(selection);
    if (index < names->count)
        return names->items[index].name;
    return index == names->count && average_of(selection) ? AVERAGE : NULL;
}

static const struct checkpoint *unreadable(struct selection *selection,
                                           const struct checkpoint_name *listed)
{
    struct checkpoint *checkpoint = arena_array(&selection->arena, 1, sizeof *checkpoint);

    if (!checkpoint) {
        note_no_memory(selection);
        return NULL;
    }
    *checkpoint = (struct checkpoint){
        .name = listed->name, .path = listed->name, .incomplete = listed->readable};
    return checkpoint;
}

const struct checkpoint *selection_at(struct selection *selection, size_t index)
{
    if (selection->named)
        return index == 0 ? selection->named : NULL;
    const checkpoint_names *names = selection_names(selection);
    if (index >= names->count)
        return index == names->count ? average_of(selection) : NULL;
    const char *path = arena_printf(&selection->arena, CHECKPOINTS "/%s", names->items[index].name);
    if (!path)
        note_no_memory(selection);
    const struct checkpoint *checkpoint = path ? selection_get(selection, path) : NULL;
    return checkpoint ? checkpoint : unreadable(selection, &names->items[index]);
}

void selection_release(struct selection *selection, const struct checkpoint *checkpoint)
{
    struct buf path = {0};

    if (!checkpoint || !selection_is_several(selection))
        return;
    buf_printf(&path, CHECKPOINTS "/%s", checkpoint->name);
    if (!path.failed && map_find(&selection->held, path.data) == checkpoint) {
        map_remove(&selection->held, path.data, path.length);
        tree_put_checkpoint(checkpoint);
    }
    buf_free(&path);
}

const struct checkpoint *selection_step(struct selection *selection, size_t index,
                                        const struct checkpoint *previous)
{
    selection_release(selection, previous);
    return selection_at(selection, index);
}

bool selection_is_several(struct selection *selection)
{
    return selection_name_at(selection, 1) != NULL;
}

bool selection_is_average(struct selection *selection, const struct checkpoint *checkpoint)
{
    return checkpoint == average_of(selection);
}

const struct checkpoint *selection_sole(struct selection *selection)
{
    const struct checkpoint *sole =
        selection->named ? selection->named : selection_get(selection, "");

    if (sole)
        return sole;
    return selection_is_several(selection) ? average_of(selection) : selection_at(selection, 0);
}

/* ---- Messages ---- */

bool all_listed(const struct checkpoint *checkpoint)
{
    struct error error;

    if (checkpoint->format && !checkpoint->incomplete)
        return true;
    error_set(&error, EINVAL, "%s: holds tensors that could not be listed", checkpoint->name);
    say_error(&error);
    return false;
}

void say_no_match(struct selection *selections, size_t count, const char *what, const char *wanted)
{
    struct nearest nearest = {.wanted = wanted};
    struct buf names = {0};

    for (size_t side = 0; side < count; side++) {
        const struct checkpoint *checkpoint = NULL;

        for (size_t i = 0; (checkpoint = selection_step(&selections[side], i, checkpoint)); i++) {
            if (!nearest_consider(&nearest, &valued_tensors(checkpoint)->list) ||
                !nearest_consider(&nearest, &checkpoint->passed_over))
                break;
        }
    }
    put_nearest(&names, &nearest);
    say("%s: no tensor matches %s\"%s\"%s", selections->label, what, wanted, buf_text(&names));
    buf_free(&names);
}

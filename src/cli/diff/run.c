/* weightfs diff RUN */
#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/destination.h"
#include "cli/diff/diff.h"
#include "cli/output.h"
#include "cli/selection.h"
#include "util/checked.h"
#include "util/file.h"
#include "util/path.h"
#include "util/text.h"

enum {
    STEPS_IN_A_TABLE = 8
};

struct run {
    struct invocation *invocation;
    struct selection selection;
    path_list steps;
    path_list unread; /* those of them whose tensors could not all be listed */
    struct movement movement;
    struct meter meter;
    int folder; /* of the picture, or -1 */
    int status;
};

/* ---- Which checkpoints are its steps ---- */

static bool is_model(const struct checkpoint_name *checkpoint)
{
    return !checkpoint->training_state && !checkpoint->temporary;
}

/* NULL if there is no model. */
static const char *largest_family(struct selection *selection)
{
    const checkpoint_names *all = selection_names(selection);
    const char *largest = NULL;
    struct map counts = {0};
    struct arena arena = {0};
    size_t most = 0;

    for (size_t i = 0; i < all->count; i++) {
        const char *family = selection_family(selection, all->items[i].name);
        size_t *count = map_find(&counts, family);

        if (!count &&
            (!(count = arena_alloc(&arena, sizeof *count)) || !map_add(&counts, family, count))) {
            selection->status = out_of_memory();
            break;
        }
        if (is_model(&all->items[i]) && ++*count > most) {
            most = *count;
            largest = family;
        }
    }
    map_free(&counts);
    arena_free(&arena);
    return largest;
}

/* A final model, or a copy of the best, has no place in the order of steps. */
static int choose_steps(struct run *run)
{
    const checkpoint_names *all = selection_names(&run->selection);
    const char *family = largest_family(&run->selection), *other = NULL;

    if (run->selection.status != EXIT_DONE)
        return run->selection.status;
    for (size_t i = 0; family && i < all->count; i++) {
        const char *name = all->items[i].name;

        if (!is_model(&all->items[i]))
            continue;
        if (strcmp(selection_family(&run->selection, name), family) != 0)
            other = other ? other : name;
        else if (!VEC_PUSH(&run->steps, name))
            return out_of_memory();
    }
    if (run->steps.count < 2 || run->selection.named) {
        say("%s: is no run of two or more numbered steps; to compare two models, run \"weightfs "
            "diff A B\"",
            run->selection.label);
        return EXIT_USAGE;
    }
    if (other)
        say("the steps are %s to %s; other models, such as %s, are left out", run->steps.items[0],
            run->steps.items[run->steps.count - 1], other);
    return EXIT_DONE;
}

/* ---- Measuring ---- */

static void note_gaps(struct run *run, const struct comparison *comparison, size_t step)
{
    const size_t *counts = comparison->counts;
    size_t unmatched = counts[FINDING_ONLY_A] + counts[FINDING_ONLY_B] + counts[FINDING_SHAPE];

    for (size_t i = 0; i < comparison->outcomes.count; i++) {
        if (comparison->outcomes.items[i].failure)
            raise_status(&run->status, read_failure(comparison->outcomes.items[i].failure));
    }
    if (unmatched > 0)
        say("%s: %zu of its tensors or of the step before have no match, and are left out",
            run->steps.items[step], unmatched);
}

/* NULL if it cannot be read. */
static const struct checkpoint *open_step(struct run *run, size_t step)
{
    const char *name = run->steps.items[step];
    const char *path = arena_printf(&run->invocation->arena, CHECKPOINTS "/%s", name);
    const struct checkpoint *checkpoint = path ? selection_get(&run->selection, path) : NULL;

    if (!all_listed(checkpoint ? checkpoint : &(struct checkpoint){.name = name}))
        raise_status(&run->status,
                     path && VEC_PUSH(&run->unread, name) ? EXIT_FAILED : out_of_memory());
    return checkpoint;
}

static void measure_run(void *context, uint64_t *done, uint64_t *total)
{
    const struct run *run = context;
    uint64_t pairs = run->meter.sweeps;

    *done = run->meter.done;
    *total = pairs > 0 ? run->meter.total / pairs * run->movement.move_count : 0;
}

static bool measure_steps(struct run *run)
{
    const struct checkpoint *earlier = open_step(run, 0);
    struct tree *tree = run->selection.tree;
    bool sound = true;

    for (size_t step = 1; sound && step < run->steps.count; step++) {
        const struct checkpoint *later = open_step(run, step);
        struct comparison comparison = {
            .meter = &run->meter, .grouped = true, .weights_only = true, .rel_l2_only = true};
        const struct subject pair[] = {{tree, later, NULL}, {tree, earlier, NULL}};

        sound = (!earlier || !later || compare_checkpoints(&comparison, pair)) &&
                movement_add(&run->movement, step - 1, &comparison);
        note_gaps(run, &comparison, step);
        comparison_free(&comparison);
        selection_release(&run->selection, earlier);
        earlier = later;
    }
    movement_sort(&run->movement);
    return sound;
}

/* ---- Output ---- */

static void put_moves(struct table *table, const struct layer_moves *layer, size_t first,
                      size_t end)
{
    put_escaped(&table->rows, layer->name);
    for (size_t i = first; i < end; i++) {
        if (isfinite(layer->moves[i]))
            buf_printf(&table->rows, "\t%.3g", layer->moves[i]);
        else
            buf_puts(&table->rows, isnan(layer->moves[i]) ? "\t-" : "\tinf");
    }
    table_end_row(table);
}

static void put_tables(struct output *output, const struct run *run)
{
    const struct movement *movement = &run->movement;

    for (size_t first = 0; first < movement->move_count; first += STEPS_IN_A_TABLE) {
        size_t end = (size_t)min_u64(first + STEPS_IN_A_TABLE, movement->move_count);
        struct buf heading = {0};

        buf_puts(&heading, "LAYER");
        for (size_t i = first; i < end; i++) {
            buf_puts(&heading, "\t>");
            put_escaped(&heading, run->steps.items[i + 1]);
        }
        struct table table = {.output = output, .heading = buf_text(&heading)};
        for (size_t i = 0; i < movement->layers.count; i++)
            put_moves(&table, &movement->layers.items[i], first, end);
        put_moves(&table, &movement->whole, first, end);
        table_finish(&table);
        buf_putc(&output->text, '\n');
        output->text.failed |= heading.failed;
        buf_free(&heading);
    }
    buf_puts(&output->text, "Each figure is the rel_l2 from the step before.\n");
    for (size_t i = 0; i < run->unread.count; i++) {
        buf_puts(&output->text, i == 0 ? "Steps that could not be read whole: " : ", ");
        put_escaped(&output->text, run->unread.items[i]);
    }
    buf_puts(&output->text, run->unread.count > 0 ? "\n" : "");
}

static void write_moves(struct json_writer *json, const double *moves, size_t count)
{
    json_begin_array(json, "rel_l2", JSON_INLINE);
    for (size_t i = 0; i < count; i++)
        json_write_double(json, NULL, moves[i]);
    json_end(json);
}

static void write_names(struct json_writer *json, const char *key, const path_list *names)
{
    json_begin_array(json, key, JSON_INLINE);
    for (size_t i = 0; i < names->count; i++)
        json_write_string(json, NULL, names->items[i]);
    json_end(json);
}

static void write_json(struct output *output, const struct run *run)
{
    const struct movement *movement = &run->movement;
    struct json_writer *json = output_begin_json(output, JSON_LINES);

    write_names(json, "steps", &run->steps);
    write_names(json, "unread", &run->unread);
    write_moves(json, movement->whole.moves, movement->move_count);
    json_begin_array(json, "layers", JSON_LINES);
    for (size_t i = 0; i < movement->layers.count && output_flush(output); i++) {
        json_begin_object(json, NULL, JSON_INLINE);
        json_write_string(json, "name", movement->layers.items[i].name);
        write_moves(json, movement->layers.items[i].moves, movement->move_count);
        json_end(json);
    }
}

static int open_picture_folder(void *context, const struct tree *tree,
                               struct confinement *confinement)
{
    struct run *run = context;
    const char *path = run->invocation->png;
    const char *folder =
        arena_printf(&run->invocation->arena, "%.*s.", (int)(path_name(path) - path), path);
    int status = check_outside_source(path, tree);

    if (status != EXIT_DONE)
        return status;
    if (!folder || (run->folder = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
        return write_failure(path);
    confine_allow_open(confinement, run->folder, MAY_WRITE);
    return EXIT_DONE;
}

static int write_picture(const struct run *run)
{
    const char *path = run->invocation->png;
    struct buf picture = {0};
    struct error error;
    int status = EXIT_DONE;

    if (draw_heat_map(&picture, &run->movement, run->steps.items + 1, &error) < 0) {
        say_error(&error);
        status = EXIT_OUTPUT;
    } else if (draft_write_whole(run->folder, path_name(path), picture.data, picture.length,
                                 DRAFT_REPLACE) < 0) {
        status = write_failure(path);
    }
    buf_free(&picture);
    return status;
}

static void hint_at_stacked_layers(const struct run *run)
{
    for (size_t i = 0; i < run->movement.layers.count; i++) {
        const char *name = run->movement.layers.items[i].name;

        if (strstr(name, ".layers.") && !name[layer_stem_length(name)]) {
            say("%s: seems to hold all the layers; -o like=MODEL shows each by itself", name);
            return;
        }
    }
}

static int report(struct run *run)
{
    struct output output = {0};

    run->movement.move_count = run->steps.count - 1;
    struct progress *progress = progress_start("comparing", measure_run, run);
    bool measured = measure_steps(run);
    progress_stop(progress);
    if (!measured)
        return out_of_memory();
    hint_at_stacked_layers(run);
    if (run->folder >= 0)
        raise_status(&run->status, write_picture(run));
    if (run->invocation->json)
        write_json(&output, run);
    else
        put_tables(&output, run);
    return output_finish(&output, run->status);
}

int diff_run(struct invocation *invocation)
{
    struct run run = {.invocation = invocation, .folder = -1};

    invocation->tree.lazy = true;
    invocation->ask_rights = invocation->png ? open_picture_folder : NULL;
    invocation->job = &run;
    int status = open_selections(invocation, &run.selection, 1);
    if (status == EXIT_DONE)
        status = choose_steps(&run);
    if (status == EXIT_DONE)
        status = report(&run);
    if (run.folder >= 0)
        close(run.folder);
    movement_free(&run.movement);
    free(run.steps.items);
    free(run.unread.items);
    return selection_close(&run.selection, status);
}

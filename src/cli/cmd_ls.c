/* weightfs ls */
#include <stdlib.h>

#include "cli/output.h"
#include "cli/selection.h"
#include "tree/status.h"
#include "util/text.h"

struct totals {
    uint64_t tensors;
    uint64_t elements;
    uint64_t bytes;
    uint64_t incidental; /* of the tensors, those that a table leaves out */
    uint64_t type_bytes[DTYPE_COUNT];
};

struct listing {
    struct selection selection;
    const char *glob;
    struct output output;
    struct totals totals;
};

static bool is_chosen(const struct listing *listing, const struct checkpoint *checkpoint,
                      size_t index)
{
    return subject_matches(
        &(struct subject){NULL, checkpoint, &checkpoint->params.list.items[index]}, listing->glob);
}

static bool is_left_out(const struct listing *listing, const struct checkpoint *checkpoint,
                        const struct tensor *tensor)
{
    return !listing->glob && subject_is_incidental(&(struct subject){NULL, checkpoint, tensor});
}

static struct totals total_of(const struct listing *listing, const struct checkpoint *checkpoint)
{
    struct totals totals = {0};

    for (size_t i = 0; i < checkpoint->params.list.count; i++) {
        const struct tensor *tensor = &checkpoint->params.list.items[i];

        if (!is_chosen(listing, checkpoint, i))
            continue;
        totals.tensors++;
        totals.elements += tensor_elements(tensor);
        totals.bytes += tensor->data->size;
        totals.incidental += is_left_out(listing, checkpoint, tensor);
        totals.type_bytes[tensor->type] += tensor->data->size;
    }
    return totals;
}

static void add_totals(struct totals *all, const struct totals *totals)
{
    all->tensors += totals->tensors;
    all->elements += totals->elements;
    all->bytes += totals->bytes;
    all->incidental += totals->incidental;
}

static void put_totals(struct buf *out, const char *label, const struct totals *totals)
{
    buf_puts(out, label);
    put_count(out, totals->tensors, "tensor");
    buf_printf(out, ", %s elements, %s\n", grouped(totals->elements).text,
               human_size(totals->bytes).text);
}

typedef VEC(const char **) stem_list;

static int by_name(const void *a, const void *b)
{
    return natural_compare(**(const char **const *)a, **(const char **const *)b);
}

/* The caller frees the items. */
static stem_list chosen_in_order(struct listing *listing, const struct checkpoint *checkpoint)
{
    stem_list stems = {0};

    for (size_t i = 0; i < checkpoint->params.list.count; i++) {
        if (is_chosen(listing, checkpoint, i) && !VEC_PUSH(&stems, &checkpoint->params.stems[i]))
            listing->output.text.failed = true;
    }
    VEC_SORT(&stems, by_name);
    return stems;
}

/* ---- A table for each checkpoint ---- */

/* A name is shown as its file has it, so that it can be given to cat. */
static void put_tensors(struct listing *listing, const struct checkpoint *checkpoint)
{
    struct table table = {.output = &listing->output, .heading = "NAME\tTYPE\tSHAPE\t>SIZE"};
    stem_list stems = chosen_in_order(listing, checkpoint);

    for (size_t i = 0; i < stems.count; i++) {
        const struct tensor *tensor =
            &checkpoint->params.list.items[stems.items[i] - checkpoint->params.stems];

        if (is_left_out(listing, checkpoint, tensor))
            continue;
        buf_printf(&table.rows, "%s\t%s\t", *stems.items[i], dtype_info(tensor->type)->name);
        tensor_put_shape(&table.rows, tensor);
        buf_printf(&table.rows, "\t%s", human_size(tensor->data->size).text);
        if (!table_end_row(&table))
            break;
    }
    table_finish(&table);
    free(stems.items);
}

static void list_tables(struct listing *listing)
{
    struct selection *selection = &listing->selection;
    bool headed =
        !selection->named && (selection_is_several(selection) || !selection_get(selection, ""));
    struct buf *out = &listing->output.text;
    const struct checkpoint *checkpoint = NULL;

    for (size_t i = 0;
         output_flush(&listing->output) && (checkpoint = selection_step(selection, i, checkpoint));
         i++) {
        struct totals totals = total_of(listing, checkpoint);

        add_totals(&listing->totals, &totals);
        if (totals.tensors == totals.incidental)
            continue;
        if (headed)
            buf_printf(out, "%s%s (%s%s)\n",
                       selection_is_average(selection, checkpoint) ? "" : CHECKPOINTS "/",
                       checkpoint->name, checkpoint->format,
                       checkpoint == selection_get(selection, "") ? ", main" : "");
        put_tensors(listing, checkpoint);
        if (headed) {
            put_totals(out, "", &totals);
            buf_putc(out, '\n');
        }
    }
    put_left_out(out, listing->totals.incidental);
    put_totals(out, headed || listing->totals.tensors == 0 ? "in all: " : "", &listing->totals);
}

/* ---- A line for each checkpoint ---- */

/* From the one that takes the most bytes down. Uses up the totals. */
static void put_types(struct buf *out, struct totals *totals)
{
    for (const char *gap = "";; gap = " ") {
        size_t most = 0;

        for (size_t type = 1; type < DTYPE_COUNT; type++)
            most = totals->type_bytes[type] > totals->type_bytes[most] ? type : most;
        if (totals->type_bytes[most] == 0)
            return;
        buf_printf(out, "%s%s", gap, dtype_info((enum dtype)most)->name);
        totals->type_bytes[most] = 0;
    }
}

static void list_summary(struct listing *listing)
{
    struct table table = {.output = &listing->output,
                          .heading = "CHECKPOINT\tFORMAT\t>TENSORS\t>ELEMENTS\t>SIZE\tTYPES"};
    const struct checkpoint *checkpoint = NULL;

    for (size_t i = 0; (checkpoint = selection_step(&listing->selection, i, checkpoint)); i++) {
        struct totals totals = total_of(listing, checkpoint);

        add_totals(&listing->totals, &totals);
        if (checkpoint->format && totals.tensors == totals.incidental &&
            (listing->glob || totals.tensors > 0))
            continue;
        put_escaped(&table.rows, checkpoint->name);
        if (checkpoint->format) {
            buf_printf(&table.rows, "\t%s\t%s\t%s\t%s\t", checkpoint->format,
                       grouped(totals.tensors).text, grouped(totals.elements).text,
                       human_size(totals.bytes).text);
            put_types(&table.rows, &totals);
        } else {
            buf_puts(&table.rows, "\tcannot be read");
        }
        if (!table_end_row(&table))
            break;
    }
    table_finish(&table);
    put_totals(&listing->output.text, "in all: ", &listing->totals);
}

/* ---- JSON ---- */

static void put_json_checkpoint(struct listing *listing, const struct checkpoint *checkpoint)
{
    struct totals totals = total_of(listing, checkpoint);
    struct json_writer *json = &listing->output.json;

    json_begin_object(json, NULL, JSON_INLINE);
    json_write_string(json, "name", checkpoint->name);
    json_write_string(json, "format", checkpoint->format);
    json_write_bool(json, "main", checkpoint == selection_get(&listing->selection, ""));
    json_write_u64(json, "tensor_count", totals.tensors);
    json_write_u64(json, "elements", totals.elements);
    json_write_u64(json, "bytes", totals.bytes);
    json_write_raw(json, "metadata", checkpoint->metadata ? checkpoint->metadata : "{}");
    json_end(json);
}

/* index.json's entries, each with the name of its checkpoint. */
static void put_json_tensors(struct listing *listing, const struct checkpoint *checkpoint)
{
    const struct tensor_set *set = &checkpoint->params;
    stem_list stems = chosen_in_order(listing, checkpoint);
    struct json_writer *json = &listing->output.json;

    for (size_t i = 0; i < stems.count && output_flush(&listing->output); i++) {
        json_begin_object(json, NULL, JSON_INLINE);
        tensor_write_members(json, set, &set->list.items[stems.items[i] - set->stems]);
        json_write_string(json, "checkpoint", checkpoint->name);
        json_end(json);
    }
    free(stems.items);
}

static void put_json_of_each(struct listing *listing, const char *key,
                             void (*put)(struct listing *, const struct checkpoint *))
{
    const struct checkpoint *checkpoint = NULL;

    json_begin_array(&listing->output.json, key, JSON_LINES);
    for (size_t i = 0; output_flush(&listing->output) &&
                       (checkpoint = selection_step(&listing->selection, i, checkpoint));
         i++)
        put(listing, checkpoint);
    json_end(&listing->output.json);
}

static void list_json(struct listing *listing, bool summary)
{
    struct json_writer *json = output_begin_json(&listing->output, JSON_LINES);

    put_json_of_each(listing, "checkpoints", put_json_checkpoint);
    if (!summary)
        put_json_of_each(listing, "tensors", put_json_tensors);
    status_write_problems(json, tree_store(listing->selection.tree));
}

/* ---- The command ---- */

static bool glob_matches(struct listing *listing)
{
    const struct checkpoint *checkpoint = NULL;

    for (size_t i = 0; (checkpoint = selection_step(&listing->selection, i, checkpoint)); i++) {
        if (total_of(listing, checkpoint).tensors > 0)
            return true;
    }
    return false;
}

static int list(struct listing *listing, const struct invocation *invocation)
{
    if (listing->glob && !glob_matches(listing)) {
        say_no_match(&listing->selection, 1, "", listing->glob);
        return EXIT_USAGE;
    }
    if (invocation->json)
        list_json(listing, invocation->summary);
    else if (invocation->summary)
        list_summary(listing);
    else
        list_tables(listing);
    return output_finish(&listing->output, listing->selection.status);
}

int cmd_ls(struct invocation *invocation)
{
    struct listing listing = {.glob =
                                  invocation->operand_count > 1 ? invocation->operands[1] : NULL};
    int status = open_selections(invocation, &listing.selection, 1);

    if (status == EXIT_DONE)
        status = list(&listing, invocation);
    return selection_close(&listing.selection, status);
}

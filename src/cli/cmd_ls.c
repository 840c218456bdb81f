/* weightfs ls */
#include <stdlib.h>
#include <string.h>

#include "analysis/sweep.h"
#include "cli/cli.h"
#include "util/checked.h"
#include "util/json.h"
#include "util/text.h"

enum {
    FLUSH_BYTES = 1 << 16,
    NAME_COLUMN_MAX = 100, /* a longer name pushes its own row out, not every row */
    SIZE_COLUMN = 10
};

struct totals {
    uint64_t tensors;
    uint64_t elements;
    uint64_t bytes;
};

struct listing {
    struct tree *tree;
    bool json;
    struct buf out;
    struct totals totals;
    int status;
};

static void flush(struct listing *listing, size_t threshold)
{
    if (listing->status == EXIT_DONE && (listing->out.length >= threshold || listing->out.failed))
        listing->status = put_output(&listing->out);
}

static int by_name(const void *a, const void *b)
{
    return natural_compare(**(const char **const *)a, **(const char **const *)b);
}

static struct totals total_of(const struct checkpoint *checkpoint)
{
    const tensor_list *list = &checkpoint->params.list;
    struct totals totals = {.tensors = list->count};

    for (size_t i = 0; i < list->count; i++) {
        totals.elements += tensor_elements(&list->items[i]);
        totals.bytes += list->items[i].data->size;
    }
    return totals;
}

static void put_totals(struct buf *out, const char *label, const struct totals *totals)
{
    buf_printf(out, "%s%s tensor%s, %s elements, %s\n", label, grouped(totals->tensors).text,
               totals->tensors == 1 ? "" : "s", grouped(totals->elements).text,
               human_size(totals->bytes).text);
}

static void put_cell(struct buf *out, const char *text, size_t width)
{
    size_t length = characters_in(text, strlen(text));

    buf_puts(out, text);
    buf_fill(out, ' ', 2 + (width > length ? width - length : 0));
}

/* A name is shown as its file has it, so that it can be given to cat. */
static void put_table(struct listing *listing, const struct tensor_set *set, const char ***order)
{
    size_t name_width = strlen("NAME"), type_width = strlen("TYPE"), shape_width = strlen("SHAPE");
    struct buf *out = &listing->out, shape = {0};

    for (size_t i = 0; i < set->list.count; i++) {
        size_t length = characters_in(set->stems[i], strlen(set->stems[i]));

        buf_truncate(&shape, 0);
        tensor_put_shape(&shape, &set->list.items[i]);
        name_width = (size_t)max_u64(name_width, min_u64(length, NAME_COLUMN_MAX));
        type_width = (size_t)max_u64(type_width, strlen(dtype_info(set->list.items[i].type)->name));
        shape_width = (size_t)max_u64(shape_width, shape.length);
    }
    put_cell(out, "NAME", name_width);
    put_cell(out, "TYPE", type_width);
    put_cell(out, "SHAPE", shape_width);
    buf_printf(out, "%*s\n", SIZE_COLUMN, "SIZE");
    for (size_t i = 0; i < set->list.count && listing->status == EXIT_DONE; i++) {
        const struct tensor *tensor = &set->list.items[order[i] - set->stems];

        buf_truncate(&shape, 0);
        tensor_put_shape(&shape, tensor);
        out->failed |= shape.failed;
        put_cell(out, *order[i], name_width);
        put_cell(out, dtype_info(tensor->type)->name, type_width);
        put_cell(out, buf_text(&shape), shape_width);
        buf_printf(out, "%*s\n", SIZE_COLUMN, human_size(tensor->data->size).text);
        flush(listing, FLUSH_BYTES);
    }
    buf_free(&shape);
}

/* index.json's entries, each with the name of its checkpoint. */
static void put_entries(struct listing *listing, const struct checkpoint *checkpoint,
                        const char ***order)
{
    const struct tensor_set *set = &checkpoint->params;
    struct buf *out = &listing->out;

    for (size_t i = 0; i < set->list.count && listing->status == EXIT_DONE; i++) {
        buf_puts(out, listing->totals.tensors + i > 0 ? ",\n  " : "\n  ");
        tensor_put_json(out, set, &set->list.items[order[i] - set->stems]);
        buf_truncate(out, out->length - 1);
        buf_puts(out, ", \"checkpoint\": ");
        json_put_string(out, checkpoint->name);
        buf_putc(out, '}');
        flush(listing, FLUSH_BYTES);
    }
}

static void list_checkpoint(struct listing *listing, const struct checkpoint *checkpoint,
                            bool headed)
{
    const struct tensor_set *set = &checkpoint->params;
    const char ***order = calloc(set->list.count, sizeof *order);
    struct totals totals = total_of(checkpoint);

    if (!order) {
        listing->out.failed = true;
        return;
    }
    for (size_t i = 0; i < set->list.count; i++)
        order[i] = &set->stems[i];
    vec_sort(order, set->list.count, sizeof *order, by_name);
    if (listing->json) {
        put_entries(listing, checkpoint, order);
    } else {
        if (headed)
            buf_printf(&listing->out, "%s%s (%s%s)\n",
                       checkpoint == tree_average(listing->tree) ? "" : "checkpoints/",
                       checkpoint->name, checkpoint->format,
                       checkpoint == tree_main(listing->tree) ? ", main" : "");
        put_table(listing, set, order);
        put_totals(&listing->out, "", &totals);
        buf_puts(&listing->out, headed ? "\n" : "");
    }
    listing->totals.tensors += totals.tensors;
    listing->totals.elements += totals.elements;
    listing->totals.bytes += totals.bytes;
    free(order);
}

static void put_checkpoints(struct listing *listing)
{
    struct buf *out = &listing->out;
    const struct checkpoint *checkpoint;

    buf_puts(out, "{\n \"checkpoints\": [");
    for (size_t i = 0; (checkpoint = tree_checkpoint(listing->tree, i)); i++) {
        struct totals totals = total_of(checkpoint);

        buf_puts(out, i > 0 ? ",\n  {\"name\": " : "\n  {\"name\": ");
        json_put_string(out, checkpoint->name);
        buf_puts(out, ", \"format\": ");
        json_put_string(out, checkpoint->format);
        buf_printf(out,
                   ", \"main\": %s, \"tensor_count\": %llu, \"bytes\": %llu, \"metadata\": %s}",
                   checkpoint == tree_main(listing->tree) ? "true" : "false",
                   (unsigned long long)totals.tensors, (unsigned long long)totals.bytes,
                   checkpoint->metadata ? checkpoint->metadata : "{}");
    }
    buf_puts(out, "\n ],\n \"tensors\": [");
}

int cmd_ls(struct invocation *invocation)
{
    struct listing listing = {.json = invocation->json};
    const struct checkpoint *checkpoint;

    listing.tree = open_tree(invocation, invocation->operands[0], &listing.status);
    if (!listing.tree)
        return listing.status;
    bool headed = tree_checkpoint(listing.tree, 1) || !tree_main(listing.tree);
    if (listing.json)
        put_checkpoints(&listing);
    for (size_t i = 0; (checkpoint = tree_checkpoint(listing.tree, i)); i++) {
        if (checkpoint->params.list.count > 0)
            list_checkpoint(&listing, checkpoint, headed);
    }
    if (listing.json) {
        buf_puts(&listing.out, "\n ],\n \"problems\": ");
        problems_put_json(&listing.out, tree_store(listing.tree), NULL);
        buf_puts(&listing.out, "\n}\n");
    } else if (headed || listing.totals.tensors == 0) {
        put_totals(&listing.out, "in all: ", &listing.totals);
    }
    flush(&listing, 0);
    buf_free(&listing.out);
    tree_free(listing.tree);
    return listing.status;
}

/* diff --summary: one screen, by kind of module and by layer. */
#include <math.h>
#include <string.h>

#include "cli/diff/diff.h"
#include "util/checked.h"
#include "util/text.h"

enum {
    ROWS_MAX = 12, /* of each table */
    BAR_WIDTH = 20
};

static double error_of(const struct group *group)
{
    return group->distance.nonfinite > 0 ? INFINITY : distance_rel_l2(&group->distance);
}

static int worst_first(const void *first, const void *second)
{
    const struct group *a = *(struct group *const *)first, *b = *(struct group *const *)second;

    if ((a->differing > 0) != (b->differing > 0))
        return a->differing > 0 ? -1 : 1;
    if (error_of(a) != error_of(b))
        return error_of(a) > error_of(b) ? -1 : 1;
    return natural_compare(a->name, b->name);
}

static void put_figures(struct buf *out, const struct group *group)
{
    buf_printf(out, "\t%s of %s\t", grouped(group->differing).text, grouped(group->tensors).text);
    if (group->distance.nonfinite > 0)
        buf_puts(out, "NaN");
    else if (group->distance.pairs > 0)
        buf_printf(out, "%.4g", error_of(group));
    else
        buf_putc(out, '-');
}

static void finish_table(struct table *table, size_t more, const char *noun)
{
    table_finish(table);
    if (more > 0) {
        buf_puts(&table->output->text, "and ");
        put_count(&table->output->text, more, noun);
        buf_puts(&table->output->text, "; --json has all\n");
    }
    buf_puts(&table->output->text, table->begun ? "\n" : "");
}

/* Kinds in which all is equal are shown only if there is room. */
static void put_kinds(struct output *output, struct groups *kinds)
{
    struct table table = {.output = output, .heading = "MODULE\t>DIFFER\t>REL_L2"};
    size_t shown = (size_t)min_u64(kinds->list.count, ROWS_MAX);

    VEC_SORT(&kinds->list, worst_first);
    for (size_t i = 0; i < shown; i++) {
        const struct group *kind = kinds->list.items[i];

        put_escaped(&table.rows, kind->name);
        put_figures(&table.rows, kind);
        table_end_row(&table);
    }
    finish_table(&table, kinds->list.count - shown, "more kind");
}

/* Neighbouring layers of one stack, which share a row. */
struct span {
    struct group sum;
    const struct group *last;
    const struct group *worst;
};

static bool is_numbered(const struct group *layer)
{
    return layer->name[layer_stem_length(layer->name)] != '\0';
}

/* Takes up to "most" layers from *at on, and moves past them. False if none is left. */
static bool next_span(const struct groups *layers, size_t *at, size_t most, struct span *span)
{
    while (*at < layers->list.count && !is_numbered(layers->list.items[*at]))
        ++*at;
    if (*at == layers->list.count)
        return false;
    const struct group *first = layers->list.items[(*at)++];
    size_t stem = layer_stem_length(first->name);
    *span = (struct span){*first, first, first};
    for (; --most > 0 && *at < layers->list.count; ++*at) {
        const struct group *next = layers->list.items[*at];

        if (layer_stem_length(next->name) != stem || strncmp(next->name, first->name, stem) != 0)
            break;
        span->sum.tensors += next->tensors;
        span->sum.differing += next->differing;
        distance_add(&span->sum.distance, &next->distance);
        span->last = next;
        span->worst = error_of(next) > error_of(span->worst) ? next : span->worst;
    }
    return true;
}

static size_t count_spans(const struct groups *layers, size_t most, double *largest)
{
    struct span span;
    size_t count = 0;

    *largest = 0;
    for (size_t at = 0; next_span(layers, &at, most, &span); count++)
        *largest = isfinite(error_of(&span.sum)) ? fmax(*largest, error_of(&span.sum)) : *largest;
    return count;
}

static void put_span(struct buf *out, const struct span *span, double largest)
{
    size_t stem = layer_stem_length(span->sum.name);
    bool several = span->last->name != span->sum.name;
    double error = error_of(&span->sum);

    put_escaped(out, span->sum.name);
    if (several)
        buf_printf(out, "-%s", span->last->name + stem);
    put_figures(out, &span->sum);
    if (error == 0)
        return;
    buf_putc(out, '\t');
    buf_fill(out, '#', error < largest ? (size_t)ceil(BAR_WIDTH * error / largest) : BAR_WIDTH);
    if (several)
        buf_printf(out, "  most in %s: %.4g", span->worst->name + stem, error_of(span->worst));
}

/* Modules that lie in no layer are in the other table already. */
static void put_layers(struct output *output, struct groups *layers)
{
    struct table table = {.output = output, .heading = "LAYER\t>DIFFER\t>REL_L2"};
    struct span span;
    double largest;

    groups_sort_by_name(layers);
    size_t most = (size_t)max_u64(1, divide_up(count_spans(layers, 1, &largest), ROWS_MAX)), count;
    while ((count = count_spans(layers, most, &largest)) > ROWS_MAX && most < layers->list.count)
        most += 1 + most / 4;
    for (size_t at = 0, row = 0; row < ROWS_MAX && next_span(layers, &at, most, &span); row++) {
        put_span(&table.rows, &span, largest);
        table_end_row(&table);
    }
    finish_table(&table, count - (size_t)min_u64(count, ROWS_MAX), "more row");
}

void put_overview(struct output *output, struct comparison *comparison)
{
    put_kinds(output, &comparison->kinds);
    put_layers(output, &comparison->layers);
}

static void write_groups(struct json_writer *json, const char *key, struct groups *groups)
{
    groups_sort_by_name(groups);
    json_begin_array(json, key, JSON_LINES);
    for (size_t i = 0; i < groups->list.count; i++) {
        const struct group *group = groups->list.items[i];

        json_begin_object(json, NULL, JSON_INLINE);
        json_write_string(json, "name", group->name);
        json_write_u64(json, "tensor_count", group->tensors);
        json_write_u64(json, "differing", group->differing);
        json_write_double(json, "rel_l2", group->distance.pairs > 0 ? error_of(group) : NAN);
        json_end(json);
    }
    json_end(json);
}

void write_overview(struct json_writer *json, struct comparison *comparison)
{
    write_groups(json, "kinds", &comparison->kinds);
    write_groups(json, "layers", &comparison->layers);
}

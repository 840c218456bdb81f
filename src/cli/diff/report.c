#include "cli/diff/report.h"

#include <string.h>

#include "cli/cli.h"
#include "cli/output.h"
#include "util/json.h"
#include "util/text.h"

static const struct {
    const char *key;    /* in JSON */
    const char *label;  /* at the start of a line */
    const char *phrase; /* after a count */
} findings[FINDING_COUNT] = {
    {"equal", "equal", "equal"},
    {"close", "close", "within tolerance"},
    {"tied", "tied", "tied"},
    {"only_a", "only in A", "only in A"},
    {"only_b", "only in B", "only in B"},
    {"shape", "shape", "of another shape"},
    {"type", "type", "of another type alone"},
    {"values", "values", "with other values"},
    {"unread", "unread", "not read"},
};

/* ---- Text ---- */

static void put_form(struct buf *out, const struct tensor *tensor)
{
    buf_puts(out, dtype_info(tensor->type)->name);
    tensor_put_shape(out, tensor);
}

/* The largest relative error is noise near zero, so it comes last. */
static void put_extremes(struct buf *out, const struct distance *distance)
{
    buf_printf(out, "; max abs %.6g, max rel %.6g", distance->max_absolute, distance->max_relative);
}

/* The columns are fixed, so that an outlier stands out. */
static void put_figures(struct buf *out, const struct distance *distance)
{
    buf_printf(out, "rel_l2 %-9.4g rmse %-9.4g cosine %-9.6f  ", distance_rel_l2(distance),
               distance_rmse(distance), distance_cosine(distance));
}

static void put_lone(struct buf *out, const struct outcome *outcome)
{
    put_form(out, outcome_subject(outcome)->tensor);
    if (!outcome->twin)
        return;
    if (outcome->tied)
        buf_printf(out, "; %s stores it once, as ", outcome->sides[0].tensor ? "B" : "A");
    else
        buf_puts(out, "; perhaps tied: it equals ");
    text_escape(out, outcome->twin->name, outcome->twin->name_length);
}

static void put_values(struct buf *out, const struct outcome *outcome)
{
    const struct tensor *a = outcome->sides[0].tensor, *b = outcome->sides[1].tensor;
    const struct distance *distance = &outcome->distance;

    if (distance->unequal > distance->nonfinite)
        put_figures(out, distance);
    if (a->type != b->type)
        buf_printf(out, "%s -> %s; ", dtype_info(a->type)->name, dtype_info(b->type)->name);
    if (distance->opaque)
        buf_puts(out, "the bytes differ, and cannot be decoded");
    else if (distance->differing)
        buf_printf(out, "%s of %s differ", grouped(distance->differing).text,
                   grouped(tensor_elements(a)).text);
    else
        buf_puts(out, distance->unequal ? "within tolerance" : "the same values");
    if (distance->nonfinite)
        buf_printf(out, ", %s by NaN or infinity", grouped(distance->nonfinite).text);
    if (distance->unequal > distance->nonfinite)
        put_extremes(out, distance);
}

static void put_line(struct buf *out, const struct outcome *outcome, bool qualified)
{
    enum finding finding = finding_of(outcome);

    buf_printf(out, "%s\t", findings[finding].label);
    put_subject(out, outcome_subject(outcome), qualified);
    buf_putc(out, '\t');
    if (!outcome->sides[0].tensor || !outcome->sides[1].tensor) {
        put_lone(out, outcome);
    } else if (finding == FINDING_SHAPE) {
        put_form(out, outcome->sides[0].tensor);
        buf_puts(out, " -> ");
        put_form(out, outcome->sides[1].tensor);
    } else if (outcome->failure) {
        text_escape(out, outcome->failure->text, strlen(outcome->failure->text));
    } else {
        put_values(out, outcome);
    }
}

static void put_totals(struct buf *out, const struct comparison *comparison)
{
    const char *separator = ": ";

    put_count(out, comparison_count(comparison), "tensor");
    for (size_t i = 0; i < FINDING_COUNT; i++) {
        if (comparison->counts[i]) {
            buf_printf(out, "%s%s %s", separator, grouped(comparison->counts[i]).text,
                       findings[i].phrase);
            separator = ", ";
        }
    }
    if (comparison->weights.max_absolute > 0)
        buf_printf(out, "; rel_l2 %.3g in all", distance_rel_l2(&comparison->weights));
    if (comparison->total.max_absolute > 0)
        put_extremes(out, &comparison->total);
    buf_putc(out, '\n');
}

static void put_text(struct output *output, const struct comparison *comparison, bool qualified)
{
    struct table table = {.output = output, .heading = "\t\t"};

    for (size_t i = 0; i < comparison->outcomes.count; i++) {
        if (finding_of(&comparison->outcomes.items[i]) == FINDING_CLOSE)
            continue;
        put_line(&table.rows, &comparison->outcomes.items[i], qualified);
        if (!table_end_row(&table))
            break;
    }
    table_finish(&table);
    put_totals(&output->text, comparison);
}

/* ---- JSON ---- */

static void put_json_side(struct buf *out, const char *key, const struct subject *side)
{
    buf_printf(out, ", \"%s\": ", key);
    if (!side->tensor) {
        buf_puts(out, "null");
        return;
    }
    buf_puts(out, "{\"checkpoint\": ");
    json_put_string(out, side->checkpoint->name);
    buf_printf(out, ", \"dtype\": \"%s\", \"shape\": ", dtype_info(side->tensor->type)->name);
    tensor_put_shape(out, side->tensor);
    buf_putc(out, '}');
}

static void put_json_figures(struct buf *out, const struct distance *distance)
{
    buf_puts(out, ", \"rel_l2\": ");
    json_put_double(out, distance_rel_l2(distance));
    buf_puts(out, ", \"rmse\": ");
    json_put_double(out, distance_rmse(distance));
    buf_puts(out, ", \"cosine\": ");
    json_put_double(out, distance_cosine(distance));
}

static void put_json_distance(struct buf *out, const struct distance *distance)
{
    put_json_figures(out, distance);
    buf_puts(out, ", \"differing\": ");
    buf_put_u64(out, distance->differing);
    buf_puts(out, ", \"nonfinite\": ");
    buf_put_u64(out, distance->nonfinite);
    buf_puts(out, ", \"max_abs\": ");
    json_put_double(out, distance->max_absolute);
    buf_puts(out, ", \"max_rel\": ");
    json_put_double(out, distance->max_relative);
}

static void put_json_outcome(struct buf *out, const struct outcome *outcome)
{
    const struct tensor *tensor = outcome_subject(outcome)->tensor;
    enum finding finding = finding_of(outcome);

    buf_puts(out, "{\"name\": ");
    json_put_text(out, tensor->name, tensor->name_length);
    buf_printf(out, ", \"status\": \"%s\"", findings[finding].key);
    put_json_side(out, "a", &outcome->sides[0]);
    put_json_side(out, "b", &outcome->sides[1]);
    if (outcome->twin) {
        buf_puts(out, ", \"equals\": ");
        json_put_text(out, outcome->twin->name, outcome->twin->name_length);
    } else if (outcome->failure) {
        buf_puts(out, ", \"error\": ");
        json_put_string(out, outcome->failure->text);
    } else if (finding == FINDING_CLOSE || finding == FINDING_TYPE ||
               (finding == FINDING_VALUES && !outcome->distance.opaque)) {
        put_json_distance(out, &outcome->distance);
    }
    buf_putc(out, '}');
}

static void put_json(struct output *output, const struct comparison *comparison, bool same)
{
    struct buf *out = &output->text;

    buf_printf(out, "{\"same\": %s, \"counts\": {", same ? "true" : "false");
    for (size_t i = 0; i < FINDING_COUNT; i++)
        buf_printf(out, "%s\"%s\": %zu", i ? ", " : "", findings[i].key, comparison->counts[i]);
    buf_putc(out, '}');
    put_json_figures(out, &comparison->weights);
    buf_puts(out, ", \"tensors\": [");
    for (size_t i = 0; i < comparison->outcomes.count && output_flush(output); i++) {
        buf_puts(out, i > 0 ? ",\n" : "\n");
        put_json_outcome(out, &comparison->outcomes.items[i]);
    }
    buf_puts(out, "\n]}\n");
}

int print_differences(const struct comparison *comparison, bool qualified, bool partial, bool json)
{
    struct output output = {0};
    bool same = !partial;

    for (size_t i = FINDING_TIED + 1; i < FINDING_COUNT; i++)
        same &= comparison->counts[i] == 0;
    if (json)
        put_json(&output, comparison, same);
    else
        put_text(&output, comparison, qualified);
    return output_finish(&output, same ? EXIT_DONE : EXIT_FAILED);
}

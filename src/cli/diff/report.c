/* What diff prints of two models. */
#include <string.h>

#include "cli/diff/diff.h"
#include "util/checked.h"
#include "util/text.h"

enum {
    SUMMARY_KEYS_MAX = 5,
    VALUE_BYTES_MAX = 40 /* of a key, as text */
};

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
        put_escaped(out, outcome->failure->text);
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

static void put_tensors(struct output *output, const struct comparison *comparison, bool qualified)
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
}

static void put_key_value(struct buf *out, const char *value)
{
    size_t length = value ? strlen(value) : 0;

    text_escape(out, value ? value : "", (size_t)min_u64(length, VALUE_BYTES_MAX));
    buf_puts(out, !value ? "absent" : length > VALUE_BYTES_MAX ? "..." : "");
}

static void put_keys(struct buf *out, const difference_list *keys, size_t most)
{
    for (size_t i = 0; i < keys->count && i < most; i++) {
        buf_puts(out, "config.json: ");
        put_escaped(out, keys->items[i].name);
        buf_puts(out, " is ");
        put_key_value(out, keys->items[i].values[0]);
        buf_puts(out, " in A, ");
        put_key_value(out, keys->items[i].values[1]);
        buf_puts(out, " in B\n");
    }
    if (keys->count > most) {
        buf_puts(out, "config.json: and ");
        put_count(out, keys->count - most, "more key");
        buf_putc(out, '\n');
    }
}

static void put_files(struct buf *out, const difference_list *files)
{
    static const char *const phrases[][2] = {{"differs", "files that differ: "},
                                             {"only_a", "files only in A: "},
                                             {"only_b", "files only in B: "},
                                             {"unread", "files not read: "}};

    for (size_t kind = 0; kind < COUNT_OF(phrases); kind++) {
        size_t count = 0;

        for (size_t i = 0; i < files->count; i++) {
            if (strcmp(files->items[i].status, phrases[kind][0]) != 0)
                continue;
            buf_puts(out, count++ == 0 ? phrases[kind][1] : ", ");
            put_escaped(out, files->items[i].name);
        }
        buf_puts(out, count > 0 ? "\n" : "");
    }
}

static void put_text(struct output *output, const struct differences *found, bool summary)
{
    if (summary)
        put_overview(output, found->comparison);
    else
        put_tensors(output, found->comparison, found->qualified);
    put_keys(&output->text, &found->files->keys, summary ? SUMMARY_KEYS_MAX : SIZE_MAX);
    put_files(&output->text, &found->files->files);
    put_totals(&output->text, found->comparison);
}

/* ---- JSON ---- */

static void write_side(struct json_writer *json, const char *key, const struct subject *side)
{
    if (!side->tensor) {
        json_write_raw(json, key, NULL);
        return;
    }
    json_begin_object(json, key, JSON_INLINE);
    json_write_string(json, "checkpoint", side->checkpoint->name);
    json_write_string(json, "dtype", dtype_info(side->tensor->type)->name);
    tensor_put_shape(json_write_key(json, "shape"), side->tensor);
    json_end(json);
}

static void write_figures(struct json_writer *json, const struct distance *distance)
{
    json_write_double(json, "rel_l2", distance_rel_l2(distance));
    json_write_double(json, "rmse", distance_rmse(distance));
    json_write_double(json, "cosine", distance_cosine(distance));
}

static void write_outcome(struct json_writer *json, const struct outcome *outcome)
{
    const struct tensor *tensor = outcome_subject(outcome)->tensor;
    const struct distance *distance = &outcome->distance;
    enum finding finding = finding_of(outcome);

    json_begin_object(json, NULL, JSON_INLINE);
    json_write_text(json, "name", tensor->name, tensor->name_length);
    json_write_string(json, "status", findings[finding].key);
    write_side(json, "a", &outcome->sides[0]);
    write_side(json, "b", &outcome->sides[1]);
    if (outcome->twin) {
        json_write_text(json, "equals", outcome->twin->name, outcome->twin->name_length);
    } else if (outcome->failure) {
        json_write_string(json, "error", outcome->failure->text);
    } else if (finding == FINDING_CLOSE || finding == FINDING_TYPE ||
               (finding == FINDING_VALUES && !distance->opaque)) {
        write_figures(json, distance);
        json_write_u64(json, "differing", distance->differing);
        json_write_u64(json, "nonfinite", distance->nonfinite);
        json_write_double(json, "max_abs", distance->max_absolute);
        json_write_double(json, "max_rel", distance->max_relative);
    }
    json_end(json);
}

static void write_file_differences(struct json_writer *json, const struct file_differences *files)
{
    json_begin_array(json, "config", JSON_LINES);
    for (size_t i = 0; i < files->keys.count; i++) {
        const struct file_difference *key = &files->keys.items[i];

        json_begin_object(json, NULL, JSON_INLINE);
        json_write_string(json, "key", key->name);
        for (size_t side = 0; side < 2; side++) {
            const char *value = key->values[side];

            if (value)
                json_write_span(json, side ? "b" : "a", (struct json_span){value, strlen(value)});
        }
        json_end(json);
    }
    json_end(json);
    json_begin_array(json, "files", JSON_LINES);
    for (size_t i = 0; i < files->files.count; i++) {
        json_begin_object(json, NULL, JSON_INLINE);
        json_write_string(json, "name", files->files.items[i].name);
        json_write_string(json, "status", files->files.items[i].status);
        json_end(json);
    }
    json_end(json);
}

static void write_json(struct output *output, const struct differences *found, bool summary,
                       bool same)
{
    struct comparison *comparison = found->comparison;
    struct json_writer *json = output_begin_json(output, JSON_LINES);

    json_write_bool(json, "same", same);
    json_begin_object(json, "counts", JSON_INLINE);
    for (size_t i = 0; i < FINDING_COUNT; i++)
        json_write_u64(json, findings[i].key, comparison->counts[i]);
    json_end(json);
    write_figures(json, &comparison->weights);
    write_file_differences(json, found->files);
    if (summary) {
        write_overview(json, comparison);
        return;
    }
    json_begin_array(json, "tensors", JSON_LINES);
    for (size_t i = 0; i < comparison->outcomes.count && output_flush(output); i++)
        write_outcome(json, &comparison->outcomes.items[i]);
}

int print_differences(const struct differences *found, const struct invocation *invocation,
                      int status)
{
    struct output output = {0};
    bool same = !found->partial;

    for (size_t i = FINDING_TIED + 1; i < FINDING_COUNT; i++)
        same &= found->comparison->counts[i] == 0;
    if (invocation->json)
        write_json(&output, found, invocation->summary, same);
    else
        put_text(&output, found, invocation->summary);
    raise_status(&status, same ? EXIT_DONE : EXIT_FAILED);
    return output_finish(&output, status);
}

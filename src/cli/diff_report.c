/* What diff prints. */
#include <math.h>

#include "analysis/compare.h"
#include "cli/cli.h"
#include "util/checked.h"
#include "util/json.h"
#include "util/text.h"

enum {
    OUTPUT_CHUNK = 64 * 1024,
    NAME_WIDTH_MAX = 80,
};

/* Those after FINDING_TIED are differences. */
enum finding {
    FINDING_EQUAL,
    FINDING_CLOSE,
    FINDING_TIED,
    FINDING_ONLY_A,
    FINDING_ONLY_B,
    FINDING_SHAPE,
    FINDING_TYPE,
    FINDING_VALUES,
    FINDING_UNREAD,
    FINDING_COUNT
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

struct totals {
    size_t counts[FINDING_COUNT];
    bool same;
    struct distance worst;
    size_t name_width;
};

static enum finding finding_of(const struct entry *entry)
{
    const struct tensor *a = entry->sides[0].tensor, *b = entry->sides[1].tensor;

    if (!a || !b)
        return entry->twin && entry->tied ? FINDING_TIED : a ? FINDING_ONLY_A : FINDING_ONLY_B;
    if (!tensor_same_shape(a, b))
        return FINDING_SHAPE;
    if (entry->failure)
        return FINDING_UNREAD;
    if (entry->distance.differing || entry->distance.opaque)
        return FINDING_VALUES;
    if (a->type != b->type)
        return FINDING_TYPE;
    return entry->distance.unequal ? FINDING_CLOSE : FINDING_EQUAL;
}

static struct totals add_up(const entry_list *entries, bool qualified, struct buf *scratch)
{
    struct totals totals = {.same = true};

    for (size_t i = 0; i < entries->count; i++) {
        const struct entry *entry = &entries->items[i];
        enum finding finding = finding_of(entry);

        totals.counts[finding]++;
        totals.same &= finding <= FINDING_TIED;
        if (finding != FINDING_UNREAD) {
            totals.worst.max_absolute =
                fmax(totals.worst.max_absolute, entry->distance.max_absolute);
            totals.worst.max_relative =
                fmax(totals.worst.max_relative, entry->distance.max_relative);
        }
        if (finding > FINDING_CLOSE) {
            subject_put_name(scratch, entry_subject(entry), qualified);
            size_t width = characters_in(buf_text(scratch), scratch->length);
            totals.name_width = (size_t)max_u64(totals.name_width, min_u64(width, NAME_WIDTH_MAX));
            buf_truncate(scratch, 0);
        }
    }
    return totals;
}

/* ---- Text ---- */

static void put_form(struct buf *out, const struct tensor *tensor)
{
    buf_puts(out, dtype_info(tensor->type)->name);
    tensor_put_shape(out, tensor);
}

static void put_errors(struct buf *out, const struct distance *distance)
{
    buf_printf(out, "max abs %.6g, max rel %.6g", distance->max_absolute, distance->max_relative);
}

static void put_lone(struct buf *out, const struct entry *entry)
{
    put_form(out, entry_subject(entry)->tensor);
    if (!entry->twin)
        return;
    if (entry->tied)
        buf_printf(out, "; %s stores it once, as ", entry->sides[0].tensor ? "B" : "A");
    else
        buf_puts(out, "; perhaps tied: it equals ");
    text_escape(out, entry->twin->name, entry->twin->name_length);
}

static void put_values(struct buf *out, const struct entry *entry)
{
    const struct tensor *a = entry->sides[0].tensor, *b = entry->sides[1].tensor;
    const struct distance *distance = &entry->distance;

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
    if (distance->unequal > distance->nonfinite) {
        buf_puts(out, "; ");
        put_errors(out, distance);
    }
}

static void put_line(struct buf *out, const struct entry *entry, bool qualified, size_t width)
{
    enum finding finding = finding_of(entry);

    buf_printf(out, "%-9s  ", findings[finding].label);
    size_t start = out->length;
    subject_put_name(out, entry_subject(entry), qualified);
    pad_to(out, start, width);
    buf_puts(out, "  ");
    if (!entry->sides[0].tensor || !entry->sides[1].tensor) {
        put_lone(out, entry);
    } else if (finding == FINDING_SHAPE) {
        put_form(out, entry->sides[0].tensor);
        buf_puts(out, " -> ");
        put_form(out, entry->sides[1].tensor);
    } else if (entry->failure) {
        text_escape(out, entry->failure, strlen(entry->failure));
    } else {
        put_values(out, entry);
    }
    buf_putc(out, '\n');
}

static void put_totals(struct buf *out, const struct totals *totals, size_t count)
{
    const char *separator = ": ";

    buf_printf(out, "%s tensor%s", grouped(count).text, count == 1 ? "" : "s");
    for (size_t i = 0; i < FINDING_COUNT; i++) {
        if (totals->counts[i]) {
            buf_printf(out, "%s%s %s", separator, grouped(totals->counts[i]).text,
                       findings[i].phrase);
            separator = ", ";
        }
    }
    if (totals->worst.max_absolute > 0) {
        buf_puts(out, "; ");
        put_errors(out, &totals->worst);
    }
    buf_putc(out, '\n');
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

static void put_json_distance(struct buf *out, const struct distance *distance)
{
    buf_puts(out, ", \"differing\": ");
    buf_put_u64(out, distance->differing);
    buf_puts(out, ", \"nonfinite\": ");
    buf_put_u64(out, distance->nonfinite);
    buf_puts(out, ", \"max_abs\": ");
    json_put_double(out, distance->max_absolute);
    buf_puts(out, ", \"max_rel\": ");
    json_put_double(out, distance->max_relative);
}

static void put_json_entry(struct buf *out, const struct entry *entry)
{
    const struct tensor *tensor = entry_subject(entry)->tensor;
    enum finding finding = finding_of(entry);

    buf_puts(out, "{\"name\": ");
    json_put_text(out, tensor->name, tensor->name_length);
    buf_printf(out, ", \"status\": \"%s\"", findings[finding].key);
    put_json_side(out, "a", &entry->sides[0]);
    put_json_side(out, "b", &entry->sides[1]);
    if (entry->twin) {
        buf_puts(out, ", \"equals\": ");
        json_put_text(out, entry->twin->name, entry->twin->name_length);
    } else if (entry->failure) {
        buf_puts(out, ", \"error\": ");
        json_put_string(out, entry->failure);
    } else if (finding == FINDING_CLOSE || finding == FINDING_TYPE ||
               (finding == FINDING_VALUES && !entry->distance.opaque)) {
        put_json_distance(out, &entry->distance);
    }
    buf_putc(out, '}');
}

static void put_json_head(struct buf *out, const struct totals *totals)
{
    buf_printf(out, "{\"same\": %s, \"counts\": {", totals->same ? "true" : "false");
    for (size_t i = 0; i < FINDING_COUNT; i++)
        buf_printf(out, "%s\"%s\": %zu", i ? ", " : "", findings[i].key, totals->counts[i]);
    buf_puts(out, "}, \"tensors\": [");
}

int print_differences(const entry_list *entries, bool qualified, bool partial, bool json)
{
    struct buf out = {0};
    struct totals totals = add_up(entries, qualified, &out);
    const char *separator = "\n";
    int status = EXIT_DONE;

    totals.same &= !partial;
    if (json)
        put_json_head(&out, &totals);
    for (size_t i = 0; status == EXIT_DONE && i < entries->count; i++) {
        const struct entry *entry = &entries->items[i];

        if (json && finding_of(entry) != FINDING_EQUAL) {
            buf_puts(&out, separator);
            put_json_entry(&out, entry);
            separator = ",\n";
        } else if (!json && finding_of(entry) > FINDING_CLOSE) {
            put_line(&out, entry, qualified, totals.name_width);
        }
        if (out.length >= OUTPUT_CHUNK)
            status = put_output(&out);
    }
    if (json)
        buf_puts(&out, "\n]}\n");
    else
        put_totals(&out, &totals, entries->count);
    if (status == EXIT_DONE)
        status = put_output(&out);
    buf_free(&out);
    return status == EXIT_DONE && !totals.same ? EXIT_FAILED : status;
}

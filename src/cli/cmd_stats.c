/* weightfs stats: NaN and infinity counts, extremes, mean and RMS of each tensor. */
#include <fnmatch.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "analysis/summary.h"
#include "cli/cli.h"
#include "util/checked.h"
#include "util/json.h"
#include "util/text.h"

enum {
    OUTPUT_CHUNK = 64 * 1024,
    NAME_WIDTH_MAX = 80,
};

struct report {
    VEC(struct pass) passes;
    struct summary *summaries;
    bool qualified; /* the tensors are from several checkpoints */
    int status;     /* not EXIT_DONE if some could not be listed or read */
    size_t undecodable;
    size_t name_width, type_width, shape_width, count_width;
};

/* ---- Choosing ---- */

/* A name is also tried as it is, since it may hold brackets. */
static bool matches(const char *glob, const struct subject *subject, struct buf *path)
{
    const char *name = subject->tensor->name;

    if (!glob || strcmp(glob, name) == 0 || fnmatch(glob, name, 0) == 0)
        return true;
    buf_truncate(path, 0);
    buf_printf(path, "%s/%s", subject->checkpoint->name, name);
    return strchr(glob, '/') && fnmatch(glob, buf_text(path), 0) == 0;
}

static bool add_checkpoint(struct report *report, struct subject subject, const char *glob)
{
    const tensor_list *tensors = &valued_tensors(subject.checkpoint)->list;
    struct buf path = {0};
    bool added = true;

    if (!all_listed(subject.checkpoint))
        report->status = EXIT_FAILED;
    for (size_t i = 0; added && i < tensors->count; i++) {
        subject.tensor = &tensors->items[i];
        if (!matches(glob, &subject, &path))
            continue;
        if (dtype_decodable(subject.tensor->type) ||
            dtype_info(subject.tensor->type)->class == CLASS_COMPLEX) {
            added = VEC_PUSH(&report->passes, (struct pass){.subjects = {subject}});
        } else {
            say("%s: tensor \"%s\" is left out: %s has no agreed bit order",
                subject.checkpoint->name, subject.tensor->name,
                dtype_info(subject.tensor->type)->name);
            report->undecodable++;
        }
    }
    added = added && !path.failed;
    buf_free(&path);
    return added;
}

static int compare_passes(const void *a, const void *b)
{
    return subject_compare(((const struct pass *)a)->subjects, ((const struct pass *)b)->subjects);
}

static bool measure_all(struct report *report, struct tree *tree, const char *glob)
{
    const struct checkpoint *checkpoint;

    for (size_t i = 0; (checkpoint = tree_checkpoint(tree, i)); i++)
        if (!add_checkpoint(report, (struct subject){tree, checkpoint, NULL}, glob))
            return false;
    report->qualified = tree_checkpoint(tree, 0) && tree_checkpoint(tree, 1);
    VEC_SORT(&report->passes, compare_passes);
    report->summaries = calloc(report->passes.count + 1, sizeof *report->summaries);
    if (!report->summaries)
        return false;
    for (size_t i = 0; i < report->passes.count; i++)
        report->passes.items[i].result = &report->summaries[i];
    return sweep_run(&summary_sweep, report->passes.items, report->passes.count, &report->status);
}

static bool is_integer(const struct tensor *tensor)
{
    enum dtype_class class = dtype_info(tensor->type)->class;

    return class == CLASS_SIGNED || class == CLASS_UNSIGNED || class == CLASS_BOOL;
}

static double mean_of(const struct summary *summary)
{
    return (double)(summary->sum / (long double)summary->finite);
}

static double rms_of(const struct summary *summary)
{
    return (double)sqrtl(summary->squares / (long double)summary->finite);
}

/* ---- JSON ---- */

static void put_json_number(struct buf *out, const char *key, long double value, bool integer)
{
    buf_printf(out, ", \"%s\": ", key);
    if (integer)
        buf_printf(out, "%.0Lf", value);
    else
        json_put_double(out, (double)value);
}

static void put_json_row(struct buf *out, const struct pass *pass)
{
    const struct tensor *tensor = pass->subjects[0].tensor;
    const struct summary *summary = pass->result;

    buf_puts(out, "{\"checkpoint\": ");
    json_put_string(out, pass->subjects[0].checkpoint->name);
    buf_puts(out, ", \"name\": ");
    json_put_text(out, tensor->name, tensor->name_length);
    buf_printf(out, ", \"dtype\": \"%s\", \"shape\": ", dtype_info(tensor->type)->name);
    tensor_put_shape(out, tensor);
    if (pass->failure) {
        buf_puts(out, ", \"error\": ");
        json_put_string(out, pass->failure);
        buf_putc(out, '}');
        return;
    }
    put_json_number(out, "nan", (long double)summary->nans, true);
    put_json_number(out, "inf", (long double)summary->infinities, true);
    if (summary->finite) {
        put_json_number(out, "min", summary->min, is_integer(tensor));
        put_json_number(out, "max", summary->max, is_integer(tensor));
        put_json_number(out, "mean", mean_of(summary), false);
        put_json_number(out, "rms", rms_of(summary), false);
    } else {
        buf_puts(out, ", \"min\": null, \"max\": null, \"mean\": null, \"rms\": null");
    }
    buf_putc(out, '}');
}

/* ---- The table ---- */

static void measure_columns(struct report *report, struct buf *scratch)
{
    report->name_width = strlen("NAME");
    report->type_width = strlen("TYPE");
    report->shape_width = strlen("SHAPE");
    report->count_width = strlen("NAN");
    for (size_t i = 0; i < report->passes.count; i++) {
        const struct subject *subject = report->passes.items[i].subjects;
        const struct summary *summary = &report->summaries[i];
        struct number_text count = grouped(max_u64(summary->nans, summary->infinities));

        subject_put_name(scratch, subject, report->qualified);
        size_t name = characters_in(buf_text(scratch), scratch->length);
        buf_truncate(scratch, 0);
        tensor_put_shape(scratch, subject->tensor);
        report->name_width = (size_t)max_u64(report->name_width, min_u64(name, NAME_WIDTH_MAX));
        report->type_width =
            (size_t)max_u64(report->type_width, strlen(dtype_info(subject->tensor->type)->name));
        report->shape_width = (size_t)max_u64(report->shape_width, scratch->length);
        report->count_width = (size_t)max_u64(report->count_width, strlen(count.text));
        buf_truncate(scratch, 0);
    }
}

static void put_heading(struct buf *out, const struct report *report)
{
    buf_printf(out, "%-*s  %-*s  %-*s  %*s  %*s %11s %11s %11s %11s\n", (int)report->name_width,
               "NAME", (int)report->type_width, "TYPE", (int)report->shape_width, "SHAPE",
               (int)report->count_width, "NAN", (int)report->count_width, "INF", "MIN", "MAX",
               "MEAN", "RMS");
}

static void put_row(struct buf *out, const struct report *report, const struct pass *pass)
{
    const struct tensor *tensor = pass->subjects[0].tensor;
    const struct summary *summary = pass->result;
    size_t start = out->length;

    subject_put_name(out, pass->subjects, report->qualified);
    pad_to(out, start, report->name_width);
    buf_printf(out, "  %-*s  ", (int)report->type_width, dtype_info(tensor->type)->name);
    start = out->length;
    tensor_put_shape(out, tensor);
    pad_to(out, start, report->shape_width);
    if (pass->failure) {
        buf_puts(out, "  cannot be read\n");
        return;
    }
    buf_printf(out, "  %*s  %*s", (int)report->count_width, grouped(summary->nans).text,
               (int)report->count_width, grouped(summary->infinities).text);
    if (!summary->finite) {
        buf_printf(out, " %11s %11s %11s %11s\n", "-", "-", "-", "-");
        return;
    }
    buf_printf(out, is_integer(tensor) ? " %11.0Lf %11.0Lf" : " %11.5Lg %11.5Lg", summary->min,
               summary->max);
    buf_printf(out, " %11.5g %11.5g\n", mean_of(summary), rms_of(summary));
}

/* The last line answers the usual question, however long the table is. */
static void put_verdict(struct buf *out, const struct report *report)
{
    const struct pass *first = NULL;
    size_t spoilt = 0, unread = 0;

    for (size_t i = 0; i < report->passes.count; i++) {
        if (report->passes.items[i].failure)
            unread++;
        else if ((report->summaries[i].nans || report->summaries[i].infinities) && spoilt++ == 0)
            first = &report->passes.items[i];
    }
    buf_printf(out, "%s tensor%s", grouped(report->passes.count).text,
               report->passes.count == 1 ? "" : "s");
    if (unread)
        buf_printf(out, "; %s not read", grouped(unread).text);
    if (first) {
        buf_printf(out, "; NaN or infinity in %s%s", grouped(spoilt).text,
                   spoilt > 1 ? ", first in " : ": ");
        subject_put_name(out, first->subjects, report->qualified);
    } else if (report->status == EXIT_DONE && !report->undecodable) {
        buf_puts(out, "; all values are finite");
    }
    buf_putc(out, '\n');
}

static int print_report(struct report *report, bool json)
{
    const struct pass *passes = report->passes.items;
    struct buf out = {0};
    int status = EXIT_DONE;

    if (json) {
        buf_puts(&out, "{\"tensors\": [");
    } else {
        measure_columns(report, &out);
        put_heading(&out, report);
    }
    for (size_t i = 0; status == EXIT_DONE && i < report->passes.count; i++) {
        if (json) {
            buf_puts(&out, i ? ",\n" : "\n");
            put_json_row(&out, &passes[i]);
        } else {
            put_row(&out, report, &passes[i]);
        }
        if (out.length >= OUTPUT_CHUNK)
            status = put_output(&out);
    }
    if (json)
        buf_puts(&out, "\n]}\n");
    else if (report->passes.count == 1 && !passes->failure && report->summaries->finite &&
             isatty(STDOUT_FILENO))
        put_histogram(&out, passes->subjects, report->summaries, &report->status);
    if (!json)
        put_verdict(&out, report);
    if (status == EXIT_DONE)
        status = put_output(&out);
    buf_free(&out);
    return status == EXIT_DONE ? report->status : status;
}

static int measure_and_print(struct report *report, struct tree *tree,
                             const struct invocation *invocation)
{
    const char *source = invocation->operands[0];
    const char *glob = invocation->operand_count > 1 ? invocation->operands[1] : NULL;

    if (!measure_all(report, tree, glob)) {
        say("out of memory");
        return EXIT_SOURCE;
    }
    if (report->passes.count)
        return print_report(report, invocation->json);
    if (glob && tree_checkpoint(tree, 0) && !report->undecodable) {
        say("%s: no tensor matches \"%s\"; \"weightfs ls\" lists them", source, glob);
        return report->status == EXIT_DONE ? EXIT_USAGE : report->status;
    }
    say("%s: has no tensor that can be decoded", source);
    return EXIT_SOURCE;
}

int cmd_stats(struct invocation *invocation)
{
    struct report report = {0};
    int status;
    struct tree *tree = open_tree(invocation, invocation->operands[0], &status);

    if (!tree)
        return status;
    status = measure_and_print(&report, tree, invocation);
    for (size_t i = 0; i < report.passes.count; i++)
        free(report.passes.items[i].failure);
    free(report.passes.items);
    free(report.summaries);
    tree_free(tree);
    return status;
}

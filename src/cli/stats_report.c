#include "cli/stats_report.h"

#include <math.h>

#include "util/checked.h"
#include "util/text.h"

#define FIGURES_HEADING ">NAN\t>INF\t>MIN\t>MAX\t>MEAN\t>RMS"

enum {
    BAR_WIDTH = 40
};

/* One checkpoint. Counters and random states would swamp the figures, so they are of floats. */
struct overview {
    const struct checkpoint *checkpoint;
    struct summary floats;
    uint64_t tensors;
    uint64_t unread;
    uint64_t nonfinite;
    uint64_t incidental;
    const struct tensor *first_nonfinite;
};

static bool has_nonfinite(const struct pass *pass)
{
    const struct summary *summary = pass->result;

    return !pass->failure && summary->nans + summary->infinities > 0;
}

/* ---- JSON ---- */

static void write_number(struct json_writer *json, const char *key, const struct summary *summary,
                         long double value, bool integer)
{
    if (summary->finite && integer)
        buf_printf(json_write_key(json, key), "%.0Lf", value);
    else
        json_write_double(json, key, summary->finite ? (double)value : NAN);
}

static void write_figures(struct json_writer *json, const struct summary *summary, bool integer)
{
    json_write_u64(json, "nan", summary->nans);
    json_write_u64(json, "inf", summary->infinities);
    write_number(json, "min", summary, summary->min, integer);
    write_number(json, "max", summary, summary->max, integer);
    write_number(json, "mean", summary, summary_mean(summary), false);
    write_number(json, "rms", summary, summary_rms(summary), false);
}

static void write_tensor(struct json_writer *json, const struct pass *pass)
{
    const struct tensor *tensor = pass->subjects[0].tensor;

    json_begin_object(json, NULL, JSON_INLINE);
    json_write_string(json, "checkpoint", pass->subjects[0].checkpoint->name);
    json_write_text(json, "name", tensor->name, tensor->name_length);
    json_write_string(json, "dtype", dtype_info(tensor->type)->name);
    tensor_put_shape(json_write_key(json, "shape"), tensor);
    if (pass->failure)
        json_write_string(json, "error", pass->failure->text);
    else
        write_figures(json, pass->result, is_integer(tensor->type));
    json_end(json);
}

static void write_overview(struct json_writer *json, const struct overview *overview)
{
    json_begin_object(json, NULL, JSON_INLINE);
    json_write_string(json, "name", overview->checkpoint->name);
    json_write_u64(json, "tensor_count", overview->tensors);
    json_write_u64(json, "unread", overview->unread);
    json_write_u64(json, "nonfinite_tensors", overview->nonfinite);
    json_write_string(json, "first_nonfinite",
                      overview->first_nonfinite ? overview->first_nonfinite->name : NULL);
    write_figures(json, &overview->floats, false);
    json_end(json);
}

/* ---- Text ---- */

static void put_figures(struct buf *out, const struct summary *summary, bool integer)
{
    buf_printf(out, "\t%s\t%s", grouped(summary->nans).text, grouped(summary->infinities).text);
    if (!summary->finite) {
        buf_puts(out, "\t-\t-\t-\t-");
        return;
    }
    buf_printf(out, integer ? "\t%.0Lf\t%.0Lf" : "\t%.5Lg\t%.5Lg", summary->min, summary->max);
    buf_printf(out, "\t%.5g\t%.5g", summary_mean(summary), summary_rms(summary));
}

static void put_tensor(struct stats_report *report, const struct pass *pass)
{
    const struct tensor *tensor = pass->subjects[0].tensor;
    struct buf *out = &report->table.rows;

    put_subject(out, pass->subjects, report->qualified);
    buf_printf(out, "\t%s\t", dtype_info(tensor->type)->name);
    tensor_put_shape(out, tensor);
    if (pass->failure)
        buf_puts(out, "\tcannot be read");
    else
        put_figures(out, pass->result, is_integer(tensor->type));
    table_end_row(&report->table);
}

static void put_overview(struct stats_report *report, const struct overview *overview)
{
    struct buf *out = &report->table.rows;

    put_escaped(out, overview->checkpoint->name);
    buf_printf(out, "\t%s", grouped(overview->tensors).text);
    put_figures(out, &overview->floats, false);
    buf_puts(out, overview->unread + overview->nonfinite > 0 ? "\t" : "\t-");
    if (overview->first_nonfinite)
        text_escape(out, overview->first_nonfinite->name, overview->first_nonfinite->name_length);
    if (overview->unread > 0)
        buf_printf(out, "%s(%s not read)", overview->nonfinite > 0 ? " " : "",
                   grouped(overview->unread).text);
    table_end_row(&report->table);
}

static void put_bars(struct buf *out, const struct histogram *histogram)
{
    uint64_t most = 1;

    for (size_t i = 0; i < histogram->bins; i++)
        most = max_u64(most, histogram->counts[i]);
    for (size_t i = 0; i < histogram->bins; i++) {
        long double start = histogram->start + (long double)i * histogram->width;
        size_t bar = (size_t)divide_up(histogram->counts[i] * BAR_WIDTH, most);

        if (histogram->exact)
            buf_printf(out, "%11.6Lg |", start);
        else
            buf_printf(out, "%11.4Lg .. %11.4Lg |", start, start + histogram->width);
        buf_fill(out, '#', bar);
        buf_fill(out, ' ', BAR_WIDTH - bar);
        buf_printf(out, " %s\n", grouped(histogram->counts[i]).text);
    }
}

/* The last line answers the usual question, however long the table is. */
static void put_verdict(struct buf *out, const struct stats_report *report, bool whole)
{
    put_count(out, report->tensors, "tensor");
    if (report->unread > 0)
        buf_printf(out, "; %s not read", grouped(report->unread).text);
    if (report->nonfinite > 0)
        buf_printf(out, "; NaN or infinity in %s%s%s", grouped(report->nonfinite).text,
                   report->nonfinite > 1 ? ", first in " : ": ",
                   buf_text(&report->first_nonfinite));
    else if (whole && report->unread == 0)
        buf_puts(out, "; all values are finite");
    buf_putc(out, '\n');
}

/* ---- The report ---- */

static void begin(struct stats_report *report)
{
    report->table.output = &report->output;
    report->table.heading = report->by_checkpoint ? "CHECKPOINT\t>TENSORS\t" FIGURES_HEADING
                                                    "\tFIRST NOT FINITE"
                                                  : "NAME\tTYPE\tSHAPE\t" FIGURES_HEADING;
    if (report->json)
        json_begin_array(output_begin_json(&report->output, JSON_LINES),
                         report->by_checkpoint ? "checkpoints" : "tensors", JSON_LINES);
}

static void add_pass(struct stats_report *report, struct overview *overview,
                     const struct pass *pass)
{
    const struct subject *subject = pass->subjects;
    bool remarkable = pass->failure || has_nonfinite(pass);
    bool incidental =
        !report->all_shown && !report->json && !remarkable && subject_is_incidental(subject);

    if (has_nonfinite(pass) && report->nonfinite++ == 0)
        put_subject(&report->first_nonfinite, subject, report->qualified);
    if (has_nonfinite(pass) && overview->nonfinite++ == 0)
        overview->first_nonfinite = subject->tensor;
    if (!pass->failure && !is_integer(subject->tensor->type))
        summary_add(&overview->floats, pass->result);
    overview->unread += pass->failure != NULL;
    overview->incidental += incidental;
    if (report->by_checkpoint || (report->nonfinite_only && !remarkable))
        return;
    if (incidental)
        report->left_out++;
    else if (report->json)
        write_tensor(&report->output.json, pass);
    else
        put_tensor(report, pass);
}

void stats_report_add(struct stats_report *report, const struct pass *passes, size_t count)
{
    struct overview overview = {.checkpoint = passes->subjects[0].checkpoint, .tensors = count};

    if (report->tensors == 0)
        begin(report);
    for (size_t i = 0; i < count && output_flush(&report->output); i++)
        add_pass(report, &overview, &passes[i]);
    report->tensors += count;
    report->unread += overview.unread;
    if (report->by_checkpoint && report->json)
        write_overview(&report->output.json, &overview);
    else if (report->by_checkpoint && overview.incidental < count)
        put_overview(report, &overview);
}

void stats_report_finish(struct stats_report *report, const struct histogram *histogram, bool whole)
{
    struct buf *out = &report->output.text;

    if (!report->json) {
        table_finish(&report->table);
        if (histogram)
            put_bars(out, histogram);
        put_left_out(out, report->left_out);
        put_verdict(out, report, whole);
    }
    out->failed |= report->first_nonfinite.failed;
    buf_free(&report->first_nonfinite);
}

#include "cli/stats_report.h"

#include <string.h>

#include "util/checked.h"
#include "util/json.h"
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
    uint64_t spoilt;
    uint64_t incidental;
    const struct tensor *first_spoilt;
};

static bool is_spoilt(const struct pass *pass)
{
    const struct summary *summary = pass->result;

    return !pass->failure && summary->nans + summary->infinities > 0;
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

static void put_json_figures(struct buf *out, const struct summary *summary, bool integer)
{
    put_json_number(out, "nan", (long double)summary->nans, true);
    put_json_number(out, "inf", (long double)summary->infinities, true);
    if (summary->finite) {
        put_json_number(out, "min", summary->min, integer);
        put_json_number(out, "max", summary->max, integer);
        put_json_number(out, "mean", summary_mean(summary), false);
        put_json_number(out, "rms", summary_rms(summary), false);
    } else {
        buf_puts(out, ", \"min\": null, \"max\": null, \"mean\": null, \"rms\": null");
    }
    buf_putc(out, '}');
}

static void put_json_tensor(struct buf *out, const struct pass *pass)
{
    const struct tensor *tensor = pass->subjects[0].tensor;

    buf_puts(out, "{\"checkpoint\": ");
    json_put_string(out, pass->subjects[0].checkpoint->name);
    buf_puts(out, ", \"name\": ");
    json_put_text(out, tensor->name, tensor->name_length);
    buf_printf(out, ", \"dtype\": \"%s\", \"shape\": ", dtype_info(tensor->type)->name);
    tensor_put_shape(out, tensor);
    if (pass->failure) {
        buf_puts(out, ", \"error\": ");
        json_put_string(out, pass->failure->text);
        buf_putc(out, '}');
        return;
    }
    put_json_figures(out, pass->result, is_integer(tensor->type));
}

static void put_json_overview(struct buf *out, const struct overview *overview)
{
    buf_puts(out, "{\"name\": ");
    json_put_string(out, overview->checkpoint->name);
    put_json_number(out, "tensor_count", (long double)overview->tensors, true);
    put_json_number(out, "unread", (long double)overview->unread, true);
    put_json_number(out, "nonfinite_tensors", (long double)overview->spoilt, true);
    buf_puts(out, ", \"first_nonfinite\": ");
    json_put_string(out, overview->first_spoilt ? overview->first_spoilt->name : NULL);
    put_json_figures(out, &overview->floats, false);
}

static struct buf *start_json_row(struct stats_report *report)
{
    struct buf *out = &report->output.text;

    output_flush(&report->output);
    buf_puts(out, report->rows++ > 0 ? ",\n" : "\n");
    return out;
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

    text_escape(out, overview->checkpoint->name, strlen(overview->checkpoint->name));
    buf_printf(out, "\t%s", grouped(overview->tensors).text);
    put_figures(out, &overview->floats, false);
    buf_puts(out, overview->unread + overview->spoilt > 0 ? "\t" : "\t-");
    if (overview->first_spoilt)
        text_escape(out, overview->first_spoilt->name, overview->first_spoilt->name_length);
    if (overview->unread > 0)
        buf_printf(out, "%s(%s not read)", overview->spoilt > 0 ? " " : "",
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
    if (report->spoilt > 0)
        buf_printf(out, "; NaN or infinity in %s%s%s", grouped(report->spoilt).text,
                   report->spoilt > 1 ? ", first in " : ": ", buf_text(&report->first_spoilt));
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
        buf_puts(&report->output.text,
                 report->by_checkpoint ? "{\"checkpoints\": [" : "{\"tensors\": [");
}

static void add_pass(struct stats_report *report, struct overview *overview,
                     const struct pass *pass)
{
    const struct subject *subject = pass->subjects;
    bool remarkable = pass->failure || is_spoilt(pass);
    bool incidental =
        !report->all_shown && !report->json && !remarkable && subject_is_incidental(subject);

    if (is_spoilt(pass) && report->spoilt++ == 0)
        put_subject(&report->first_spoilt, subject, report->qualified);
    if (is_spoilt(pass) && overview->spoilt++ == 0)
        overview->first_spoilt = subject->tensor;
    if (!pass->failure && !is_integer(subject->tensor->type))
        summary_add(&overview->floats, pass->result);
    overview->unread += pass->failure != NULL;
    overview->incidental += incidental;
    if (report->by_checkpoint || (report->spoilt_only && !remarkable))
        return;
    if (incidental)
        report->left_out++;
    else if (report->json)
        put_json_tensor(start_json_row(report), pass);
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
        put_json_overview(start_json_row(report), &overview);
    else if (report->by_checkpoint && overview.incidental < count)
        put_overview(report, &overview);
}

void stats_report_finish(struct stats_report *report, const struct histogram *histogram, bool whole)
{
    struct buf *out = &report->output.text;

    if (report->json) {
        buf_puts(out, "\n]}\n");
    } else {
        table_finish(&report->table);
        if (histogram)
            put_bars(out, histogram);
        put_left_out(out, report->left_out);
        put_verdict(out, report, whole);
    }
    out->failed |= report->first_spoilt.failed;
    buf_free(&report->first_spoilt);
}

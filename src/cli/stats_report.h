/* What stats prints. */
#ifndef CLI_STATS_REPORT_H
#define CLI_STATS_REPORT_H

#include "analysis/summary.h"
#include "cli/output.h"

/* The caller sets the first five and zeroes the rest. */
struct stats_report {
    bool json;
    bool by_checkpoint;
    bool nonfinite_only; /* only tensors with a NaN or an infinity, or that were not read */
    bool all_shown;      /* incidental tensors too */
    bool qualified;      /* the tensors are from several checkpoints */

    struct output output;
    struct table table;
    uint64_t tensors;
    uint64_t nonfinite;
    uint64_t unread;
    uint64_t left_out;
    struct buf first_nonfinite;
};

/* Adds the passes of one checkpoint, whose results are summaries. */
void stats_report_add(struct stats_report *report, const struct pass *passes, size_t count);
/* Ends the table, and draws the histogram, if any. "whole": no tensor was passed over. */
void stats_report_finish(struct stats_report *report, const struct histogram *histogram,
                         bool whole);

#endif

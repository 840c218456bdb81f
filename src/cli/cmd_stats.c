/* weightfs stats: NaN and infinity counts, extremes, mean and RMS of each tensor. */
#include <stdlib.h>
#include <unistd.h>

#include "cli/selection.h"
#include "cli/stats_report.h"

/* Checkpoints are read some at a time: enough to keep all processors hashing, and few to keep. */
enum {
    BATCH_TENSORS = 16 * 1024,
    BATCH_CHECKPOINTS = 4 /* each is held parsed, and a step of many ranks takes megabytes */
};

struct survey {
    struct selection selection;
    const char *glob;
    VEC(struct pass) passes; /* of one batch */
    struct arena arena;      /* for their tensors */
    struct stats_report report;
    struct histogram histogram; /* has no bins if there is none to draw */
    size_t undecodable;
    int status; /* not EXIT_DONE if some could not be listed or read */
};

static int compare_passes(const void *a, const void *b)
{
    return subject_compare(((const struct pass *)a)->subjects, ((const struct pass *)b)->subjects);
}

static bool add_checkpoint(struct survey *survey, const struct checkpoint *checkpoint)
{
    const struct tensor_set *set = valued_tensors(checkpoint);
    size_t start = survey->passes.count;

    if (!all_listed(checkpoint))
        raise_status(&survey->status, EXIT_FAILED);
    for (size_t i = 0; i < set->list.count; i++) {
        struct subject subject = {survey->selection.tree, checkpoint, NULL};

        if (!subject_take(&subject, set, &set->list.items[i], &survey->arena))
            return false;
        if (!subject_matches(&subject, survey->glob))
            continue;
        if (!has_values(subject.tensor->type)) {
            say("%s: tensor \"%s\" is left out: %s has no agreed bit order", checkpoint->name,
                subject.tensor->name, dtype_info(subject.tensor->type)->name);
            survey->undecodable++;
        } else if (!VEC_PUSH(&survey->passes, (struct pass){.subjects = {subject}})) {
            return false;
        }
    }
    if (survey->passes.count > start)
        vec_sort(survey->passes.items + start, survey->passes.count - start, sizeof(struct pass),
                 compare_passes);
    return true;
}

static void end_pass(struct survey *survey, struct pass *pass)
{
    if (pass->failure)
        raise_status(&survey->status, read_failure(pass->failure));
    free(pass->failure);
}

/* One tensor on a terminal gets a histogram, from another pass. */
static bool count_bins(struct survey *survey, const struct pass *first, struct meter *meter)
{
    const struct stats_report *report = &survey->report;
    struct pass pass = {.subjects = {first->subjects[0]}, .result = &survey->histogram};
    const struct summary *summary = first->result;

    if (report->tensors + survey->passes.count > 1 || first->failure || !summary->finite ||
        report->json || report->by_checkpoint || report->nonfinite_only || !isatty(STDOUT_FILENO))
        return true;
    bool counted = count_histogram(&pass, summary, meter);
    if (pass.failure)
        survey->histogram.bins = 0;
    end_pass(survey, &pass);
    return counted;
}

static bool measure_batch(struct survey *survey)
{
    struct pass *passes = survey->passes.items;
    size_t count = survey->passes.count;
    struct summary *summaries = calloc(count, sizeof *summaries);
    struct meter meter = {0};

    if (!summaries)
        return false;
    for (size_t i = 0; i < count; i++)
        passes[i].result = &summaries[i];
    struct progress *progress = progress_start("reading", measure_meter, &meter);
    bool done =
        sweep_run(&summary_sweep, passes, count, &meter) && count_bins(survey, passes, &meter);
    progress_stop(progress);
    for (size_t start = 0, end = 1; done && end <= count; end++) {
        if (end == count ||
            passes[end].subjects[0].checkpoint != passes[start].subjects[0].checkpoint) {
            stats_report_add(&survey->report, passes + start, end - start);
            start = end;
        }
    }
    for (size_t i = 0; i < count; i++)
        end_pass(survey, &passes[i]);
    survey->passes.count = 0;
    arena_free(&survey->arena);
    free(summaries);
    return done;
}

static bool measure_all(struct survey *survey)
{
    const struct checkpoint *checkpoint = NULL;
    size_t next = 0;

    do {
        size_t first = next;

        while (next - first < BATCH_CHECKPOINTS && survey->passes.count < BATCH_TENSORS &&
               (checkpoint = selection_at(&survey->selection, next))) {
            if (!add_checkpoint(survey, checkpoint))
                return false;
            next++;
        }
        if (survey->passes.count > 0 && !measure_batch(survey))
            return false;
        for (; first < next; first++)
            selection_release(&survey->selection, selection_at(&survey->selection, first));
    } while (checkpoint && output_flush(&survey->report.output));
    return true;
}

static int say_nothing_read(struct survey *survey)
{
    if (survey->glob && selection_at(&survey->selection, 0) && survey->undecodable == 0) {
        say_no_match(&survey->selection, 1, "", survey->glob);
        return survey->status == EXIT_DONE ? EXIT_USAGE : survey->status;
    }
    say("%s: has no tensor that can be decoded", survey->selection.label);
    return EXIT_SOURCE;
}

static int survey_all(struct survey *survey)
{
    struct stats_report *report = &survey->report;

    report->qualified = selection_is_several(&survey->selection);
    if (!measure_all(survey))
        report->output.text.failed = true;
    else if (report->tensors == 0)
        return say_nothing_read(survey);
    if (report->tensors > 0)
        stats_report_finish(
            report, report->tensors == 1 && survey->histogram.bins > 0 ? &survey->histogram : NULL,
            survey->status == EXIT_DONE && survey->undecodable == 0);
    if (report->nonfinite_only && report->nonfinite > 0)
        raise_status(&survey->status, EXIT_FAILED);
    return output_finish(&report->output, survey->status);
}

int cmd_stats(struct invocation *invocation)
{
    const char *glob = invocation->operand_count > 1 ? invocation->operands[1] : NULL;
    struct survey survey = {
        .glob = glob,
        .report = {.json = invocation->json,
                   .by_checkpoint = invocation->summary,
                   .nonfinite_only = invocation->check,
                   .all_shown = glob != NULL},
    };
    int status = open_selections(invocation, &survey.selection, 1);

    if (status == EXIT_DONE)
        status = survey_all(&survey);
    free(survey.passes.items);
    arena_free(&survey.arena);
    return selection_close(&survey.selection, status);
}

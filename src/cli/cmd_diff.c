/* weightfs diff: matches the tensors of two sources by name, and compares them. */
#include "cli/diff/diff.h"
#include "cli/selection.h"
#include "util/text.h"

struct job {
    struct selection sides[2];
    struct comparison comparison;
    struct meter meter;
    struct file_differences files;
    bool partial; /* some tensors could not be listed */
};

/* Either checkpoint may be NULL. */
static bool compare_pair(struct job *job, const struct checkpoint *a, const struct checkpoint *b)
{
    const struct subject pair[] = {{job->sides[0].tree, a, NULL}, {job->sides[1].tree, b, NULL}};

    for (size_t side = 0; side < 2; side++)
        job->partial |= pair[side].checkpoint && !all_listed(pair[side].checkpoint);
    return compare_checkpoints(&job->comparison, pair);
}

/* A pair in which all is equal leaves nothing to print, and need not be kept. */
static bool compare_and_release(struct job *job, const struct checkpoint *a,
                                const struct checkpoint *b)
{
    size_t before = job->comparison.outcomes.count;

    if (!compare_pair(job, a, b))
        return false;
    if (job->comparison.outcomes.count == before) {
        selection_release(&job->sides[0], a);
        selection_release(&job->sides[1], b);
    }
    return true;
}

/* Both sides are in natural order, so they are walked together. */
static bool compare_by_checkpoint(struct job *job)
{
    for (size_t i = 0, j = 0;;) {
        const struct checkpoint *a = selection_at(&job->sides[0], i),
                                *b = selection_at(&job->sides[1], j);

        if (!a && !b)
            return true;
        int order = !a ? 1 : !b ? -1 : natural_compare(a->name, b->name);
        if (!compare_and_release(job, order <= 0 ? a : NULL, order >= 0 ? b : NULL))
            return false;
        i += order <= 0;
        j += order >= 0;
    }
}

/* ---- The command ---- */

/* Both are NULL if the sides are to be compared checkpoint by checkpoint. */
static int choose_pair(struct job *job, const struct checkpoint *pair[2])
{
    for (size_t side = 0; side < 2; side++) {
        if (!selection_at(&job->sides[side], 0)) {
            say("%s: holds no checkpoint to compare", job->sides[side].label);
            return EXIT_SOURCE;
        }
        pair[side] = selection_sole(&job->sides[side]);
        if (pair[side] && selection_is_average(&job->sides[side], pair[side]))
            job->sides[side].folder = AVERAGE;
    }
    if (!pair[0] == !pair[1])
        return EXIT_DONE;
    struct selection *several = &job->sides[pair[0] ? 1 : 0];
    say("%s: holds several checkpoints and no main one; name one, as in %s::%s", several->label,
        several->label, selection_at(several, 0)->name);
    return EXIT_USAGE;
}

static int compare(struct job *job, struct invocation *invocation)
{
    struct comparison *comparison = &job->comparison;
    const struct checkpoint *pair[2];
    int status = choose_pair(job, pair);

    if (status != EXIT_DONE)
        return status;
    struct progress *progress = progress_start("comparing", measure_meter, &job->meter);
    bool done = pair[0] ? compare_pair(job, pair[0], pair[1]) : compare_by_checkpoint(job);
    progress_stop(progress);
    if (!done)
        return out_of_memory();
    if (comparison->glob && comparison_count(comparison) == 0) {
        say_no_match(job->sides, 2, "", comparison->glob);
        return job->partial ? EXIT_FAILED : EXIT_USAGE;
    }
    for (size_t i = 0; i < comparison->outcomes.count; i++) {
        if (comparison->outcomes.items[i].failure)
            raise_status(&status, read_failure(comparison->outcomes.items[i].failure));
    }
    if (invocation->sort_by_error)
        sort_by_error(comparison);
    if (pair[0] && !comparison->glob && !compare_files(&job->files, invocation, job->sides))
        return out_of_memory();
    status = print_differences(
        &(struct differences){comparison, &job->files, !pair[0], job->partial}, invocation, status);
    if (pair[0] && !comparison->glob)
        advise_on_names(job->sides, pair,
                        comparison_count(comparison) - comparison->counts[FINDING_TIED] -
                            comparison->counts[FINDING_ONLY_A] -
                            comparison->counts[FINDING_ONLY_B]);
    return status;
}

static int check_flags(const struct invocation *invocation)
{
    bool of_pairs = invocation->summary || invocation->sort_by_error || invocation->atol > 0 ||
                    invocation->rtol > 0 || invocation->max_rel_l2 >= 0;

    if (invocation->operand_count == 1 && of_pairs)
        say("diff RUN takes only --png and --json; the other flags are for \"weightfs diff A B\"");
    else if (invocation->operand_count > 1 && invocation->png)
        say("--png draws the steps of a run: \"weightfs diff RUN --png FILE\"");
    else
        return EXIT_DONE;
    return EXIT_USAGE;
}

int cmd_diff(struct invocation *invocation)
{
    struct job job = {
        .comparison = {.tolerance = {invocation->atol, invocation->rtol},
                       .has_max_rel_l2 = invocation->max_rel_l2 >= 0,
                       .max_rel_l2 = invocation->max_rel_l2,
                       .glob = invocation->operand_count > 2 ? invocation->operands[2] : NULL,
                       .grouped = invocation->summary,
                       .meter = &job.meter}};
    int status = check_flags(invocation);

    if (status != EXIT_DONE || invocation->operand_count == 1)
        return status == EXIT_DONE ? diff_run(invocation) : status;
    invocation->tree.derive.select_optional = true;
    invocation->tree.views |= LOADER_VIEW_BIT;
    status = open_selections(invocation, job.sides, 2);
    if (status == EXIT_DONE)
        status = compare(&job, invocation);
    comparison_free(&job.comparison);
    file_differences_free(&job.files);
    return selection_close(&job.sides[1], selection_close(&job.sides[0], status));
}

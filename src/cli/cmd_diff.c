/* weightfs diff: matches the tensors of two sources by name, and compares them. */
#include <string.h>

#include "cli/diff/report.h"
#include "cli/open.h"
#include "util/text.h"

struct job {
    struct selection sides[2];
    struct comparison comparison;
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

/* ---- Advice on names that do not match ---- */

/* Whether an option that is meant for the other side would change a name of this one. */
static bool has_text(const struct tensor_set *set, const char *text, size_t length, bool anywhere)
{
    for (size_t i = 0; i < set->list.count; i++) {
        const struct tensor *tensor = &set->list.items[i];

        if (memmem(tensor->name,
                   anywhere || tensor->name_length < length ? tensor->name_length : length, text,
                   length))
            return true;
    }
    return false;
}

static bool advise_option(const struct tensor_set *const sets[2], const struct prefixes *prefixes,
                          bool selecting)
{
    for (size_t side = 0; side < 2; side++) {
        const char *from = prefixes->texts[side], *to = prefixes->texts[1 - side];
        size_t from_length = prefixes->lengths[side], to_length = prefixes->lengths[1 - side];
        bool strip = to_length == 0 && !selecting;

        if (from_length == 0 || has_text(sets[1 - side], from, from_length, !strip))
            continue;
        say("%zu name%s would match with -o %s=%.*s%s%.*s", prefixes->matches,
            prefixes->matches == 1 ? "" : "s", strip ? "select" : "rename", (int)from_length, from,
            strip ? "" : ":", (int)to_length, to);
        return true;
    }
    return false;
}

static void advise(struct job *job, const struct checkpoint *const pair[2],
                   const struct derive_options *options)
{
    const struct tensor_set *const sets[] = {valued_tensors(pair[0]), valued_tensors(pair[1])};
    const size_t *counts = job->comparison.counts;
    size_t lone = counts[FINDING_ONLY_A] + counts[FINDING_ONLY_B];
    struct prefixes prefixes;

    if (lone == 0 ||
        (find_prefixes(sets, &prefixes) && advise_option(sets, &prefixes, options->select)))
        return;
    if (lone == comparison_count(&job->comparison) && !job->comparison.glob)
        say("no name is on both sides; -o %srename=OLD:NEW changes a part of each",
            options->hf_names ? "" : "names=hf translates a GGUF's, and ");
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
    }
    if (!pair[0] == !pair[1])
        return EXIT_DONE;
    struct selection *several = &job->sides[pair[0] ? 1 : 0];
    say("%s: holds several checkpoints and no main one; name one, as in %s::%s", several->label,
        several->label, selection_at(several, 0)->name);
    return EXIT_USAGE;
}

static int compare(struct job *job, const struct invocation *invocation)
{
    struct comparison *comparison = &job->comparison;
    const struct checkpoint *pair[2];
    int status = choose_pair(job, pair);

    if (status != EXIT_DONE)
        return status;
    struct progress *progress = progress_start("comparing", measure_meter, &comparison->meter);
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
    raise_status(&status, print_differences(comparison, !pair[0], job->partial, invocation->json));
    if (pair[0])
        advise(job, pair, &invocation->tree.derive);
    return status;
}

int cmd_diff(struct invocation *invocation)
{
    struct job job = {
        .comparison = {.tolerance = {invocation->atol, invocation->rtol},
                       .glob = invocation->operand_count > 2 ? invocation->operands[2] : NULL}};

    invocation->tree.derive.select_optional = true;
    int status = open_selections(invocation, job.sides, 2);
    if (status == EXIT_DONE)
        status = compare(&job, invocation);
    comparison_free(&job.comparison);
    return selection_close(&job.sides[1], selection_close(&job.sides[0], status));
}

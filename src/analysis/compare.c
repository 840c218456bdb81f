#include "analysis/compare.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "derive/like/like.h"
#include "util/text.h"

enum finding finding_of(const struct outcome *outcome)
{
    const struct tensor *a = outcome->sides[0].tensor, *b = outcome->sides[1].tensor;

    if (!a || !b)
        return outcome->twin && outcome->tied ? FINDING_TIED : a ? FINDING_ONLY_A : FINDING_ONLY_B;
    if (!tensor_same_shape(a, b))
        return FINDING_SHAPE;
    if (outcome->failure)
        return FINDING_UNREAD;
    if (outcome->within)
        return FINDING_EQUAL;
    if (outcome->distance.differing || outcome->distance.opaque)
        return FINDING_VALUES;
    if (a->type != b->type)
        return FINDING_TYPE;
    return outcome->distance.unequal ? FINDING_CLOSE : FINDING_EQUAL;
}

/* Tensors are matched by the stems of their files, which tell repeated names apart. */
static bool match_names(struct comparison *comparison, const struct subject pair[2])
{
    const struct tensor_set *sets[2] = {
        pair[0].checkpoint ? valued_tensors(pair[0].checkpoint) : NULL,
        pair[1].checkpoint ? valued_tensors(pair[1].checkpoint) : NULL};

    for (size_t side = 0; side < 2; side++) {
        const struct tensor_set *own = sets[side], *other = sets[1 - side];

        for (size_t i = 0; own && i < own->list.count; i++) {
            const char *stem = own->stems[i];
            const struct tensor *match = other ? tensor_set_find(other, stem, strlen(stem)) : NULL;
            struct outcome outcome = {.sides = {pair[0], pair[1]}};

            if (match && side == 1)
                continue;
            if (!subject_take(&outcome.sides[side], own, &own->list.items[i], &comparison->arena) ||
                !subject_take(&outcome.sides[1 - side], other, match, &comparison->arena))
                return false;
            outcome.aside =
                !subject_matches(&outcome.sides[side], comparison->glob) ||
                (comparison->weights_only &&
                 names_training_state(own->list.items[i].name, own->list.items[i].name_length));
            if ((match || !outcome.aside) && !VEC_PUSH(&comparison->outcomes, outcome))
                return false;
        }
    }
    return true;
}

static bool has_values_to_compare(const struct outcome *outcome)
{
    const struct tensor *a = outcome->sides[0].tensor, *b = outcome->sides[1].tensor;

    return !outcome->aside && a && b && tensor_same_shape(a, b);
}

static bool compare_values(struct comparison *comparison, struct outcome *outcomes, size_t count)
{
    const struct sweep sweep =
        comparison->rel_l2_only ? rel_l2_sweep : distance_sweep(&comparison->tolerance);
    struct pass *passes = calloc(count, sizeof *passes);
    size_t used = 0;

    if (!passes)
        return false;
    for (size_t i = 0; i < count; i++)
        if (has_values_to_compare(&outcomes[i]))
            passes[used++] = (struct pass){
                {outcomes[i].sides[0], outcomes[i].sides[1]}, &outcomes[i].distance, NULL};
    bool done = sweep_run(&sweep, passes, used, comparison->meter);
    used = 0;
    for (size_t i = 0; i < count; i++)
        if (has_values_to_compare(&outcomes[i]))
            outcomes[i].failure = passes[used++].failure;
    free(passes);
    return done;
}

static int compare_names(const void *a, const void *b)
{
    return natural_compare(outcome_subject(a)->tensor->name, outcome_subject(b)->tensor->name);
}

static bool is_within(const struct comparison *comparison, const struct outcome *outcome)
{
    const struct distance *distance = &outcome->distance;

    return comparison->has_max_rel_l2 && !distance->nonfinite && !distance->opaque &&
           distance_rel_l2(distance) <= comparison->max_rel_l2;
}

static bool compares_weights(const struct outcome *outcome)
{
    return !outcome->failure && has_values_to_compare(outcome) &&
           !(is_integer(outcome->sides[0].tensor->type) &&
             is_integer(outcome->sides[1].tensor->type));
}

static bool add_to_group(struct groups *groups, void (*put_name)(struct buf *, const char *),
                         const struct outcome *outcome)
{
    struct buf name = {0};

    put_name(&name, outcome_subject(outcome)->tensor->name);
    struct group *group = groups_get(groups, &name);
    buf_free(&name);
    if (!group)
        return false;
    group->tensors++;
    group->differing += finding_of(outcome) > FINDING_TIED;
    if (compares_weights(outcome))
        distance_add(&group->distance, &outcome->distance);
    return true;
}

/* Counts the outcomes from "start" on, and keeps those that there is something to say about. */
static bool tally(struct comparison *comparison, size_t start)
{
    size_t kept = start;
    bool sound = true;

    for (size_t i = start; i < comparison->outcomes.count; i++) {
        struct outcome *outcome = &comparison->outcomes.items[i];

        if (outcome->aside)
            continue;
        outcome->within = is_within(comparison, outcome);
        enum finding finding = finding_of(outcome);
        comparison->counts[finding]++;
        if (finding != FINDING_UNREAD)
            distance_add(&comparison->total, &outcome->distance);
        if (compares_weights(outcome))
            distance_add(&comparison->weights, &outcome->distance);
        if (comparison->grouped)
            sound &= add_to_group(&comparison->kinds, put_kind_name, outcome) &&
                     add_to_group(&comparison->layers, put_layer_name, outcome);
        if (finding != FINDING_EQUAL)
            comparison->outcomes.items[kept++] = *outcome;
    }
    comparison->outcomes.count = kept;
    return sound;
}

bool compare_checkpoints(struct comparison *comparison, const struct subject pair[2])
{
    size_t start = comparison->outcomes.count;

    if (!match_names(comparison, pair))
        return false;
    size_t count = comparison->outcomes.count - start;
    if (count == 0)
        return true;
    struct outcome *outcomes = comparison->outcomes.items + start;
    if (!compare_values(comparison, outcomes, count) ||
        (!comparison->rel_l2_only && !find_twins(outcomes, count, comparison->meter)))
        return false;
    vec_sort(outcomes, count, sizeof *outcomes, compare_names);
    return tally(comparison, start);
}

size_t comparison_count(const struct comparison *comparison)
{
    size_t count = 0;

    for (size_t i = 0; i < FINDING_COUNT; i++)
        count += comparison->counts[i];
    return count;
}

/* A NaN or infinity on one side is the worst of errors. What is no weight comes after the rest. */
static double error_rank(const struct outcome *outcome)
{
    if (subject_is_incidental(outcome_subject(outcome)))
        return -2;
    if (!has_values_to_compare(outcome) || outcome->failure)
        return -1;
    return outcome->distance.nonfinite > 0 ? INFINITY : distance_rel_l2(&outcome->distance);
}

static int compare_errors(const void *a, const void *b)
{
    double first = error_rank(a), second = error_rank(b);

    if (first != second)
        return first > second ? -1 : 1;
    return subject_compare(outcome_subject(a), outcome_subject(b));
}

void sort_by_error(struct comparison *comparison)
{
    VEC_SORT(&comparison->outcomes, compare_errors);
}

void comparison_free(struct comparison *comparison)
{
    for (size_t i = 0; i < comparison->outcomes.count; i++)
        free(comparison->outcomes.items[i].failure);
    free(comparison->outcomes.items);
    arena_free(&comparison->arena);
    groups_free(&comparison->kinds);
    groups_free(&comparison->layers);
}

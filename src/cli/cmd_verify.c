/* weightfs verify */
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"
#include "util/json.h"
#include "util/text.h"

enum {
    NAMES_IN_A_LINE_MAX = 50
};

struct report {
    struct tree *tree;
    bool json;
    struct buf out;
    size_t states[STATE_UNHASHED + 1];
    size_t bad;
    size_t unreadable;
    uint64_t verified_bytes;
};

/* Where a seal or an earlier receipt says which blocks are wrong, names the tensors in them. */
static void put_damage(struct report *report, struct source *source)
{
    struct buf *out = &report->out;
    const struct checkpoint *checkpoint;
    range_list damage = {0};
    size_t count = 0;
    bool located = source_find_damage(source, &damage);

    for (size_t i = 0; located && (checkpoint = tree_checkpoint(report->tree, i)); i++) {
        const struct tensor_set *set = &checkpoint->params;

        for (size_t j = 0; j < set->list.count && checkpoint != tree_average(report->tree); j++) {
            const struct tensor *tensor = &set->list.items[j];

            if (!tensor_touches(tensor, source, &damage))
                continue;
            if (report->json) {
                buf_puts(out, count > 0 ? ", " : ", \"damaged_tensors\": [");
                json_put_text(out, tensor->name, tensor->name_length);
            } else if (count < NAMES_IN_A_LINE_MAX) {
                buf_printf(out, "%s%s", count > 0 ? ", " : "; damaged tensors: ", set->stems[j]);
            }
            count++;
        }
    }
    if (report->json && count > 0)
        buf_putc(out, ']');
    else if (count > NAMES_IN_A_LINE_MAX)
        buf_printf(out, " and %zu more (see --json)", count - NAMES_IN_A_LINE_MAX);
    free(damage.items);
}

static void put_line(struct buf *out, const char *label, const char *path, const char *text)
{
    buf_printf(out, "%-8s ", label);
    text_escape(out, path, strlen(path));
    buf_puts(out, *path ? ": " : "");
    text_escape(out, text, strlen(text));
}

static bool holds_weights(const struct tree *tree, const struct source *source)
{
    const struct checkpoint *checkpoint;

    for (size_t i = 0; (checkpoint = tree_checkpoint(tree, i)); i++) {
        for (size_t j = 0; j < checkpoint->files.count; j++) {
            /* Without a trusted manifest, a shard index need not have a digest. */
            if (checkpoint->files.items[j] == source &&
                (store_options(tree_store(tree))->trusted_only ||
                 !ends_with(source_path(source), ".json")))
                return true;
        }
    }
    return false;
}

static void put_file(struct report *report, struct source *source, bool first)
{
    bool required = store_options(tree_store(report->tree))->verify == VERIFY_REQUIRE;
    struct buf *out = &report->out;
    struct source_status status;

    source_status(source, &status);
    bool broken = status.state == STATE_FAILED || status.state == STATE_MISSING;
    bool bad = (broken && status.claimed) ||
               (status.state == STATE_UNHASHED && required && holds_weights(report->tree, source));
    report->states[status.state] +=
        status.state != STATE_UNHASHED || !is_bookkeeping(source_path(source));
    report->bad += bad;
    report->unreadable += status.state == STATE_PENDING;
    report->verified_bytes += status.state == STATE_VERIFIED ? status.size : 0;
    if (report->json) {
        buf_puts(out, first ? "\n  " : ",\n  ");
        source_put_json(out, source);
        buf_truncate(out, out->length - 1);
    } else if (bad || broken || status.state == STATE_PENDING) {
        put_line(out, state_name(status.state), source_path(source),
                 status.state == STATE_PENDING ? "could not be read to its end" : status.reason);
    } else {
        return;
    }
    if (status.state == STATE_FAILED)
        put_damage(report, source);
    buf_putc(out, report->json ? '}' : '\n');
}

static int verdict(const struct report *report)
{
    struct store *store = tree_store(report->tree);
    bool digests = tree_digest_count(report->tree) > 0;
    bool broken = report->states[STATE_FAILED] + report->states[STATE_MISSING] > 0;

    if ((report->bad > 0 && (digests || broken)) || store_has_problem(store, PROBLEM_BAD_SEAL))
        return EXIT_FAILED;
    if (report->unreadable > 0 || store_has_problem(store, PROBLEM_UNSEEN))
        return EXIT_SOURCE;
    if (!digests)
        return EXIT_NO_DIGEST;
    return store_has_problem(store, PROBLEM_LOST_CLAIMS) ? EXIT_FAILED : EXIT_DONE;
}

static void put_summary(struct report *report, int status)
{
    struct store *store = tree_store(report->tree);
    const size_t *states = report->states;
    struct buf *out = &report->out;
    struct problem problem;

    if (report->json) {
        buf_puts(out, "\n ],\n \"problems\": ");
        problems_put_json(out, store, NULL);
        buf_printf(out, ",\n \"ok\": %s", status == EXIT_DONE ? "true" : "false");
        buf_puts(out, "\n}\n");
        return;
    }
    for (size_t i = 0; store_problem_at(store, i, &problem); i++) {
        put_line(out, "problem", problem.path, problem.message);
        buf_putc(out, '\n');
    }
    buf_printf(out, "%zu verified (%s), %zu failed, %zu missing, %zu unhashed\n",
               states[STATE_VERIFIED], human_size(report->verified_bytes).text,
               states[STATE_FAILED], states[STATE_MISSING], states[STATE_UNHASHED]);
}

static int check_and_report(struct report *report)
{
    struct store *store = tree_store(report->tree);
    const source_list *sources = store_sources(store);
    struct progress *progress = progress_start("verifying", measure_store, store);
    struct error error;

    hold_log();
    int result = store_check_all(store, &error);
    progress_stop(progress);
    buf_puts(&report->out, report->json ? "{\n \"files\": [" : "");
    for (size_t i = 0; i < sources->count && result == 0; i++)
        put_file(report, sources->items[i], i == 0);
    /* Verdicts are in the report. Only the log has the cause of an error that was no verdict. */
    say_held(report->unreadable > 0);
    if (result < 0)
        return read_failure(&error);
    int status = verdict(report);
    put_summary(report, status);
    int written = put_output(&report->out);
    return status == EXIT_DONE ? written : status;
}

int cmd_verify(struct invocation *invocation)
{
    struct report report = {.json = invocation->json};
    int status = EXIT_DONE;

    invocation->tree.store.recheck = true;
    invocation->quiet = true;
    report.tree = open_tree(invocation, invocation->operands[0], &status);
    if (!report.tree)
        return status;
    status = check_and_report(&report);
    if (status == EXIT_NO_DIGEST)
        say("%s: has no digest to check; if it is sound, run \"weightfs seal\" on it",
            invocation->operands[0]);
    buf_free(&report.out);
    tree_free(report.tree);
    return status;
}

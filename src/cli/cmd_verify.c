/* weightfs verify */
#include "analysis/audit.h"
#include "cli/cli.h"
#include "cli/output.h"
#include "tree/status.h"
#include "util/text.h"

enum {
    NAMES_IN_A_LINE_MAX = 50
};

struct report {
    struct tree *tree;
    const struct store_options *options;
    bool json;
    bool strict;
    struct output output;
    size_t states[STATE_UNHASHED + 1];
    size_t bad;
    size_t unlisted;
    size_t unreadable;
    size_t checksums_held;
    size_t checksums_failed;
    uint64_t verified_bytes;
};

static void put_line(struct buf *out, const char *label, const char *path, const char *text)
{
    buf_printf(out, "%-8s ", label);
    put_escaped(out, path);
    buf_puts(out, *path ? ": " : "");
    put_escaped(out, text);
}

static void put_damaged(struct buf *out, const struct verdict *verdict)
{
    size_t count = verdict->damaged.count;

    for (size_t i = 0; i < count && i < NAMES_IN_A_LINE_MAX; i++) {
        buf_puts(out, i > 0 ? ", " : "; damaged tensors: ");
        text_escape(out, verdict->damaged.items[i].name, verdict->damaged.items[i].length);
    }
    if (count > NAMES_IN_A_LINE_MAX)
        buf_printf(out, " and %zu more (see --json)", count - NAMES_IN_A_LINE_MAX);
}

static void put_json_file(struct json_writer *json, const struct verdict *verdict, bool unlisted)
{
    json_begin_object(json, NULL, JSON_INLINE);
    status_write_file(json, verdict->source);
    if (verdict->damaged.count > 0) {
        json_begin_array(json, "damaged_tensors", JSON_INLINE);
        for (size_t i = 0; i < verdict->damaged.count; i++)
            json_write_text(json, NULL, verdict->damaged.items[i].name,
                            verdict->damaged.items[i].length);
        json_end(json);
    }
    if (unlisted)
        json_write_bool(json, "unlisted", true);
    json_end(json);
}

/* Without a trusted manifest, a shard index need not have a digest. */
static bool needs_digest(const struct report *report, const struct verdict *verdict)
{
    return report->options->verify == VERIFY_REQUIRE && verdict->weights &&
           (report->options->trusted_only || !ends_with(source_path(verdict->source), ".json"));
}

static void put_file(struct report *report, const struct verdict *verdict)
{
    const char *path = source_path(verdict->source);
    struct buf *out = &report->output.text;
    struct source_status status;

    source_status(verdict->source, &status);
    bool broken = status.state == STATE_FAILED || status.state == STATE_MISSING;
    bool bare = status.state == STATE_UNHASHED && !is_bookkeeping(path);
    bool bad = (broken && status.claimed) || status.checksums_failed > 0 ||
               (status.state == STATE_UNHASHED && !status.exempt && needs_digest(report, verdict));
    bool unlisted = (report->strict || report->options->trusted_only) &&
                    status.state == STATE_UNHASHED && (bare || tree_signer(report->tree)) &&
                    tree_is_unlisted(report->tree, verdict->source);
    report->bad += bad;
    report->unlisted += unlisted;
    report->unreadable += status.state == STATE_PENDING;
    if (!verdict->repeat && (bare || status.state != STATE_UNHASHED)) {
        report->states[status.state]++;
        report->checksums_held += status.checksums_held;
        report->checksums_failed += status.checksums_failed;
        report->verified_bytes += status.state == STATE_VERIFIED ? status.size : 0;
    }
    if (report->json) {
        put_json_file(&report->output.json, verdict, unlisted);
    } else if (bad || broken || status.state == STATE_PENDING) {
        put_line(out, state_name(status.state), path,
                 status.state == STATE_PENDING ? "could not be read to its end" : status.reason);
        put_damaged(out, verdict);
        buf_putc(out, '\n');
    } else if (unlisted) {
        put_line(out, "unlisted", path,
                 report->options->trusted_only ? "the trusted manifest does not vouch for it"
                                               : "no manifest gives it a digest");
        buf_putc(out, '\n');
    }
}

static int exit_status_of(const struct report *report)
{
    struct store *store = tree_store(report->tree);
    bool digests = tree_digest_count(report->tree) > 0;
    bool broken = report->states[STATE_FAILED] + report->states[STATE_MISSING] > 0;

    if ((report->bad > 0 && (digests || broken)) || store_has_problem(store, PROBLEM_BAD_SEAL) ||
        store_has_problem(store, PROBLEM_UNFINISHED))
        return EXIT_FAILED;
    if (report->unreadable > 0 || store_has_problem(store, PROBLEM_UNSEEN))
        return EXIT_SOURCE;
    if (!digests)
        return EXIT_NO_DIGEST;
    return (report->strict && report->unlisted > 0) || store_has_problem(store, PROBLEM_LOST_CLAIMS)
               ? EXIT_FAILED
               : EXIT_DONE;
}

static void put_summary(struct report *report, int status)
{
    struct store *store = tree_store(report->tree);
    const size_t *states = report->states;
    struct buf *out = &report->output.text;
    const char *signer = tree_signer(report->tree);
    struct problem problem;

    if (report->json) {
        json_end(&report->output.json);
        status_write_problems(&report->output.json, store);
        json_write_string(&report->output.json, "signer", signer);
        json_write_bool(&report->output.json, "ok", status == EXIT_DONE);
        return;
    }
    for (size_t i = 0; store_problem_at(store, i, &problem); i++) {
        put_line(out, "problem", problem.path, problem.message);
        buf_putc(out, '\n');
    }
    if (signer) {
        buf_puts(out, "signed by ");
        put_escaped(out, signer);
        buf_putc(out, '\n');
    }
    if (report->checksums_held + report->checksums_failed > 0)
        buf_printf(out, "%zu checksum%s held, %zu failed\n", report->checksums_held,
                   report->checksums_held == 1 ? "" : "s", report->checksums_failed);
    buf_printf(out, "%zu verified (%s), %zu failed, %zu missing, %zu unhashed\n",
               states[STATE_VERIFIED], human_size(report->verified_bytes).text,
               states[STATE_FAILED], states[STATE_MISSING], states[STATE_UNHASHED]);
}

static int check_and_report(struct report *report)
{
    struct progress *progress =
        progress_start("verifying", measure_store, tree_store(report->tree));
    struct audit audit = {0};
    struct error error;

    hold_log();
    int result = audit_run(&audit, report->tree, CHECK_FOR_VERIFY, &error);
    progress_stop(progress);
    if (report->json && result == 0)
        json_begin_array(output_begin_json(&report->output, JSON_LINES), "files", JSON_LINES);
    for (size_t i = 0; i < audit.count && result == 0; i++)
        put_file(report, &audit.verdicts[i]);
    audit_free(&audit);
    /* Verdicts are in the report. Only the log has the cause of an error that was no verdict. */
    say_held(report->unreadable > 0);
    if (result < 0) {
        buf_free(&report->output.text);
        return read_failure(&error);
    }
    int status = exit_status_of(report);
    put_summary(report, status);
    report->output.failure = status == EXIT_NO_DIGEST ? "there is no digest to check"
                             : status == EXIT_FAILED  ? "a check failed; see files and problems"
                                                      : NULL;
    /* A failed check matters more than a report that was lost. */
    int written = output_finish(&report->output, status);
    return status == EXIT_DONE ? written : status;
}

int cmd_verify(struct invocation *invocation)
{
    struct report report = {.json = invocation->json,
                            .strict =
                                invocation->strict || invocation->tree.key || invocation->tree.ca};
    int status = EXIT_DONE;

    /* Every byte is fetched anyway. */
    if (invocation->tree.store.verify == VERIFY_STREAM)
        invocation->tree.store.verify = VERIFY_OPEN;
    invocation->tree.store.recheck = true;
    invocation->tree.derive.select = NULL;
    invocation->quiet = true;
    report.tree = open_tree(invocation, invocation->operands[0], &status);
    if (!report.tree)
        return status;
    report.options = store_options(tree_store(report.tree));
    status = check_and_report(&report);
    if (status == EXIT_NO_DIGEST)
        say("%s: has no digest to check; " SEAL_ADVICE,
            source_label(invocation, invocation->operands[0]));
    tree_free(report.tree);
    return status;
}

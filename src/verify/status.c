/* Problems, the log, and the state of a source as users see it. */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "util/checked.h"
#include "util/text.h"
#include "verify/internal.h"

enum {
    PROBLEMS_MAX = 1000,
    PROBLEM_OVERHEAD = 64, /* the JSON round one problem */
    LINE_MAX_BYTES = 2 * ERROR_TEXT_MAX
};

void store_log(struct store *store, const char *format, ...)
{
    char text[LINE_MAX_BYTES];
    struct buf line = {0};
    va_list args;

    if (!store->options.log)
        return;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    uint64_t hash = hash_bytes(text, strlen(text));
    text_escape(&line, text, strlen(text));

    pthread_mutex_lock(&store->report_lock);
    if (hash != store->last_line)
        store->options.log(store->options.log_context, line.failed ? "out of memory" : line.data);
    store->last_line = hash;
    pthread_mutex_unlock(&store->report_lock);
    buf_free(&line);
}

/* key is the path, a NUL, and the message. False if the problem is not listed anew. */
static bool remember(struct store *store, enum problem_kind kind, const char *key, size_t length)
{
    store->problem_kinds |= 1U << kind;
    if (map_get(&store->problems_seen, key, length))
        return false;
    char *copy =
        store->problems.count < PROBLEMS_MAX ? arena_text(&store->report_arena, key, length) : NULL;
    if (!copy || !map_put(&store->problems_seen, copy, length, copy) ||
        !VEC_PUSH(&store->problems, (struct problem){copy, copy + strlen(copy) + 1, kind})) {
        store->problems_unlisted++;
        return false;
    }
    store->text_bytes += length + PROBLEM_OVERHEAD;
    return true;
}

void store_problem(struct store *store, enum problem_kind kind, const char *path,
                   const char *format, ...)
{
    char key[LINE_MAX_BYTES];
    size_t path_length = strnlen(path, ERROR_TEXT_MAX - 1);
    char *message = key + path_length + 1;
    va_list args;

    memcpy(key, path, path_length);
    key[path_length] = '\0';
    va_start(args, format);
    vsnprintf(message, ERROR_TEXT_MAX, format, args);
    va_end(args);

    pthread_mutex_lock(&store->report_lock);
    bool fresh = remember(store, kind, key, path_length + 1 + strlen(message));
    pthread_mutex_unlock(&store->report_lock);
    if (fresh)
        store_log(store, "%s%s%s", key, path_length ? ": " : "", message);
}

void store_note_failure(struct store *store, const struct error *error)
{
    struct source_status status;
    struct source *source = NULL;
    const char *cause = error->text;

    while (!source && (cause = strstr(cause, ": "))) {
        source = map_get(&store->by_path, error->text, (size_t)(cause - error->text));
        cause += 2;
    }
    if (source)
        source_status(source, &status);
    if (source && status.state != STATE_FAILED && status.state != STATE_MISSING && !*status.reason)
        store_problem(store, PROBLEM_NOTE, source->path, "%s", cause);
    store_log(store, "%s", error->text);
}

bool store_problem_at(struct store *store, size_t index, struct problem *problem)
{
    pthread_mutex_lock(&store->report_lock);
    bool found = index < store->problems.count;
    if (found)
        *problem = store->problems.items[index];
    pthread_mutex_unlock(&store->report_lock);
    return found;
}

bool store_has_problem(struct store *store, enum problem_kind kind)
{
    pthread_mutex_lock(&store->report_lock);
    bool found = store->problem_kinds & 1U << kind;
    pthread_mutex_unlock(&store->report_lock);
    return found;
}

size_t store_problems_unlisted(struct store *store)
{
    pthread_mutex_lock(&store->report_lock);
    size_t count = store->problems_unlisted;
    pthread_mutex_unlock(&store->report_lock);
    return count;
}

uint64_t store_text_bytes(struct store *store)
{
    return store->text_bytes;
}

const char *state_name(enum source_state state)
{
    static const char *const names[] = {"pending", "verified", "failed", "missing", "unhashed"};

    return names[state];
}

static const char *unhashed_reason(const struct store *store, const struct file_state *record)
{
    if (store->options.verify == VERIFY_OFF)
        return record && record->claims.count ? "not checked, since verify=off" : "";
    if (store->options.trusted_only)
        return "the trusted manifest has no SHA-256 or stronger digest for it";
    return store->options.verify == VERIFY_REQUIRE ? "has no digest, and verify=require" : "";
}

static void describe(const struct file_state *record, struct source_status *status)
{
    const struct proof *proof = record->proof;

    status->state = record->header == HEADER_CHANGED ? STATE_FAILED : record->state;
    status->checking = record->checking;
    status->header_unchecked = record->peeks.count > 0 && record->header == HEADER_UNCHECKED;
    status->passes = record->passes;
    status->claimed = record->claims.count > 0;
    status->hashed = record->digest_claim != NULL;
    status->origin = record->digest_claim ? record->digest_claim->origin : NULL;
    status->method = record->digest_claim ? record->method : NULL;

    if (record->size_claim)
        status->size = record->size_claim->size;
    else if (record->hashed && record->judged)
        status->size = record->identity.size;
    if (record->checking)
        status->checked_bytes = record->progress;
    else if (proof && proof->states)
        status->checked_bytes = min_u64(proof->tagged * BLOCK_BYTES, status->size);
    else if (status->state == STATE_VERIFIED)
        status->checked_bytes = status->size;
}

bool source_vouched_for(const struct source *source)
{
    const struct file_state *record = source->record;

    return record && record->digest_claim;
}

uint64_t source_size(struct source *source, bool *final)
{
    const struct file_state *record = source->record;

    *final = true;
    if (!record || (!record->size_claim && !record->hashed))
        return source->found.size;
    if (record->size_claim)
        return record->size_claim->size;
    pthread_mutex_lock(&source->store->lock);
    *final = record->served;
    uint64_t size = record->first_served.size;
    pthread_mutex_unlock(&source->store->lock);
    if (*final)
        return size;
    /* A download may be finishing, and tar goes by the size that it is told before it opens. */
    struct stat status;
    bool there = !source->refusal &&
                 fstatat(source->store->root_fd, source->path, &status, 0) == 0 &&
                 S_ISREG(status.st_mode);
    return there ? (uint64_t)status.st_size : source->found.size;
}

void source_status(struct source *source, struct source_status *status)
{
    struct store *store = source->store;
    const struct file_state *record = source->record;

    *status = (struct source_status){.state = STATE_UNHASHED, .size = source->found.size};
    pthread_mutex_lock(&store->lock);
    if (record)
        describe(record, status);
    const char *reason = status->state == STATE_UNHASHED ? unhashed_reason(store, record) : "";
    if (record && record->reason)
        reason = record->reason;
    memcpy(status->reason, reason, strnlen(reason, sizeof status->reason - 1));
    pthread_mutex_unlock(&store->lock);
}

#include "discover/guess.h"

#include <string.h>

#include "manifest/hub.h"
#include "util/checked.h"
#include "util/path.h"
#include "util/text.h"

enum {
    HABIT_BYTES_MIN = 64 * 1024,
};

static bool in_tool_folder(const char *path)
{
    for (const char *at = path, *slash; path[0] != '/' && (slash = strchr(at, '/'));
         at = slash + 1) {
        if (starts_with(at, ".git/") || starts_with(at, ".cache/") || starts_with(at, ".locks/"))
            return true;
    }
    return false;
}

static bool is_likely_habit(const char *name, uint64_t size, size_t folder_size)
{
    static const char *const words[] = {"model", "ckpt", "checkpoint", "weight", "param",
                                        "epoch", "step", "best",       "last"};
    bool likely = folder_size <= CROWD || size >= HABIT_BYTES_MIN;

    for (size_t i = 0; i < COUNT_OF(words) && !likely; i++)
        likely = strcasestr(name, words[i]);
    return likely;
}

struct guess guess_file(const struct catalog *catalog, const char *path, uint64_t size,
                        size_t folder_size, bool beside)
{
    const char *name = path_name(path);
    struct guess guess = {.by_path = hub_wants(volume_root(catalog->volume), path) != HUB_NOTHING ||
                                     oci_path_fits(path) ||
                                     (name == path && format_main_named_in(name))};

    /* macOS leaves "._NAME" beside every file that it copies to another kind of disk. */
    if (starts_with(name, "._") || in_tool_folder(path))
        return guess;
    guess.role = format_role(name);
    guess.hint = guess.role == ROLE_INDEX ? HINT_POSSIBLE
                 : guess.role == ROLE_SPARE || guess.role == ROLE_WEIGHTS || !beside
                     ? HINT_NONE
                     : manifest_hint(name);
    guess.folder = format_folder_marked_by(name);
    if (guess.role == ROLE_SPARE ||
        (guess.role == ROLE_HABIT &&
         (guess.hint != HINT_NONE || guess.folder || hub_is_blob(path) ||
          !is_likely_habit(name, size, folder_size))))
        guess.role = ROLE_NONE;
    return guess;
}

bool is_of_interest(const struct guess *guess)
{
    return guess->role != ROLE_NONE || guess->hint != HINT_NONE || guess->folder || guess->by_path;
}

bool names_weights(const struct guess *guess)
{
    return guess->role == ROLE_INDEX || guess->role == ROLE_WEIGHTS || guess->folder;
}

bool is_eager(const struct guess *guess)
{
    return guess->by_path ||
           (guess->role != ROLE_INDEX && guess->hint != HINT_NONE && guess->hint != HINT_JSON);
}

bool is_offered(const struct catalog *catalog, const char *path)
{
    return (!catalog->named && path[0] != '/') ||
           ledger_shown_at(catalog->workshop.ledger, path) == PATH_FILE;
}

static bool is_layer_manifest(struct catalog *catalog, const char *path)
{
    struct store *store =
        oci_path_fits(path) ? store_new(catalog->workshop.ledger, STORE_PASSING) : NULL;
    bool wanted = store && oci_wants(store, path);

    store_free(store);
    return wanted;
}

bool guess_subject(struct catalog *catalog, const struct site *site, const struct guess *guess,
                   struct subject_file *subject)
{
    const char *path = subject->path, *name = path_name(path);
    enum hub_record record =
        guess->by_path ? hub_wants(volume_root(catalog->volume), path) : HUB_NOTHING;

    subject->hint =
        guess->by_path && is_layer_manifest(catalog, path) ? HINT_POSSIBLE : guess->hint;
    if (record != HUB_NOTHING) {
        subject->kind = record == HUB_MAIN_REFERENCE ? READ_REPOSITORY : READ_HUB;
        return subject->kind == READ_HUB || !catalog->named;
    }
    if (name == path && subject->offered && (subject->format = format_main_named_in(name))) {
        subject->kind = READ_POINTER;
        return true;
    }
    subject->kind =
        subject->hint == HINT_NONE || guess->role == ROLE_WEIGHTS ? READ_WEIGHTS : READ_DOCUMENT;
    if (subject->kind == READ_WEIGHTS)
        return subject->offered && guess->role != ROLE_NONE;
    if (guess->role == ROLE_INDEX)
        return subject->offered;
    return subject->hint != HINT_JSON || is_configuration(name) ||
           (!site->crowded && site->json_files < CROWD);
}

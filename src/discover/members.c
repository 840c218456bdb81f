/* Where the members of an averaging record are. */
#include <stdlib.h>
#include <string.h>

#include "tree/internal.h"
#include "util/checked.h"
#include "util/path.h"

static bool is_separator(char c)
{
    return c == '/' || c == '\\';
}

static size_t trimmed_length(const char *path)
{
    size_t length = strlen(path);

    while (length > 0 && is_separator(path[length - 1]))
        length--;
    return length;
}

size_t common_tail(const char *a, const char *b)
{
    size_t i = trimmed_length(a), j = trimmed_length(b), components = 0;

    for (;; i--, j--) {
        bool a_ends = i == 0 || is_separator(a[i - 1]), b_ends = j == 0 || is_separator(b[j - 1]);

        if (a_ends != b_ends || (!a_ends && a[i - 1] != b[j - 1]))
            return components;
        components += a_ends;
        if (i == 0 || j == 0)
            return components;
    }
}

/*
 * How many last components tell the members apart. With fewer, a missing step_2/model.pt could be
 * taken for the model.pt at the top, which is the stored average.
 */
static size_t telling_components(const struct average_record *record)
{
    size_t keep = 1;

    for (size_t i = 0; i < record->count; i++) {
        for (size_t j = 0; j < i; j++) {
            if (strcmp(record->members[i].path, record->members[j].path) != 0)
                keep = (size_t)max_u64(
                    keep, 1 + common_tail(record->members[i].path, record->members[j].path));
        }
    }
    return keep;
}

struct search {
    const char *written;
    size_t best;
    const char *found; /* NULL if two fit equally well */
};

static void consider(struct search *search, const char *path)
{
    size_t score = common_tail(search->written, path);

    if (score >= search->best)
        search->found = score > search->best ? path : NULL;
    search->best = (size_t)max_u64(search->best, score);
}

/* The one folder or file, at any depth, that ends most as the written path does. */
static const char *find_anywhere(const struct build *build, const char *written, size_t keep)
{
    struct search search = {.written = written, .best = keep - 1};

    for (size_t i = 0; i < build->folders.count; i++)
        consider(&search, build->folders.items[i]);
    for (size_t i = 0; i < build->catalog.count && *path_extension(written); i++) {
        if (source_present(build->catalog.items[i].source))
            consider(&search, build->catalog.items[i].path);
    }
    return search.found;
}

static int bring_in(struct build *build, const char *path)
{
    enum path_kind kind = store_path_kind(build->store, path);

    if (kind == PATH_FOLDER && (path[0] == '/' || !build->tree->whole))
        return store_scan(build->store, path, true, NULL, build->error);
    if (kind == PATH_FOLDER)
        return 0;
    struct source *source = store_source(build->store, path);
    if (!source)
        return fail_memory(build->error);
    source_show(source);
    return source_claim(source,
                        &(struct claim){.origin = source_path(build->findings.average.source)},
                        build->error);
}

int average_find_members(struct build *build)
{
    const struct average_record *record = &build->findings.average;
    size_t keep = telling_components(record);
    struct buf path = {0};

    build->member_paths = arena_array(&build->arena, record->count, sizeof *build->member_paths);
    int result = build->member_paths ? 0 : fail_memory(build->error);
    for (size_t i = 0; i < record->count && result == 0; i++) {
        const char *written = record->members[i].path, *found = NULL;

        if (!store_locate(build->store, record->folder, written, keep, &path))
            continue;
        if (!store_maps(build->store, written) &&
            store_path_kind(build->store, buf_text(&path)) == PATH_ABSENT)
            found = find_anywhere(build, written, keep);
        found = found ? found : arena_string(&build->arena, buf_text(&path));
        build->member_paths[i] = found;
        result = found && !path.failed ? bring_in(build, found) : fail_memory(build->error);
    }
    buf_free(&path);
    return result;
}

/* The checkpoint that a file is, or that a folder stands for. */
static struct checkpoint *checkpoint_at(const struct tree *tree, const char *path)
{
    struct checkpoint *only = NULL;
    size_t count = 0;

    for (size_t i = 0; path && i < tree->checkpoints.count; i++) {
        struct checkpoint *checkpoint = tree->checkpoints.items[i];
        bool inside = strcmp(checkpoint->folder, path) == 0;

        if (!checkpoint->format)
            continue;
        if (strcmp(checkpoint->path, path) == 0 || (inside && checkpoint->conventional))
            return checkpoint;
        count += inside;
        only = inside ? checkpoint : only;
    }
    return count == 1 ? only : NULL;
}

static int find_members(struct build *build, struct member *members)
{
    const struct average_record *record = &build->findings.average;

    for (size_t i = 0; i < record->count; i++) {
        const struct average_member *listed = &record->members[i];
        const char *path = build->member_paths[i];
        struct checkpoint *member = checkpoint_at(build->tree, path);

        members[i] = (struct member){member, listed->path, 1};
        if (!member) {
            bool absent = !path || store_path_kind(build->store, path) == PATH_ABSENT;

            store_problem(build->store, PROBLEM_NOTE, source_path(record->source),
                          "the member %.400s %s", listed->path,
                          absent ? "is missing; put it in SOURCE, or give map=OLD:NEW"
                                 : "is not one checkpoint that can be read");
        } else if (listed->has_step) {
            member->takes_folder = strcmp(member->folder, path) == 0 || member->takes_folder;
            member->name =
                arena_printf(&build->tree->arena, "step_%llu", (unsigned long long)listed->step);
            if (!member->name)
                return fail_memory(build->error);
        }
    }
    return 0;
}

int average_build(struct build *build)
{
    const struct average_record *record = &build->findings.average;
    struct tree *tree = build->tree;
    struct derivation job = {&tree->arena, build->store, &tree->options.derive};

    if (!record->source)
        return 0;
    struct member *members = arena_array(&build->arena, record->count, sizeof *members);
    struct averaging plan = {.members = members,
                             .count = record->count,
                             .record = record->source,
                             .metadata = record->json};
    if (!members)
        return fail_memory(build->error);
    if (find_members(build, members) < 0)
        return -1;
    if (record->refused)
        return 0;
    tree->average = checkpoint_new(build, source_path(record->source));
    return tree->average ? derive_average(&job, &plan, tree->average, build->error) : -1;
}

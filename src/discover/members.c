/* Where the members of an averaging record are. */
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

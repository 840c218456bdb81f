/* The files that go beside a virtual safetensors file: its configuration and its tokenizer. */
#include <string.h>

#include "format/format.h"
#include "tree/internal.h"
#include "util/path.h"
#include "util/text.h"

#define EXTENSIONS "json txt model jinja py tiktoken bpe spm vocab codes yaml yml"

enum {
    COMPANIONS_MAX = 256
};

struct companions {
    size_t count;
    struct companion entries[];
};

static bool is_companion(const struct named_file *entry, const char *name)
{
    if (strchr(name, '/') || !source_shown(entry->source) ||
        !is_one_of(path_extension(name), EXTENSIONS))
        return false;
    enum manifest_hint hint = manifest_hint(name);
    return hint != HINT_LIST && hint != HINT_POSSIBLE && format_role(name) != ROLE_INDEX &&
           format_role(name) != ROLE_SPARE;
}

/* A folder with too many candidates holds data, and only these are taken from it. */
static bool is_essential(const char *name)
{
    return strstr(name, "config") || strstr(name, "token") || strstr(name, "vocab") ||
           strstr(name, "merges");
}

/* Found once for a folder, which may hold thousands of checkpoints. */
static const struct companions *find_companions(struct build *build, const char *folder)
{
    struct companions *found = map_find(&build->companions, folder);
    const struct named_file *entries = build->catalog.items;
    size_t first, end, count = 0;

    if (found)
        return found;
    catalog_range(build, folder, &first, &end);
    for (size_t i = first; i < end; i++)
        count += is_companion(&entries[i], path_within(entries[i].path, folder));
    bool crowded = count > COMPANIONS_MAX;
    count = crowded ? COMPANIONS_MAX : count;
    found = arena_alloc(&build->arena, sizeof *found + count * sizeof(struct companion));
    if (!found || !map_add(&build->companions, folder, found))
        return NULL;
    for (size_t i = first; i < end && found->count < count; i++) {
        const char *name = path_within(entries[i].path, folder);

        if (is_companion(&entries[i], name) && (!crowded || is_essential(name)))
            found->entries[found->count++] = (struct companion){name, entries[i].source, NULL};
    }
    return found;
}

int companions_find(struct build *build, struct checkpoint *checkpoint)
{
    const struct companions *companions = find_companions(build, checkpoint->folder);

    if (!companions)
        return fail_memory(build->error);
    checkpoint->companions = companions->entries;
    checkpoint->companion_count = companions->count;
    return 0;
}

#include "verify/parts.h"

#include <stdlib.h>

#include "source/listing.h"
#include "util/path.h"
#include "verify/file_state.h"

static bool entry_in_manifest(const struct ledger_entry *entry)
{
    const struct source *at;

    TAILQ_FOREACH(at, &entry->sources, in_entry)
    {
        if (at->store->published && at->notes && claims_have_digest(&at->notes->claims))
            return true;
    }
    return false;
}

bool source_in_manifest(struct source *source)
{
    lock_acquire(&source->store->ledger->lock);
    if (!source->asked_for_manifest)
        source->in_manifest = source->entry && entry_in_manifest(source->entry);
    source->asked_for_manifest = true;
    lock_release(&source->store->ledger->lock);
    return source->in_manifest;
}

void entry_review_manifests(struct ledger *ledger, const struct ledger_entry *entry)
{
    const struct source *at;

    lock_assert_held(&ledger->lock);
    TAILQ_FOREACH(at, &entry->sources, in_entry)
    {
        if (at->asked_for_manifest && at->in_manifest != entry_in_manifest(entry))
            store_outdate(at->store);
    }
}

struct siblings {
    struct arena arena;
    path_list names;
};

static int keep_name(void *context, const char *name, bool folder, struct error *error)
{
    struct siblings *siblings = context;
    const char *kept = arena_string(&siblings->arena, name);

    return kept && (folder || VEC_PUSH(&siblings->names, kept)) ? 0 : fail_memory(error);
}

int source_each_lost_sibling(struct source *source,
                             int (*visit)(void *context, const char *name, struct error *error),
                             void *context, struct error *error)
{
    struct siblings siblings = {0};
    const char *folder =
        arena_text(&siblings.arena, source->path, path_folder_length(source->path));
    int result = folder
                     ? ledger_each_shown(source->store->ledger, folder, keep_name, &siblings, error)
                     : fail_memory(error);

    for (size_t i = 0; i < siblings.names.count && result == 0; i++) {
        struct source *sibling = store_resolve(source->store, folder, siblings.names.items[i]);

        if (!sibling)
            result = fail_memory(error);
        else if (!sibling->present && source_in_manifest(sibling))
            result = visit(context, siblings.names.items[i], error);
    }
    free(siblings.names.items);
    arena_free(&siblings.arena);
    return result;
}

/* chmod and link leave a file's version as it is, for this purpose. */
static bool is_unwritten(const struct identity *a, const struct identity *b)
{
    return identity_same_file(a, b) && identity_same_content(a, b);
}

bool source_is_saved_over(struct source *part, const struct source *index, bool whole)
{
    struct ledger *ledger = part->store->ledger;
    struct ledger_entry *entry = part->entry;

    /* A digest tells another save by itself, and lets a restored file pass again. */
    if (!ledger->options.live || !entry || !part->present || source_vouched_for(part))
        return false;
    whole = whole && source_is_whole(part);
    /* If nothing had parsed the earlier save, the listing may still have seen it go. */
    struct overwritten before = volume_overwritten(ledger->volume, part->path);
    bool changed = before.size > 0 && before.size >= part->found.size &&
                   before.modified <= index->found.modified;
    lock_acquire(&ledger->lock);
    changed |= entry->seen && is_unwritten(&entry->seen->index, &index->found) &&
               !is_unwritten(&entry->seen->part, &part->found);
    /* A part that is older than its index was merely noticed late. */
    bool saved_over = changed && part->found.modified > index->found.modified;
    if (whole && !saved_over && !part->store->published && !part->store->withdrawn &&
        (entry->seen || (entry->seen = malloc(sizeof *entry->seen))))
        *entry->seen = (struct seen_whole){part->found, index->found};
    lock_release(&ledger->lock);
    return saved_over;
}

/* The ledger's tables, and publishing. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "source/remote/remote.h"
#include "util/file.h"

#include "util/path.h"
#include "verify/file_state.h"

enum {
    CLAIM_OVERHEAD = 100 /* half of what a claim can add to status.json */
};

struct ledger *ledger_new(struct volume *volume, const struct ledger_options *options)
{
    struct ledger *ledger = malloc(sizeof *ledger);

    if (ledger)
        *ledger = (struct ledger){.volume = volume,
                                  .options = *options,
                                  .lock = LOCK_INIT(LOCK_LEDGER),
                                  .changed = PTHREAD_COND_INITIALIZER};
    return ledger;
}

void ledger_free(struct ledger *ledger)
{
    struct dropped_states dropped = {0};
    struct ledger_entry *entry;

    if (!ledger)
        return;
    lock_acquire(&ledger->lock);
    for (size_t at = 0; (entry = map_next(&ledger->entries, &at));) {
        state_drop(entry->state, &dropped);
        free(entry->seen);
        free(entry);
    }
    lock_release(&ledger->lock);
    states_free(&dropped);
    for (size_t i = 0; i < EDGES_MAX; i++)
        free(ledger->edges[i]);
    map_free(&ledger->entries);
    map_free(&ledger->inodes);
    receipts_close(ledger->receipts);
    free(ledger);
}

/* Receipts are kept out of SOURCE, which is never written to. */
int ledger_open_receipts(struct ledger *ledger)
{
    const struct store_options *options = ledger->options.store;
    struct error error;

    if (!options->cache || options->verify == VERIFY_OFF)
        return -1;
    if (lies_within(options->cache, volume_root(ledger->volume)))
        error_set(&error, EINVAL, "%s: lies in SOURCE; give cache= another folder", options->cache);
    else
        ledger->receipts = receipts_open(options->cache, &error);
    if (!ledger->receipts)
        ledger->no_receipts = error;
    return receipts_folder(ledger->receipts);
}

void ledger_cancel(struct ledger *ledger)
{
    struct backend *backend = volume_backend(ledger->volume);

    ledger->cancelled = true;
    if (!backend->local)
        remote_cancel(backend);
}

uint64_t ledger_changes(const struct ledger *ledger)
{
    return ledger->changes;
}

uint64_t ledger_failures(const struct ledger *ledger)
{
    return ledger->failures;
}

uint64_t ledger_text_bytes(const struct ledger *ledger)
{
    return ledger->text_bytes;
}

static struct ledger_entry *entry_at(struct ledger *ledger, const char *path, size_t length)
{
    struct ledger_entry *entry = map_get(&ledger->entries, path, length);

    lock_assert_held(&ledger->lock);
    if (entry || !(entry = calloc(1, sizeof *entry + length + 1)))
        return entry;
    memcpy(entry->path, path, length);
    TAILQ_INIT(&entry->sources);
    if (map_put(&ledger->entries, entry->path, length, entry))
        return entry;
    free(entry);
    return NULL;
}

struct ledger_entry *entry_get(struct ledger *ledger, const char *path)
{
    return entry_at(ledger, path, strlen(path));
}

void entry_prune(struct ledger *ledger, struct ledger_entry *entry)
{
    struct ledger_entry *parent = entry->parent;

    lock_assert_held(&ledger->lock);
    if (parent && entry->shown == 0 && LIST_EMPTY(&entry->children)) {
        LIST_REMOVE(entry, in_parent);
        entry->parent = NULL;
        entry_prune(ledger, parent);
    }
    if (!TAILQ_EMPTY(&entry->sources) || entry->state || entry->shown ||
        !LIST_EMPTY(&entry->children))
        return;
    map_drop(&ledger->entries, entry->path);
    free(entry->seen);
    free(entry);
}

bool entry_join(struct source *source)
{
    struct ledger_entry *entry = source->entry = entry_get(source->store->ledger, source->path);

    if (entry)
        TAILQ_INSERT_TAIL(&entry->sources, source, in_entry);
    return entry != NULL;
}

void entry_leave(struct source *source, struct dropped_states *dropped)
{
    struct ledger_entry *entry = source->entry;

    if (!entry)
        return;
    TAILQ_REMOVE(&entry->sources, source, in_entry);
    if (TAILQ_EMPTY(&entry->sources) && entry->state && entry->state->claims.count == 0 &&
        !entry->state->gone) {
        state_drop(entry->state, dropped);
        entry->state = NULL;
    }
    entry_prune(source->store->ledger, entry);
}

struct inode *inode_hold(struct ledger *ledger, const struct identity *identity)
{
    struct inode *inode = map_get(&ledger->inodes, identity, sizeof *identity);

    lock_assert_held(&ledger->lock);
    if (!inode && (inode = calloc(1, sizeof *inode))) {
        inode->identity = *identity;
        if (!map_put(&ledger->inodes, &inode->identity, sizeof *identity, inode)) {
            free(inode);
            return NULL;
        }
    }
    if (inode)
        inode->references++;
    return inode;
}

void inode_release(struct ledger *ledger, struct inode *inode)
{
    lock_assert_held(&ledger->lock);
    if (!inode || --inode->references > 0)
        return;
    map_remove(&ledger->inodes, &inode->identity, sizeof inode->identity);
    proof_release(inode->latest);
    free(inode);
}

/* With "checked", only those that have gone by the verdict. */
static void outdate(struct ledger *ledger, struct ledger_entry *entry, bool checked,
                    struct dropped_states *dropped)
{
    struct source *source;

    TAILQ_FOREACH(source, &entry->sources, in_entry)
    {
        if (source->store->kind == STORE_FOLLOWED && (!checked || source->state) &&
            !atomic_exchange(&source->store->stale, true))
            ledger->changes++;
    }
    state_drop(entry->state, dropped);
    entry->state = NULL;
}

void ledger_touch(struct ledger *ledger, const char *key)
{
    struct dropped_states dropped = {0};

    lock_acquire(&ledger->lock);
    struct ledger_entry *entry = map_find(&ledger->entries, key);
    if (entry) {
        outdate(ledger, entry, false, &dropped);
        entry_prune(ledger, entry);
    }
    lock_release(&ledger->lock);
    states_free(&dropped);
}

void ledger_touch_folder_of(struct ledger *ledger, const char *path)
{
    char key[PATH_MAX + 2];
    size_t length = path_folder_length(path);

    if (length >= PATH_MAX)
        return;
    memcpy(key, path, length);
    memcpy(key + length, "/", 2);
    ledger_touch(ledger, key);
}

static bool count_shown(struct ledger *ledger, struct source *source)
{
    source->counted = true;
    source->entry->shown++;
    for (struct ledger_entry *at = source->entry;
         (source->inside || source->present) && *at->path && !at->parent &&
         path_folder_length(at->path) >= (at->path[0] == '/');
         at = at->parent) {
        if (!(at->parent = entry_at(ledger, at->path, path_folder_length(at->path))))
            return false;
        LIST_INSERT_HEAD(&at->parent->children, at, in_parent);
    }
    return true;
}

static bool publish_source(struct ledger *ledger, struct source *source)
{
    struct notes *notes = source->notes;
    /* The trusted manifest is not read again when one of its files goes. */
    bool unseen = !source->listed || source->store->kind == STORE_TRUSTED;

    if (notes && notes->claims.count > 0)
        store_count_text(source->store, CLAIM_OVERHEAD + strlen(notes->claims.items[0].origin) +
                                            (source->listed ? 0 : strlen(source->path)));
    if (notes && source->present && claims_have_digest(&notes->claims)) {
        if (!(notes->inode = inode_hold(ledger, &source->found)))
            return false;
        LIST_INSERT_HEAD(&notes->inode->claimed, source, notes->in_inode);
    }
    return !source->shown || !unseen || count_shown(ledger, source);
}

static void withdraw_source(struct ledger *ledger, struct source *source)
{
    struct notes *notes = source->notes;

    if (notes && notes->inode) {
        LIST_REMOVE(source, notes->in_inode);
        inode_release(ledger, notes->inode);
        notes->inode = NULL;
    }
    if (source->counted) {
        source->counted = false;
        source->entry->shown--;
        entry_prune(ledger, source->entry);
    }
}

/* A verdict stands as long as the same is claimed, by whichever reading of the manifest. */
static void review_verdicts(struct store *store, struct dropped_states *dropped)
{
    for (size_t i = 0; store && i < store->sources.count; i++) {
        const struct source *source = store->sources.items[i];
        const struct file_state *state = source->notes ? source->entry->state : NULL;
        struct claim_set set = {0};

        if (state && source->notes->claims.count > 0 &&
            (!claims_gather(source, &set) || set.stamp != state->stamp))
            outdate(store->ledger, source->entry, true, dropped);
        free(set.list.items);
        if (source->notes && claims_have_digest(&source->notes->claims))
            entry_review_manifests(store->ledger, source->entry);
    }
}

int store_publish(struct store *fresh, struct store *old, struct error *error)
{
    struct ledger *ledger = fresh ? fresh->ledger : old ? old->ledger : NULL;
    struct dropped_states dropped = {0};
    bool stored = true;

    if (!ledger)
        return 0;
    lock_acquire(&ledger->lock);
    old = old && old->published ? old : NULL;
    for (size_t i = 0; fresh && i < fresh->sources.count; i++)
        stored &= publish_source(ledger, fresh->sources.items[i]);
    for (size_t i = 0; old && i < old->sources.count; i++)
        withdraw_source(ledger, old->sources.items[i]);
    if (fresh)
        fresh->published = true;
    if (old) {
        old->published = false;
        old->withdrawn = true;
    }
    review_verdicts(fresh, &dropped);
    review_verdicts(old, &dropped);
    lock_release(&ledger->lock);
    states_free(&dropped);
    return stored ? 0 : fail_memory(error);
}

enum path_kind ledger_shown_at(struct ledger *ledger, const char *path)
{
    lock_acquire(&ledger->lock);
    const struct ledger_entry *entry = map_find(&ledger->entries, path);
    enum path_kind kind = !entry                          ? PATH_ABSENT
                          : entry->shown                  ? PATH_FILE
                          : !LIST_EMPTY(&entry->children) ? PATH_FOLDER
                                                          : PATH_ABSENT;
    lock_release(&ledger->lock);
    return kind;
}

int ledger_each_shown(struct ledger *ledger, const char *folder,
                      int (*visit)(void *context, const char *name, bool folder,
                                   struct error *error),
                      void *context, struct error *error)
{
    int result = 0;

    lock_acquire(&ledger->lock);
    const struct ledger_entry *entry = map_find(&ledger->entries, folder);
    for (entry = entry ? LIST_FIRST(&entry->children) : NULL; entry && result == 0;
         entry = LIST_NEXT(entry, in_parent))
        result = visit(context, path_name(entry->path), entry->shown == 0, error);
    lock_release(&ledger->lock);
    return result;
}

int ledger_shown_paths(struct ledger *ledger, struct arena *arena, path_list *paths,
                       struct error *error)
{
    const struct ledger_entry *entry;
    int result = 0;

    lock_acquire(&ledger->lock);
    for (size_t at = 0; result == 0 && (entry = map_next(&ledger->entries, &at));) {
        const char *path = entry->shown ? arena_string(arena, entry->path) : NULL;

        if (entry->shown && (!path || !VEC_PUSH(paths, path)))
            result = fail_memory(error);
    }
    lock_release(&ledger->lock);
    return result;
}

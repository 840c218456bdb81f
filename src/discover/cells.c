/* Loading: what a file is to be read as, and putting the reading in its cell. */
#include <stdlib.h>
#include <string.h>

#include "discover/internal.h"
#include "util/path.h"
#include "verify/check.h"

void catalog_lock(struct catalog *catalog)
{
    lock_acquire(&catalog->lock);
}

/* Retiring a reading can close files. */
void catalog_unlock(struct catalog *catalog)
{
    struct reading *retired = SLIST_FIRST(&catalog->retired);

    SLIST_INIT(&catalog->retired);
    lock_release(&catalog->lock);
    for (struct reading *next; retired; retired = next) {
        next = SLIST_NEXT(retired, among_retired);
        reading_retire(retired);
    }
}

uint64_t generation(const struct catalog *catalog)
{
    return 1 + catalog->changes + ledger_changes(catalog->context.ledger);
}

void cell_clear(struct catalog *catalog, struct cell *cell)
{
    lock_assert_held(&catalog->lock);
    if (!cell->reading)
        return;
    cell->reading->retired = true;
    catalog->changes += cell->reading->overrides;
    catalog->losses++;
    SLIST_INSERT_HEAD(&catalog->retired, cell->reading, among_retired);
    cell->reading = NULL;
}

static void cell_wait(struct catalog *catalog, const struct cell *cell)
{
    while (cell->loading)
        lock_wait(&catalog->lock, &catalog->loaded);
}

/* It lets go of the lock to read, and nobody else is loading the cell. */
static int cell_load(struct catalog *catalog, struct cell *cell, const struct subject *subject,
                     struct error *error)
{
    struct reading *old = cell->reading;

    lock_assert_held(&catalog->lock);
    if (old && reading_is_current(old) && subjects_equal(&old->subject, subject)) {
        catalog->waiting |= store_had_io_error(old->store);
        return 0;
    }
    struct reading *fresh = reading_new(&catalog->context, subject);
    if (!fresh)
        return fail_memory(error);
    cell->loading = true;
    reading_hold(old);
    catalog_unlock(catalog);
    int result = reading_read(fresh, old, error);
    reading_release(old);
    catalog_lock(catalog);
    cell->loading = false;
    catalog->loads++;
    pthread_cond_broadcast(&catalog->loaded);
    if (result < 0 || cell->closed) {
        cell_clear(catalog, &(struct cell){.reading = fresh});
        return result;
    }
    cell_clear(catalog, cell);
    cell->reading = fresh;
    catalog->changes += fresh->overrides;
    catalog->waiting |= store_had_io_error(fresh->store);
    return 0;
}

int cell_update(struct catalog *catalog, struct cell *cell, const struct subject *subject,
                uint64_t now, struct reading **reading, struct error *error)
{
    int result = 0;

    catalog_lock(catalog);
    cell_wait(catalog, cell);
    if (cell->generation <= now && subject)
        result = cell_load(catalog, cell, subject, error);
    else if (cell->generation <= now)
        cell_clear(catalog, cell);
    if (result == 0 && cell->generation < now)
        cell->generation = now;
    *reading = result == 0 ? reading_hold(cell->reading) : NULL;
    catalog_unlock(catalog);
    return result;
}

bool cell_peek(struct catalog *catalog, const struct cell *cell, uint64_t now,
               struct reading **reading)
{
    catalog_lock(catalog);
    bool current = cell->generation >= now;
    *reading = current ? reading_hold(cell->reading) : NULL;
    catalog_unlock(catalog);
    return current;
}

bool is_whole(struct catalog *catalog, const struct reading *reading)
{
    bool whole = reading->format && !reading->incomplete &&
                 !store_has_problem(reading->store, PROBLEM_UNFINISHED);

    for (size_t i = 0; i < reading->files.count && whole; i++)
        whole = source_is_whole(reading->files.items[i]);
    /* Its writer may close it without changing it. */
    catalog_lock(catalog);
    catalog->waiting |= !whole;
    catalog_unlock(catalog);
    return whole;
}

bool is_damaged(const struct reading *reading)
{
    return !reading->format && store_problem_at(reading->store, 0, &(struct problem){0});
}

/* Completes the subject, and loads one of the file's cells with it. */
static int load_file(struct catalog *catalog, struct file *file, struct cell *cell,
                     struct subject subject, struct reading **reading, struct error *error)
{
    file->references++;
    cell_wait(catalog, cell);
    const struct override *said = override_at(catalog, file->path);
    subject.path = said->blob ? said->blob : file->path;
    subject.shown_path = file->path;
    subject.named_by = said->named_by;
    subject.given = file->class.given;
    subject.averaged = catalog->options.derive.has_dtype && catalog->members.reading;
    if (said->listed && said->listed->has_count) {
        subject.counted_by = source_path(said->listed->manifest);
        subject.tensor_count = said->listed->tensor_count;
    }
    int result = cell->closed ? 0 : cell_load(catalog, cell, &subject, error);
    *reading = result == 0 ? reading_hold(cell->reading) : NULL;
    file_release(catalog, file);
    return result;
}

static bool lists_layers(struct catalog *catalog, const char *folder, const char *name)
{
    struct buf path = {0};

    buf_puts(&path, folder);
    path_append(&path, name, strlen(name));
    struct store *store = !path.failed && oci_path_fits(path.data)
                              ? store_new(catalog->context.ledger, STORE_PASSING)
                              : NULL;
    bool layers = store && oci_wants(store, path.data);
    store_free(store);
    buf_free(&path);
    return layers;
}

static bool is_to_be_read(const struct catalog *catalog, const struct folder *folder,
                          const struct file *file, bool layers)
{
    const struct file_class *class = &file->class;

    if (catalog->facts.trusted_path && strcmp(catalog->facts.trusted_path, file->path) == 0)
        return false;
    if (class->given || class->kind == READ_HUB || layers)
        return true;
    if (class->index || class->kind != READ_DOCUMENT)
        return class_is_document(class) && is_offered(catalog, file->path);
    return folder->near_weights && class->hint != HINT_NONE &&
           (class->hint != HINT_JSON || folder->json_files <= CROWD);
}

int load_document(struct catalog *catalog, const char *folder, const char *name,
                  struct reading **reading, struct error *error)
{
    bool layers = lists_layers(catalog, folder, name);
    int result = 0;

    *reading = NULL;
    catalog_lock(catalog);
    struct file *file = file_at(catalog, folder, name);
    if (file && is_to_be_read(catalog, map_find(&catalog->folders, folder), file, layers)) {
        struct subject subject = {.kind = file->class.kind,
                                  .hint = layers ? HINT_POSSIBLE : file->class.hint,
                                  .offered = is_offered(catalog, file->path),
                                  .local = !file->class.global};

        result = load_file(catalog, file, &file->document, subject, reading, error);
    } else if (file) {
        cell_clear(catalog, &file->document);
    }
    catalog_unlock(catalog);
    return result;
}

int load_entry(const struct query *query, const struct plan *plan, const struct plan_entry *entry,
               struct reading **reading)
{
    struct catalog *catalog = query->catalog;
    struct subject subject = {.kind = entry->kind,
                              .hint = entry->file->class.hint,
                              .format = entry->file->class.marks,
                              .offered = true};
    /* like= leaves training state alone, unless that is all there is. */
    int result = entry->training_state && catalog->like && !query->peek ? has_model(query) : 0;

    *reading = NULL;
    if (result < 0)
        return -1;
    if (entry->kind == READ_DOCUMENT && !query->peek)
        return load_document(catalog, plan->folder, entry->file->name, reading, query->error);
    subject.training_state = result > 0;
    catalog_lock(catalog);
    struct file *file = file_at(catalog, plan->folder, entry->file->name);
    if (file && query->peek) {
        *reading = (entry->kind == READ_DOCUMENT ? file->document : file->checkpoint).reading;
        *reading = *reading && reading_is_current(*reading) ? reading_hold(*reading) : NULL;
    } else if (file) {
        result = load_file(catalog, file, &file->checkpoint, subject, reading, query->error);
    }
    catalog_unlock(catalog);
    return result < 0 ? -1 : 0;
}

int load_global_documents(struct catalog *catalog, struct error *error)
{
    struct arena arena = {0};
    path_list paths = {0};
    const struct file *file;
    int result = 0;

    catalog_lock(catalog);
    LIST_FOREACH(file, &catalog->global_files, among_global)
    {
        if (!file->document.reading || !reading_is_current(file->document.reading))
            result |= paths_add(&paths, &arena, file->path, error);
    }
    catalog_unlock(catalog);
    paths_sort(&paths);
    for (size_t i = 0; i < paths.count && result == 0; i++) {
        const char *path = paths.items[i], *folder = folder_of(&arena, path);
        struct reading *reading = NULL;

        result = folder ? load_document(catalog, folder, path_name(path), &reading, error)
                        : fail_memory(error);
        reading_release(reading);
    }
    free(paths.items);
    arena_free(&arena);
    return result;
}

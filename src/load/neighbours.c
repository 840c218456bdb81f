/* The files round a checkpoint, as its format sees them. Each answer goes into the store. */
#include <stdlib.h>
#include <string.h>

#include "load/parse.h"
#include "util/path.h"
#include "verify/check.h"

static void put_folder(struct buf *out, const char *path)
{
    buf_truncate(out, 0);
    buf_add(out, path, path_folder_length(path));
}

/* The siblings of a blob are other blobs, known by the names that they were given. */
static const struct alias *alias_beside(const struct reading *reading, const char *path)
{
    const struct reading *manifest = reading->subject.named_by;
    struct buf full = {0};

    put_folder(&full, reading->subject.shown_path);
    const struct alias *alias =
        manifest && path_resolve(&full, path, 0)
            ? bsearch(&(const char *){buf_text(&full)}, manifest->findings.aliases.items,
                      manifest->findings.aliases.count, sizeof *alias, compare_texts)
            : NULL;
    buf_free(&full);
    return alias;
}

static struct source *source_beside(struct reading *reading, const char *path)
{
    const struct alias *alias = alias_beside(reading, path);
    struct buf folder = {0};

    if (alias)
        return store_source(reading->store, source_path(alias->file));
    put_folder(&folder, reading->subject.path);
    struct source *source =
        folder.failed ? NULL : store_resolve(reading->store, buf_text(&folder), path);
    buf_free(&folder);
    return source;
}

static struct source *require(void *context, const char *path)
{
    struct reading *reading = context;
    const struct alias *alias = alias_beside(reading, path);
    struct source *source = source_beside(reading, path);

    if (!source || reading->settled)
        return source;
    source_show(source);
    if (source == reading->source || reading->subject.kind == READ_FOLDER ||
        reading->subject.kind == READ_SHARDS)
        return source;
    return VEC_PUSH(&reading->parts, alias ? alias->path : source_path(source)) ? source : NULL;
}

static struct source *find(void *context, const char *path)
{
    struct reading *reading = context;
    struct source *source = source_beside(reading, path);

    if (!source || !reading->context->options->store.trusted_only)
        return source && source_present(source) ? source : NULL;
    if (!source_vouched_for(source))
        return NULL;
    if (!source_present(source) && !reading->settled)
        VEC_PUSH(&reading->lost, source);
    return source_present(source) ? source : NULL;
}

static struct source *find_lost(void *context, const char *path)
{
    struct source *source = source_beside(context, path);

    return source && !source_present(source) && source_vouched_for(source) ? source : NULL;
}

static int list_aliases(const struct reading *reading, const char *folder, neighbour_visit visit,
                        void *context, struct error *error)
{
    struct entries entries = {0};
    int result = add_files_beside(reading, folder, &entries, error);

    entries_tidy(&entries);
    for (size_t i = 0; i < entries.list.count && result == 0; i++)
        result = visit(context, entries.list.items[i].name, entries.list.items[i].folder, error);
    entries_free(&entries);
    return result;
}

struct listing_job {
    struct reading *reading;
    const char *folder;
    neighbour_visit visit;
    void *context;
};

/* What a trusted manifest leaves out is not there for a format. */
static int visit_vouched(void *context, const char *name, bool folder, struct error *error)
{
    const struct listing_job *job = context;
    struct buf path = {0};

    buf_puts(&path, job->folder);
    path_append(&path, name, strlen(name));
    struct source *source = path.failed ? NULL : store_source(job->reading->store, path.data);
    buf_free(&path);
    if (!source)
        return fail_memory(error);
    return folder || source == job->reading->source || source_vouched_for(source)
               ? job->visit(job->context, name, folder, error)
               : 0;
}

static int list(void *context, const char *folder, neighbour_visit visit, void *visit_context,
                struct error *error)
{
    struct reading *reading = context;
    const struct subject *subject = &reading->subject;
    struct buf full = {0};
    int result = 0;

    if (subject->named_by)
        return list_aliases(reading, folder, visit, visit_context, error);
    put_folder(&full, subject->path);
    bool inside = path_resolve(&full, folder, full.length);
    struct listing_job job = {reading, buf_text(&full), visit, visit_context};
    if (full.failed)
        result = fail_memory(error);
    else if (inside && reading->context->options->store.trusted_only)
        result = store_list(reading->store, job.folder, visit_vouched, &job, error);
    else if (inside)
        result = store_list(reading->store, job.folder, visit, visit_context, error);
    buf_free(&full);
    return result;
}

static const char *tensor_name(void *context, const char *path)
{
    const struct alias *alias = alias_beside(context, path);

    return alias ? alias->tensor : NULL;
}

void neighbours_start(struct reading *reading)
{
    reading->neighbours = (struct neighbours){.context = reading,
                                              .require = require,
                                              .find = find,
                                              .find_lost = find_lost,
                                              .list = list,
                                              .tensor_name = tensor_name};
}

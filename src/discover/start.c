/* Opening SOURCE: all that has to be done before the process is confined. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "discover/internal.h"
#include "manifest/hub.h"
#include "source/ahead/ahead.h"
#include "source/listing.h"
#include "source/remote/remote.h"
#include "util/path.h"

enum {
    /* Below a manifest that is given as SOURCE. The folder that it is in may be a home. */
    FOLDERS_SEARCHED_MAX = 256
};

static void log_remote(void *log, const char *text)
{
    log_line(log, "%s", text);
}

static struct backend *open_url(struct catalog *catalog, const char *url, struct error *error)
{
    const struct store_options *store = &catalog->options.store;
    struct remote_options options = {
        .cache = store->cache,
        .cache_size = store->cache_size,
        .scratch = store->scratch,
        .prefetch = store->has_prefetch ? store->prefetch : REMOTE_PREFETCH_DEFAULT,
        .log = log_remote,
        .context = catalog->log,
    };
    struct buf shown = {0};

    remote_put_public_url(&shown, url);
    catalog->source = shown.failed ? NULL : arena_string(&catalog->arena, shown.data);
    buf_free(&shown);
    if (catalog->source)
        return remote_open(url, &options, &catalog->context.named, error);
    return fail_memory_null(error);
}

static struct backend *open_path(struct catalog *catalog, const char *path, struct error *error)
{
    const char *name = path_name(path), *folder = NULL;
    struct stat status;

    catalog->source = path;
    if (stat(path, &status) < 0 && errno == ENOENT) {
        const char *index = format_index_of_prefix(&catalog->arena, path);

        if (index && stat(index, &status) == 0)
            return open_path(catalog, index, error);
    }
    if (stat(path, &status) < 0)
        error_set_errno(error, "%s", path);
    else if (S_ISDIR(status.st_mode))
        folder = path;
    else if (!S_ISREG(status.st_mode))
        error_set(error, EINVAL, "%s: is neither a folder nor a regular file", path);
    else if (!(folder = arena_printf(&catalog->arena, "%.*s.", (int)(name - path), path)))
        error_set(error, ENOMEM, "out of memory");
    else
        catalog->context.named = name;
    return folder ? local_open(folder, error) : NULL;
}

static int allow_hub_files(struct catalog *catalog, struct error *error)
{
    struct hub_surroundings around;
    struct stat status;

    hub_surroundings(volume_root(catalog->context.volume), &around);
    for (size_t i = 0; i < 2; i++) {
        if (*around.blobs[i] && lstat(around.blobs[i], &status) == 0 && S_ISDIR(status.st_mode) &&
            volume_allow(catalog->context.volume, around.blobs[i], true, error) < 0)
            return -1;
    }
    if (!*around.tree || lstat(around.tree, &status) < 0 || !S_ISREG(status.st_mode))
        return 0;
    catalog->outer_record = arena_string(&catalog->arena, around.tree);
    return catalog->outer_record ? volume_allow(catalog->context.volume, around.tree, false, error)
                                 : fail_memory(error);
}

/* The files that a manifest lists may be links, and it is too late to learn of them by parsing it.
 */
static int scan_below_manifest(struct catalog *catalog, struct error *error)
{
    struct entries folders = {0};
    int result = entries_add(&folders, "top", 3, "", true, error);

    for (size_t i = 0; i < folders.list.count && i < FOLDERS_SEARCHED_MAX && result == 0; i++) {
        struct entries inner = {0};

        result = volume_scan(catalog->context.volume, folders.list.items[i].path, false, error);
        if (result == 0)
            result = add_listed_files(&catalog->context, folders.list.items[i].path, &inner, error);
        for (size_t j = 0; j < inner.list.count && result == 0; j++) {
            const struct folder_entry *entry = &inner.list.items[j];

            if (entry->folder && entry->name[0] != '.')
                result = entries_add(&folders, entry->name, strlen(entry->name), entry->path, true,
                                     error);
        }
        entries_free(&inner);
    }
    entries_free(&folders);
    return result;
}

int allow_given(struct catalog *catalog, const char *given, const char **path, struct error *error)
{
    struct buf text = {0};
    int result = volume_allow_given(catalog->context.volume, given, &text, error);

    if (result == 0 && !(*path = arena_string(&catalog->arena, buf_text(&text))))
        result = fail_memory(error);
    buf_free(&text);
    return result;
}

/* An adapter's configuration lies beside it. */
static int allow_adapter(struct catalog *catalog, const char *given, struct adapter *adapter,
                         struct error *error)
{
    struct volume *volume = catalog->context.volume;
    char real[PATH_MAX];
    struct stat status;

    if (allow_given(catalog, given, &adapter->path, error) < 0)
        return -1;
    bool file = stat(given, &status) == 0 && !S_ISDIR(status.st_mode);
    const char *folder = file ? folder_of(&catalog->arena, adapter->path) : adapter->path;
    if (!folder)
        return fail_memory(error);
    if (*folder == '/' && realpath(folder, real) && volume_allow(volume, real, false, error) < 0)
        return -1;
    return volume_scan(volume, folder, false, error);
}

static bool is_exempt(void *context, const char *path, bool empty)
{
    const struct reading *trusted = ((struct catalog *)context)->trusted;

    return trusted && trusted->findings.signer &&
           (findings_ignore(&trusted->findings, path) ||
            (empty && trusted->findings.omits_empty_files));
}

static int open_ledger(struct catalog *catalog, struct error *error)
{
    struct ledger_options options = {
        .store = &catalog->options.store,
        .log = catalog->log,
        .whole = !catalog->context.named,
        .live = catalog->options.live,
        .fixed = !catalog->options.live || catalog->options.rescan <= 0,
        .claim_by_name = hub_claim_by_name,
        .exempt = is_exempt,
        .context = catalog,
    };

    catalog->context.ledger = ledger_new(catalog->context.volume, &options);
    if (!catalog->context.ledger)
        return fail_memory(error);
    catalog->facts.volume = catalog->context.volume;
    catalog->facts.ledger = catalog->context.ledger;
    catalog->facts.whole = options.whole;
    catalog->facts.cache_folder = ledger_open_receipts(catalog->context.ledger);
    return 0;
}

int open_source(struct catalog *catalog, const char *source, struct error *error)
{
    const struct store_options *store = &catalog->options.store;
    struct volume_options options = {
        .confine_links = store->confine_links,
        .long_lived = catalog->options.live,
        .prefetch = store->has_prefetch ? store->prefetch : PREFETCH_DEFAULT,
        .maps = store->maps,
        .map_count = store->map_count,
        .excludes = store->excludes,
        .exclude_count = store->exclude_count,
        .log = catalog->log,
    };
    bool remote = remote_is_url(source);
    struct backend *backend = (remote ? open_url : open_path)(catalog, source, error);

    if (!backend || !(catalog->context.volume = volume_new(backend, &options, error)) ||
        (!remote && allow_hub_files(catalog, error) < 0) || trust_prepare(catalog, error) < 0 ||
        volume_scan(catalog->context.volume, "", !catalog->context.named, error) < 0)
        return -1;
    if (!remote && catalog->context.named && format_role(catalog->context.named) != ROLE_WEIGHTS &&
        scan_below_manifest(catalog, error) < 0)
        return -1;
    for (size_t i = 0; i < catalog->options.derive.lora_count; i++) {
        const char *given = catalog->options.derive.loras[i].text;

        if (!remote_is_url(given) &&
            allow_adapter(catalog, given, &catalog->adapters[i], error) < 0)
            return fail_within(error, "lora=");
    }
    return open_ledger(catalog, error);
}

/* manifest=, pin= and signatures: which one manifest is trusted, and that it is the one the user
 * meant. */
#include <stdlib.h>
#include <string.h>

#include "discover/internal.h"
#include "util/checked.h"
#include "util/path.h"
#include "verify/check.h"
#include "verify/signature/signature.h"

static int digest_file(struct source *source, enum digest_kind kind, struct digest *digest,
                       struct error *error)
{
    uint64_t size = source_found_size(source);
    struct hasher *hasher = hasher_new(kind, size);
    uint8_t *bytes = malloc(BLOCK_BYTES);
    int result = bytes ? 0 : fail_memory(error);

    /* An empty or missing file is read too, so that its fault shows. */
    for (uint64_t at = 0; result == 0 && (at < size || at == 0); at += BLOCK_BYTES) {
        size_t length = (size_t)min_u64(BLOCK_BYTES, size - at);

        result = source_read_unverified(source, at, length, bytes, error);
        hasher_add(hasher, bytes, result == 0 ? length : 0);
    }
    free(bytes);
    return !hasher_finish(hasher, digest) && result == 0 ? fail_memory(error) : result;
}

static const char *option_for(const struct catalog *catalog)
{
    return catalog->workshop.keys ? "signature=" : catalog->trusted_path ? "manifest=" : "pin=";
}

int trust_prepare(struct catalog *catalog, struct error *error)
{
    const struct tree_options *options = &catalog->options;
    bool is_signed = options->key || options->ca;
    const char *given = is_signed ? options->signature : options->manifest;
    struct buf path = {0};

    if (is_signed &&
        !(catalog->workshop.keys = signature_keys_load(options->key, options->ca, error)))
        return -1;
    catalog->trusted_path = is_signed ? SIGNATURE_NAME : NULL;
    if (!given)
        return 0;
    int result = volume_allow_given(catalog->volume, given, &path, error);
    if (result == 0 && !(catalog->trusted_path = arena_string(&catalog->arena, buf_text(&path))))
        result = fail_memory(error);
    buf_free(&path);
    if (result < 0 && is_signed && error->code == ENOENT)
        error->code = EKEYREJECTED;
    return result < 0 ? fail_within(error, is_signed ? "signature=" : "manifest=") : 0;
}

static int digest_path(struct catalog *catalog, const char *path, enum digest_kind kind,
                       struct digest *digest, struct error *error)
{
    struct store *store = store_new(catalog->workshop.ledger, STORE_PASSING);
    struct source *source = store ? store_source(store, path) : NULL;
    int result = source ? digest_file(source, kind, digest, error) : fail_memory(error);

    store_free(store);
    return result;
}

static int by_name(struct catalog *catalog, struct digest *digest, struct error *error)
{
    const struct tree_options *options = &catalog->options;
    const char *name = options->manifest ? options->manifest : catalog->trusted_path;
    bool pinned = options->pin.kind != DIGEST_NONE;

    if (digest_path(catalog, catalog->trusted_path, pinned ? options->pin.kind : DIGEST_SHA256,
                    digest, error) < 0) {
        if (catalog->workshop.keys && error->code == ENOENT)
            error_set(
                error, EKEYREJECTED,
                "is missing, so SOURCE is not signed; give signature=FILE if it is elsewhere");
        return fail_within(error, "%s", name);
    }
    if (pinned && !digest_equal(digest, &options->pin))
        return fail_code(
            error, EKEYREJECTED,
            "%s: does not match the pin: its digest is %s:%s; it has changed since it was pinned",
            name, digest_name(digest->kind), digest_hex(digest).text);
    return 0;
}

/* The files that would be read as manifests, outermost first. None has been read yet. */
static int find_manifests(struct catalog *catalog, struct arena *arena, path_list *paths,
                          struct error *error)
{
    site_list sites = {0};

    catalog_lock(catalog);
    int result = sites_copy(catalog, &sites, true, error);
    for (size_t i = 0; i < sites.count && result == 0; i++) {
        struct site *site = sites.items[i];

        result = site_open(catalog, site, error);
        for (size_t j = 0; j < site->documents.count && result == 0; j++) {
            const char *path = arena_string(arena, site->documents.items[j]->subject.path);

            result = path && VEC_PUSH(paths, path) ? 0 : fail_memory(error);
        }
    }
    sites_free(&sites);
    catalog_unlock(catalog);
    return result < 0 || !catalog->named || format_role(catalog->named) == ROLE_WEIGHTS ||
                   VEC_PUSH(paths, catalog->named)
               ? result
               : fail_memory(error);
}

static int by_pin(struct catalog *catalog, struct digest *digest, struct error *error)
{
    const struct digest *pin = &catalog->options.pin;
    path_list paths = {0};
    int result = find_manifests(catalog, &catalog->arena, &paths, error);

    for (size_t i = 0; i < paths.count && result == 0 && !catalog->trusted_path; i++) {
        if (digest_path(catalog, paths.items[i], pin->kind, digest, error) < 0)
            result = error->code == ENOMEM ? -1 : 0;
        else if (digest_equal(digest, pin))
            catalog->trusted_path = paths.items[i];
    }
    free(paths.items);
    if (result == 0 && !catalog->trusted_path)
        return fail_code(error, EKEYREJECTED,
                         "pin=%s:%s matches no manifest in SOURCE; it has changed since it was "
                         "pinned, or needs manifest=FILE",
                         digest_name(pin->kind), digest_hex(pin).text);
    return result;
}

/* The claim on the manifest itself shows that what was parsed is what the pin was compared with. */
static int read_trusted(struct reading *reading, const struct claim *claim, struct error *error)
{
    struct need need = {.source = store_source(reading->store, reading->subject.path),
                        .kind = NEED_INDEX};

    if (!need.source)
        return fail_memory(error);
    if (source_claim(need.source, claim, error) < 0 || reading_read(reading, NULL, error) < 0)
        return -1;
    if (!reading->recognised)
        return fail(error, "%s: is not a manifest, a checksum list or a seal",
                    reading->subject.path);
    if (needs_check(&(need_list){&need, 1, 1}, error) == 0)
        return 0;
    if (error->code == EINVAL)
        error->code = EKEYREJECTED;
    return -1;
}

/* Which files mark a folder depends on the manifest, so the sites start afresh. */
static int install(struct catalog *catalog, struct reading *reading, struct error *error)
{
    catalog_lock(catalog);
    sites_close(catalog);
    catalog->trusted_candidate = candidate_new(&reading->subject);
    int result = catalog->trusted_candidate
                     ? candidate_install(catalog, catalog->trusted_candidate, reading, error)
                     : fail_memory(error);
    if (!catalog->trusted_candidate)
        retire_later(catalog, reading);
    catalog->trusted = result == 0 ? reading : NULL;
    catalog_unlock(catalog);
    return result < 0 ? -1 : sites_start(catalog, error);
}

int trust_choose(struct catalog *catalog, struct error *error)
{
    struct claim claim = {.origin = option_for(catalog), .trusted = true};

    if (!catalog->options.store.trusted_only)
        return 0;
    if ((catalog->trusted_path ? by_name : by_pin)(catalog, &claim.digest, error) < 0)
        return -1;
    const char *path = catalog->trusted_path;
    struct subject_file subject = {
        .kind = READ_DOCUMENT,
        .path = path,
        .shown_path = path,
        .stem = "",
        .hint = manifest_hint(path_name(path)) == HINT_SEAL ? HINT_SEAL : HINT_POSSIBLE,
        .given = catalog->named && strcmp(path, catalog->named) == 0,
        .trusted = true};
    struct reading *reading = reading_new(&catalog->workshop, &subject);
    if (!reading)
        return fail_memory(error);
    if (read_trusted(reading, &claim, error) == 0)
        return install(catalog, reading, error);
    reading_retire(reading);
    return -1;
}

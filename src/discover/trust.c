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
    return catalog->context.keys         ? "signature="
           : catalog->facts.trusted_path ? "manifest="
                                         : "pin=";
}

int trust_prepare(struct catalog *catalog, struct error *error)
{
    const struct tree_options *options = &catalog->options;
    bool is_signed = options->key || options->ca;
    const char *given = is_signed ? options->signature : options->manifest;

    if (is_signed &&
        !(catalog->context.keys = signature_keys_load(options->key, options->ca, error)))
        return -1;
    catalog->facts.trusted_path = is_signed ? SIGNATURE_NAME : NULL;
    if (!given || allow_given(catalog, given, &catalog->facts.trusted_path, error) == 0)
        return 0;
    if (is_signed && error->code == ENOENT)
        error->code = EKEYREJECTED;
    return fail_within(error, is_signed ? "signature=" : "manifest=");
}

static int digest_path(struct catalog *catalog, const char *path, enum digest_kind kind,
                       struct digest *digest, struct error *error)
{
    struct store *store = store_new(catalog->context.ledger, STORE_PASSING);
    struct source *source = store ? store_source(store, path) : NULL;
    int result = source ? digest_file(source, kind, digest, error) : fail_memory(error);

    store_free(store);
    return result;
}

static int by_name(struct catalog *catalog, struct digest *digest, struct error *error)
{
    const struct tree_options *options = &catalog->options;
    const char *name = options->manifest ? options->manifest : catalog->facts.trusted_path;
    bool pinned = options->pin.kind != DIGEST_NONE;

    if (digest_path(catalog, catalog->facts.trusted_path,
                    pinned ? options->pin.kind : DIGEST_SHA256, digest, error) < 0) {
        if (catalog->context.keys && error->code == ENOENT)
            error_set(
                error, EKEYREJECTED,
                "is missing, so SOURCE is not signed; give signature=FILE if it is elsewhere");
        return fail_within(error, "%s", name);
    }
    if (pinned && !digest_equal(digest, &options->pin))
        return fail_code(
            error, EKEYREJECTED, "%s: does not match the pin: its digest is %s:%s; %s", name,
            digest_name(digest->kind), digest_hex(digest).text,
            catalog->context.keys
                ? "beside key= or ca=, pin= is the signature's own digest, not a seal's"
                : "it has changed since it was pinned");
    return 0;
}

/* The files that would be read as manifests. None has been read yet. */
static int find_manifests(struct catalog *catalog, path_list *paths, struct error *error)
{
    const struct folder *folder;
    const struct file *file;
    int result = 0;

    catalog_lock(catalog);
    for (size_t at = 0; (folder = map_next(&catalog->folders, &at));) {
        for (size_t inner = 0; (file = map_next(&folder->files, &inner));) {
            if (class_is_document(&file->class) &&
                format_role(path_name(file->path)) != ROLE_WEIGHTS)
                result |= paths_add(paths, &catalog->arena, file->path, error);
        }
    }
    catalog_unlock(catalog);
    paths_sort(paths);
    return result;
}

static int by_pin(struct catalog *catalog, struct digest *digest, struct error *error)
{
    const struct digest *pin = &catalog->options.pin;
    path_list paths = {0};
    int result = find_manifests(catalog, &paths, error);

    for (size_t i = 0; i < paths.count && result == 0 && !catalog->facts.trusted_path; i++) {
        if (digest_path(catalog, paths.items[i], pin->kind, digest, error) < 0)
            result = error->code == ENOMEM ? -1 : 0;
        else if (digest_equal(digest, pin))
            catalog->facts.trusted_path = paths.items[i];
    }
    free(paths.items);
    if (result == 0 && !catalog->facts.trusted_path)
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

static int note_vouched(struct catalog *catalog, const struct reading *trusted, struct error *error)
{
    const source_list *listed = store_sources(trusted->store);

    for (size_t i = 0; i < listed->count; i++) {
        const char *path = source_path(listed->items[i]);

        if (source_vouched_for(listed->items[i]) &&
            !map_add(&catalog->context.vouched, path, (void *)path))
            return fail_memory(error);
    }
    return 0;
}

int trust_choose(struct catalog *catalog, struct error *error)
{
    struct claim claim = {.origin = option_for(catalog), .trusted = true};

    if (!catalog->options.store.trusted_only)
        return 0;
    if ((catalog->facts.trusted_path ? by_name : by_pin)(catalog, &claim.digest, error) < 0)
        return -1;
    const char *path = catalog->facts.trusted_path;
    struct subject subject = {
        .kind = READ_DOCUMENT,
        .path = path,
        .shown_path = path,
        .hint = manifest_hint(path_name(path)) == HINT_SEAL ? HINT_SEAL : HINT_POSSIBLE,
        .given = catalog->context.named && strcmp(path, catalog->context.named) == 0,
        .trusted = true};
    struct reading *reading = reading_new(&catalog->context, &subject);
    if (!reading)
        return fail_memory(error);
    if (read_trusted(reading, &claim, error) == 0) {
        catalog->trusted = reading;
        catalog->facts.signer = reading->findings.signer;
        return note_vouched(catalog, reading, error);
    }
    reading_retire(reading);
    return -1;
}

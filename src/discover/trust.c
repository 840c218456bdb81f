/* manifest= and pin=: which one manifest is trusted, and that it is the one the user meant. */
#include <stdlib.h>
#include <string.h>

#include "tree/internal.h"
#include "util/checked.h"
#include "util/path.h"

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

static int by_name(struct build *build, struct named_file *entry, struct digest *digest)
{
    const struct tree_options *options = &build->tree->options;
    bool pinned = options->pin.kind != DIGEST_NONE;

    entry->source = store_user_source(build->store, options->manifest, build->error);
    if (!entry->source)
        return fail_within(build->error, "manifest=");
    entry->path = source_path(entry->source);
    if (digest_file(entry->source, pinned ? options->pin.kind : DIGEST_SHA256, digest,
                    build->error) < 0)
        return fail_within(build->error, "%s", options->manifest);
    if (pinned && !digest_equal(digest, &options->pin))
        return fail_code(build->error, EKEYREJECTED,
                         "%s: does not match the pin: its digest is %s:%s; it has changed since it "
                         "was pinned",
                         options->manifest, digest_name(digest->kind), digest_hex(digest).text);
    return 0;
}

static int by_pin(struct build *build, struct named_file *entry, struct digest *digest)
{
    const struct digest *pin = &build->tree->options.pin;
    candidate_list candidates = {0};
    int result = find_candidates(build, &candidates);

    if (result == 0 && build->named && source_found_size(build->named) <= MANIFEST_BYTES_MAX &&
        !VEC_PUSH(&candidates,
                  (struct candidate){{source_path(build->named), build->named, NULL}, HINT_NONE}))
        result = fail_memory(build->error);
    for (size_t i = 0; i < candidates.count && result == 0 && !entry->source; i++) {
        if (digest_file(candidates.items[i].entry.source, pin->kind, digest, build->error) < 0)
            result = build->error->code == ENOMEM ? -1 : 0;
        else if (digest_equal(digest, pin))
            *entry = candidates.items[i].entry;
    }
    free(candidates.items);
    if (result == 0 && !entry->source)
        return fail_code(build->error, EKEYREJECTED,
                         "pin=%s:%s matches no manifest in SOURCE; it has changed since it was "
                         "pinned, or needs manifest=FILE",
                         digest_name(pin->kind), digest_hex(pin).text);
    return result;
}

int trust_choose(struct build *build)
{
    struct tree *tree = build->tree;
    struct claim claim = {.origin = tree->options.manifest ? "manifest=" : "pin=", .trusted = true};
    struct named_file entry = {0};

    if (!tree->options.store.trusted_only)
        return 0;
    if ((tree->options.manifest ? by_name : by_pin)(build, &entry, &claim.digest) < 0 ||
        source_claim(entry.source, &claim, build->error) < 0)
        return -1;
    tree->trusted = entry.source;
    enum manifest_hint hint = manifest_hint(path_name(entry.path));
    int result = read_text_file(build, &entry, hint == HINT_SEAL ? hint : HINT_POSSIBLE);
    if (result == 0)
        return fail(build->error, "%s: is not a manifest, a checksum list or a seal", entry.path);
    return result < 0 ? -1 : 0;
}

int trust_confirm(struct build *build)
{
    struct need need = {.source = build->tree->trusted, .kind = NEED_INDEX};
    need_list needs = {&need, 1, 1};

    if (!need.source || store_check(build->store, &needs, true, build->error) == 0)
        return 0;
    if (build->error->code == EINVAL)
        build->error->code = EKEYREJECTED;
    return -1;
}

/* An OpenSSF model.sig: a list of digests, whose signature is checked if the user gave keys. */
#include <stdlib.h>
#include <string.h>

#include "manifest/hub.h"
#include "manifest/kind.h"
#include "util/checked.h"
#include "util/path.h"
#include "util/text.h"
#include "verify/signature/signature.h"

#define STATEMENT_TYPE "https://in-toto.io/Statement/v1"
#define CURRENT_TYPE "https://model_signing/signature/v1"
#define SIGNED_TYPE CURRENT_TYPE ".0"
#define EARLIER_TYPE "https://model_signing/Digests/v0.1"

enum {
    SMALL_FILE_BYTES = 1 << 20
};

struct statement {
    struct manifest *manifest;
    const cJSON *root;
    const cJSON *subject;
    const cJSON *serialization;
    bool sharded; /* it has the digests of ranges */
    struct arena arena;
    claim_list claims;
};

static bool has_text(const cJSON *object, const char *key, const char *text)
{
    const char *found = json_get_string(object, key);

    return found && strcmp(found, text) == 0;
}

static int read_digest(const cJSON *resource, const char *name, struct digest *digest,
                       struct error *error)
{
    const cJSON *value = json_get(resource, "digest");
    const char *algorithm = json_get_string(resource, "algorithm");

    /* The earlier type files each digest under "sha256", and names the real algorithm beside it. */
    if (cJSON_IsObject(value)) {
        algorithm = json_get_string(json_get(resource, "annotations"), "actual_hash_algorithm");
        value = value->child;
        if (algorithm && starts_with(algorithm, "file-"))
            algorithm += strlen("file-");
        if (!algorithm && value)
            algorithm = value->string;
    }
    if (!algorithm)
        return fail(error, "the digest of %.300s has no algorithm", name);
    const char *sharded = strstr(algorithm, "-sharded"), *digits = cJSON_GetStringValue(value);
    enum digest_kind kind =
        digest_kind_named(algorithm, sharded ? (size_t)(sharded - algorithm) : strlen(algorithm));
    if (kind == DIGEST_NONE)
        return fail(error, "the digest of %.300s is by %.40s, which is not supported", name,
                    algorithm);
    if (!digits || !digest_parse(digits, strlen(digits), kind, digest))
        return fail(error, "the digest (%.40s) of %.300s is malformed", algorithm, name);
    return 0;
}

/* Cuts ":NUMBER" from the end of a name. */
static bool cut_number(char *name, uint64_t *number)
{
    char *colon = strrchr(name, ':');

    if (!colon || !parse_u64(colon + 1, strlen(colon + 1), number))
        return false;
    *colon = '\0';
    return true;
}

/* A model that is one file lists it as ".". Under a signature, that is what the user named. */
static const char *only_file(const struct statement *statement)
{
    const struct manifest *manifest = statement->manifest;
    const char *name = json_get_string(statement->subject, "name");

    return manifest->keys && manifest->only_file ? manifest->only_file : name ? name : ".";
}

static int add_resource(struct statement *statement, const cJSON *resource, struct error *error)
{
    const char *written = json_get_string(resource, "name");
    struct claim claim = {.partial = statement->sharded};

    if (!written)
        return fail(error, "lists a resource without a name");
    char *name = arena_string(&statement->arena, written);
    if (!name)
        return fail_memory(error);
    if (read_digest(resource, written, &claim.digest, error) < 0)
        return -1;
    if (claim.partial && (!cut_number(name, &claim.end) || !cut_number(name, &claim.start) ||
                          claim.start > claim.end))
        return fail(error, "%.300s is not a path and a range", written);
    struct listed_claim listed = {strcmp(name, ".") == 0 ? only_file(statement) : name, claim};
    return VEC_PUSH(&statement->claims, listed) ? 0 : fail_memory(error);
}

static int compare_ranges(const void *a, const void *b)
{
    const struct listed_claim *x = a, *y = b;
    int order = strcmp(x->path, y->path);

    return order ? order : (x->claim.end > y->claim.end) - (x->claim.end < y->claim.end);
}

/* A file's ranges must follow each other from 0, and a size makes the last end with the file. */
static int tile_ranges(claim_list *claims, struct error *error)
{
    uint64_t end = 0;

    VEC_SORT(claims, compare_ranges);
    for (size_t i = 0, count = claims->count; i < count; i++) {
        struct listed_claim range = claims->items[i];

        if (range.claim.start != end)
            return fail(error, "the ranges of %.300s leave a gap, or overlap", range.path);
        end = range.claim.end;
        if (i + 1 < count && strcmp(claims->items[i + 1].path, range.path) == 0)
            continue;
        if (!VEC_PUSH(claims, (struct listed_claim){range.path, {.has_size = true, .size = end}}))
            return fail_memory(error);
        end = 0;
    }
    return 0;
}

/* The subject's digest is that of the resources' digests, in the order in which they are listed. */
static int check_subject(const struct statement *statement, struct error *error)
{
    const char *digits = json_get_string(json_get(statement->subject, "digest"), "sha256");
    struct hasher *hasher = hasher_new(DIGEST_SHA256, 0);
    struct digest found, expected;

    for (size_t i = 0; i < statement->claims.count; i++) {
        const struct digest *digest = &statement->claims.items[i].claim.digest;

        hasher_add(hasher, digest->bytes, digest_size(digest->kind));
    }
    if (!hasher_finish(hasher, &found))
        return hasher_failure(DIGEST_SHA256, error);
    if (!digits || statement->subject->next ||
        !digest_parse(digits, strlen(digits), DIGEST_SHA256, &expected) ||
        !digest_equal(&found, &expected))
        return fail(error, "its one subject should have the digest of its resources, and does not");
    return 0;
}

static int check_signed(const struct statement *statement, struct error *error)
{
    if (!has_text(statement->root, "_type", STATEMENT_TYPE) ||
        !has_text(statement->root, "predicateType", SIGNED_TYPE))
        return fail(error, "what was signed is not a statement of the type " SIGNED_TYPE);
    if (!statement->sharded && !has_text(statement->serialization, "method", "files"))
        return fail(error, "its method is neither \"files\" nor \"shards\"");
    return check_subject(statement, error);
}

static bool ignore(struct manifest *manifest, const char *written)
{
    struct buf path = {0};
    bool inside = written[0] != '/' && path_resolve(&path, written, 0) && path.length > 0;
    char *kept = inside ? arena_string(manifest->arena, path.data) : NULL;
    bool done =
        !path.failed && (!inside || (kept && map_add(&manifest->findings->ignored, kept, kept)));

    buf_free(&path);
    return done;
}

/* What git and "hf download --local-dir" leave beside a model was never part of it. */
static int record_signing(const struct statement *statement, const char *signer,
                          struct error *error)
{
    static const char *const of_tools[] = {".git", ".gitattributes", ".github", ".gitignore",
                                           ".cache/huggingface"};
    struct manifest *manifest = statement->manifest;
    const cJSON *item;
    bool done = true;

    for (size_t i = 0; i < COUNT_OF(of_tools); i++)
        done &= ignore(manifest, of_tools[i]);
    cJSON_ArrayForEach (item, json_get(statement->serialization, "ignore_paths"))
        done &= !cJSON_IsString(item) || ignore(manifest, item->valuestring);
    manifest->findings->omits_empty_files = statement->sharded;
    manifest->findings->signer = arena_string(manifest->arena, signer);
    return done && manifest->findings->signer ? 0 : fail_memory(error);
}

static bool has_other_content(struct source *file, const struct digest *signed_digest)
{
    size_t size = (size_t)source_found_size(file);
    uint8_t *bytes = malloc(size + 1);
    struct error unused;
    struct digest found;
    struct hasher *hasher = bytes && source_read_unverified(file, 0, size, bytes, &unused) == 0
                                ? hasher_new(signed_digest->kind, size)
                                : NULL;

    hasher_add(hasher, bytes, size);
    free(bytes);
    return hasher_finish(hasher, &found) && !digest_equal(&found, signed_digest);
}

/* As far as can be told without reading a large file. */
static bool contradicts_hub(struct source *file, const struct claim *claim,
                            const struct digest *hub)
{
    uint64_t size = source_found_size(file);

    if (claim->has_size)
        return claim->size != size;
    if (claim->partial && (claim->start > 0 || claim->end != size))
        return false;
    if (claim->digest.kind == hub->kind)
        return !digest_equal(&claim->digest, hub);
    return size <= SMALL_FILE_BYTES && has_other_content(file, &claim->digest);
}

/*
 * A model that is uploaded anew often keeps the signature of the one that it came from. Unless the
 * user asked for the signature, the Hub's digests then count alone.
 */
static void yield_to_hub(struct manifest *manifest, claim_list *claims)
{
    const char *differs = NULL;
    struct digest hub;
    size_t kept = 0;

    for (size_t i = 0; i < claims->count && !differs; i++) {
        const struct listed_claim *listed = &claims->items[i];
        struct source *file = store_resolve(manifest->store, manifest->folder, listed->path);

        if (file && source_present(file) && hub_digest_of(manifest, file, &hub) &&
            contradicts_hub(file, &listed->claim, &hub))
            differs = listed->path;
    }
    if (!differs)
        return;
    manifest_note(manifest,
                  "is stale, or was copied from another model: it does not match the Hub's %.300s, "
                  "so the Hub's digests are used instead",
                  differs);
    for (size_t i = 0; i < claims->count; i++) {
        struct source *file =
            store_resolve(manifest->store, manifest->folder, claims->items[i].path);

        if (!file || (source_present(file) && !hub_digest_of(manifest, file, &hub)))
            claims->items[kept++] = claims->items[i];
    }
    claims->count = kept;
}

static int read_statement(struct statement *statement, struct error *error)
{
    const char *type = json_get_string(statement->root, "predicateType");
    const cJSON *predicate = json_get(statement->root, "predicate"), *item;
    const cJSON *subjects = json_get(statement->root, "subject");
    bool current = type && starts_with(type, CURRENT_TYPE);

    if (!current && !has_text(statement->root, "predicateType", EARLIER_TYPE))
        return fail(error, "has the unsupported predicate type \"%.200s\"", type ? type : "");
    statement->subject = cJSON_GetArrayItem(subjects, 0);
    statement->serialization = json_get(predicate, "serialization");
    statement->sharded = has_text(statement->serialization, "method", "shards");
    const cJSON *resources = current ? json_get(predicate, "resources") : subjects;
    cJSON_ArrayForEach (item, resources) {
        if (add_resource(statement, item, error) < 0)
            return -1;
    }
    if (statement->claims.count == 0)
        return fail(error, "lists no file");
    if ((statement->manifest->keys && check_signed(statement, error) < 0) ||
        (statement->sharded && tile_ranges(&statement->claims, error) < 0))
        return -1;
    if (!statement->manifest->keys && !statement->manifest->trusted)
        yield_to_hub(statement->manifest, &statement->claims);
    return manifest_claim_all(statement->manifest, &statement->claims, error);
}

static int read_payload(struct manifest *manifest, const struct buf *payload, const char *signer,
                        struct error *error)
{
    cJSON *root = json_load(payload->data, payload->length, error);
    struct statement statement = {.manifest = manifest, .root = root};
    int result = root ? read_statement(&statement, error) : fail_within(error, "its payload");

    if (result == 0 && manifest->keys)
        result = record_signing(&statement, signer, error);
    free(statement.claims.items);
    arena_free(&statement.arena);
    cJSON_Delete(root);
    return result;
}

/* The payload is decoded once: the bytes that are verified are the bytes that are parsed. */
static enum manifest_result read_bundle(struct manifest *manifest,
                                        struct manifest_document *document, struct error *error)
{
    struct buf payload = {0}, signer = {0};
    int result = signature_payload(document->root, &payload, error);

    if (result == 0 && manifest->keys)
        result = signature_verify(manifest->keys, document->root, &payload, &signer, error);
    if (result == 0)
        result = read_payload(manifest, &payload, buf_text(&signer), error);
    buf_free(&payload);
    buf_free(&signer);
    return result;
}

static enum manifest_hint hint(const char *name)
{
    return is_one_of(path_extension(name), "sig sigstore") ? HINT_POSSIBLE : HINT_NONE;
}

const struct manifest_kind sigstore_kind = {.form = FORM_JSON,
                                            .key = "dsseEnvelope",
                                            .marks = {"\"dsseEnvelope\""},
                                            .checks_signature = true,
                                            .hint = hint,
                                            .read = read_bundle};

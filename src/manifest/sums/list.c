/*
 * Checksum lists and sidecars, whatever wrote them. A line, or a record of several lines, that has
 * one digest and one name is a claim. Other lines are harmless, unless they hold a digest.
 */
#include <stdlib.h>
#include <string.h>

#include "manifest/kind.h"
#include "manifest/sums/line.h"
#include "manifest/sums/list_name.h"
#include "util/checked.h"
#include "util/path.h"
#include "util/text.h"

enum {
    SPACED_BYTES_MIN = 16
};

/* A name and its digests, from lines that each have only one or the other. */
struct record {
    struct sums_line naming; /* the line with the name, if named */
    bool named;
    bool name_first;
    bool name_is_firm; /* only a labelled name replaces it */
    struct digest digests[DIGEST_KINDS];
    size_t digest_count;
    size_t line_number; /* of the first digest */
};

struct list {
    struct manifest *manifest;
    struct sums_context context;
    struct arena arena;
    struct buf name;
    struct record record;
    claim_list claims; /* a path is "" for a digest that has no name */
    size_t first_nameless, unusable, first_unusable;
    bool convincing; /* it has a formal line, or one about a file that is there */
    bool failed;     /* memory ran out */
};

static void count_unusable(struct list *list, size_t line_number)
{
    if (list->unusable++ == 0 || line_number < list->first_unusable)
        list->first_unusable = line_number;
}

/* The text lasts until the next call. */
static const char *text_of(struct list *list, const struct sums_line *line, struct span name)
{
    buf_truncate(&list->name, 0);
    for (const char *at = name.start; at < name.end; at++) {
        bool escape = line->escaped && *at == '\\' && at + 1 < name.end;

        at += escape;
        buf_putc(&list->name, (char)(escape && *at == 'n'   ? '\n'
                                     : escape && *at == 'r' ? '\r'
                                                            : *at));
    }
    list->failed |= list->name.failed;
    return buf_text(&list->name);
}

static bool is_there(struct list *list, const struct sums_line *line, struct span name)
{
    return span_length(name) > 0 && manifest_finds(list->manifest, text_of(list, line, name));
}

static bool ends_alike(struct span a, struct span b)
{
    size_t length = (size_t)min_u64(span_length(a), span_length(b));

    return memcmp(a.end - length, b.end - length, length) == 0;
}

/* The reading that names a file, unless another part of the line names another. Else empty. */
static struct span find_present(struct list *list, const struct sums_line *line)
{
    struct span found = {0};

    if (line->form == LINE_FORMAL && line->reading_count > 0 &&
        is_there(list, line, line->readings[0]))
        return line->readings[0];
    /* Under trust, whoever adds a file must not get to choose what a line means. */
    if (manifest_is_exact(list->manifest))
        return is_there(list, line, line->name) ? line->name : found;
    for (size_t i = 0; i < line->reading_count; i++) {
        struct span reading = line->readings[i];

        if ((found.start && reading.start < found.end && found.start < reading.end) ||
            !is_there(list, line, reading))
            continue;
        /* A table may have both a name and a path. */
        if (found.start && !ends_alike(found, reading))
            return (struct span){0};
        if (span_length(reading) > span_length(found))
            found = reading;
    }
    return found;
}

static void add_claims(struct list *list, const char *path, const struct digest *digests,
                       size_t count)
{
    path = arena_string(&list->arena, path);
    for (size_t i = 0; i < count; i++)
        list->failed |=
            !path || !VEC_PUSH(&list->claims, (struct listed_claim){path, {.digest = digests[i]}});
}

/* False if the line has no name: no file is there, and its text is not surely that of a file. */
static bool claim_named(struct list *list, const struct sums_line *line,
                        const struct digest *digests, size_t count)
{
    struct span name = find_present(list, line);
    bool cut = span_length(line->name) > 3 && memcmp(line->name.end - 3, "...", 3) == 0;

    list->convincing |= span_length(name) > 0 || (line->form == LINE_FORMAL && line->name.start);
    if (span_length(name) == 0 && (line->form != LINE_FREE || cut || looks_like_file(line->name)))
        name = line->name;
    if (span_length(name) > 0)
        add_claims(list, text_of(list, line, name), digests, count);
    return span_length(name) > 0;
}

static void close_record(struct list *list)
{
    struct record *record = &list->record;

    if (record->digest_count > 0 && !record->named) {
        add_claims(list, "", record->digests, record->digest_count);
        if (!list->first_nameless)
            list->first_nameless = record->line_number;
    } else if (record->digest_count > 0 &&
               !claim_named(list, &record->naming, record->digests, record->digest_count)) {
        count_unusable(list, record->line_number);
    }
    record->named = false;
    record->digest_count = 0;
}

static void record_digest(struct list *list, const struct digest *digest, size_t line_number)
{
    struct record *record = &list->record;
    bool ended = record->named && !record->name_first;

    for (size_t i = 0; i < record->digest_count; i++)
        ended |= record->digests[i].kind == digest->kind;
    if (ended)
        close_record(list);
    if (record->digest_count == 0)
        record->line_number = line_number;
    record->digests[record->digest_count++] = *digest;
}

static bool is_comment(const char *text)
{
    return *text == '#' || *text == ';';
}

/* "# made by hash.py" names no file, but "## model.bin" is a heading. */
static void record_name(struct list *list, const struct sums_line *line, const char *text)
{
    struct record *record = &list->record;
    bool remark = is_comment(text) && !starts_with(text, "##");
    bool labelled = line->form == LINE_LABELLED && !remark;
    bool like_file = (looks_like_file(line->name) && !remark) ||
                     (!manifest_is_exact(list->manifest) && is_there(list, line, line->name));
    bool was_labelled = record->named && record->naming.form == LINE_LABELLED;

    if (!like_file && (!labelled || (record->named && record->name_is_firm)))
        return;
    if (!labelled && was_labelled && record->digest_count == 0)
        return;
    /* A name without a label, before the first of records that have one, was a title. */
    if (record->named && record->digest_count > 0 &&
        !(labelled && !was_labelled && record->name_first))
        close_record(list);
    record->naming = *line;
    record->named = true;
    record->name_first = record->digest_count == 0;
    record->name_is_firm = like_file && record->name_first;
}

/* A commit's id has the shape of a SHA-1, and a title may well give it. */
static bool gives_revision(const struct sums_line *line, const char *text)
{
    return line->digest_count == 1 && line->digests[0].kind == DIGEST_SHA1 &&
           has_any_of(text, "commit revision");
}

/* Older versions of certutil print "04 c4 d0". */
static void close_up_bytes(char *text)
{
    size_t count = 0;

    while (hex_span(text + 3 * count) == 2 && text[3 * count + 2] == ' ')
        count++;
    const char *rest = text + 3 * count;
    size_t last = hex_span(rest);
    if (count + 1 < SPACED_BYTES_MIN || (last != 0 && last != 2) || rest[last])
        return;
    for (size_t i = 0; i < count; i++)
        memmove(text + 2 * i, text + 3 * i, 2);
    memmove(text + 2 * count, rest, last + 1);
}

static void read_line(struct list *list, char *text, size_t number)
{
    struct sums_line line;

    close_up_bytes(text);
    sums_line_parse(text, &list->context, &line);
    if (line.digest_count == 0 && !line.spoilt) {
        record_name(list, &line, text);
    } else if (is_comment(text)) {
        return;
    } else if (line.spoilt) {
        count_unusable(list, number);
        list->convincing |= span_length(find_present(list, &line)) > 0;
        /* It keeps its place in a record, so that its name goes to no other digest. */
        if (line.reading_count == 0)
            record_digest(list, &(struct digest){0}, number);
    } else if (span_length(line.name) == 0 && line.reading_count <= (line.form == LINE_FORMAL)) {
        for (size_t i = 0; i < line.digest_count; i++)
            record_digest(list, &line.digests[i], number);
    } else {
        close_record(list);
        if (!claim_named(list, &line, line.digests, line.digest_count) &&
            !gives_revision(&line, text))
            count_unusable(list, number);
    }
}

/* Whether a line belongs to a PGP signature round the list. */
static bool is_armour(const char *text, bool *inside)
{
    bool was_inside = *inside;

    if (starts_with(text, "-----BEGIN PGP SIGNATURE") || starts_with(text, "-----END PGP"))
        *inside = starts_with(text, "-----BEGIN");
    return was_inside || *inside;
}

/* A line may also end in a NUL, as with sha256sum -z. */
static void read_lines(struct list *list, struct buf *text)
{
    bool in_signature = false, in_heading = false;

    for (size_t at = 0, number = 1; at < text->length && !list->failed; number++) {
        char *line = text->data + at;
        size_t length = strcspn(line, "\r\n");

        at += length + 1 + (line[length] == '\r' && line[length + 1] == '\n');
        line[length] = '\0';
        /* Files that were joined keep their byte order marks. */
        line += starts_with(line, UTF8_MARK) ? strlen(UTF8_MARK) : 0;
        line += strspn(line, " \t");
        in_heading = starts_with(line, "-----BEGIN PGP SIGNED") ||
                     (in_heading && starts_with(line, "Hash: "));
        if (!is_armour(line, &in_signature) && !in_heading && *line)
            read_line(list, line, number);
    }
    close_record(list);
}

/* ---- Sidecars ---- */

/* The one name that the list has, or NULL. */
static const char *sole_name(const claim_list *claims)
{
    for (size_t i = 1; i < claims->count; i++) {
        if (strcmp(claims->items[i].path, claims->items[0].path) != 0)
            return NULL;
    }
    return claims->count > 0 && *claims->items[0].path ? claims->items[0].path : NULL;
}

static const char *keep_subject(struct list *list, const char *stem, const char *extension)
{
    if (!manifest_find_subject(list->manifest, stem, extension, &list->name))
        return NULL;
    const char *subject = arena_string(&list->arena, list->name.data);
    list->failed |= !subject;
    return subject;
}

/*
 * A sidecar is about the file that it is named after, if a line has no name, or that name in
 * another folder, or if its only name is of no file: the two were renamed, or the path was cut.
 */
static void apply_sidecar(struct list *list, const char *stem)
{
    struct manifest *manifest = list->manifest;
    const char *sole = manifest_is_exact(manifest) ? NULL : sole_name(&list->claims);
    const char *subject = keep_subject(list, stem, sole ? path_extension(sole) : "");
    size_t kept = 0;

    for (size_t i = 0; i < list->claims.count; i++) {
        struct listed_claim listed = list->claims.items[i];
        bool namesake = subject && strcmp(portable_name(listed.path), subject) == 0;

        list->convincing |= subject && !*listed.path;
        if (listed.claim.digest.kind == DIGEST_NONE)
            continue;
        if (!*listed.path) {
            listed.path = subject ? subject : *path_extension(stem) ? stem : NULL;
        } else if (subject && !manifest_is_exact(manifest) && (namesake || sole) &&
                   ((namesake && sole && is_absolute_anywhere(sole)) ||
                    !manifest_finds(manifest, listed.path))) {
            if (!namesake)
                manifest_note(manifest,
                              "lists %.300s, which is taken for %.300s, after which it is named",
                              listed.path, subject);
            listed.path = subject;
            list->convincing = true;
        }
        if (listed.path)
            list->claims.items[kept++] = listed;
        else
            count_unusable(list, list->first_nameless);
    }
    list->claims.count = kept;
}

/* Release notes may give the digests of files that were never meant to be here. */
static bool is_list(const struct list *list, const char *own)
{
    enum list_likeness likeness = list_name_likeness(own);

    if (list->claims.count > 0)
        return list->convincing || likeness >= NAME_HAS_WORD || list->manifest->trusted;
    if (list->unusable > 0)
        return list->convincing || likeness >= NAME_IS_WORD;
    return likeness == NAME_SURE;
}

static enum manifest_result conclude(struct list *list, const char *own, struct error *error)
{
    if (list->failed)
        return fail_memory(error);
    if (!is_list(list, own))
        return MANIFEST_OTHER;
    if (list->claims.count == 0)
        return fail(error,
                    "has no usable checksum line; a line is a digest%s, two spaces and a name",
                    list->context.by_name == DIGEST_BLAKE2B ? " of 512 bits" : "");
    if (list->unusable > 0)
        manifest_lost(list->manifest,
                      "line %zu is not one whole digest, of a supported kind, and one file name "
                      "(%zu such in all)",
                      list->first_unusable, list->unusable);
    return manifest_claim_all(list->manifest, &list->claims, error);
}

static enum manifest_result read_list(struct manifest *manifest, struct manifest_document *document,
                                      struct error *error)
{
    const char *own = document->name;
    struct list list = {.manifest = manifest, .context.by_name = list_name_algorithm(own)};
    char stem[NAME_MAX + 1];

    if (list_name_is_unsupported(own))
        return fail(error, "holds digests of a kind that is not supported; make a SHA256SUMS");
    read_lines(&list, &document->text);
    list_name_stem(own, stem);
    apply_sidecar(&list, stem);
    enum manifest_result result = conclude(&list, own, error);
    free(list.claims.items);
    buf_free(&list.name);
    arena_free(&list.arena);
    return result;
}

static enum manifest_hint hint(const char *name)
{
    enum list_likeness likeness = list_name_likeness(name);

    return likeness == NAME_SURE ? HINT_LIST : likeness == NAME_UNLIKE ? HINT_NONE : HINT_POSSIBLE;
}

const struct manifest_kind sums_kind = {.form = FORM_TEXT, .hint = hint, .read = read_list};

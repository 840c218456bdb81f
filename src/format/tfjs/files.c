#include "format/tfjs/files.h"

#include <stdlib.h>

#include "format/readers.h"
#include "format/record.h"
#include "source/lfs.h"
#include "util/checked.h"
#include "util/text.h"

static uint64_t size_of(const struct tfjs_files *files, size_t index)
{
    return files->starts[index + 1] - files->starts[index];
}

static bool is_pointer(struct source *source)
{
    uint64_t size = source_found_size(source);
    uint8_t head[LFS_HEAD_BYTES];
    struct error ignored;

    return size >= sizeof head && size <= LFS_POINTER_BYTES_MAX &&
           source_read_unverified(source, 0, sizeof head, head, &ignored) == 0 &&
           lfs_is_pointer(head, sizeof head, size);
}

int tfjs_files_open(struct tfjs_files *files, struct parse *parse, struct json_span paths)
{
    struct json_iter iter = json_iterate(paths);
    struct json_span path;

    *files = (struct tfjs_files){.parse = parse};
    for (struct json_iter counter = iter; json_next(&counter, NULL, &path);)
        files->count++;
    files->sources = arena_array(parse->arena, files->count, sizeof(struct source *));
    files->starts = calloc(files->count + 1, sizeof *files->starts);
    if (!files->sources || !files->starts)
        return fail_memory(parse->error);
    for (size_t i = 0; i < files->count && json_next(&iter, NULL, &path); i++) {
        int found = record_sibling(parse, path, &files->sources[i]);

        if (found <= 0)
            return found < 0
                       ? -1
                       : fail(parse->error, "lists the malformed path %.*s", SPAN_SHOWN(path));
        bool usable = source_present(files->sources[i]) && !is_pointer(files->sources[i]);
        uint64_t size = usable ? source_found_size(files->sources[i]) : 0;

        if (!range_fits(files->starts[i], size, INT64_MAX))
            return fail(parse->error, "lists files whose sizes overflow");
        files->starts[i + 1] = files->starts[i] + size;
        files->usable += usable && files->usable == i;
    }
    return 0;
}

/* The file that holds a byte of the group, or the last one. */
static size_t file_at(const struct tfjs_files *files, uint64_t offset)
{
    size_t low = 0, high = files->count - 1;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (files->starts[middle + 1] > offset)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static int fetch(void *context, uint64_t offset, size_t length, void *out, struct error *error)
{
    struct tfjs_files *files = context;

    files->measured = true;
    for (size_t done = 0; done < length;) {
        size_t file = file_at(files, offset + done);
        uint64_t within = offset + done - files->starts[file];
        size_t step = (size_t)min_u64(length - done, size_of(files, file) - within);

        if (source_read_header(files->sources[file], within, step, (uint8_t *)out + done, error) <
            0)
            return -1;
        done += step;
    }
    return 0;
}

struct cursor tfjs_files_cursor(struct tfjs_files *files, struct error *error)
{
    return cursor_over(fetch, files, 0, files->starts[files->usable], error);
}

/*
 * The converter cuts at one size. That size is taken as known if it is the largest file's, the
 * total fits it, no file is too long for it, and two files agree with it. Otherwise this is 0.
 */
static uint64_t infer_cut(const struct tfjs_files *files, uint64_t total)
{
    size_t last = files->count - 1, agreeing = 0;
    uint64_t cut = 0, before_last;

    for (size_t i = 0; i < last; i++)
        cut = max_u64(cut, size_of(files, i));
    if (!mul_u64(cut, last, &before_last) || before_last >= total || total - before_last > cut ||
        size_of(files, last) > total - before_last)
        return 0;
    for (size_t i = 0; i <= last; i++)
        agreeing += size_of(files, i) == (i < last ? cut : total - before_last);
    return agreeing >= 2 ? cut : 0;
}

/* The store then fails each file that is missing or of another size, and says why. */
static int claim_sizes(struct tfjs_files *files)
{
    struct claim claim = {.origin = source_path(files->parse->source), .has_size = true};

    files->even = !files->measured;
    for (size_t i = 0; i < files->count; i++) {
        claim.size = size_of(files, i);
        if (source_claim(files->sources[i], &claim, files->parse->error) < 0)
            return -1;
        files->even = files->even && (i + 1 == files->count || claim.size == size_of(files, 0));
    }
    files->trusted = files->starts[files->count];
    return 0;
}

static void doubt(struct tfjs_files *files, const uint64_t *total)
{
    const char *first = source_path(files->sources[0]);

    if (files->usable < files->count) {
        struct source *source = files->sources[files->usable];

        error_set(&files->doubt, EINVAL, "%s %s", source_path(source),
                  source_present(source) ? "is a Git LFS pointer; run \"git lfs pull\""
                                         : "is missing; " DOWNLOAD_AGAIN);
    } else if (total) {
        error_set(&files->doubt, EINVAL, "%s%s %s bytes, but the weights take %s; " DOWNLOAD_AGAIN,
                  first, files->count > 1 ? " and the files after it have" : " has",
                  grouped(files->starts[files->count]).text, grouped(*total).text);
    } else {
        error_set(&files->doubt, EINVAL, "a weight of unknown size hides the others in %s", first);
    }
    if (files->usable < files->count || (total && files->starts[files->count] < *total))
        parse_unfinished(files->parse, "%s", files->doubt.text);
    else
        parse_problem(files->parse, "%s", files->doubt.text);
    files->trusted = size_of(files, 0);
}

int tfjs_files_settle(struct tfjs_files *files, const uint64_t *total)
{
    if (files->count == 0) {
        error_set(&files->doubt, EINVAL, "a group of weights lists no files");
        if (!total || *total > 0)
            parse_problem(files->parse, "%s", files->doubt.text);
        return 0;
    }
    if (total && files->usable == files->count && files->starts[files->count] == *total)
        return claim_sizes(files);

    uint64_t cut = 0;
    if (total && !files->measured)
        cut = files->count > 1 ? infer_cut(files, *total) : size_of(files, 0) < *total ? *total : 0;
    if (cut == 0) {
        doubt(files, total);
        return 0;
    }
    for (size_t i = 0; i <= files->count; i++)
        files->starts[i] = min_u64(i * cut, *total);
    return claim_sizes(files);
}

const struct reader *tfjs_files_reader(const struct tfjs_files *files, uint64_t offset,
                                       uint64_t size, struct source **source)
{
    struct arena *arena = files->parse->arena;

    if (files->count == 0)
        return reader_memory(arena, "", 0);
    size_t first = size ? file_at(files, offset) : 0;
    size_t count = size ? file_at(files, offset + size - 1) + 1 - first : 1;
    const struct reader **parts = calloc(count + 1, sizeof(const struct reader *));

    if (!parts)
        return NULL;
    for (size_t i = 0; i < count; i++) {
        uint64_t start = files->starts[first + i];
        uint64_t from = size ? max_u64(offset, start) : 0;
        uint64_t to = size ? min_u64(offset + size, files->starts[first + i + 1]) : 0;

        parts[i] = reader_slice(arena, files->sources[first + i], from - start, to - from);
    }
    const struct reader *reader = count == 1 ? parts[0] : reader_concat(arena, parts, count);
    free(parts);
    *source = files->sources[first];
    return files->even || first == 0 ? reader
                                     : reader_placed_by(arena, reader, files->sources, first);
}

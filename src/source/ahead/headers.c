/* The headers of many shards, fetched side by side for a parser that takes them in turn. */
#include <stdlib.h>
#include <string.h>

#include "source/open_files.h"
#include "util/checked.h"
#include "util/parallel.h"

enum {
    FIRST_BYTES = 4096
};

struct job {
    struct version *const *versions;
    header_measure measure;
    uint64_t length_max;
};

bool header_copy(struct version *version, uint64_t offset, size_t length, void *out)
{
    struct engine *engine = engine_of(version);
    const struct file_ahead *file = &version->ahead;

    lock_acquire(&engine->lock);
    bool found = file->header && range_fits(offset, length, file->header_length);
    if (found)
        memcpy(out, file->header + offset, length);
    lock_release(&engine->lock);
    return found;
}

static void keep_header(struct version *version, uint8_t *bytes, size_t length)
{
    struct engine *engine = engine_of(version);
    struct file_ahead *file = &version->ahead;

    lock_acquire(&engine->lock);
    free(file->header);
    engine->header_bytes -= file->header_length;
    if (engine->header_bytes + length > engine->capacity * PIECE_BYTES / 4) {
        free(bytes);
        bytes = NULL;
    }
    file->header = bytes;
    file->header_length = bytes ? length : 0;
    engine->header_bytes += file->header_length;
    lock_release(&engine->lock);
}

void header_drop(struct version *version)
{
    keep_header(version, NULL, 0);
}

static void fetch_header(void *context, size_t index, size_t worker)
{
    const struct job *job = context;
    struct version *version = job->versions[index];
    uint8_t first[FIRST_BYTES];
    size_t known = (size_t)min_u64(sizeof first, version->identity.size);
    struct error unused;

    (void)worker;
    if (known == 0 || version_read(version, 0, known, first, &unused) < 0)
        return;
    uint64_t wanted = min_u64(job->measure(first, known), version->identity.size);
    size_t length = wanted > known && wanted <= job->length_max ? (size_t)wanted : known;
    uint8_t *bytes = malloc(length);
    if (!bytes)
        return;
    memcpy(bytes, first, known);
    if (length > known && version_read(version, known, length - known, bytes + known, &unused) < 0)
        length = known;
    keep_header(version, bytes, length);
}

void ahead_fetch_headers(struct version *const *versions, size_t count, header_measure measure)
{
    uint64_t budget = count > 1 ? (uint64_t)engine_of(versions[0])->capacity * PIECE_BYTES : 0;
    struct job job = {versions, measure, budget / 4 / FETCHERS_MAX};
    bool slow = false;

    if (budget == 0)
        return;
    /* The first may have been looked at already, and so be cached. */
    for (size_t tried = 0; tried < 2 && !slow; tried++, job.versions++, count--) {
        struct stopwatch watch = stopwatch_start();

        fetch_header(&job, 0, 0);
        slow = stopwatch_waited(&watch);
    }
    if (slow)
        parallel_for(count, FETCHERS_MAX, fetch_header, &job);
}

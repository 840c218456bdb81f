/*
 * Keeping a model in the page cache once. The kernel caches what the mount serves, so the source's
 * own pages are dropped once they have been served, unless they were there before we came.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "source/open_files.h"
#include "util/checked.h"

enum {
    /* The largest folio, which the kernel drops whole or not at all. It has 32 slices. */
    SPAN_BYTES = 2 << 20,
    SPAN_SLICES = SPAN_BYTES / SLICE_BYTES,
    PAGE_BYTES_MIN = 4096,
    SURVEY_BYTES = 16 << 20, /* beyond a read: more than the kernel reads ahead */
};

struct span {
    atomic_bool surveyed;
    atomic_uint_least32_t ours;  /* a bit for each slice of which no page was cached */
    atomic_uint_least32_t begun; /* whose first byte has been served */
    atomic_uint_least32_t ended; /* and whose last */
};

struct pages {
    uint64_t count;
    struct span spans[];
};

static size_t page_bytes(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

/* The mapping is never touched, so a file that is cut short raises no signal. */
static bool ask_kernel(int fd, uint64_t offset, size_t length, unsigned char *cached)
{
    void *mapping = mmap(NULL, length, PROT_READ, MAP_SHARED, fd, (off_t)offset);

    if (mapping == MAP_FAILED)
        return false;
    bool told = mincore(mapping, length, cached) == 0;
    munmap(mapping, length);
    return told;
}

bool pages_hold_piece(int fd, uint64_t size, uint64_t offset, size_t length)
{
    unsigned char cached[PIECE_BYTES / PAGE_BYTES_MIN], past_the_end;
    size_t count = (size_t)divide_up(length, page_bytes()), found = 0;

    if (!ask_kernel(fd, offset, length, cached))
        return false;
    for (size_t i = 0; i < count; i++)
        found += cached[i] & 1;
    /* Of a file that we may not write, the kernel says that every page is cached, even this. */
    return found > count / 2 &&
           ask_kernel(fd, (size / SPAN_BYTES + 2) * SPAN_BYTES, 1, &past_the_end) &&
           !(past_the_end & 1);
}

static uint32_t uncached_slices(int fd, uint64_t offset)
{
    unsigned char cached[SPAN_BYTES / PAGE_BYTES_MIN];
    size_t page = page_bytes();
    uint32_t slices = ask_kernel(fd, offset, SPAN_BYTES, cached) ? UINT32_MAX : 0;

    for (size_t i = 0; slices && i < SPAN_BYTES / page; i++) {
        if (cached[i] & 1)
            slices &= ~(1U << i * page / SLICE_BYTES);
    }
    return slices;
}

static struct pages *pages_of(struct version *version)
{
    struct pages *pages = version->ahead.pages, *other = NULL;
    uint64_t count = divide_up(version->identity.size, SPAN_BYTES);

    if (pages || count > SIZE_MAX / 2 / sizeof(struct span) ||
        !(pages = calloc(1, sizeof *pages + (size_t)count * sizeof(struct span))))
        return pages;
    pages->count = count;
    if (atomic_compare_exchange_strong(&version->ahead.pages, &other, pages))
        return pages;
    free(pages);
    return other;
}

void pages_free(struct pages *pages)
{
    free(pages);
}

static void survey_span(struct version *version, int fd, struct span *spans, uint64_t index)
{
    if (spans[index].surveyed || atomic_exchange(&spans[index].surveyed, true))
        return;
    uint32_t ours = uncached_slices(fd, index * SPAN_BYTES);
    spans[index].ours = ours;
    if (ours)
        version->ahead.missed = true;
}

/* Of a file that seems to be cached, only the first span that is read is asked about. */
void pages_survey(struct version *version, int fd, uint64_t offset, uint64_t end)
{
    bool first = !version->ahead.pages;
    struct pages *pages = pages_of(version);

    if (!pages)
        return;
    if (first)
        survey_span(version, fd, pages->spans, offset / SPAN_BYTES);
    /* The kernel starts with at most four times what is asked for. */
    uint64_t beyond = first ? 4 * (end - offset) : SURVEY_BYTES;
    uint64_t past = min_u64(divide_up(end + beyond, SPAN_BYTES), pages->count);
    for (uint64_t i = offset / SPAN_BYTES; version->ahead.missed && i < past; i++)
        survey_span(version, fd, pages->spans, i);
}

static void drop_slices(struct version *version, uint64_t offset, uint32_t slices)
{
    struct error unused;
    struct descriptor *descriptor = descriptor_get(version, &unused);

    if (!descriptor)
        return;
    for (unsigned first = 0, past; first < SPAN_SLICES; first = past + 1) {
        for (past = first; past < SPAN_SLICES && (slices >> past & 1);)
            past++;
        if (past > first)
            posix_fadvise(descriptor->file->fd, (off_t)(offset + (uint64_t)first * SLICE_BYTES),
                          (off_t)(past - first) * SLICE_BYTES, POSIX_FADV_DONTNEED);
    }
    descriptor_put(descriptor);
}

/* A span is dropped only once: whoever reads it again may well do so a third time. */
void ahead_served(struct version *version, uint64_t offset, size_t length)
{
    struct pages *pages = version->ahead.pages;

    if (!pages || length == 0)
        return;
    /* The slices past the end of the file go with its last. */
    uint64_t end =
        offset + length == version->identity.size ? pages->count * SPAN_BYTES : offset + length;
    for (uint64_t slice = offset / SLICE_BYTES; slice * SLICE_BYTES < end; slice++) {
        struct span *span = &pages->spans[slice / SPAN_SLICES];
        uint32_t ours = span->ours, bit = 1U << slice % SPAN_SLICES;

        if (!ours)
            continue;
        span->begun |= slice * SLICE_BYTES >= offset ? bit : 0;
        span->ended |= (slice + 1) * SLICE_BYTES <= end ? bit : 0;
        if ((span->begun & span->ended & ours) != ours)
            continue;
        sweep_skip(version, slice / SPAN_SLICES * SPAN_BYTES, SPAN_BYTES);
        drop_slices(version, slice / SPAN_SLICES * SPAN_BYTES, atomic_exchange(&span->ours, 0));
    }
}

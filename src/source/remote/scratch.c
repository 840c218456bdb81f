#include "source/remote/scratch.h"

#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "util/arena.h"
#include "util/checked.h"
#include "util/file.h"
#include "util/lock.h"
#include "util/map.h"

enum {
    GRAIN_BYTES = 64 << 10
};

enum grain_state {
    ABSENT,
    WRITTEN,
    READ_BACK,
};

struct kept {
    int fd;
    uint64_t place;
    uint64_t size;
    atomic_uchar *grains; /* NULL for a file that is left to the cache */
    struct kept *earlier;
};

struct scratch {
    int fd;
    struct lock lock; /* guards the rest */
    uint64_t room;
    uint64_t end;
    struct kept *latest;
    struct map by_path;
    struct arena arena;
};

struct scratch *scratch_new(const char *beside, uint64_t room)
{
    char path[PATH_MAX], name[PATH_MAX + 32];

    snprintf(path, sizeof path, "%s", beside);
    char *folder = dirname(path);
    while (access(folder, F_OK) < 0 && strlen(folder) > 1)
        folder = dirname(folder);
    snprintf(name, sizeof name, "%s/" DRAFT_PREFIX "XXXXXX", folder);
    struct scratch *scratch = malloc(sizeof *scratch);
    int fd = scratch ? mkostemp(name, O_CLOEXEC) : -1;
    if (fd < 0) {
        free(scratch);
        return NULL;
    }
    unlink(name);
    *scratch = (struct scratch){.fd = fd, .lock = LOCK_INIT(LOCK_LEAF), .room = room};
    return scratch;
}

void scratch_free(struct scratch *scratch)
{
    if (!scratch)
        return;
    close(scratch->fd);
    map_free(&scratch->by_path);
    arena_free(&scratch->arena);
    free(scratch);
}

/* Returns whether any of it is still to be read back. */
static bool free_what_was_read(struct kept *kept)
{
    uint64_t count = divide_up(kept->size, GRAIN_BYTES);
    bool waiting = false;

    for (uint64_t first = 0, end; first < count; first = end + 1) {
        for (end = first; end < count && kept->grains[end] == READ_BACK; end++)
            kept->grains[end] = ABSENT;
        waiting |= end < count && kept->grains[end] == WRITTEN;
        if (end > first)
            fallocate(kept->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                      (off_t)(kept->place + first * GRAIN_BYTES),
                      (off_t)((end - first) * GRAIN_BYTES));
    }
    return waiting;
}

static void make_place(struct scratch *scratch, struct kept *kept)
{
    uint64_t count = divide_up(kept->size, GRAIN_BYTES);

    lock_assert_held(&scratch->lock);
    for (struct kept *later = scratch->latest; later && later->earlier;) {
        if (free_what_was_read(later->earlier))
            later = later->earlier;
        else
            later->earlier = later->earlier->earlier;
    }
    kept->grains = count < INT32_MAX ? arena_alloc(&scratch->arena, (size_t)count) : NULL;
    if (!kept->grains)
        return;
    kept->earlier = scratch->latest;
    scratch->latest = kept;
    scratch->end += count * GRAIN_BYTES;
}

void scratch_keep(struct scratch *scratch, const char *path, uint64_t size)
{
    if (!scratch)
        return;
    lock_acquire(&scratch->lock);
    struct kept fresh = {.fd = scratch->fd, .place = scratch->end, .size = size};
    const char *key =
        map_find(&scratch->by_path, path) ? NULL : arena_string(&scratch->arena, path);
    struct kept *kept = key ? arena_copy(&scratch->arena, &fresh, sizeof fresh) : NULL;

    if (kept && map_add(&scratch->by_path, key, kept)) {
        if (size <= scratch->room)
            scratch->room -= size;
        else
            make_place(scratch, kept);
    }
    lock_release(&scratch->lock);
}

struct kept *scratch_find(struct scratch *scratch, const char *path)
{
    if (!scratch)
        return NULL;
    lock_acquire(&scratch->lock);
    struct kept *kept = map_find(&scratch->by_path, path);
    lock_release(&scratch->lock);
    return kept && kept->grains ? kept : NULL;
}

static void mark(struct kept *kept, uint64_t first, uint64_t end, enum grain_state state)
{
    for (end = min_u64(end, divide_up(kept->size, GRAIN_BYTES)); first < end; first++)
        kept->grains[first] = (unsigned char)state;
}

static bool holds(const struct kept *kept, uint64_t first, uint64_t end)
{
    while (first < end && kept->grains[first] != ABSENT)
        first++;
    return first == end;
}

/* It looks twice, since the range may be freed while it is read. */
bool scratch_read(struct kept *kept, uint64_t offset, size_t length, void *out)
{
    uint64_t first = offset / GRAIN_BYTES, end = divide_up(offset + length, GRAIN_BYTES);

    if (!range_fits(offset, length, kept->size) || !holds(kept, first, end) ||
        read_at(kept->fd, out, length, kept->place + offset) != (ssize_t)length)
        return false;
    for (; first < end; first++) {
        unsigned char state = WRITTEN;

        if (!atomic_compare_exchange_strong(&kept->grains[first], &state, READ_BACK) &&
            state == ABSENT)
            return false;
    }
    return true;
}

void scratch_write(struct kept *kept, uint64_t offset, size_t length, const void *bytes)
{
    uint64_t end = offset + length;

    if (pwrite(kept->fd, bytes, length, (off_t)(kept->place + offset)) == (ssize_t)length)
        mark(kept, divide_up(offset, GRAIN_BYTES),
             end == kept->size ? UINT64_MAX : end / GRAIN_BYTES, WRITTEN);
}

void scratch_forget(struct kept *kept, uint64_t offset, uint64_t length)
{
    mark(kept, offset / GRAIN_BYTES, divide_up(offset + length, GRAIN_BYTES), ABSENT);
}

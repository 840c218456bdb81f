#include "source/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include "util/checked.h"

enum {
    HUGE_PAGE_BYTES = 2 << 20
};

void *map_memory(size_t length)
{
    size_t unit = (size_t)sysconf(_SC_PAGESIZE), size = (size_t)divide_up(length, unit) * unit;
    size_t slack = length < HUGE_PAGE_BYTES ? 0 : HUGE_PAGE_BYTES;
    uint8_t *area =
        mmap(NULL, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (area == MAP_FAILED || !slack)
        return area == MAP_FAILED ? NULL : area;
    size_t skip = -(uintptr_t)area % HUGE_PAGE_BYTES;
    if (skip)
        munmap(area, skip);
    munmap(area + skip + size, slack - skip);
    madvise(area + skip, size, MADV_HUGEPAGE); /* only a hint */
    return area + skip;
}

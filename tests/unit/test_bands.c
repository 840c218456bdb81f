/* The cache of bands, with a reader that is larger than its memory. */
#include "rig.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "reader/bands.h"
#include "util/parallel.h"

enum {
    BAND_BYTES = 5 * PAGE_BYTES + 4096,
    BANDS = 20,
    READ_BYTES = BAND_BYTES / 8,
    MARK_STEP = 4096, /* each so many bytes begin with their own offset */
    THREADS = 4,
};

static struct marked {
    struct banded banded;
    _Atomic uint64_t filled;
    _Atomic size_t wrong;
    uint64_t spool_peaks[THREADS]; /* the file shrinks to nothing whenever it holds no page */
    char folder[32];
    int folder_fd;
} marked;

static int fill_marks(const struct reader *self, struct read_ctx *ctx, uint64_t offset,
                      size_t length, uint8_t *out, struct error *error)
{
    (void)self, (void)ctx, (void)error;
    for (uint64_t at = divide_up(offset, MARK_STEP) * MARK_STEP; at < offset + length;
         at += MARK_STEP)
        memcpy(out + (at - offset), &at, sizeof at);
    marked.filled += length;
    return 0;
}

static int make_marks(const struct reader *self, struct read_ctx *ctx, struct range wanted,
                      struct page **page, struct error *error)
{
    return band_make(self, ctx, band_at(self, wanted.start, BAND_BYTES), wanted.start, page, error);
}

static int setup(void **state)
{
    static const struct band_ops ops = {{.read = banded_read}, make_marks, fill_marks, true, false};

    marked =
        (struct marked){banded_of(&ops, (uint64_t)BANDS * BAND_BYTES), .folder = "bandsXXXXXX"};
    marked.folder_fd = mkdtemp(marked.folder) ? open(marked.folder, O_RDONLY) : -1;
    return marked.folder_fd < 0 ? -1 : rig_setup(state);
}

/* The folder must be empty, even while the spool is in use. */
static int teardown(void **state)
{
    int result = rmdir(marked.folder);

    rig_teardown(state);
    return close(marked.folder_fd) | result;
}

/* Reads go round all the bands, and take an eighth of each. */
static void read_in_turn(void *context, size_t index, size_t worker)
{
    size_t turn = *(const size_t *)context + index;
    uint64_t offset = turn % BANDS * BAND_BYTES + turn / BANDS * READ_BYTES;
    struct read_ctx *ctx = read_ctx_new(rig.cache);
    uint8_t *out = read_ctx_push(ctx, READ_BYTES);
    struct error error;

    if (reader_read(&marked.banded.reader, ctx, offset, READ_BYTES, out, &error) < 0)
        marked.wrong++;
    struct stat spool;
    if (fstat(marked.folder_fd + 1, &spool) == 0)
        marked.spool_peaks[worker] = max_u64(marked.spool_peaks[worker], (uint64_t)spool.st_size);
    for (uint64_t at = divide_up(offset, MARK_STEP) * MARK_STEP; at < offset + READ_BYTES;
         at += MARK_STEP)
        marked.wrong += load_le64(out + (at - offset)) != at;
    read_ctx_free(ctx);
}

static void read_rounds(size_t first, size_t count)
{
    parallel_for(count * BANDS, THREADS, read_in_turn, &(size_t){first * BANDS});
    assert_int_equal(marked.wrong, 0);
}

/* The only file that was opened after the folder. */
static int spool_fd(void)
{
    struct stat status;

    assert_int_equal(fstat(marked.folder_fd + 1, &status), 0);
    assert_true(S_ISREG(status.st_mode) && status.st_nlink == 0);
    return marked.folder_fd + 1;
}

static uint64_t spool_peak(void)
{
    uint64_t peak = 0;

    for (size_t i = 0; i < THREADS; i++)
        peak = max_u64(peak, marked.spool_peaks[i]);
    return peak;
}

UNIT_TEST(streams_that_outgrow_memory_make_each_band_once)
{
    read_cache_allow_spool(rig.cache, marked.folder_fd, UINT64_MAX);
    read_rounds(0, 8);
    assert_int_equal(marked.filled, marked.banded.reader.size);
    assert_true(spool_peak() > 0);
    read_cache_evict(rig.cache, NULL);
    assert_int_equal(lseek(spool_fd(), 0, SEEK_END), 0);
}

UNIT_TEST(a_page_that_was_changed_in_the_spool_is_made_again)
{
    read_cache_allow_spool(rig.cache, marked.folder_fd, UINT64_MAX);
    read_rounds(0, 1);
    for (off_t at = 0, end = lseek(spool_fd(), 0, SEEK_END); at < end; at += 16 * MARK_STEP)
        assert_int_equal(pwrite(spool_fd(), "x", 1, at), 1);
    read_rounds(1, 2);
    assert_true(marked.filled > marked.banded.reader.size);
}

UNIT_TEST(a_full_spool_costs_only_time)
{
    read_cache_allow_spool(rig.cache, marked.folder_fd, 3 * PAGE_BYTES);
    read_rounds(0, 2);
    assert_in_range(spool_peak(), 1, 3 * PAGE_BYTES);
}

int band_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(streams_that_outgrow_memory_make_each_band_once, setup,
                                        teardown),
        cmocka_unit_test_setup_teardown(a_page_that_was_changed_in_the_spool_is_made_again, setup,
                                        teardown),
        cmocka_unit_test_setup_teardown(a_full_spool_costs_only_time, setup, teardown),
    };

    return cmocka_run_group_tests_name("bands", tests, NULL, NULL);
}

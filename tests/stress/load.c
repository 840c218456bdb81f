/*
 * Many threads use a mount at once, and compare every byte with real files.
 *
 *     load MOUNT REFERENCE THREADS SECONDS SEED
 *
 * Each file under REFERENCE must have a twin at the same path under MOUNT. The threads mix whole
 * and partial reads, O_DIRECT, mmap, readdir, xattrs and status.json, while harmless signals
 * interrupt them and child processes are killed in the middle of their own reads.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <time.h>
#include <unistd.h>

enum {
    FILES_MAX = 4096,
    THREADS_MAX = 1024,
    CHUNK_BYTES = 256 * 1024,
    PAGE_BYTES = 4096,
};

struct file {
    char *path;      /* under MOUNT */
    char *directory; /* the one that lists it */
    const char *name;
    const uint8_t *bytes;
    size_t size;
};

struct worker {
    pthread_t thread;
    uint64_t random;
    uint8_t *buffer;
};

static const char *mount_point;
static size_t reference_length;
static struct file files[FILES_MAX];
static size_t file_count;
static struct worker workers[THREADS_MAX];
static atomic_bool stopping;
static atomic_ullong operations;
static atomic_ullong bytes_compared;

static _Noreturn void die(const char *path, const char *what)
{
    fprintf(stderr, "load: %s: %s (errno: %s)\n", path, what, strerror(errno));
    _exit(1);
}

/* SplitMix64. */
static size_t below(uint64_t *state, size_t limit)
{
    uint64_t z = *state += 0x9e3779b97f4a7c15;

    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
    z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
    return limit ? (size_t)((z ^ (z >> 31)) % limit) : 0;
}

static int open_or_die(const char *path, int flags)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | flags);

    if (fd < 0)
        die(path, "open failed");
    return fd;
}

static int add_reference(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)walk;
    if (kind != FTW_F || status->st_size == 0)
        return 0;
    if (file_count == FILES_MAX)
        die(path, "too many files");
    struct file *file = &files[file_count++];
    int fd = open_or_die(path, 0);

    file->size = (size_t)status->st_size;
    file->bytes = mmap(NULL, file->size, PROT_READ, MAP_SHARED, fd, 0);
    if (file->bytes == MAP_FAILED ||
        asprintf(&file->path, "%s%s", mount_point, path + reference_length) < 0)
        die(path, "cannot load");
    file->name = strrchr(file->path, '/') + 1;
    file->directory = strndup(file->path, (size_t)(file->name - file->path));
    return close(fd);
}

static void compare(const struct file *file, const uint8_t *got, size_t offset, size_t length)
{
    if (memcmp(got, file->bytes + offset, length) != 0)
        die(file->path, "WRONG BYTES");
    bytes_compared += length;
}

static void read_range(struct worker *worker, const struct file *file, int fd, size_t offset,
                       size_t length)
{
    size_t expected = length < file->size - offset ? length : file->size - offset;

    if (pread(fd, worker->buffer, length, (off_t)offset) != (ssize_t)expected)
        die(file->path, "a read failed or had the wrong length");
    compare(file, worker->buffer, offset, expected);
}

/* Without this the kernel would soon answer everything, and the daemon would idle. */
static int open_uncached(const struct file *file)
{
    int fd = open_or_die(file->path, 0);

    posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    return fd;
}

static void read_whole(struct worker *worker, const struct file *file)
{
    int fd = open_uncached(file);

    for (size_t offset = 0; offset < file->size; offset += CHUNK_BYTES)
        read_range(worker, file, fd, offset, CHUNK_BYTES);
    close(fd);
}

/* O_DIRECT hands the daemon the very offsets and lengths that were asked for. */
static void read_pieces(struct worker *worker, const struct file *file)
{
    int fd = open_or_die(file->path, below(&worker->random, 2) ? O_DIRECT : 0);

    for (int i = 0; i < 8; i++) {
        size_t longest = (size_t)CHUNK_BYTES >> below(&worker->random, 16);
        size_t offset = below(&worker->random, file->size);

        read_range(worker, file, fd, offset, 1 + below(&worker->random, longest));
    }
    close(fd);
}

static void read_mapped(struct worker *worker, const struct file *file)
{
    int fd = open_uncached(file);
    int sharing = below(&worker->random, 2) ? MAP_SHARED : MAP_PRIVATE;
    uint8_t *map = mmap(NULL, file->size, PROT_READ, sharing, fd, 0);

    if (map == MAP_FAILED)
        die(file->path, "mmap failed");
    close(fd);
    for (int i = 0; i < 8; i++) {
        size_t offset = below(&worker->random, file->size);
        size_t rest = file->size - offset;

        compare(file, map + offset, offset, rest < PAGE_BYTES ? rest : PAGE_BYTES);
    }
    munmap(map, file->size);
}

static void list_directory(struct worker *worker, const struct file *file)
{
    (void)worker;
    DIR *directory = opendir(file->directory);
    int seen = 0;

    if (!directory)
        die(file->directory, "opendir failed");
    for (const struct dirent *entry; (entry = readdir(directory));)
        seen += strcmp(entry->d_name, file->name) == 0;
    closedir(directory);
    if (seen != 1)
        die(file->path, "not listed exactly once");
}

static void read_attributes(struct worker *worker, const struct file *file)
{
    struct stat status;

    if (stat(file->path, &status) != 0 || (size_t)status.st_size != file->size)
        die(file->path, "stat failed or had the wrong size");
    ssize_t length = getxattr(file->path, "user.weightfs.state", worker->buffer, CHUNK_BYTES);
    if (length < 0 || memmem(worker->buffer, (size_t)length, "failed", 6))
        die(file->path, "its state is unreadable or failed");
}

static void read_status(struct worker *worker, const struct file *file)
{
    (void)file;
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%s/status.json", mount_point);
    int fd = open_or_die(path, 0);
    ssize_t length = read(fd, worker->buffer, CHUNK_BYTES);
    if (length <= 0 || worker->buffer[0] != '{')
        die(path, "not readable as JSON");
    close(fd);
}

static void kill_a_reader(struct worker *worker, const struct file *file)
{
    char *arguments[] = {"cat", file->path, NULL};
    posix_spawn_file_actions_t actions;
    pid_t child;

    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    errno = posix_spawnp(&child, "cat", &actions, NULL, arguments, environ);
    if (errno)
        die("cat", "cannot start");
    posix_spawn_file_actions_destroy(&actions);
    usleep((useconds_t)below(&worker->random, 3000));
    kill(child, SIGKILL);
    if (waitpid(child, NULL, 0) != child)
        die("cat", "waitpid failed");
}

static void *work(void *argument)
{
    static void (*const actions[])(struct worker *, const struct file *) = {
        read_whole,  read_whole,     read_pieces,     read_pieces, read_pieces,   read_mapped,
        read_mapped, list_directory, read_attributes, read_status, kill_a_reader,
    };
    struct worker *worker = argument;

    while (!stopping) {
        const struct file *file = &files[below(&worker->random, file_count)];

        actions[below(&worker->random, sizeof actions / sizeof *actions)](worker, file);
        operations++;
    }
    return NULL;
}

static void ignore_signal(int number)
{
    (void)number;
}

static double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

int main(int argc, char **argv)
{
    size_t threads = argc == 6 ? strtoul(argv[3], NULL, 10) : 0;

    if (threads == 0 || threads > THREADS_MAX) {
        fputs("usage: load MOUNT REFERENCE THREADS SECONDS SEED\n", stderr);
        return 2;
    }
    uint64_t random = strtoull(argv[5], NULL, 10);
    mount_point = argv[1];
    reference_length = strlen(argv[2]);
    if (nftw(argv[2], add_reference, 16, FTW_PHYS) != 0 || file_count == 0)
        die(argv[2], "no reference files");
    struct sigaction harmless = {.sa_handler = ignore_signal, .sa_flags = SA_RESTART};
    sigaction(SIGUSR1, &harmless, NULL);

    double end = now() + strtod(argv[4], NULL);
    for (size_t i = 0; i < threads; i++) {
        workers[i].random = below(&random, SIZE_MAX);
        workers[i].buffer = aligned_alloc(PAGE_BYTES, CHUNK_BYTES);
        if (!workers[i].buffer || pthread_create(&workers[i].thread, NULL, work, &workers[i]))
            die("thread", "cannot start");
    }
    while (now() < end) {
        pthread_kill(workers[below(&random, threads)].thread, SIGUSR1);
        usleep(1000);
    }
    stopping = true;
    for (size_t i = 0; i < threads; i++)
        pthread_join(workers[i].thread, NULL);
    printf("%llu %llu\n", (unsigned long long)operations, (unsigned long long)bytes_compared);
    return 0;
}

/*
 * Reads every file of a folder in one of several ways, and prints the seconds that took. Its buffer
 * is page-aligned: an unaligned one slows real files most, which flatters any mount. Files come in
 * natural order, which is that of their source; by-name takes param_10 before param_2.
 *
 * usage: reader sequential|by-name|random|mmap THREADS FOLDER
 */
#include <dirent.h>
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/parallel.h"

enum {
    PAGE = 4096,
    READ_BYTES = 128 * 1024,
    BYTES_PER_RANDOM_READ = 256 * 1024
};

struct run {
    int folder;
    struct dirent **names;
    void (*read)(int fd, size_t size, char *buffer);
};

static void read_sequential(int fd, size_t size, char *buffer)
{
    ssize_t got;

    while ((got = read(fd, buffer, READ_BYTES)) > 0)
        size -= (size_t)got;
    if (got < 0 || size != 0)
        err(1, "read");
}

static void read_random(int fd, size_t size, char *buffer)
{
    unsigned seed = (unsigned)size;

    for (size_t i = 0; i < size / BYTES_PER_RANDOM_READ; i++) {
        off_t page = rand_r(&seed) % (off_t)(size / PAGE);

        if (pread(fd, buffer, PAGE, page * PAGE) != PAGE)
            err(1, "pread");
    }
}

static void read_mapped(int fd, size_t size, char *buffer)
{
    volatile char *bytes = mmap(NULL, size, PROT_READ, MAP_SHARED, fd, 0);

    if (bytes == MAP_FAILED)
        err(1, "mmap");
    for (size_t at = 0; at < size; at += PAGE)
        *buffer = bytes[at];
    munmap((void *)bytes, size);
}

static void read_file(void *context, size_t index, size_t worker)
{
    static _Thread_local _Alignas(PAGE) char buffer[READ_BYTES];
    const struct run *run = context;
    const char *name = run->names[index]->d_name;
    int fd = openat(run->folder, name, O_RDONLY);
    struct stat status;

    (void)worker;
    if (fd < 0 || fstat(fd, &status) < 0)
        err(1, "%s", name);
    run->read(fd, (size_t)status.st_size, buffer);
    close(fd);
}

static int is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

int main(int argc, char **argv)
{
    if (argc != 4)
        errx(2, "usage: reader sequential|by-name|random|mmap THREADS FOLDER");
    double start = monotonic_seconds();
    struct run run = {.folder = open(argv[3], O_RDONLY | O_DIRECTORY),
                      .read = strcmp(argv[1], "mmap") == 0     ? read_mapped
                              : strcmp(argv[1], "random") == 0 ? read_random
                                                               : read_sequential};
    int count = scandir(argv[3], &run.names, is_visible,
                        strcmp(argv[1], "by-name") == 0 ? alphasort : versionsort);

    if (count <= 0)
        err(1, "%s", argv[3]);
    parallel_for((size_t)count, strtoul(argv[2], NULL, 10), read_file, &run);
    printf("%.6f\n", monotonic_seconds() - start);
    return 0;
}

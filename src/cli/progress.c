/* The progress bar. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "analysis/sweep.h"
#include "cli/cli.h"
#include "util/lock.h"
#include "util/parallel.h"
#include "util/text.h"

enum {
    BAR_CELLS = 20,
    FRAME_NANOSECONDS = 100 * 1000 * 1000
};

struct progress {
    const char *label;
    void (*measure)(void *context, uint64_t *done, uint64_t *total);
    void *context;
    double started;
    pthread_t thread;
    struct lock lock;
    pthread_cond_t wake;
    bool stopping;
};

static atomic_bool showing;

bool progress_showing(void)
{
    return showing;
}

void measure_store(void *context, uint64_t *done, uint64_t *total)
{
    store_progress(context, done, total);
}

void measure_meter(void *context, uint64_t *done, uint64_t *total)
{
    const struct meter *meter = context;

    *done = meter->done;
    *total = meter->total;
}

static void draw(const struct progress *progress)
{
    double elapsed = monotonic_seconds() - progress->started;
    char bar[BAR_CELLS + 1] = "", line[160];
    struct winsize window = {0};
    uint64_t done, total;

    progress->measure(progress->context, &done, &total);
    double share = total > 0 ? (double)done / (double)total : 0;
    double rate = elapsed > 0 ? (double)done / elapsed : 0;
    uint64_t left = rate >= 1 && total > done ? (uint64_t)((double)(total - done) / rate) : 0;
    for (int i = 0; i < BAR_CELLS; i++)
        bar[i] = i < share * BAR_CELLS ? '#' : '-';
    snprintf(line, sizeof line, "%s [%s] %3.0f%% of %s, %s/s, %llu:%02u left", progress->label, bar,
             100 * share, human_size(total).text, human_size((uint64_t)rate).text,
             (unsigned long long)left / 60, (unsigned)(left % 60));
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    fprintf(stderr, "\r%.*s\033[K", window.ws_col > 1 ? window.ws_col - 1 : (int)sizeof line, line);
}

static void *animate(void *argument)
{
    struct progress *progress = argument;

    lock_acquire(&progress->lock);
    do {
        if (!progress->stopping)
            lock_wait_until(&progress->lock, &progress->wake,
                            monotonic_seconds() + FRAME_NANOSECONDS / 1e9);
        draw(progress);
    } while (!progress->stopping);
    lock_release(&progress->lock);
    return NULL;
}

struct progress *progress_start(const char *label,
                                void (*measure)(void *context, uint64_t *done, uint64_t *total),
                                void *context)
{
    struct progress *progress = isatty(STDERR_FILENO) ? malloc(sizeof *progress) : NULL;

    if (!progress)
        return NULL;
    *progress = (struct progress){.label = label,
                                  .measure = measure,
                                  .context = context,
                                  .started = monotonic_seconds(),
                                  .lock = LOCK_INIT(LOCK_FRONT_END),
                                  .wake = PTHREAD_COND_INITIALIZER};
    showing = thread_start(&progress->thread, animate, progress);
    if (showing)
        return progress;
    free(progress);
    return NULL;
}

void progress_stop(struct progress *progress)
{
    if (!progress)
        return;
    lock_acquire(&progress->lock);
    progress->stopping = true;
    pthread_cond_signal(&progress->wake);
    lock_release(&progress->lock);
    pthread_join(progress->thread, NULL);
    fputs("\r\033[K", stderr);
    showing = false;
    free(progress);
}
